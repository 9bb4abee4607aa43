"""Runs of small scripts that are made of trainee.py."""

import json
import shutil
import sys
import textwrap
from pathlib import Path

from runs import BUILD, REBATCH, Project

LIMIT_MIB = 100
LIMITED = ("--host-memory", f"{LIMIT_MIB}M")
RESUMING = ("--checkpoints", "out/*.pt", "--resume-flag=--resume")
SIZES = ("--batch", "{micro_batch}", "--accumulate", "{accumulate}")


class Script(Project):
    """`flags` are the launcher's, and `arguments` the script's."""

    def __init__(self, folder):
        super().__init__(folder, pairs=Path())
        self.env |= {"LIMIT_MIB": str(LIMIT_MIB)}
        self.flags, self.arguments = ("--global-batch", "16", *RESUMING), (*SIZES, "{resume}")
        shutil.copy(Path(__file__).with_name("trainee.py"), self.folder)

    def write(self, body, *, flags=None, arguments=None):
        (self.folder / "train.py").write_text("from trainee import *\n" + textwrap.dedent(body))
        self.flags = self.flags if flags is None else flags
        self.arguments = self.arguments if arguments is None else arguments
        return self

    def command(self, *flags):
        script = (sys.executable, "train.py", *self.arguments)
        return [REBATCH, "run", "--dir", "run", *self.flags, *flags, "--", *script]

    def starts(self, field, rank=0):
        """What that rank got in each attempt: an argument, "argv", or a variable."""
        path = self.folder / "starts.jsonl"
        records = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
        return [(record["env"] | record).get(field) for record in records if record["rank"] == rank]

    def put(self, path, content=""):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(content)

    def has(self, path):
        return (self.folder / path).exists()

    def give_gpus(self, count=1):
        self.put("driver/gpus", "".join(f"gpu GPU-{index} 1000 {index}\n" for index in range(count)))
        (self.folder / "driver/held").mkdir()
        shutil.copy(BUILD / "tests/libstand_in_nvml.so", self.folder / "driver/libnvidia-ml.so.1")
        self.env["LD_LIBRARY_PATH"] = str(self.folder / "driver")
