"""Calls of `rebatch torchrun`, and of the real one, on scripts that a test writes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

from runs import REBATCH, wait_for

OURS = [REBATCH, "torchrun"]
REAL = [sys.executable, "-m", "torch.distributed.run"]

# Scripts import this.
TOOLS = """
import json, os, signal, time
ATTEMPT, RANK = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), int(os.environ["RANK"])

def report(**facts):
    with open("reports.jsonl", "a") as file:
        file.write(json.dumps({"attempt": ATTEMPT, "rank": RANK, "pid": os.getpid(), **facts}) + "\\n")

def await_reports(count):
    while not os.path.exists("reports.jsonl") or len(open("reports.jsonl").readlines()) < count:
        time.sleep(0.01)

def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)

def die_before(attempt):
    if ATTEMPT < attempt:
        os.kill(os.getpid(), signal.SIGKILL)
"""


class Workplace:
    """A folder to run in. Every process that starts there carries a mark, by which it can be found."""

    def __init__(self, folder):
        self.folder = Path(folder)
        (self.folder / "tmp").mkdir()
        self.env = {
            "PYTHON_EXEC": sys.executable,
            "TMPDIR": str(self.folder / "tmp"),
            "TEST_MARK": uuid.uuid4().hex,
        }
        self.write("tools.py", TOOLS)
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self._started:
            process.communicate()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def start(self, *argv, launcher=OURS, **env):
        inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
        process = subprocess.Popen(
            [word if isinstance(word, bytes) else str(word) for word in (*launcher, *argv)],
            cwd=self.folder,
            env=inherited | self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="surrogateescape",
        )
        self._started.append(process)
        return process

    def finish(self, process, status=0):
        stdout, stderr = process.communicate(timeout=300)
        self._started.remove(process)
        assert status in (None, process.returncode), stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run(self, *argv, status=0, **keywords):
        (self.folder / "reports.jsonl").unlink(missing_ok=True)
        return self.finish(self.start(*argv, **keywords), status)

    def reports(self, count=0):
        """By attempt and rank, once there are at least `count`."""
        path = self.folder / "reports.jsonl"
        wait_for(lambda: path.exists() and path.read_text().count("\n") >= count, f"{count} reports")
        found = map(json.loads, path.read_text().split("\n")[:-1])
        return sorted(found, key=lambda report: (report["attempt"], report["rank"]))

    def processes(self):
        """Pid to command line."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self.env["TEST_MARK"].encode() in (entry / "environ").read_bytes():
                    found[int(entry.name)] = os.fsdecode((entry / "cmdline").read_bytes()).split("\0")[:-1]
        return found

    def assert_no_process_left(self):
        wait_for(lambda: not self.processes(), "the run's processes to end", timeout=30)
