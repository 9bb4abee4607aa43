"""The result depends on the job, and not on how a batch is split or where a run was cut."""

import json
import shutil

import numpy as np
import pytest
from runs import FAULTY_TRAINER, TRAINER, relative_error, wait_for

# Everything that could make a split matter: a loss that is no sum, and every kind of random draw.
EVERYTHING = {
    "loss_stft": True,
    "augment_remix": True,
    "augment_bandmask": 0.2,
    "augment_shift": 800,
    "augment_revecho": 0.5,
}


@pytest.mark.parametrize(
    ("ranks", "micro", "nccl"), [(1, 1, False), (3, 2, False), (4, 3, True), (12, 1, False)]
)
def test_one_gradient_at_any_split(project, simulator, ranks, micro, nccl):
    project.set(**EVERYTHING, batch_global=10, train_max_steps=1)
    env, device = (simulator(gpus=ranks).env, "cuda") if nccl else ({}, "cpu")
    whole = project.twin("whole", resources_device=device, resources_ranks_per_node=1)
    whole.run(**env)
    project.set(resources_device=device, resources_ranks_per_node=ranks, batch_micro=micro).run(**env)
    assert relative_error(project.first_gradient(), whole.first_gradient()) < 1e-5
    assert project.losses() == pytest.approx(whole.losses(), rel=1e-5)
    norm = np.sqrt(sum(np.sum(tensor.astype("f8") ** 2) for tensor in whole.first_gradient().values()))
    assert project.events("step")[0]["grad_norm"] == pytest.approx(norm, rel=1e-4)


def test_twenty_steps_across_world_sizes_and_short_batches(project):
    project.set(**EVERYTHING, batch_global=14, batch_group=2, train_max_steps=20)
    whole = project.twin("whole")
    whole.run()
    for ranks, steps in [(4, 5), (1, 11), (3, 20)]:
        project.set(resources_ranks_per_node=ranks, train_max_steps=steps, batch_micro=4).run()
    assert [event["examples"] for event in project.events("step")[:4]] == [14, 14, 14, 6]
    np.testing.assert_allclose(project.losses(), whole.losses(), rtol=1e-3)
    assert len(project.events("step")) == 20


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_resume_at_the_same_split_is_bit_identical(project, precision):
    project.set(**EVERYTHING, train_precision=precision, resources_ranks_per_node=2, train_max_steps=5)
    straight = project.twin("straight", resources_ranks_per_node=2)
    straight.run()
    project.run("--set", "train.max_steps=2")
    assert not project.has_weights_of(straight)
    project.run()
    assert project.has_weights_of(straight)


def test_a_moved_project_resumes(project, pairs):
    shutil.copytree(pairs / "train", project.folder / "old/data")
    job = project.set(data_train="data").file.rename(project.folder / "old/job.toml")
    project.file = job
    project.run("--set", "train.max_steps=2")
    project.file = job.parent.rename(project.folder / "new é") / "job.toml"
    assert "resuming from the checkpoint of step 2" in project.run()


def test_mpirun_alone_gives_the_launchers_result(project):
    launched = project.twin("launched", resources_ranks_per_node=2)
    launched.run()
    result = project.call(
        "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2, TRAINER, "train", project.file
    )
    assert result.returncode == 0, result.stderr
    messages = [json.loads(line) for line in result.stdout.splitlines()]
    assert [message["loss"] for message in messages if message["type"] == "StepDone"] == launched.losses()
    assert project.has_weights_of(launched)


def test_nccl_ranks_name_their_transport_and_restart_in_place(project, simulator):
    env = simulator(gpus=3).env | {"FAKE_NCCL_SOCKETS": "1"}
    three_gpus = {"resources_device": "cuda", "resources_ranks_per_node": 3}
    straight = project.set(train_program=FAULTY_TRAINER, **three_gpus).twin("straight", **three_gpus)
    assert "over NET/Socket" in straight.run(**env)

    project.inject("slow", 100)
    project.start(**env)
    project.wait_for_event("checkpoint")
    agents = project.agents()
    assert not any(argv[0] == "mpirun" for argv, _ in project.processes().values())
    project.kill(project.workers()[2])
    wait_for(lambda: len(project.events("ready")) == 2, "the second attempt")
    assert project.agents() == agents
    assert "rank 2 on" in project.finish()
    assert project.causes() == ["killed", None]
    assert project.has_weights_of(straight)


def test_an_nccl_that_is_too_old_is_named(project, simulator):
    project.set(resources_device="cuda", resources_ranks_per_node=2)
    assert "NCCL 20804 was loaded" in project.run(
        status=1, **simulator(gpus=2).env, FAKE_NCCL_VERSION="20804"
    )
