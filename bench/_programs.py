"""What the benchmarks share: the built programs and the small job."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(os.environ.get("REBATCH_BUILD", ROOT / "build")) / "bin"
SMALL_JOB = ROOT / "configs/demucs-small.toml"


def run(program: str, *arguments: object) -> str:
    """Returns its output, or ends the benchmark with its error."""
    result = subprocess.run([BIN / program, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{program} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout


def overrides(settings: Mapping[str, object]) -> list[str]:
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
