"""Scripts that run out of memory for some other reason than their batch."""

import getpass
import os
import re
import subprocess

import pytest
from script_runs import LIMITED, SIZES

WITH_EVAL = (*SIZES, "--eval", "{eval_batch}", "{resume}")
WITH_WORKERS = (*SIZES, "--workers", "{workers}", "{resume}")
LARGE = ("--set", "batch.global=64")


def rate_per_step(said):
    return float(re.search(r"by ([\d.]+) MiB a step", said)[1])


def test_a_batch_that_never_reaches_the_program(script):
    script.write("gpu = Gpu(); gpu.allocate(300); args.batch = 64; gpu.use(args.batch * 20)")
    said = script.run(*LARGE, status=1)
    assert script.starts("batch") == [64, 32, 16, 1]
    assert "and the peak memory (300 MiB) were the same at micro-batch 64, 32, 16, 1" in said
    assert "never reaches the program" in said

    script.write("Gpu().use(args.batch * 20)").run(*LARGE)
    assert script.starts("batch")[4:] == [64, 32]


def test_a_batch_that_only_seems_not_to_matter_is_still_rescued(script):
    script.write("Gpu().use(2000 if args.batch > 2 else 1)").run(*LARGE)
    assert script.starts("batch")[-1] <= 2


def test_the_search_ends_at_a_floor_and_keeps_the_checkpoint(script):
    said = script.write("for step in steps(3): need(110 * (step == 3))").run(*LIMITED, status=1)
    assert script.starts("batch") == [16, 8, 4, 2, 1]
    assert "even a micro-batch of 1 does not fit" in said and "--mem" in said
    assert script.has("out/2.pt")


LEAKS = """
    kept = []
    for step in steps(40):
        kept.append(b"1" * 3_932_160)
        time.sleep(0.08)
"""


def test_a_leak_is_measured_and_outrun_at_the_same_batch(script):
    said = script.write(LEAKS).run(*LIMITED)
    assert set(script.starts("batch")) == {16}
    assert script.causes()[0] == "host-oom"
    assert rate_per_step(said) == pytest.approx(3.75, rel=0.25)


def test_a_script_that_resumes_itself_shows_its_progress_by_its_steps(script):
    resumes = '    args.resume = max(Path().glob("out/*.pt"), key=lambda path: int(path.stem), default=None)'
    script.write(resumes + LEAKS, flags=("--global-batch", 16, "--resumes-itself"), arguments=SIZES)
    assert "that is a leak" in script.run(*LIMITED)
    assert set(script.starts("batch")) == {16}


def test_a_leak_that_wins_before_any_checkpoint_is_named(script):
    said = script.write(LEAKS.replace("40", "99, 99")).run(*LIMITED, "--micro-batch", 2, status=1)
    assert script.starts("batch") == [2, 1]
    assert "mend the leak, or write checkpoints more often" in said


def test_one_large_example_after_many_steps_is_no_leak(script):
    script.write("for step in steps(20): time.sleep(0.05); need(args.batch * 10 if step == 20 else 5)")
    assert "leak" not in script.run(*LIMITED)
    assert script.starts("batch") == [16, 8]


def test_a_leak_on_the_gpu(script):
    script.give_gpus()
    said = script.write("gpu = Gpu()\nfor step in steps(101): gpu.allocate(10); time.sleep(0.1)").run()
    assert script.starts("batch") == [16, 16]
    assert "the GPU memory of rank 0 rose steadily" in said
    assert rate_per_step(said) == pytest.approx(10, rel=0.25)


def test_fragmentation_is_met_with_expandable_segments(script):
    said = script.write(
        """
        gpu = Gpu()
        for step in steps(9):
            gpu.stranded += 0 if "expandable" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "") else 150
            gpu.use(args.batch * 20)
        """
    ).run()
    assert script.starts("batch") == [16, 16]
    assert "PyTorch held 750 MiB unused and could not place 320 MiB" in said


@pytest.mark.parametrize("variable", ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])
def test_expandable_segments_keep_the_cap_that_the_plugin_exports(script, variable):
    cap = "per_process_memory_fraction:0.5"
    script.write(
        """
        gpu = Gpu()
        for step in steps(9):
            gpu.stranded += 150 * (ATTEMPT == 0)
            gpu.use(args.batch * 20)
        """
    ).run(**{variable: cap})
    assert script.starts(variable) == [cap, f"{cap},expandable_segments:True"]
    assert script.starts("batch") == [16, 16]


@pytest.mark.parametrize(("taken", "status"), [(900, 0), (995, 1)])
def test_a_stranger_on_the_gpu_is_named(script, taken, status):
    script.give_gpus(2)
    script.put(f"driver/held/{os.getpid()}", f"GPU-0 {taken}")
    script.put(f"driver/held/{os.getppid()}", "GPU-1 500")
    script.write(f"Gpu(taken_by_others={taken}).use(args.batch * 20)")
    said = script.run("--ranks", 1, status=status, CUDA_VISIBLE_DEVICE="1")
    assert f"process {os.getpid()} of user {getpass.getuser()} holds {taken} MiB of GPU 0" in said
    assert f"process {os.getppid()} " not in said
    assert script.starts("batch")[-1] == (1 if status else 4)


@pytest.mark.parametrize(
    "validation",
    ["Gpu().use(args.eval * 200)", 'print("Validating"); need(args.eval * 20)'],
    ids=["by its traceback", "by its last line"],
)
def test_validation_shrinks_its_own_batch(script, validation):
    body = f"def evaluate(): {validation}\nfor step in steps(4):\n  if step == 3: evaluate()"
    script.write(body, arguments=WITH_EVAL).run(*LIMITED)
    assert script.starts("eval") == [16, 8, 4]
    assert script.starts("batch") == [16, 16, 16]


def test_a_kill_without_a_word_also_shrinks_a_larger_evaluation_batch(script):
    script.write("need(args.eval * 2)", arguments=WITH_EVAL).run(*LIMITED, "--eval-batch", 64)
    assert (script.starts("batch"), script.starts("eval")) == ([16, 8], [64, 32])


def test_validation_that_shares_the_training_batch_is_still_rescued(script):
    said = script.write("def evaluate(): Gpu().use(args.batch * 100)\nevaluate()").run()
    assert script.starts("batch") == [16, 8]
    assert "with {eval_batch} in the command" in said


def test_a_wrong_guess_at_validation_costs_only_attempts(script):
    script.write("def sample(): Gpu().use(args.batch * 100)\nsample()", arguments=WITH_EVAL).run()
    assert script.starts("batch")[-1] == 8


@pytest.mark.parametrize(
    ("function", "moment", "cure"),
    [
        ("build_model", "before the first step", "smaller model"),
        ("load_checkpoint", "while loading a checkpoint", 'map_location="cpu"'),
        ("save_checkpoint", "while saving a checkpoint", "save in shards"),
    ],
)
def test_memory_that_no_batch_needs(script, function, moment, cure):
    script.put("out/1.pt", "1")
    said = script.write(f"def {function}(): Gpu().allocate(1200)\n{function}()").run(*LARGE, status=1)
    assert script.starts("batch") == [64, 32, 1]
    assert script.starts("resume") == ["out/1.pt"] * 3
    assert f"that was {moment}" in said and cure in said


def test_a_kill_before_the_first_step(script):
    said = script.write("need(110); list(steps(3))").run(*LIMITED, "--micro-batch", 2, status=1)
    assert "before the first step" in said


def test_a_save_that_a_smaller_batch_makes_room_for_is_rescued(script):
    script.write("gpu = Gpu(); gpu.allocate(args.batch * 50)\ndef save(_): gpu.use(700)\nsave(1)").run()
    assert script.starts("batch") == [16, 8, 4]


def test_loader_workers_that_exhaust_the_host(script):
    script.write(
        """
        import threading, multiprocessing
        def load(everyone):
            block = hold(30)
            everyone.wait()
            time.sleep(60 if args.workers > 2 else 0)
        fork = multiprocessing.get_context("fork")
        everyone = fork.Barrier(args.workers)
        loaders = [fork.Process(target=load, args=(everyone,)) for _ in range(args.workers)]
        for loader in loaders: loader.start()
        for loader in loaders: loader.join()
        """,
        arguments=WITH_WORKERS,
    )
    assert "data-loader workers or other child processes held" in script.run(*LIMITED, "--workers", 8)
    assert script.starts("workers") == [8, 4, 2]
    assert set(script.starts("batch")) == {16}


def test_a_real_data_loader_that_fills_shared_memory(script):
    small_shm = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    small_shm += ['mount -t tmpfs -o size=28M shm /dev/shm && exec "$@"', "sh"]
    if os.geteuid() == 0:
        small_shm.remove("--map-root-user")
    if subprocess.run([*small_shm, "true"], capture_output=True).returncode != 0:
        pytest.skip("a small /dev/shm needs root or user namespaces")
    script.write(
        """
        import torch
        data = torch.zeros(1, MIB // 16).expand(8 * args.batch, -1)
        batches = list(zip(range(2 * args.workers), torch.utils.data.DataLoader(
            data, args.batch, num_workers=args.workers, prefetch_factor=1)))
        """,
        arguments=WITH_WORKERS,
    )
    result = script.call(*small_shm, *script.command())
    assert result.returncode == 0, result.stderr
    assert script.causes() == ["shm-full", None]
    assert (script.starts("workers"), script.starts("batch")) == ([4, 2], [16, 16])
