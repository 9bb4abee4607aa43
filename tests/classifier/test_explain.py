import csv
import gzip
import json
import os
import resource
import subprocess
import tomllib
from pathlib import Path
from typing import Any

import pytest

HERE = Path(__file__).parent
REBATCH = Path(os.environ.get("REBATCH_BUILD", HERE.parents[1] / "build")) / "bin" / "rebatch"
WORDINGS = [
    pytest.param(cause, name, log, id=f"{cause}: {name}")
    for cause, logs in tomllib.loads((HERE / "wordings.toml").read_text()).items()
    for name, log in logs.items()
]
OOM = "RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB\n"


def run(*arguments: str | Path, log: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([REBATCH, "explain", *arguments], input=log, capture_output=True)


def explain(log: bytes, *arguments: str | Path) -> Any:
    result = run("-", "--json", *arguments, log=log)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*arguments: str | Path, log: bytes = b"") -> str:
    result = run(*arguments, log=log)
    assert result.returncode != 0
    return result.stderr.decode()


@pytest.mark.parametrize(("cause", "name", "log"), WORDINGS)
def test_wording(cause: str, name: str, log: str) -> None:
    finding = explain(log.encode(), "--exit", "1")
    size = name.split()[-1]
    assert finding["cause"] == cause
    assert finding["line"] == log.splitlines()[finding["line_number"] - 1].strip()
    assert finding["requested_bytes"] == (int(size) if size.isdigit() else None)
    assert finding["doubtful"] == name.startswith("doubtful")


def test_real_failures() -> None:
    if "REBATCH_SHARED" not in os.environ:
        pytest.skip("REBATCH_SHARED does not name the folder with the real logs")
    folder = Path(os.environ["REBATCH_SHARED"]) / "failures"
    cases = list(csv.DictReader((folder / "index.tsv").read_text().splitlines(), delimiter="\t"))
    assert cases
    for case in cases:
        finding = explain((folder / case["file"]).read_bytes(), "--exit", case["exit"])
        size = pytest.approx(int(case["requested_bytes"]), rel=0.01) if case["requested_bytes"] else None
        assert (finding["cause"], finding["requested_bytes"]) == (case["class"], size), case["file"]


def test_speaks_to_people(tmp_path: Path) -> None:
    log = tmp_path / "slurm-7.out"
    log.write_text("step 1\n" + OOM)
    assert run(log).stdout.decode().splitlines() == [
        "cause       device-oom",
        "line 2      " + OOM.strip(),
        "requested   20 MiB",
        "what to do  Lower the micro-batch, and accumulate gradients to keep the global batch.",
    ]


@pytest.mark.parametrize("status", ["137", "-9", "0:9"])
def test_says_how_to_check_a_bare_kill(status: str) -> None:
    finding = explain(b"step 1\n", "--exit", status)
    assert (finding["cause"], finding["line"]) == ("killed", None)
    assert "oom_kill" in finding["advice"]


def test_invents_no_cause() -> None:
    assert explain(b"step 1\n")["cause"] is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reads_logs_saved_on_windows(encoding: str) -> None:
    assert explain(OOM.replace("\n", "\r\n").encode(encoding))["line"] == OOM.strip()


def test_memory_does_not_grow_with_a_log_that_has_no_newline() -> None:
    limit = 48 << 20
    result = subprocess.run(
        [REBATCH, "explain", "-", "--json"],
        input=b"." * (2 * limit) + OOM.encode(),
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
    )
    assert json.loads(result.stdout)["cause"] == "device-oom"


def test_refuses_bad_input(tmp_path: Path) -> None:
    assert "absent.out: No such file" in refusal(tmp_path / "absent.out")
    assert "Is a directory" in refusal(tmp_path)
    assert "'FAILED' is no exit status" in refusal("-", "--exit", "FAILED")
    assert "zcat" in refusal("-", log=gzip.compress(OOM.encode()))
    assert "absent.toml" in refusal("-", "--rules", tmp_path / "absent.toml")


def test_a_site_adds_and_overrides_rules(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    rules = tmp_path / "site.toml"
    rules.write_text(
        "[[rule]]\nmatch = 'fabric link \\d+ down'\ncause = 'hardware'\nadvice = 'Open a ticket.'\n"
        "[[rule]]\nmatch = ['^probe: ']\nweight = 'ignore'\n"
    )
    log = f"probe: {OOM}fabric link 3 down\n".encode()
    assert explain(log)["cause"] == "device-oom"
    assert explain(log, "--rules", rules)["advice"] == "Open a ticket."
    monkeypatch.setenv("REBATCH_RULES", str(rules))
    assert explain(log)["cause"] == "hardware"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[rule]]\nmatch = 'a\n", "2: "),
        ("[rule]\nmatch = 'a'\n", "1: expected [[rule]]"),
        ("\n[[rule]]\nmatch = 'a'\n", "2: the rule needs 'cause'"),
        ("[[rule]]\ncause = 'hardware'\n", "1: the rule needs 'match'"),
        ("[[rule]]\nmatch = [\n'a',\n'(b']\n", "4: bad pattern"),
        ("[[rule]]\nmatch = 'a|'\n", "2: the pattern matches an empty line"),
        ("[[rule]]\nmatch = 3\n", "2: expected a pattern"),
        ("[[rule]]\ncause = 'oom'\n", "2: no cause is called 'oom'; use device-oom"),
        ("[[rule]]\nweight = 'big'\n", "2: no weight is called 'big'"),
        ("[[rule]]\ndoubtful = 'yes'\n", "2: 'doubtful' must be true or false"),
        ("[[rule]]\nregex = 'a'\n", "2: unknown key 'regex'"),
    ],
)
def test_names_the_line_of_a_bad_rule(tmp_path: Path, text: str, message: str) -> None:
    rules = tmp_path / "site.toml"
    rules.write_text(text)
    assert f"{rules}:{message}" in refusal("-", "--rules", rules)
