"""The engine as `cmake --install` leaves it, and examples/own-model built against that."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from runs import BUILD, Project

ROOT = Path(__file__).resolve().parents[2]
TORCH = re.search(r"-isystem (\S+)/include/torch/csrc/api", (BUILD / "build.ninja").read_text())[1]


def cmake(*arguments, status=0):
    result = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, and with a link for the copy of torch."""
    folder = tmp_path_factory.mktemp("library")
    cmake("--install", BUILD, "--component", "library", "--prefix", folder / "first")
    moved = (folder / "first").rename(folder / "moved")
    home = next(moved.glob("*/cmake")).parent / "rebatch"
    home.mkdir()
    (home / "torch").symlink_to(TORCH)
    return moved


def test_the_built_in_models_use_only_installed_headers(prefix):
    installed = prefix / "include/rebatch"
    sources = [*installed.rglob("*.h"), *(ROOT / "trainers/models").rglob("*.[hc]*")]
    used = {name for path in sources for name in re.findall(r'#include "(.*\.h)"', path.read_text())}
    own = {name for name in used if name.startswith("trainers/models/")}
    assert "trainers/engine/model.h" in used
    assert {name for name in used - own if not (installed / name).exists()} == set()


def test_the_installed_modules_find_their_libraries(prefix):
    for module in prefix.glob("*/librebatch_*.so"):
        listing = subprocess.run(["ldd", module], capture_output=True, text=True, check=True).stdout
        # The driver comes with the GPU.
        assert set(re.findall(r"(\S+) => not found", listing)) <= {"libcuda.so.1"}


def test_another_torch_is_refused(prefix, tmp_path):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DREBATCH_TORCH_ROOT={tmp_path}"]
    assert "rebatch needs torch" in cmake(
        "-S", ROOT / "examples/own-model", "-B", tmp_path, *options, status=1
    )


@pytest.fixture(scope="module")
def example(prefix, tmp_path_factory):
    source = shutil.copytree(ROOT / "examples/own-model", tmp_path_factory.mktemp("example") / "own")
    cmake("-S", source, "-B", source / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    cmake("--build", source / "build")
    return source


def job_of(example, folder):
    source = shutil.copytree(example, folder / "own")
    project = Project(source, source)
    shutil.copy(example / "job.toml", project.file)
    return project


def test_a_users_own_model_takes_a_gpu_also_where_no_torch_is_installed_beside_the_library(
    prefix, example, tmp_path, simulator
):
    sim = simulator(gpus=2, nvml=False)
    shutil.copy(next(prefix.glob("*/librebatch_cuda.so")), tmp_path)
    keys = ["resources.device=cuda", "resources.ranks_per_node=2", "train.max_steps=2", "run.scratch=scratch"]
    with job_of(example, tmp_path) as project:
        output = project.run(*(f"--set={key}" for key in keys), **sim.env, LD_LIBRARY_PATH=str(tmp_path))
    assert "perceptron on the Simulated H100: no layer's gradient differs" in output
    assert {step["gpus"][0] for step in sim.steps()} == {"GPU-0", "GPU-1"}


def test_a_users_own_model_learns_on_two_ranks_and_recovers_from_a_lack_of_memory(example, tmp_path):
    with job_of(example, tmp_path) as project:
        same = ["resources.device=cpu", "train.precision=fp32", "run.scratch=scratch"]
        same = [word for key in same for word in ("--set", key)]
        project.run(*same, "--set", "train.learning_rate=0.003", "--set", "run.dir=learnt")
        project.dir = project.folder / "learnt"
        assert project.losses()[-1] < project.losses()[0] / 2

        losses = []
        wide = [*same, "--set", "model.hidden=8192", "--set", "train.max_steps=2"]
        short = ["--set", "resources.host_memory=440M", "--set", "resources.ranks_per_node=2"]
        for name, limits in {"roomy": [], "short": short}.items():
            output = project.run(*wide, *limits, "--set", f"run.dir={name}")
            assert ("redoing the step at micro-batch" in output) == bool(limits)
            project.dir = project.folder / name
            losses.append(project.losses())
        np.testing.assert_allclose(*losses, rtol=1e-4)
