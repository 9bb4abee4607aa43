"""Restarts against torchrun's, and what the launcher costs: memory, output and many ranks.

Arguments name the parts to run: kill, output, ranks. The default is all of them.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from peers import ENVIRONMENT, REBATCH, TORCHRUN, Job, running

LEAST_SPEED_UP = 20
MOST_AGENT_MB = 10
MOST_SLOWDOWN = 0.05
# A rank of many may take this much longer than a rank of few, for the noise in such short times.
MOST_GROWTH = 1.25

# Works for part of a millisecond and prints 100 kB in lines of 1 kB, over and over.
PRINTER = """
import os, sys, time
line, start = b"x" * 999 + b"\\n", time.perf_counter()
for _ in range(2000):
    end = time.thread_time() + 0.001 * float(sys.argv[1])
    while time.thread_time() < end:
        pass
    for _ in range(100):
        os.write(1, line)
print("seconds", time.perf_counter() - start, time.thread_time(), file=sys.stderr)
"""
TRIVIAL = 'echo "$TORCHELASTIC_RESTART_COUNT $RANK $$$$ $EPOCHREALTIME" >>steps; exec sleep 999'


def kibibytes(pid: int, file: str, key: str) -> int:
    found = re.search(rf"^{key}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def children(pid: int) -> list[int]:
    return [
        int(word)
        for path in Path(f"/proc/{pid}/task").glob("*/children")
        for word in path.read_text().split()
    ]


def megabytes_held(pid: int) -> float:
    return kibibytes(pid, "smaps_rollup", "Pss_Anon") * 1024e-6 + sum(map(megabytes_held, children(pid)))


def agent_megabytes(job: Job) -> float:
    return max(kibibytes(agent, "status", "VmHWM") for agent in children(job.launcher.pid)) * 1024e-6


def kill() -> Iterator[str]:
    for ranks, rounds in ((2, 3), (8, 2)):
        starts: dict[str, list[float]] = {"torchrun": [], "rebatch": []}
        restarts: dict[str, list[float]] = {"torchrun": [], "rebatch": []}
        held, agent = {}, 0.0
        # In turns, so that other load on the machine meets both alike.
        for name, launcher, kills in [("torchrun", TORCHRUN, 1), ("rebatch", REBATCH, 3)] * rounds:
            with running(launcher, ranks) as job:
                starts[name].append(job.seconds_to_step())
                for _ in range(kills):
                    time.sleep(2)
                    held[name] = megabytes_held(job.launcher.pid)
                    restarts[name].append(job.kill_and_time())
                agent = agent_megabytes(job) if name == "rebatch" else agent
        for name in starts:
            print(
                f"{ranks} ranks, {name:8}: first start {median(starts[name]):.2f} s, kill to next step "
                f"{median(restarts[name]):.3f} s ({min(restarts[name]):.3f} to {max(restarts[name]):.3f}), "
                f"all processes hold {held[name]:.0f} MB"
            )
        speed_up = median(restarts["torchrun"]) / median(restarts["rebatch"])
        print(
            f"{ranks} ranks: restarts are {speed_up:.1f} times as fast; an agent has at most {agent:.1f} MB"
        )
        if speed_up < LEAST_SPEED_UP:
            yield f"a restart of {ranks} ranks is not {LEAST_SPEED_UP} times as fast as torchrun's"
        if median(starts["rebatch"]) > median(starts["torchrun"]):
            yield f"a first start of {ranks} ranks is slower than torchrun's"
        if agent >= MOST_AGENT_MB:
            yield f"an agent takes {MOST_AGENT_MB} MB or more"


def seconds_to_print(launcher: list[str], work: float) -> list[float]:
    """Into a file, as under Slurm: on the clock, and of the processor."""
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/output", "wb") as output:
        command = [*launcher, sys.executable, "-c", PRINTER, str(work)]
        result = subprocess.run(
            command,
            cwd=folder,
            env=ENVIRONMENT,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            check=True,
            start_new_session=True,  # as a worker has; the kernel shares the processors by session
        )
    return [float(word) for word in result.stderr.partition("seconds")[2].split()[:2]]


def output() -> Iterator[str]:
    # So much that, left alone, it prints 100 MB/s.
    work = max(1 - seconds_to_print([], 0)[1] / 2, 0)
    launchers: tuple[list[str], ...] = ([], [*REBATCH, "--dir=run", "--no-python"])
    alone, under = map(
        median, zip(*([seconds_to_print(each, work)[0] for each in launchers] for _ in range(5)), strict=True)
    )
    print(
        f"output: {200 / alone:.1f} MB/s alone, {200 / under:.1f} MB/s under rebatch, which also keeps a log"
    )
    if under > alone * (1 + MOST_SLOWDOWN):
        yield f"output is slowed by {under / alone - 1:.0%}"


def ranks() -> Iterator[str]:
    seconds: dict[int, list[tuple[float, float]]] = {32: [], 64: [], 128: [], 256: []}
    for count in [*seconds] * 3:
        with running(REBATCH, count, ["--no-python", "env", "LC_ALL=C", "bash", "-c", TRIVIAL]) as job:
            seconds[count].append((job.seconds_to_step(), job.kill_and_time()))
    each = {}
    for count, times in seconds.items():
        start, restart = map(median, zip(*times, strict=True))
        each[count] = (start + restart) / count
        print(
            f"{count:3} ranks: start {start:.2f} s, restart {restart:.2f} s, {each[count] * 1e3:.1f} ms each"
        )
    if each[256] > each[32] * MOST_GROWTH:
        yield "the time grows faster than the number of ranks"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (kill, output, ranks)}
    if not set(sys.argv[1:]) <= parts.keys():
        sys.exit(__doc__)
    sys.exit("\n".join(miss for name in sys.argv[1:] or parts for miss in parts[name]()) or None)
