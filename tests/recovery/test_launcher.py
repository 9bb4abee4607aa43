"""What a user of `run` and `status` sees."""

import codecs
import os
import re
import shutil
import socket

import pytest
from runs import FAULTY_TRAINER, REBATCH, TRAINER


def test_a_plain_run(project, pairs):
    output = project.set(data_valid=pairs / "valid", resources_ranks_per_node=2, run_keep_checkpoints=2).run()
    assert "world size 2 (CPU, 1 core per rank, fp32, MPI), global batch 16, micro-batch 8" in output
    assert re.search(r"^step 9/9 .*loss \S+ .* examples/s .*memory .* left$", output, re.M)
    assert "\r" not in output and "\033" not in output

    status = project.status()
    expected = {
        "state": "finished",
        "micro_batch": 8,
        "global_batch": 16,
        "world_size": 2,
        "step": 9,
        "epoch": 3,
    }
    assert {key: status[key] for key in expected} == expected
    assert project.causes() == [None]
    assert [event["at_step"] for event in project.events("checkpoint")] == [3, 6, 9]
    assert [event["epoch"] for event in project.events("validation")] == [1, 2, 3]
    assert all(event.keys() >= {"time", "step", "loss", "grad_norm"} for event in project.events("step"))
    assert "step 9 of 9" in project.call(REBATCH, "status", project.dir).stdout
    project.assert_no_process_left()

    events = project.events()
    assert "finished already" in project.run()
    assert project.events() == events


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv to drop root")
def test_it_needs_no_root(project, pairs, tmp_path_factory):
    project.set(resources_ranks_per_node=2)
    # Root with no capabilities: it owns the files, and can do nothing that a user cannot.
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    result = project.call(*drop, REBATCH, "run", project.file)
    assert result.returncode == 0, result.stderr
    assert project.status()["step"] == 9


def test_a_program_error_stops_the_run_at_once_and_is_shown(project):
    project.set(train_program=FAULTY_TRAINER, resources_ranks_per_node=3, data_stride=0.02).inject("slow", 50)
    project.set(train_max_steps=1000).start()
    project.wait_for_event("step")
    project.inject("throw-2", "index 7 is out of range\nsecond line")
    output = project.finish(status=1)
    assert (
        re.search("program-error: rank 2 on .* index 7 is out of range", output) and "second line" in output
    )
    status = project.status()
    assert (status["state"], project.causes()) == ("failed", ["program-error"])
    assert status["checkpoint_step"] == status["step"]
    assert "index 7" in (project.dir / "logs/attempt-0/rank-2.log").read_text()
    project.assert_no_process_left()


def test_a_live_run_refuses_a_second_launcher_and_strangers(project):
    project.set(train_program=FAULTY_TRAINER).inject("slow", 10**6)
    project.start()
    project.wait_for_event("ready")
    assert project.status()["state"] == "running"
    assert f"in use by process {project.launcher.pid}" in project.run(status=2)
    assert f"in use by process {project.launcher.pid}" in project.call(TRAINER, "train", project.file).stderr

    argv, environment = project.processes()[project.agents()[0]]
    assert environment["REBATCH_SECRET"] not in " ".join(argv)
    assert "REBATCH_SECRET" not in project.processes()[project.workers()[0]][1]
    wrong = (
        '{"type":"Hello","secret":"guess","rank":0,"host":"h","cores":1,"cgroup_limit":0,"slurm_cores":0}\n'
    )
    for greeting in (wrong, '{"type":"Ended","finished":true,"step":9}\n', '{"type":3}\n', "[" * 1024):
        with socket.create_connection((argv[2], int(argv[3]))) as stranger:
            stranger.sendall(greeting.encode())
            assert stranger.recv(1) == b""
    assert project.status()["state"] == "running"


def test_a_lease_renewed_from_another_machine_holds(project):
    project.dir.mkdir()
    lease = project.dir / "lease"
    lease.write_text("another-boot\nprocess 7 on elsewhere\n")
    project.start()
    while project.launcher.poll() is None:
        os.utime(lease)
    assert "in use by process 7 on elsewhere" in project.finish(status=2)
    os.utime(lease, (0, 0))
    project.run()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("model.hidden=8", "model.hidden is 8, but 4 for the checkpoint"),
        ("batch.global=8", "batch.global is 8, but 16"),
        ("data.segment=0.25", "data.segment is 0.25, but 0.5"),
        ("train.precision=bf16", 'train.precision is "bf16", but "fp32"'),
        ("data.train={valid}", "data.train holds other files"),
    ],
)
def test_a_job_that_no_longer_fits_the_checkpoint_is_refused(project, pairs, change, complaint):
    project.set(train_max_steps=1).run()
    before = project.events()
    assert complaint in project.run("--set", change.format(valid=pairs / "valid"), status=2)
    assert project.events() == before


def test_weights_whose_checkpoints_were_removed_are_not_trained_over(project):
    project.set(train_max_steps=1).run()
    shutil.rmtree(project.dir / "checkpoints")
    assert "a new run would replace them" in project.run(status=2)


def test_the_precision_is_resolved_once(project):
    project.set(train_max_steps=1).run()
    assert ", fp32, " in project.set(train_precision=None, train_max_steps=2).run()


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("batch.mikro = 4", "unknown key batch.mikro; did you mean batch.micro?"),
        ("model.casual = true", "unknown key model.casual; did you mean model.causal?"),
        ("train.hidden = 4", "did you mean model.hidden?"),
        ('resources.host_memory = "lots"', "resources.host_memory must be a size"),
        ('batch.micro = "4"', 'batch.micro must be "auto" or a whole number'),
        ("resources.nodes = 2", "resources.nodes is 2, and this is one machine"),
        ('train.init = "job.toml"', "train.init must be a safetensors file"),
    ],
)
def test_a_wrong_line_is_named(project, line, complaint):
    project.file.write_text(f"# A job.\n{line}\n{project.file.read_text()}")
    output = project.run(status=2)
    assert "job.toml:2: " in output and complaint in output
    assert not project.dir.exists()


def test_a_job_file_as_windows_saves_it(project):
    clean = project.twin("clean")
    clean.run()
    project.file.write_bytes(codecs.BOM_UTF8 + project.file.read_bytes().replace(b"\n", b"\r\n"))
    project.run()
    assert project.has_weights_of(clean)


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "REBATCH_GPUS"])
def test_granted_gpus_never_mean_a_run_on_the_cpu(project, variable):
    # No machine has a GPU of this number.
    hidden = {"CUDA_VISIBLE_DEVICES": ""} | {variable: "99"}
    output = project.set(resources_device="auto").run(status=2, **hidden)
    assert f"{variable}=99 grants GPUs, but no GPU can be used" in output
    assert "does not load" not in output


def test_status_of_a_folder_that_is_no_run(project):
    result = project.call(REBATCH, "status", project.folder)
    assert result.returncode == 2 and "no run folder" in result.stderr
