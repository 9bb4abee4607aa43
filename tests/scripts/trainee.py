"""The parts from which each test puts together a training script that misbehaves. It needs no torch."""

import argparse
import json
import os
import sys
import time
from pathlib import Path

MIB = 2**20
RANK, ATTEMPT = int(os.environ["RANK"]), int(os.environ["REBATCH_ATTEMPT"])

parser = argparse.ArgumentParser()
for name in ("--batch", "--accumulate", "--eval", "--workers"):
    parser.add_argument(name, type=int)
parser.add_argument("--resume")
args, _ = parser.parse_known_args()

with open("starts.jsonl", "a") as starts:
    starts.write(
        json.dumps(vars(args) | {"rank": RANK, "argv": sys.argv[1:], "env": dict(os.environ)}) + "\n"
    )


def hold(mebibytes):
    return b"\1" * int(mebibytes * MIB)


def need(mebibytes):
    """Holds that much for a moment. Over the test's limit, it waits for the launcher to notice."""
    block = hold(mebibytes)
    time.sleep(60 if mebibytes > int(os.environ["LIMIT_MIB"]) else 0.01)
    del block


def wait_until(probe):
    while not probe():
        time.sleep(0.01)


def save(step):
    if RANK == 0:
        Path("out").mkdir(exist_ok=True)
        Path("out/new").write_text(json.dumps(step))
        Path("out/new").rename(f"out/{step}.pt")


def load_checkpoint(path):
    return json.loads(Path(path).read_text())


def steps(last, save_every=1):
    for step in range(load_checkpoint(args.resume) + 1 if args.resume else 1, last + 1):
        yield step
        if RANK == 0:
            print(f"step {step}")
        if step % save_every == 0:
            save(step)


class Gpu:
    """A GPU of 1000 MiB that fails in PyTorch's words. The stand-in NVML sees what it holds."""

    def __init__(self, taken_by_others=0):
        self.others, self.held, self.stranded = taken_by_others, 0, 0

    def allocate(self, mebibytes):
        free = 1000 - self.others - self.held - self.stranded
        if mebibytes > free:
            raise RuntimeError(
                f"CUDA out of memory. Tried to allocate {mebibytes:.2f} MiB. GPU 0 has a total capacity of "
                f"1000.00 MiB of which {free:.2f} MiB is free. Including non-PyTorch memory, this "
                f"process has {self.held + self.stranded:.2f} MiB memory in use. Of the allocated memory "
                f"{self.held:.2f} MiB is allocated by PyTorch, and {self.stranded:.2f} MiB is reserved by "
                "PyTorch but unallocated."
            )
        self.held += mebibytes
        if Path("driver").exists():
            Path("driver/new").write_text(f"GPU-0 {self.held}")
            Path("driver/new").rename(f"driver/held/{os.getpid()}")

    def use(self, mebibytes):
        self.allocate(mebibytes)
        self.held -= mebibytes
