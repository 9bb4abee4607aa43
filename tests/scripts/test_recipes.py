"""The batch scripts of examples/, as they stand, with the real libraries and the real OOM killer."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cluster import Cluster
from runs import REBATCH, relative_error
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {
    "PATH": f"{REBATCH.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
    "HF_HUB_OFFLINE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
}
# The checkpoints after two steps and after all four.
CHECKPOINTS = {
    "ddp": ("epoch-0.pt", "epoch-1.pt"),
    "lightning": ("epoch=0-step=2.ckpt", "epoch=1-step=4.ckpt"),
    "hugging_face": ("checkpoint-2", "checkpoint-4"),
}


def weights(path):
    state = load_file(path / "model.safetensors") if path.is_dir() else torch.load(path)
    state = state.get("model") or state.get("state_dict") or state
    return {name: tensor.numpy() for name, tensor in state.items()}


def late_update(folder, recipe):
    """What the steps after the first checkpoint did to the weights."""
    before, after = (weights(folder / "runs" / recipe / "out" / name) for name in CHECKPOINTS[recipe])
    return {name: after[name] - before[name] for name in after}


@pytest.mark.parametrize("recipe", CHECKPOINTS)
def test_a_recipe_survives_a_kill_and_learns_the_same(recipe, tmp_path):
    with Cluster(plugstack="", gpus=0) as cluster:
        folder = shutil.copytree(ROOT / "examples", cluster.work / "examples")
        job = cluster.sbatch(f"{recipe}.sbatch", cwd=folder, env=ENVIRONMENT)
        outcome, output = cluster.wait(job, timeout=500), cluster.output(job)
        assert outcome == ("COMPLETED", 0), output
        status = json.loads(cluster.run(REBATCH, "status", folder / "runs" / recipe, "--json").stdout)
        update = late_update(folder, recipe)

    *killed, last = status["attempts"]
    assert killed and all(attempt["cause"] == "host-oom" for attempt in killed), output
    assert "the kernel killed" in killed[0]["text"]
    assert (killed[0]["micro_batch"], last["world_size"], status["global_batch"]) == (8, 2, 16)
    assert last["micro_batch"] < 8
    assert f"resuming from runs/{recipe}/out/{CHECKPOINTS[recipe][0]}" in output

    # The same script on one rank, with memory enough for the whole global batch in one pass.
    calm = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    subprocess.run(["sh", f"{recipe}.sbatch"], cwd=calm, env=os.environ | ENVIRONMENT, check=True)
    error = relative_error(update, late_update(calm, recipe))
    print(f"{recipe}: micro-batches {[a['micro_batch'] for a in status['attempts']]}, error {error:.1e}")
    assert error < 1e-3


@pytest.mark.parametrize("recipe", CHECKPOINTS)
def test_the_docs_show_the_command_that_is_tested(recipe):
    script = (ROOT / f"examples/{recipe}.sbatch").read_text()
    assert script[script.index("exec rebatch") :] in (ROOT / "docs/recipes.md").read_text()
