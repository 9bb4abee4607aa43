"""Starts torchrun or rebatch on one small training script, kills a rank, and times the next step."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from _programs import BIN

T = TypeVar("T")

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
REBATCH = [str(BIN / "rebatch"), "torchrun"]
SCRIPT = Path(__file__).with_name("_tiny_ddp.py")
ENVIRONMENT = os.environ | {
    "PYTHON_EXEC": sys.executable,
    "OMP_NUM_THREADS": "1",
    # Without this, torchrun's restarted workers find the addresses of the dead ones.
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
}


class Step(NamedTuple):
    attempt: int
    rank: int
    pid: int
    time: float


class Job:
    """A launcher whose workers append the fields of a Step to the file `steps` in their folder."""

    def __init__(self, command: Sequence[str], ranks: int, folder: Path) -> None:
        self.ranks, self.folder, self.attempt = ranks, folder, 0
        (folder / "steps").touch()
        self.started = time.time()
        with open(folder / "output", "w") as output:
            self.launcher = subprocess.Popen(
                command, cwd=folder, env=ENVIRONMENT | {"TMPDIR": str(folder)}, stdout=output, stderr=output
            )

    def wait_for(self, probe: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + 300
        while not (answer := probe()):
            if self.launcher.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{self.launcher.args!r} failed:\n{(self.folder / 'output').read_text()[-3000:]}")
            time.sleep(0.05)
        return answer

    def first_steps(self) -> dict[int, Step]:
        """Of this attempt, by rank; waits until every rank has made one."""

        def of_all_ranks() -> dict[int, Step] | None:
            rows = map(str.split, (self.folder / "steps").read_text().split("\n")[-2::-1])
            steps = (Step(int(attempt), int(rank), int(pid), float(at)) for attempt, rank, pid, at in rows)
            found = {step.rank: step for step in steps if step.attempt == self.attempt}
            return found if len(found) == self.ranks else None

        return self.wait_for(of_all_ranks)

    def seconds_to_step(self) -> float:
        """From the start, or the last kill, until every rank has made a step."""
        return max(step.time for step in self.first_steps().values()) - self.started

    def kill_and_time(self, rank: int = -1) -> float:
        pid = self.first_steps()[rank % self.ranks].pid
        self.attempt += 1
        self.started = time.time()
        os.kill(pid, signal.SIGKILL)
        return self.seconds_to_step()


@contextlib.contextmanager
def running(launcher: Sequence[str], ranks: int, script: Sequence[str] = (str(SCRIPT),)) -> Iterator[Job]:
    flags = ["--standalone", f"--nproc-per-node={ranks}", "--max-restarts=100"]
    with tempfile.TemporaryDirectory() as folder:
        job = Job([*launcher, *flags, *script], ranks, Path(folder))
        try:
            yield job
        finally:
            job.launcher.terminate()
            job.launcher.wait()
