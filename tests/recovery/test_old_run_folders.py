"""Run folders that release 0.2.0 wrote still open and resume. status.json is what it said of each."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from runs import REBATCH

OLD = Path(__file__).with_name("release-0.2.0")
# With which that release went on from step 4.
LATER_LOSSES = [0.08002336, 0.08098195, 0.07968739, 0.08028062]


def open_old(project, name):
    shutil.copytree(OLD / name, project.folder, dirs_exist_ok=True)
    then = json.loads((OLD / name / "status.json").read_text())
    assert {key: value for key, value in project.status().items() if key in then} == then
    assert project.call(REBATCH, "report", project.dir).returncode == 0
    return (project.dir / "report.html").read_text()


def test_the_trainers_opens_and_resumes(project, pairs):
    assert "died of signal 9" in open_old(project, "trainer")
    project.set(data_valid=pairs / "valid", train_max_steps=8).run()
    assert project.causes() == ["killed", "preempted", None]
    assert project.losses()[4:] == pytest.approx(LATER_LOSSES, rel=1e-5)
    project.assert_one_history()


def test_a_scripts_opens_and_resumes(project):
    assert "restarting at micro-batch 8" in open_old(project, "script")
    # A copy does not keep the order in which the checkpoints were written.
    (project.folder / "out/5.pt").touch()
    flags = ("--dir", "run", "--checkpoints", "out/*.pt", "--resume-flag=--resume")
    script = (
        sys.executable,
        "-c",
        "import sys; print(*sys.argv[1:])",
        "{micro_batch}",
        "{accumulate}",
        "{resume}",
    )
    assert project.call(REBATCH, "run", *flags, "--global-batch", 32, "--", *script).returncode == 2
    result = project.call(REBATCH, "run", *flags, "--global-batch", 16, "--", *script)
    assert (result.returncode, result.stdout) == (0, "16 1 --resume out/5.pt\n"), result.stderr
    assert project.causes() == ["host-oom", "program-error", None]
