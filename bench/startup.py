"""Times `rebatch run` from its start to the end of its first step, on 100 pairs and on 60,000."""

import json
import os
import statistics
import sys
import tempfile
import time
import wave
from pathlib import Path

from _programs import SMALL_JOB, overrides, run

FEW, MANY = 100, 60_000
LATER_STARTS = 5
ALLOWED_EXTRA_SECONDS = 2


def make_pairs(folder: Path, count: int) -> None:
    """Short files with names as long as DNS's. A start does not read a file's samples."""
    folder.mkdir()
    with wave.open(str(folder / "template"), "wb") as template:
        template.setparams((1, 2, 16000, 0, "NONE", ""))
        template.writeframes(os.urandom(3200))
    contents = (folder / "template").read_bytes()
    for side, stem in (
        ("clean", "clean"),
        ("noisy", "book_00000_chp_0000_reader_00000_0_0123456789a_snr20_tl-25"),
    ):
        (folder / side).mkdir()
        for number in range(count):
            (folder / side / f"{stem}_fileid_{number}.wav").write_bytes(contents)


def seconds_to_first_step(data: Path) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        start = time.time()
        run(
            "rebatch",
            "run",
            SMALL_JOB,
            *overrides({"run.dir": folder, "data.train": data, "train.max_steps": 1}),
        )
        events = map(json.loads, (folder / "events.jsonl").read_text().splitlines())
        return float(next(event["time"] for event in events if "loss" in event)) - start


def main() -> None:
    seconds: dict[int, list[float]] = {FEW: [], MANY: []}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        for count in seconds:
            make_pairs(Path(scratch, str(count)), count)
        os.sync()  # or a start's own syncs would wait for these files
        # In turns, so that other load on the machine meets both alike.
        for _ in range(1 + LATER_STARTS):
            for count, starts in seconds.items():
                starts.append(seconds_to_first_step(Path(scratch, str(count))))
    later = {count: statistics.median(starts[1:]) for count, starts in seconds.items()}
    for count, starts in seconds.items():
        each = " ".join(f"{value:.2f}" for value in starts[1:])
        print(
            f"{count:>6} pairs: first start {starts[0]:.2f} s, later {later[count]:.2f} s (median of {each})"
        )
    if later[MANY] - later[FEW] >= ALLOWED_EXTRA_SECONDS:
        sys.exit(f"{MANY} pairs add {ALLOWED_EXTRA_SECONDS} s or more to a start")


if __name__ == "__main__":
    main()
