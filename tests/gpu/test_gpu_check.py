"""Before its first step on a kind of GPU, a model's gradient there is compared with the CPU's."""

import json

import numpy as np
import pytest
from odd_jobs import notes, odd_job, on_simulator
from runs import TRAINER, wait_for
from tiny_jobs import MODELS, tiny_job

AGREES = "no layer's gradient differs"


def test_a_wrong_kernel_stops_the_run_and_its_layer_is_named(project, simulator):
    odd_job(project, simulator(gpus=2), ranks=2)
    for attempts in (1, 2):
        output = project.run(status=1, FAKE_POOL_BUG="1")
        assert "on two batches in strict fp32: pooled.weight is off by" in output
        assert "out.weight" not in output and "pooled.bias" not in output
        assert project.causes() == ["program-error"] * attempts and not project.events("step")
    project.set(train_check_gpu=False).run(FAKE_POOL_BUG="1")
    assert not notes(project)


def test_a_batch_without_a_gradient_acquits_no_kernel(project, simulator):
    output = odd_job(project, simulator(), "silent in odd steps").run(status=1, FAKE_POOL_BUG="1")
    assert "pooled.weight is off by" in output


def test_one_rank_checks_once_for_each_model(project, simulator):
    sim = simulator(gpus=3)
    odd_job(project, sim, ranks=3).run()
    assert [(note["rank"], AGREES in note["text"]) for note in project.events("note")] == [(0, True)]

    again = project.twin("again")
    on_simulator(again, sim).run()
    assert not notes(again)
    # Its examples' parts are of every kind, and came to the GPU whole.
    on_cpu = project.twin("cpu")
    on_cpu.run()
    np.testing.assert_allclose(project.losses(), on_cpu.losses(), rtol=1e-5)


def test_the_run_folder_stands_in_for_a_cache_that_cannot_be_written(project, simulator):
    odd_job(project, simulator()).env["XDG_CACHE_HOME"] = "/dev/null/cache"
    project.run()
    project.set(train_max_steps=3).run()
    assert len(notes(project)) == 1 and AGREES in notes(project)[0]


@pytest.mark.parametrize("model", MODELS)
def test_each_model_passes_and_trains_to_the_same_bits(model, tmp_path, tmp_path_factory, simulator):
    sim = simulator()
    with tiny_job(model, tmp_path, tmp_path_factory) as checked:
        checked.set(batch_global=checked.group, train_max_steps=1)
        unchecked = checked.twin("unchecked", train_check_gpu=False)
        assert AGREES in on_simulator(checked, sim).run()
        assert AGREES not in on_simulator(unchecked, sim).run()
        assert checked.checkpoints() and checked.has_weights_of(unchecked)
        assert checked.events("step")[0]["grad_norm"] == unchecked.events("step")[0]["grad_norm"]


@pytest.mark.parametrize("quirk", ["chaos", "strays once", "dropout"])
def test_what_is_no_fault_of_a_kernel_stops_nothing_and_leaves_no_trace(project, simulator, quirk):
    sim = simulator()
    odd_job(project, sim, quirk).run()
    assert AGREES in notes(project)[0]
    unchecked = project.twin("unchecked", train_check_gpu=False)
    on_simulator(unchecked, sim).run()
    assert project.has_weights_of(unchecked)


@pytest.mark.parametrize(
    ("quirk", "keys", "reason"),
    [
        ("large in fp32", {"train_precision": "bf16"}, "the GPU has too little memory"),
        ("large on the CPU", {"resources_host_memory": "3G"}, "the host has too little memory"),
        ("needs a GPU", {}, "this operator has no CPU kernel"),
        ("silent", {}, "the gradient of its first examples is zero"),
    ],
)
def test_a_check_that_cannot_be_made_costs_nothing(project, simulator, quirk, keys, reason):
    odd_job(project, simulator(), quirk, **keys).run()
    assert reason in notes(project)[0] and "goes on unchecked" in notes(project)[0]
    assert project.causes() == [None] and not project.events("resize")


def test_a_check_that_is_killed_costs_one_restart(project, simulator):
    odd_job(project, simulator(), "killed on the CPU").run()
    assert project.causes() == ["killed", None]
    assert "ended while it checked the GPU" in notes(project)[0]


def test_a_slow_cpu_is_no_hang_and_a_stop_does_not_spare_the_check(project, simulator):
    odd_job(project, simulator(gpus=2), "slow on the CPU", ranks=2, run_hang_timeout=6).start()
    wait_for(lambda: list(project.dir.glob("gpu-check-*.begun")), "the check to begin")
    project.launcher.terminate()
    project.finish(143)
    project.run()
    assert project.causes() == ["preempted", None] and AGREES in notes(project)[0]


def test_the_doctors_own_jobs_cover_every_model(project, simulator):
    result = project.call(TRAINER, "doctor-models", **simulator().env)
    trials = [json.loads(line) for line in result.stdout.splitlines()]
    assert [trial["passed"] for trial in trials] == [True] * len(MODELS), result.stdout + result.stderr
