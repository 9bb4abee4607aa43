"""tools/demo.sh, from the recordings to the cleaned file."""

import json
import os
import re
import subprocess

import pytest
import soundfile
from demucs_jobs import ROOT
from runs import BUILD, REBATCH


def demo(folder, *arguments):
    environment = os.environ | {"REBATCH_BUILD": str(BUILD), "REBATCH_DEMO": str(folder)}
    return subprocess.run(
        [ROOT / "tools/demo.sh", *arguments], env=environment, capture_output=True, text=True
    )


def finished_demo(folder, *arguments):
    """Returns what it printed, and the run's status."""
    result = demo(folder, *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    before, after = map(float, re.findall(r"^SI-SNR \w+: +(\S+) dB", result.stdout, re.MULTILINE))
    assert after > before + 4
    assert soundfile.info(folder / "cleaned.wav").frames == soundfile.info(folder / "noisy.wav").frames
    status = json.loads(subprocess.check_output([REBATCH, "status", folder / "run", "--json"]))
    assert (status["state"], status["global_batch"]) == ("finished", 64)
    assert status["micro_batch"] < 32
    return result.stdout + result.stderr, status


def test_the_demo_recovers_from_a_failed_allocation(tmp_path):
    output, _ = finished_demo(tmp_path / "a demo")
    assert "an allocation failed" in output


@pytest.mark.slow
def test_the_slurm_demo_recovers_from_a_kernel_kill(tmp_path):
    check = subprocess.run([ROOT / "slurm/cluster.sh", "check"], capture_output=True, text=True)
    if check.returncode != 0:
        pytest.skip(check.stderr.strip())
    output, status = finished_demo(tmp_path / "a demo", "slurm")
    assert status["attempts"][0]["cause"] == "host-oom"
    assert "the kernel killed" in output


def test_the_demo_empties_no_folder_but_its_own(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "not the demo's" in demo(tmp_path).stderr
    assert (tmp_path / "thesis.txt").read_text() == "mine"
