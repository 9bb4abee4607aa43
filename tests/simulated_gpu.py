"""Runs programs on simulated GPUs (docs/simulated-gpu.md). Tests and benchmarks both use it."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from basics import BUILD

DRIVER = BUILD / "tests/simulator/libcuda.so.1"
H100_MEBIBYTES = 81079
CONTEXT_MEBIBYTES = 520  # what each process takes of a GPU before its first tensor


class SimulatedGpus:
    """A machine's GPUs, whose state is kept in `folder`. A process with the variables in `env` sees them.

    With `values` the CPU computes what the kernels would. Without, they are only counted, and `model` adds
    the time model. Each of `hosts` has GPUs of its own. Without `nvml` no program finds NVML by itself.
    """

    def __init__(
        self,
        folder: Path | str,
        gpus: int = 1,
        mebibytes: int = H100_MEBIBYTES,
        values: bool = True,
        model: bool = False,
        hosts: Sequence[str] = (),
        nvml: bool = True,
    ) -> None:
        if values and model:
            raise ValueError("the time model runs only with values=False")
        self.folder = Path(folder).resolve()
        self.nvml = self.folder / "libnvidia-ml.so.1"
        self._figures = self.folder / "steps.jsonl"
        (self.folder / "held").mkdir(parents=True)
        shutil.copy(BUILD / "tests/libstand_in_nvml.so", self.nvml)
        self._figures.touch()
        # Jobs on the test cluster run as other users.
        for path, mode in ((self.folder, 0o755), (self.folder / "held", 0o1777), (self._figures, 0o666)):
            path.chmod(mode)
        for name, prefix in {f"gpus.{host}": f"GPU-{host}" for host in hosts}.items() or [("gpus", "GPU")]:
            lines = [f"gpu {prefix}-{index} {mebibytes} {index}\n" for index in range(gpus)]
            (self.folder / name).write_text("".join(lines))

        self.env = {
            "LD_PRELOAD": str(DRIVER),
            "NVTX_INJECTION64_PATH": str(DRIVER),
            "FAKE_DRIVER": str(self.folder),
            "FAKE_FIGURES": str(self._figures),
            "FAKE_WET": str(int(values)),
            "FAKE_TRACE": "-1" if model else "0",
        }
        if nvml:
            self.env["LD_LIBRARY_PATH"] = ":".join(
                filter(None, [str(self.folder), os.getenv("LD_LIBRARY_PATH")])
            )

    def steps(self) -> list[dict[str, Any]]:
        """The figures of each step that a process has ended so far."""
        return [json.loads(line) for line in self._figures.read_text().split("\n")[:-1]]

    def held(self) -> dict[str, dict[int, int]]:
        """The MiB that each live process holds, by the GPU's UUID and the pid."""
        held: dict[str, dict[int, int]] = {}
        for path in self.folder.glob("held/[0-9]*"):
            if _is_alive(path.name):
                for uuid, mebibytes in map(str.split, path.read_text().splitlines()):
                    held.setdefault(uuid, {})[int(path.name)] = int(mebibytes)
        return held


def _is_alive(pid: str) -> bool:
    try:
        return not Path("/proc", pid, "statm").read_text().startswith("0 ")
    except OSError:
        return False
