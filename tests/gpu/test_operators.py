"""The operators that only CUDA has, through plain PyTorch. The checks are in operator_checks.py."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu
CHECKS = Path(__file__).with_name("operator_checks.py")


@pytest.fixture(scope="module")
def failures(gpu_env, tmp_path_factory):
    env = (
        os.environ
        | gpu_env()
        | {"OMP_NUM_THREADS": "1", "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
    )
    result = subprocess.run([sys.executable, "-Wignore", CHECKS], env=env, capture_output=True, text=True)
    assert result.returncode == 0 and "simulated GPU" not in result.stderr, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("check", re.findall(r"^def (check_\w+)", CHECKS.read_text(), re.MULTILINE))
def test_on_the_gpu(failures, check):
    assert failures[check] is None, failures[check]
