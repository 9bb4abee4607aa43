import os
import subprocess
import sys

import pytest
from runs import Project, mix_pairs
from simulated_gpu import DRIVER, SimulatedGpus


@pytest.fixture(autouse=True)
def own_environment(tmp_path_factory, monkeypatch):
    """No test sees the user's cache, another test's, or the Slurm job that the tests may be running in."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    for name in list(os.environ):
        if name.startswith("SLURM_"):
            monkeypatch.delenv(name)
    # Tests run side by side, where a thread that spins takes the core from the one that it waits for.
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    # Without it Slurm's commands would look for a real cluster.
    monkeypatch.setenv("SLURM_CONF", os.devnull)


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """48 pairs of one second, and 6 more for validation."""
    folder = tmp_path_factory.mktemp("pairs")
    mix_pairs(folder / "train", count=48, seed=1)
    mix_pairs(folder / "valid", count=6, seed=2)
    return folder


@pytest.fixture
def project(tmp_path, pairs):
    with Project(tmp_path, pairs) as made:
        yield made


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    """Makes a machine with simulated GPUs, from the keywords of SimulatedGpus."""

    def make(**keywords):
        if not DRIVER.exists():
            pytest.skip("this build has no simulated GPU, which needs torch's wheels for CUDA 13")
        return SimulatedGpus(tmp_path_factory.mktemp("gpus"), **keywords)

    return make


@pytest.fixture(scope="session")
def gpu_env(simulator):
    """Gives the variables for a test marked `gpu` that wants so many GPUs: real ones under `./dev gpu`."""
    if not os.environ.get("REBATCH_REAL_GPU"):
        return lambda gpus=1: simulator(gpus=gpus).env
    counting = "import torch; print(torch.cuda.device_count())"
    present = int(subprocess.check_output([sys.executable, "-c", counting]))
    # Several ranks on one GPU pose as hosts of their own.
    shared = {"REBATCH_SHARE_GPUS": "1", "NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
    return lambda gpus=1: shared if gpus > present else {}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has all that the tests need, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("REBATCH_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped where no test may be: {report.longrepr[2]}"
    return report
