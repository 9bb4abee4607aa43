"""What only the GPU path can get wrong in the engine, on the simulator."""

import itertools
import signal
import subprocess
import time

import pytest
from odd_jobs import odd_job, on_simulator
from runs import FAULTY_TRAINER, wait_for


@pytest.fixture(autouse=True)
def unchecked(project):
    project.set(train_check_gpu=False)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
def test_only_fp32_keeps_off_the_tensor_cores(project, simulator, precision):
    sim = simulator(values=False)
    assert (
        f", {precision}, " in on_simulator(project, sim, train_precision=precision, train_max_steps=1).run()
    )
    units = {(work["kind"], work["unit"]) for work in sim.steps()[0]["math"]}
    assert {kind for kind, _ in units} >= {"rnn", "convolution"}
    assert {unit == "fma" for _, unit in units} == {precision == "fp32"}


def test_tf32_is_fp32_on_the_cpu(project):
    strict = project.set(train_max_steps=2).twin("strict")
    strict.run()
    assert "fp32 for want of TF32" in project.set(train_precision="tf32").run()
    assert project.has_weights_of(strict)


@pytest.mark.parametrize("asked", ["tf32", None])
def test_a_run_that_began_in_fp32_goes_on_in_fp32(project, simulator, asked):
    project.set(train_max_steps=1).run()
    sim = simulator()
    output = on_simulator(project, sim, train_precision=asked, train_max_steps=2).run()
    assert "this run began in fp32, so it goes on in fp32" in output
    assert {work["unit"] for work in sim.steps()[0]["math"]} == {"fma"}


def test_a_run_with_only_a_snapshot_also_goes_on_in_fp32(project, simulator):
    sim = simulator(gpus=2)
    on_simulator(project, sim, ranks=2, data_repeat=10000, train_max_steps=10**6, run_snapshot_interval=0.1)
    project.start()
    project.wait_for_event("snapshot")
    project.launcher.kill()
    project.finish(-signal.SIGKILL)
    project.assert_no_process_left()
    assert not project.checkpoints()

    for source in ("snapshot", "checkpoint"):
        output = project.set(train_precision="tf32", train_max_steps=len(project.losses()) + 1).run()
        assert f"resuming from the {source}" in output and "so it goes on in fp32" in output
    assert {work["unit"] for step in sim.steps() for work in step["math"]} == {"fma"}


@pytest.mark.parametrize(("ranks", "micro"), [(1, 16), (2, 8), (2, 3)])
def test_an_update_waits_for_the_gpu_once(project, simulator, ranks, micro):
    sim = simulator(gpus=ranks)
    on_simulator(project, sim, ranks, loss_stft=True, batch_micro=micro, train_max_steps=3).run()
    later = [step for step in sim.steps() if step["step"] > 1]
    assert [step["waits"] for step in later] == [1] * 2 * ranks
    assert all(step["pageable_upload_bytes"] == 0 for step in later)


def test_kernels_compile_at_run_time_without_a_toolkit(project, simulator):
    sim = simulator()
    odd_job(project, sim, "sinc")
    # The loader's cache would lead to a toolkit, if one is installed.
    headers = subprocess.check_output(["readelf", "-l", FAULTY_TRAINER], text=True)
    loader = headers.split("interpreter: ")[1].split("]")[0]
    result = project.call(
        loader, "--inhibit-cache", FAULTY_TRAINER, "train", project.file, USE_PYTORCH_KERNEL_CACHE="0"
    )
    assert result.returncode == 0, result.stderr[-500:]
    assert any("sinc" in name for name in sim.steps()[0]["compiled"])


def start_two_ranks(project, sim, quirk=None, **keys):
    """No checkpoint falls due, so the first is the last save."""
    odd_job(project, sim, quirk, ranks=2, batch_global=2, data_repeat=10000, train_max_steps=10**6)
    project.set(run_grace=40, run_snapshot_interval=0, run_max_restarts=0, **keys).start()
    project.wait_for_event("step", 3)


def assert_saved_at_once(project, status):
    start = time.monotonic()
    output = project.finish(status)
    assert time.monotonic() - start < 30
    assert [path.stem for path in project.checkpoints()] == [f"step-{project.events('step')[-1]['step']}"]
    return output


@pytest.mark.parametrize("ending", ["a hang", "SIGTERM", "the rank's own error"])
def test_the_last_save_does_not_wait_for_a_lost_rank(project, simulator, ending):
    start_two_ranks(project, simulator(gpus=2), run_hang_timeout=6 if ending == "a hang" else None)
    if ending == "the rank's own error":
        project.inject("throw-1", "a bug of rank 1")
    else:
        project.kill(project.workers()[1], signal.SIGSTOP)
    if ending == "SIGTERM":
        time.sleep(1)
        project.launcher.terminate()
    assert_saved_at_once(project, 143 if ending == "SIGTERM" else 1)


def test_a_rank_that_blocks_behind_a_sum_is_not_the_one_that_hangs(project, simulator):
    start_two_ranks(project, simulator(gpus=2), "reads back", run_hang_timeout=6)
    project.inject("early-hang-1")
    output = assert_saved_at_once(project, 1)
    assert "rank 1 on" in output and "kept the others waiting" in output


def test_nccls_error_frees_a_rank_that_blocks_behind_a_sum(project, simulator):
    """With no launcher, and an mpirun that lets the other rank live, only NCCL can end the wait."""
    odd_job(
        project, simulator(gpus=2), "reads back", batch_global=2, data_repeat=10000, train_max_steps=10**6
    )
    project.env["FAKE_NCCL_SOCKETS"] = "1"
    mpirun = ["timeout", 40, "mpirun", "--allow-run-as-root", "--oversubscribe", "--enable-recovery", "-n", 2]
    rank = ["sh", "-c", 'RANK=$PMIX_RANK exec "$@" 2>&1', "sh", FAULTY_TRAINER, "train", project.file]
    with project.background(*mpirun, *rank) as job:
        assert any("StepDone" in line for line in job.stdout)
        project.inject("early-hang-1")
        wait_for(lambda: not (project.faults / "early-hang-1").exists(), "rank 1 to hang")
        project.kill(project.workers()[1])
        said = "".join(itertools.takewhile(lambda line: "Ended" not in line, job.stdout))
        job.terminate()
    assert "rebatch-train: NCCL: remote process exited" in said and project.checkpoints()


def test_an_oom_is_known_where_nvml_lists_no_processes(project, simulator):
    odd_job(project, simulator(), "large in fp32")
    output = project.run(status=1, FAKE_NVML_REFUSES="1")
    assert "even one example does not fit" in output and "NVML_SUCCESS == r" in output
    assert project.events("resize") and project.causes() == ["device-oom"]


def test_an_error_that_is_taken_for_an_oom_keeps_its_text(project, simulator):
    output = odd_job(project, simulator(), "absurd", batch_global=1).run(status=1)
    assert "The last error was: CUDA out of memory. Tried to allocate 1048576.00 GiB" in output
    assert "it needs at least" not in output


@pytest.mark.parametrize(
    ("words", "cause"),
    [("Failed to CUDA malloc 10485760 bytes", "device-oom"), ("no socket interface found", None)],
)
def test_an_nccl_that_cannot_start_shows_its_log(project, simulator, words, cause):
    odd_job(project, simulator(gpus=2), ranks=2, run_max_restarts=0)
    output = project.run(status=1, FAKE_NCCL_FAIL=words)
    assert words in output.split("From NCCL's log")[1]
    assert (project.causes() == ["device-oom"]) == (cause == "device-oom")


def test_a_sticky_error_prints_no_backtrace(project, simulator):
    sticky = project.folder / "sticky"
    odd_job(project, simulator(), batch_global=2, data_repeat=10000, train_max_steps=10**6)
    project.set(run_max_restarts=0).start(FAKE_STICKY=str(sticky))
    project.wait_for_event("step")
    sticky.touch()
    output = project.finish(1)
    assert "no checkpoint of step" in output and "illegal memory access" in output
    assert "frame #" not in output
