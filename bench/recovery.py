"""What snapshots, checkpoints and the way back after a kill cost the 33.5 M-parameter Demucs."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
import wave
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import peers
from _programs import BIN, SMALL_JOB, overrides, run

Event = dict[str, Any]

DNS64 = {"model.hidden": 64, "model.depth": 5, "model.resample": 4, "train.learning_rate": 3e-4}
SNAPSHOTS, CHECKPOINTS, KILLS = 6, 5, 3
# A quarter of a second for each rank, so that the restart and not the step after it is what is timed.
RESTART_SAMPLES = 4000


class Run:
    def __init__(self, folder: Path, settings: dict[str, object]) -> None:
        self.dir = folder / "run"
        settings = DNS64 | {"run.dir": self.dir, "data.train": folder, "resources.device": "cpu"} | settings
        self.arguments = ["run", str(SMALL_JOB), *overrides(settings | {"train.precision": "fp32"})]

    @contextlib.contextmanager
    def going(self, environment: dict[str, str]) -> Iterator[None]:
        command = [str(BIN / "rebatch"), *self.arguments, "--set", "train.max_steps=1000000"]
        self.launcher = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
        try:
            yield
        finally:
            self.launcher.terminate()
            self.launcher.wait()

    def events(self, kind: str, at_least: int = 0, **match: int) -> list[Event]:
        while True:
            path = self.dir / "events.jsonl"
            lines = path.read_text().split("\n")[:-1] if path.exists() else []
            found = [
                e
                for e in map(json.loads, lines)
                if e.get("event", "step") == kind and match.items() <= e.items()
            ]
            if len(found) >= at_least:
                return found
            if self.launcher.poll() is not None:
                sys.exit(f"the run ended early: {lines[-1:]}")
            time.sleep(0.2)

    def last_worker(self) -> int:
        pid = self.launcher.pid
        while children := Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            pid = int(children[-1])
        return pid


@contextlib.contextmanager
def fresh_run(settings: dict[str, object]) -> Iterator[Run]:
    """On one file of noise, long enough that no epoch ends."""
    with tempfile.TemporaryDirectory() as folder:
        for side in ("clean", "noisy"):
            Path(folder, side).mkdir()
            with wave.open(f"{folder}/{side}/a.wav", "wb") as file:
                file.setparams((1, 2, 16000, 0, "NONE", ""))
                file.writeframes(os.urandom(2 * 16000 * 600))
        yield Run(Path(folder), settings | {"data.stride": 0.1})


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def snapshots() -> None:
    """Steps that overlap a snapshot, against the other steps of the same interval."""
    with fresh_run({"batch.global": 1}) as job:
        with job.going(dict(os.environ)):
            job.events("snapshot", SNAPSHOTS + 2)
        steps, saves = job.events("step"), job.events("snapshot")[1:]
    starts = [save["time"] - save["write_seconds"] for save in saves]
    lost = 0.0
    for save, start, end in zip(saves, starts, starts[1:], strict=False):
        interval = [step for step in steps if start < step["time"] - step["seconds"] / 2 < end]
        during = [step["seconds"] for step in interval if step["time"] - step["seconds"] < save["time"]]
        lost += sum(during) - len(during) * median(step["seconds"] for step in interval[len(during) :])
    span, count = starts[-1] - starts[0], len(starts) - 1
    print(
        f"snapshots: one every {span / count:.1f} s, each costing training {lost / count:.3f} s: "
        f"{lost / span:.2%} of its time (at most 2%: {verdict(lost / span <= 0.02)})"
    )


def async_save_stalls(checkpoint: Path) -> list[float]:
    from safetensors.torch import load_file
    from torch.distributed.checkpoint import async_save

    warnings.simplefilter("ignore")
    state = {name: tensor.clone() for name, tensor in load_file(checkpoint).items()}
    stalls = []
    for _ in range(CHECKPOINTS):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            pending = async_save(state, checkpoint_id=folder, no_dist=True)
            stalls.append(time.perf_counter() - start)
            pending.result()
    return stalls


def checkpoints() -> None:
    with fresh_run({"batch.global": 1, "run.checkpoint_interval": 3, "run.snapshot_interval": 0}) as job:
        with job.going(dict(os.environ)):
            saves = job.events("checkpoint", CHECKPOINTS)
        theirs = median(async_save_stalls(next(job.dir.glob("checkpoints/*.safetensors"))))
    ours = median(save["stall_seconds"] for save in saves)
    print(
        f"stall per checkpoint: {ours * 1e3:.2f} ms, async_save {theirs * 1e3:.0f} ms "
        f"(at most 1/5 of it: {verdict(ours <= theirs / 5)})"
    )


def restarts(ranks: int) -> None:
    settings = {
        "batch.global": ranks,
        "resources.ranks_per_node": ranks,
        "data.segment": RESTART_SAMPLES / 16000,
    }
    ours = []
    with fresh_run({**settings, "run.max_restarts": 100, "run.snapshot_interval": 0}) as job:
        run("rebatch", *job.arguments, "--set", "train.max_steps=1")
        with job.going(peers.ENVIRONMENT):
            for attempt in range(1, KILLS + 1):
                # One step further each time counts as progress, so that no restart backs off.
                job.events("step", attempt + 1, attempt=attempt)
                while job.events("step")[-1]["step"] <= max(
                    e["step"] for e in job.events("step") if e["attempt"] < attempt
                ):
                    time.sleep(0.1)
                killed = time.time()
                os.kill(job.last_worker(), signal.SIGKILL)
                ours.append(job.events("step", 1, attempt=attempt + 1)[0]["time"] - killed)
    script = [str(Path(__file__).with_name("_demucs_ddp.py")), str(RESTART_SAMPLES)]
    with peers.running(peers.TORCHRUN, ranks, script) as peer:
        theirs = median(peer.kill_and_time() for _ in range(KILLS))
    ratio = theirs / median(ours)
    print(
        f"kill to next step, {ranks} ranks: {median(ours):.2f} s, torchrun {theirs:.2f} s: "
        f"{ratio:.1f}x (at least 3x: {verdict(ratio >= 3)})"
    )


def main() -> None:
    parts: dict[str, Callable[[], None]] = {
        "snapshots": snapshots,
        "checkpoints": checkpoints,
        "2": lambda: restarts(2),
        "8": lambda: restarts(8),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = peers.ENVIRONMENT["XDG_CACHE_HOME"] = cache
        for name in parser.parse_args().only or parts:
            parts[name]()


if __name__ == "__main__":
    main()
