"""No restart may cost a script its results."""

import os
import shlex
import signal
import zipfile

import pytest
from runs import wait_for
from script_runs import LIMITED, SIZES

GROWS_AT_STEP_3 = "for step in steps(5): need(args.batch * 10 if step >= 3 else 0)"
NO_RESUME = {"flags": ("--global-batch", 16), "arguments": SIZES}


def age(script, *paths):
    """Oldest first."""
    for second, path in enumerate(paths):
        for part in (script.folder / path, *(script.folder / path).glob("*")):
            os.utime(part, (second, second))


def test_a_script_resumes_smaller_with_exactly_its_global_batch(script):
    script.write(GROWS_AT_STEP_3, flags=("--global-batch", 42, *script.flags[2:])).run(*LIMITED)
    assert script.starts("batch") == [42, 21, 7]
    assert script.starts("accumulate") == [1, 2, 6]
    assert script.starts("resume") == [None, "out/2.pt", "out/2.pt"]
    assert script.causes() == ["host-oom", "host-oom", None]


def test_the_next_launch_keeps_the_size_that_fitted(script):
    script.write(GROWS_AT_STEP_3 + "\nsys.exit(ATTEMPT == 1)").run(*LIMITED, status=1)
    script.run(*LIMITED)
    assert script.starts("batch") == [16, 8, 8]


def test_a_checkpoint_that_kills_its_reader_gives_way_to_the_one_before(script):
    script.put("out/9.pt", "9")
    script.put("out/10.pt", "{torn")
    said = script.write("list(steps(11))").run()
    assert script.starts("resume") == ["out/10.pt", "out/9.pt"]
    assert "died loading out/10.pt, so trying out/9.pt" in said
    assert (script.folder / "out/10.pt").read_text() == "10"
    assert (script.dir / "abandoned/attempt-0/10.pt").read_text() == "{torn"


@pytest.mark.parametrize(
    "body",
    [
        "def __getitem__(): raise OSError(116, 'Stale file handle')\n__getitem__()",
        "def load(): raise OSError(116, 'Stale file handle')\nload()",
        "1 / 0",
    ],
)
def test_an_error_that_says_nothing_against_the_checkpoint_does_not_go_back(script, body):
    script.put("out/best.pt", "20")
    script.put("out/last.pt", "90")
    script.write(body).run(status=1)
    assert script.starts("resume") == ["out/last.pt"]


def test_a_checkpoint_that_loads_only_at_its_own_world_size_is_not_given_up(script):
    script.write(
        """
        def load():
            assert os.environ["WORLD_SIZE"] == "2"
        time.sleep(0.05)
        load() if args.resume else list(steps(2))
        """
    ).run("--ranks", 2)
    script.arguments += ("--more",)
    assert "which 2 ranks wrote, on 1" in script.run("--ranks", 1, status=1)
    assert script.starts("resume") == [None, "out/2.pt"]


def test_the_global_batch_is_part_of_a_runs_identity(script):
    script.write("list(steps(2))").run()
    assert "holds a run with a global batch of 16" in script.run("--set", "batch.global=32", status=2)
    assert script.starts("batch") == [16] and script.status()["state"] == "finished"


def test_another_global_batch_is_other_work_where_nothing_resumes(script):
    script.write("", **NO_RESUME).run()
    script.run("--set", "batch.global=32")
    assert script.starts("batch") == [16, 32]


def test_no_size_is_carried_over_to_a_new_run_folder(script):
    script.write("need(args.batch * 10 * (not Path('roomy').exists()))").run(*LIMITED)
    script.put("roomy")
    script.run(*LIMITED, "--set", "run.dir=other")
    assert script.starts("batch") == [16, 8, 16]


def test_a_new_run_says_that_the_checkpoint_is_not_its_own(script):
    script.put("out/1.pt", "1")
    assert "written before this run began" in script.write("").run()


@pytest.mark.parametrize(
    ("after", "batches"),
    [
        ("pass", [16, 8]),
        ("print('step 3')", [16]),
        ("[print('bye') for _ in range(9)]", [16]),
        ("print('Training finished')", [16]),
        pytest.param("time.sleep(16); print('bye')", [16], marks=pytest.mark.slow),
    ],
)
def test_an_oom_that_is_a_scripts_last_word_counts_despite_status_0(script, after, batches):
    script.write(
        f"""
        import traceback
        try:
            for step in steps(3): Gpu().use(args.batch * 100 * (step > 1))
        except RuntimeError:
            traceback.print_exc(file=sys.stdout)
            {after}
        """
    ).run()
    assert script.starts("batch") == batches


@pytest.mark.parametrize("count", [1, 3])
def test_there_is_no_second_step_back_and_no_start_from_nothing(script, count):
    for step in range(count):
        script.put(f"out/{step}.pt", "{torn")
    script.write("list(steps(5))").run(status=1)
    assert script.starts("resume") == [f"out/{step}.pt" for step in reversed(range(count))][:2]


def test_an_error_in_training_is_not_blamed_on_the_checkpoint(script):
    script.put("out/1.pt", "1")
    script.put("out/2.pt", "2")
    said = script.write("for step in steps(9, save_every=99): 1 / (step - 6)").run(status=1)
    assert script.starts("resume") == ["out/2.pt"]
    assert "error in the program" in said


def test_unfinished_checkpoints_are_skipped_by_name(script):
    script.put("out/checkpoint-1/trainer_state.json", "{}")
    script.put("out/checkpoint-2/model.safetensors", "half")
    script.put("out/checkpoint-3")
    with zipfile.ZipFile(script.folder / "out/checkpoint-4", "w") as archive:
        archive.writestr("data.pkl", "x" * 1000)
    os.truncate(script.folder / "out/checkpoint-4", 500)
    age(script, *(f"out/checkpoint-{step}" for step in range(1, 5)))
    said = script.write("").run("--set", "script.checkpoints=out/checkpoint-*")
    assert script.starts("resume") == ["out/checkpoint-1"]
    for line in ("2: it has no trainer_state.json", "3: it is empty", "4: it is cut short"):
        assert f"skipping out/checkpoint-{line}" in said


WHOLE, WEIGHTS = "x" * 3000, "x" * 1000
HEADER = b'{"w":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}}'
SAFETENSORS = (len(HEADER).to_bytes(8, "little") + HEADER).decode() + "x" * 16


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        # Each is given oldest first.
        ({"b.pt": WHOLE, "a.pt": WHOLE}, "a.pt"),
        ({"slot_1.pt": WHOLE, "slot_0.pt": WHOLE}, "slot_0.pt"),
        ({"step-100.pt": WHOLE, "step-20.pt": WHOLE}, "step-100.pt"),
        ({"epoch=9-loss=0.1.pt": WHOLE, "epoch=2-loss=0.75.pt": WHOLE}, "epoch=9-loss=0.1.pt"),
        ({"stage1_step900.pt": WHOLE, "stage2_step10.pt": WHOLE}, "stage2_step10.pt"),
        ({"ep3_iter900.pt": WHOLE, "ep4_iter100.pt": WHOLE}, "ep4_iter100.pt"),
        ({"checkpoint-1.pt": WHOLE, "checkpoint-0.pt": WHOLE}, "checkpoint-0.pt"),
        ({"checkpoint-12.5.pt": WHOLE, "checkpoint-11.5.pt": WHOLE}, "checkpoint-11.5.pt"),
        ({"checkpoint-100.pt": WHOLE, "checkpoint-20.pt": WHOLE}, "checkpoint-100.pt"),
        ({"optimizer_5.pt": WHOLE, "model_5.pt": WEIGHTS}, "model_5.pt"),
        ({"base_model.pt": WHOLE, "lora_weights_5.pt": WEIGHTS}, "lora_weights_5.pt"),
        ({"full.pt": WHOLE, "weighted_step5.pt": WEIGHTS}, "weighted_step5.pt"),
        ({"full.pt": WHOLE, "email_step5.pt": WEIGHTS}, "email_step5.pt"),
        ({"s1/state": WHOLE, "s1/metrics.json": "{}", "s2/state": WHOLE}, "s2"),
        ({"s1/state": WHOLE, "s1/rng_state_0.pth": "r", "s2/state": WHOLE, "s2/rng_state.pth": "r"}, "s2"),
        ({"last.pt": WHOLE, "best.pt": WHOLE}, "last.pt"),
        ({"state.pt": WHOLE, "model.pt": WEIGHTS, "ema.pt": WEIGHTS}, "state.pt"),
        ({"merged.pt": WHOLE, "step-2.pt": WEIGHTS}, "step-2.pt"),
        ({"step-1.pt": WHOLE, "step-2.pt": WEIGHTS}, "step-2.pt"),
        ({"1.safetensors": SAFETENSORS, "2.safetensors": SAFETENSORS[:-1]}, "1.safetensors"),
        ({"s1/__0.distcp": WHOLE, "s1/.metadata": "m", "s2/__0.distcp": WHOLE}, "s1"),
        ({"s1/model/0": WHOLE, "s1/optimizer/0": WHOLE, "s2/model/0": WHOLE, "s2/optimizer/0": ""}, "s1"),
        ({"s1/rank_0": WHOLE, "s1/rank_1": WHOLE, "s1/eval.txt": "1", "s2/rank_0": WHOLE}, "s2"),
        ({"checkpoint-1/config.json": "{}", "checkpoint-1/model.safetensors": SAFETENSORS}, "checkpoint-1"),
    ],
)
def test_the_furthest_whole_state_is_chosen(script, files, chosen):
    for name, content in files.items():
        script.put(f"out/{name}", content)
    age(script, *dict.fromkeys(f"out/{name.split('/')[0]}" for name in files))
    script.write("").run("--set", "script.checkpoints=out/*")
    assert script.starts("resume") == [f"out/{chosen}"]


@pytest.mark.parametrize(("best", "chosen"), [(WHOLE, "best"), (WHOLE[:2700], "last")], ids=["whole", "less"])
def test_a_whole_best_is_further_than_a_stale_last(script, best, chosen):
    script.put("out/last.pt", WHOLE)
    age(script, "out/last.pt")
    script.put("out/best.pt", best)
    script.write("").run()
    assert script.starts("resume") == [f"out/{chosen}.pt"]


@pytest.mark.parametrize(("inside", "chosen"), [("", "epoch_1"), ("/state", "epoch_9")])
def test_a_lower_epoch_long_after_a_higher_was_counted_anew_unless_in_a_folder(script, inside, chosen):
    script.put(f"out/epoch_9.pt{inside}", WHOLE)
    age(script, "out/epoch_9.pt")
    script.put(f"out/epoch_1.pt{inside}", WHOLE)
    script.write("").run()
    assert script.starts("resume") == [f"out/{chosen}.pt"]


def test_a_link_is_judged_as_what_it_points_to(script):
    for name in ("s1/shard", "s1/.metadata", "s2/shard"):
        script.put(f"out/{name}", "x")
    age(script, "out/s1", "out/s2")
    (script.folder / "out/latest").symlink_to("s2")
    script.write("").run("--set", "script.checkpoints=out/*")
    assert script.starts("resume") == ["out/s1"]


def test_an_only_checkpoint_that_is_unfinished_stops_the_run(script):
    script.put("out/1.pt")
    assert "no whole checkpoint matches out/*.pt" in script.write("").run(status=1)
    assert script.starts("resume") == []


def test_a_checkpoint_that_has_gone_stops_the_run(script):
    script.put("out/1.pt", "1")
    assert "out/1.pt is gone" in script.write("os.remove(args.resume); os.kill(os.getpid(), 9)").run(status=1)


def test_a_rank_may_finish_its_checkpoint_when_another_dies(script):
    script.write(
        """
        import zipfile
        if ATTEMPT == 0 and RANK == 1:
            wait_until(lambda: Path("begun").exists())
            os.kill(os.getpid(), 9)
        elif ATTEMPT == 0:
            os.mkdir("out")
            with zipfile.ZipFile("out/last.pt", "w") as archive:
                for part in range(20):
                    archive.writestr(str(part), hold(0.1))
                    Path("begun").touch()
                    time.sleep(0.05)
            time.sleep(600)
        else:
            assert len(zipfile.ZipFile(args.resume).namelist()) == 20
        """
    ).run("--ranks", 2)
    assert script.causes() == ["killed", None]


WRITES_IN_PLACE = """
    if ATTEMPT == 0 and RANK == 1:
        wait_until(Path("ready").exists)
        os.kill(os.getpid(), 9)
    elif ATTEMPT == 0:
        os.mkdir("out")
        with open("out/last.pt", "wb", buffering=0) as file, open("out/notes.log", "w"):
            for part in range(20):
                file.write(b"x")
                Path("ready").touch()
                time.sleep(0.05)
        time.sleep(600)
"""


@pytest.mark.parametrize("cut_by", ["a peer's death", "SIGTERM", "the end of the grace"])
def test_a_save_in_any_format_is_not_cut(script, cut_by):
    script.write(WRITES_IN_PLACE)
    if cut_by == "a peer's death":
        said = script.run("--ranks", 2)
    else:
        signal_when_ready(script, signal.SIGTERM, "--set", f"run.grace={60 if cut_by == 'SIGTERM' else 0.1}")
        said = script.finish(128 + signal.SIGTERM)
    assert (script.folder / "out/last.pt").read_text() == "x" * 20
    assert "waiting for rank 0 to finish writing" in said


def test_a_script_that_cannot_resume_is_restarted_only_while_young(script):
    script.write(GROWS_AT_STEP_3, **NO_RESUME)
    said = script.run(*LIMITED, "--set", "script.restart_window=0", status=1)
    assert script.starts("batch") == [16]
    assert "no declared way to resume" in said and "train.py --batch 8 --accumulate 2" in said

    (line,) = (line for line in said.splitlines() if " run --dir " in line)
    assert script.call(*shlex.split(line)).returncode == 0
    assert script.starts("batch") == [16, 8]


def test_a_young_script_is_restarted_from_nothing(script):
    script.write(GROWS_AT_STEP_3, **NO_RESUME).run(*LIMITED)
    assert script.starts("batch") == [16, 8]


@pytest.mark.parametrize(("save_every", "status"), [(1, 1), (99, 0)])
def test_a_pattern_that_misses_the_checkpoints_is_no_way_to_resume(script, save_every, status):
    script.write(f"for step in steps(5, {save_every}): need(args.batch * 10 * (step > 2)); time.sleep(0.05)")
    settings = ("--set", "script.restart_window=0", "--set", "script.checkpoints=output/*.pt")
    said = script.run(*LIMITED, *settings, status=status)
    assert ("and nothing matches output/*.pt" in said) == bool(status)


SAVES_SLOWLY_ON = """
    import signal
    def on_signal(*_):
        time.sleep(1)
        save(7)
        sys.exit(0)
    signal.signal(signal.{}, on_signal)
    Path("ready").touch()
    time.sleep(600)
"""


def signal_when_ready(script, number, *flags):
    script.start(*flags)
    wait_for(lambda: script.has("ready"), "the script to start")
    script.launcher.send_signal(number)


@pytest.mark.parametrize(
    ("number", "flags", "saves"),
    [
        (signal.SIGTERM, (), True),
        (signal.SIGINT, (), True),
        (signal.SIGTERM, ("--set", "run.grace=0.1"), False),
        (signal.SIGUSR1, ("--warning-signal", "USR1"), True),
        (signal.SIGUSR2, ("--warning-signal", "USR2"), True),
    ],
)
def test_a_signal_is_passed_on_with_time_to_save(script, number, flags, saves):
    signal_when_ready(script.write(SAVES_SLOWLY_ON.format(number.name)), number, *flags)
    script.finish(128 + number)
    assert script.has("out/7.pt") == saves
    assert script.status()["state"] == "interrupted"
    script.assert_no_process_left()


def test_a_script_inside_a_shell_gets_its_time_to_save(script):
    script.write(SAVES_SLOWLY_ON.format("SIGTERM"))
    signal_when_ready(script, signal.SIGTERM, "--set", """script.wrapper=['sh', '-c', '"$@"; :', 'sh']""")
    script.finish(128 + signal.SIGTERM)
    assert script.has("out/7.pt")


def test_a_signal_spares_the_loaders_that_the_last_step_needs(script):
    script.write(
        """
        import signal, torch
        stop = []
        loader = iter(torch.utils.data.DataLoader(range(10**6), num_workers=1))
        signal.signal(signal.SIGTERM, lambda *_: stop.append(True))
        next(loader)
        Path("ready").touch()
        wait_until(lambda: stop)
        for _ in range(10): next(loader); time.sleep(0.02)
        save(7)
        """
    )
    signal_when_ready(script, signal.SIGTERM)
    script.finish(128 + signal.SIGTERM)
    assert script.has("out/7.pt")


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
def test_a_warning_does_not_harm_a_script_that_did_not_ask_for_it(script, number):
    script.write('Path("ready").touch(); wait_until(Path("sent").exists); time.sleep(0.5)')
    signal_when_ready(script, number)
    # Some sites signal every process of the job.
    for pid in script.processes():
        script.kill(pid, number)
    script.put("sent")
    script.finish()
    assert script.causes() == [None]


def test_with_a_timeout_silence_is_a_hang(script):
    script.write("for step in steps(3): time.sleep(600 if step == 2 and ATTEMPT == 0 else 0)")
    assert "no rank has printed anything" in script.run("--hang-timeout", 4)
    assert script.causes() == ["hang", None]
    assert script.starts("batch") == [16, 16]


def test_a_checkpoint_that_is_only_rewritten_is_no_progress(script):
    script.write('save(1); print("step 1"); os.kill(os.getpid(), 9)')
    assert "without progress" in script.run("--set", "run.max_restarts=1", status=1)
