"""Every other fault of docs/recovery.md, one at a time."""

import signal
import subprocess

import numpy as np
import pytest
from runs import FAULTY_TRAINER, TRAINER, wait_for
from safetensors import safe_open

STEPS = 12


@pytest.fixture
def faulty(project):
    """Two ranks, in an epoch that is longer than the run."""
    project.set(
        train_program=FAULTY_TRAINER, resources_ranks_per_node=2, train_max_steps=STEPS, data_stride=0.02
    )
    project.inject("slow", 150)
    return project


def assert_undisturbed(project):
    twin = project.twin("twin", resources_ranks_per_node=project.keys.get("resources.ranks_per_node"))
    twin.run()
    project.assert_one_history()
    assert project.has_weights_of(twin)
    project.assert_no_process_left()


def flip_bit(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def test_a_kill_restarts_at_the_same_size_from_a_snapshot(faulty):
    faulty.set(run_snapshot_interval=0.1).start()
    saved = faulty.wait_for_event("snapshot")["at_step"]
    faulty.kill(faulty.workers()[1])
    assert "and not for memory; restarting at the same micro-batch (8)" in faulty.finish()
    assert faulty.causes() == ["killed", None]
    resumed = faulty.events("ready")[1]
    assert resumed["source"] == "snapshot" and resumed["at_step"] >= saved
    assert not list((faulty.folder / "scratch").iterdir())
    assert_undisturbed(faulty)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_saves_the_last_finished_step_at_once(faulty, number):
    faulty.start()
    faulty.wait_for_event("step", 2)
    faulty.inject("hang-1")
    wait_for(lambda: not (faulty.faults / "hang-1").exists(), "the step that never ends")
    faulty.launcher.send_signal(number)
    faulty.finish(status=128 + number)
    status = faulty.status()
    assert status["state"] == "interrupted" and status["checkpoint_step"] == status["step"] >= 2
    faulty.assert_no_process_left()
    faulty.run()
    assert len(faulty.events("step")) == STEPS
    assert_undisturbed(faulty)


@pytest.mark.parametrize("how", ["stopped", "stuck"])
def test_a_hung_rank_is_named_and_restarted(faulty, how):
    faulty.set(resources_ranks_per_node=3, run_hang_timeout=6).start()
    faulty.wait_for_event("step")
    faulty.kill(faulty.workers()[1], signal.SIGSTOP) if how == "stopped" else faulty.inject("hang-1")
    assert "hang: rank 1 on" in faulty.finish()
    assert faulty.causes() == ["hang", None]
    assert len(faulty.events("step")) == STEPS
    assert_undisturbed(faulty)


@pytest.mark.parametrize("ranks", [1, 2])
def test_when_the_coordinator_dies_no_worker_is_left(faulty, ranks):
    faulty.set(run_snapshot_interval=0.1, resources_ranks_per_node=ranks).start()
    faulty.wait_for_event("snapshot")
    faulty.launcher.kill()
    faulty.finish(status=-signal.SIGKILL)
    faulty.assert_no_process_left()
    assert faulty.status()["state"] == "interrupted"
    with open(faulty.dir / "events.jsonl", "a") as events:
        events.write('{"torn": ')
    assert "resuming from the snapshot" in faulty.run()
    assert faulty.causes() == ["killed", None]
    assert_undisturbed(faulty)


def test_restarts_without_progress_are_bounded_and_back_off(faulty):
    faulty.set(run_max_restarts=2, resources_ranks_per_node=1).inject("slow", 10**6)
    faulty.start()
    for attempt in range(3):
        wait_for(lambda attempt=attempt: len(faulty.events("ready")) > attempt, "the worker")
        faulty.kill(faulty.workers()[0])
    output = faulty.finish(status=1)
    assert "restarting in 0.5 s" in output and "stopping after 2 restarts without progress" in output
    assert faulty.causes() == ["killed"] * 3


def test_progress_renews_the_restarts(faulty):
    faulty.set(run_max_restarts=1, resources_ranks_per_node=1, run_checkpoint_interval=0).start()
    for attempt in range(3):
        wait_for(lambda attempt=attempt: len(faulty.events("ready")) > attempt, "the worker")
        faulty.wait_for_event("checkpoint")
        faulty.kill(faulty.workers()[0])
    faulty.finish()
    assert faulty.causes() == ["killed"] * 3 + [None]


def test_a_loss_that_is_not_finite_once_is_done_again(faulty):
    faulty.inject("slow", 0)
    faulty.inject("nan", 1)
    assert "not finite; trying the step once more" in faulty.run()
    assert_undisturbed(faulty)


def test_a_loss_that_is_not_finite_twice_names_the_files(project):
    project.set(
        train_program=FAULTY_TRAINER, batch_global=2, resources_ranks_per_node=2, train_max_steps=10**4
    )
    project.start()
    project.wait_for_event("step")
    project.inject("nan", 1000)
    output = project.finish(status=1)
    assert "not finite, twice" in output and output.count("noisy_fileid_") == 2
    assert project.causes() == ["program-error"]
    status = project.status()
    assert status["checkpoint_step"] == status["step"] > 0
    with safe_open(project.checkpoints()[-1], "np") as state:
        assert all(np.isfinite(state.get_tensor(name)).all() for name in list(state.keys()))


@pytest.mark.parametrize("damage", ["data", "header", "length", "truncated", "empty"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(project, damage):
    project.run("--set", "train.max_steps=6")
    newest = project.checkpoints()[-1]
    if damage in ("truncated", "empty"):
        newest.write_bytes(newest.read_bytes()[: -5 if damage == "truncated" else 0])
    else:
        flip_bit(newest, {"data": -100, "length": 1, "header": newest.read_bytes().index(b"2036")}[damage])
    output = project.run()
    assert f"{newest} is damaged" in output and "resuming from the checkpoint of step 3" in output
    assert newest.with_suffix(".safetensors.damaged").exists()
    assert_undisturbed(project)


def test_with_every_checkpoint_damaged_nothing_is_trained_over(project):
    project.run("--set", "train.max_steps=6")
    for checkpoint in project.checkpoints():
        flip_bit(checkpoint, -1)
    weights = (project.dir / "model.safetensors").read_bytes()
    for _ in range(2):
        assert "every checkpoint" in project.run(status=1)
    assert (project.dir / "model.safetensors").read_bytes() == weights


def test_damaged_weights_are_never_used(project, pairs):
    project.run()
    flip_bit(project.dir / "model.safetensors", -1)
    result = project.call(TRAINER, "infer", project.dir, pairs / "valid/noisy", "cleaned")
    assert result.returncode == 2 and "model.safetensors is damaged" in result.stderr


def test_a_kill_in_the_middle_of_a_write_leaves_the_last_good_state(faulty):
    faulty.set(run_checkpoint_interval=0, resources_ranks_per_node=1).inject("slow-disk")
    faulty.start()
    faulty.wait_for_event("checkpoint")
    wait_for(lambda: list(faulty.dir.glob("checkpoints/*.partial")), "a write")
    faulty.kill(faulty.workers()[0])
    (faulty.faults / "slow-disk").unlink()
    assert "damaged" not in faulty.finish()
    assert faulty.events("ready")[1]["source"] == "checkpoint"
    assert not list(faulty.dir.rglob("*.partial"))
    assert_undisturbed(faulty)


def test_a_real_full_disk_keeps_the_last_good_state(project):
    """The run folder is on a file system of its own, which then fills up."""
    if subprocess.run(["unshare", "--user", "--map-root-user", "--mount", "true"]).returncode != 0:
        pytest.skip("needs a user namespace to mount a small file system")
    project.dir.mkdir()
    script = """
        set -e
        mount -t tmpfs -o size=1m small run
        "$0" run job.toml --set train.max_steps=3
        cat /dev/zero >run/ballast || true
        ! "$0" run job.toml || exit
        rm run/ballast
        "$0" run job.toml
        cp -r run result"""
    result = project.call(
        "unshare", "--user", "--map-root-user", "--mount", "bash", "-c", script, TRAINER.with_name("rebatch")
    )
    assert result.returncode == 0, result.stderr
    assert (
        "No space left on device" in result.stderr
        and "resuming from the checkpoint of step 3" in result.stderr
    )
    project.dir = project.folder / "result"
    assert_undisturbed(project)


def test_a_disk_that_is_full_for_a_while_costs_nothing(faulty):
    faulty.set(run_checkpoint_interval=0).inject("disk-full", "safetensors")
    faulty.start()
    assert "The last good one is kept" in faulty.wait_for_event("note")["text"]
    (faulty.faults / "disk-full").unlink()
    faulty.finish()
    assert faulty.causes() == [None]
    assert_undisturbed(faulty)


def test_a_run_whose_result_cannot_be_written_is_not_finished(project):
    project.set(train_program=FAULTY_TRAINER).inject("disk-full", "model.safetensors")
    assert "free some space" in project.run(status=1)
    assert project.causes() == ["disk-full"]
    (project.faults / "disk-full").unlink()
    project.run()
    assert_undisturbed(project)


def test_old_checkpoints_go_and_the_best_stays(project, pairs):
    project.set(train_program=FAULTY_TRAINER, data_valid=pairs / "valid", run_keep_checkpoints=2).run()
    project.inject("bad-validation")
    project.set(train_max_steps=30).run()
    best = min(project.events("validation"), key=lambda event: event["valid_loss"])["at_step"]
    assert [path.stem for path in project.checkpoints()] == [f"step-{step}" for step in (best, 27, 30)]
    with safe_open(project.dir / "best.safetensors", "np") as weights:
        assert weights.metadata()["step"] == str(best)


def test_scratch_in_memory_is_refused(project):
    assert "backed by memory" in project.set(run_scratch="/dev/shm/x").run(status=2)
