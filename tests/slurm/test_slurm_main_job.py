"""The main job on the GPU path: sbatch, the plugin, simulated GPUs and NCCL, against one CPU rank."""

import os
from pathlib import Path

import numpy as np
import pytest
from basics import wait_for
from cluster import Cluster
from runs import REBATCH, TRAINER, Project, mix_pairs

SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")
NODES = ("node1", "node2")
STEPS = 20
# Long examples and a narrow model: much memory for little arithmetic.
HUNGRY = {
    "batch_global": 64,
    "train_max_steps": STEPS,
    "train_sample_every": 0,
    "data_segment": 4.0,
    "data_stride": 4.0,
    "model_hidden": 48,
    "model_max_hidden": 48,
    "model_kernel_size": 8,
    "model_stride": 8,
}
# CUDA, NCCL and the reserve for them take most of it. The rest holds two of a rank's four examples.
GPU_MEMORY = "1048M"


@pytest.fixture
def gpus(simulator):
    return simulator(gpus=8, mebibytes=16384, hosts=NODES)


@pytest.fixture
def cluster(gpus):
    with Cluster(plugstack=f"required PLUGIN nvml={gpus.nvml}") as made:
        yield made


@pytest.fixture
def speech(tmp_path):
    """Sentences from audiobooks, with hummed tones in white noise mixed in."""
    if not SPEECH.is_dir():
        pytest.skip("the speech comes from Debian's pocketsphinx-testdata")
    mix_pairs(tmp_path / "hum", count=8, seed=3, seconds=4)
    with Project(tmp_path / "job", tmp_path, **HUNGRY) as project:
        sources = ("--clean", SPEECH, "--noise", tmp_path / "hum/noisy")
        mixed = project.call(TRAINER, "mix", *sources, "--out", "../train", "--clips", 256, "--seconds", 4)
        assert mixed.returncode == 0, mixed.stderr
        yield project


@pytest.fixture
def alone(speech):
    """The same job on one CPU rank, under way."""
    with speech.twin("alone", batch_micro=4) as twin:
        twin.start()
        yield twin


def gpus_by_rank(project, gpus):
    held = gpus.held()
    return {
        rank: [uuid for uuid, holders in held.items() if pid in holders]
        for rank, pid in project.workers().items()
    }


def one_each(**by_node):
    uuids = [f"GPU-{node}-{index}" for node, count in by_node.items() for index in range(count)]
    return {rank: [uuid] for rank, uuid in enumerate(uuids)}


def test_sixteen_gpus_train_as_one_cpu_does_through_an_oom_and_a_kill(cluster, gpus, speech, alone):
    speech.set(resources_device=None)
    request = ("-N2", "--gpus=16", f"--rebatch-gpu-mem={GPU_MEMORY}", "--mem=9G")
    job = cluster.sbatch(*request, "--wrap", f"exec {REBATCH} run {speech.file}", env=speech.env | gpus.env)

    def wait_until(probe, what):
        wait_for(
            lambda: probe() or speech.events("end") or cluster.job(job)["JobState"] == "FAILED",
            what,
            400,
            0.2,
        )
        assert probe(), cluster.output(job)

    wait_until(lambda: speech.events("checkpoint"), "the first epoch")
    assert gpus_by_rank(speech, gpus) == one_each(node1=8, node2=8)
    speech.kill(speech.workers()[11])
    wait_until(lambda: len(speech.events("ready")) == 2, "the second attempt")
    assert gpus_by_rank(speech, gpus) == one_each(node1=8, node2=8)
    assert cluster.wait(job, timeout=400) == ("COMPLETED", 0), cluster.output(job)

    status = speech.status()
    assert (status["state"], status["world_size"], status["global_batch"]) == ("finished", 16, 64)
    assert [(attempt["cause"], attempt["rank"]) for attempt in status["attempts"]] == [
        ("killed", 11),
        (None, None),
    ]
    started, resumed = speech.events("ready")
    assert "NCCL" in started["setup"] and resumed["at_step"] >= 4
    shrunk = speech.events("resize")[0]
    assert shrunk["cause"] == "device-oom" and "an allocation failed" in shrunk["text"]
    assert shrunk["was"] == 4 > status["micro_batch"]
    speech.assert_one_history()
    alone.finish()
    assert len(alone.losses()) == STEPS
    np.testing.assert_allclose(speech.losses(), alone.losses(), rtol=1e-3)


def leave_three_gpus(cluster):
    """Other jobs leave two on the first node and one on the second."""
    for node, taken in zip(NODES, (6, 7), strict=True):
        job = cluster.sbatch(f"--nodelist={node}", f"--gpus={taken}", "--wrap", "exec sleep 600")
        wait_for(lambda job=job: cluster.job(job)["JobState"] == "RUNNING", "the neighbour")


def test_the_trainer_takes_an_uneven_grant_from_a_login_node(cluster, gpus, project):
    """The login node has no GPU."""
    leave_three_gpus(cluster)
    project.set(resources_device=None, train_max_steps=2, train_check_gpu=False)
    request = ("salloc", "-N2", "--gpus=3", "--mem=3G")
    result = cluster.run(*request, REBATCH, "run", project.file, env=project.env | gpus.env)
    assert result.returncode == 0, result.stderr
    used = {step["rank"]: step["gpus"] for step in gpus.steps()}
    assert used == {0: ["GPU-node1-6"], 1: ["GPU-node1-7"], 2: ["GPU-node2-7"]}


def test_ranks_on_an_uneven_grant_share_their_own_nodes_cores(cluster, gpus, project):
    """The first node has two cores and the second has one. Rank 0, alone on the first, takes both."""
    leave_three_gpus(cluster)
    project.set(resources_device=None, resources_ranks_per_node=1, train_max_steps=1, train_check_gpu=False)
    request = ("salloc", "-N2", "--gpus=3", "--cpus-per-gpu=1", "--mem=3G")
    command = ("env", "-u", "OMP_NUM_THREADS", REBATCH, "run", project.file)
    result = cluster.run(*request, *command, env=project.env | gpus.env)
    assert result.returncode == 0, result.stderr
    assert f"{min(2, len(os.sched_getaffinity(0)))} core" in project.events("ready")[0]["setup"]
