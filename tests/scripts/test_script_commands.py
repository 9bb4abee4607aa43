"""What a script is given, and what the launcher refuses."""

import json
import os
import subprocess
import sys

import pytest
from runs import REBATCH
from script_runs import LIMITED, RESUMING, SIZES


def test_every_placeholder_and_variable_is_filled_in(script):
    others = ("w={world_batch}", "{eval_batch}/{workers}/{nodes}")
    script.write("", arguments=(*SIZES, *others, "{resume}"))
    script.run("--ranks", 2, "--micro-batch", 5, "--eval-batch", 7, TORCHELASTIC_USE_AGENT_STORE="True")
    assert script.starts("argv", rank=1) == [["--batch", "4", "--accumulate", "2", "w=8", "7/4/1"]]
    expected = {
        "LOCAL_RANK": "1",
        "ROLE_RANK": "1",
        "WORLD_SIZE": "2",
        "GROUP_RANK": "0",
        "MASTER_ADDR": "127.0.0.1",
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "REBATCH_MICRO_BATCH": "4",
        "REBATCH_ACCUMULATE": "2",
        "REBATCH_SECRET": None,
    }
    assert {name: script.starts(name, rank=1)[0] for name in expected} == expected


def test_arguments_and_output_pass_byte_for_byte(script):
    words = [
        b"",
        b"a b",
        b"$(touch hacked);'\"",
        b"\xff\xfe\xc3\xa9",
        b"[a,b]",
        b"--",
        b"--dir",
        b"a\nb",
        b"{x}",
    ]
    words += [b"${workers}", b"status", b"--help"]
    script.write(
        """
        sys.stdout.buffer.write(b"\\0".join(map(os.fsencode, sys.argv[1:])) + bytes(range(256)))
        sys.stderr.buffer.write(b"<\\xff\\r>")
        """,
        flags=(),
        arguments=words,
    )
    result = subprocess.run(script.command(), cwd=script.folder, capture_output=True, check=True)
    assert result.stdout == b"\0".join(words) + bytes(range(256))
    assert b"<\xff\r>" in result.stderr
    assert not script.has("hacked")
    assert script.status()["global_batch"] is None


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--global-batch 8 -- true {micro_batch}", "--micro-batch N"),
        ("--global-batch 8 -- true {world_batch}", "no {accumulate}"),
        ("--global-batch 8 --ranks 3 -- true", "make it 9"),
        ("--global-batch 8 -- true 8 {accumulate}", "the global batch would grow"),
        ("--micro-batch 8 -- true {world_accumulate}", "no {micro_batch}"),
        ("--micro-batch 8 --accumulates-itself -- true {micro_batch}", "needs --global-batch"),
        ("-- true {global_batch}", "--global-batch B"),
        ("-- true {checkpoint}", "--checkpoints GLOB"),
        ("-- true {local-rank}", "did you mean {local_rank}?"),
        ("--checkpoints x --resume-words=a --resume-flag=b -- true {resume}", "not both"),
        ("--template absent.yaml -- true absent.yaml", "cannot be read"),
        ("--template trainee.py -- true", "is not in the command"),
        ("--global-batch 0 -- true", "--global-batch"),
        ("-- true {micro_batch}", "--global-batch B"),
        ("-- true {eval_batch}", "--eval-batch N"),
        ("--global-batch 8 -- true {micro-batch}", "did you mean {micro_batch}?"),
        ("-- true {resume}", "--checkpoints GLOB"),
        ("--checkpoints x -- true {resume}", "--resume-flag=FLAG"),
        ("--checkpoints x --resume-flag=-r -- true", "{resume} in the command"),
        ("--checkpoints x --resume-flag=-r -- true -r={resume}", "an argument of its own"),
        ("--resumes-itself -- true {resume}", "neither"),
        ("--host-memory lots -- true", "must be a size"),
        ("--set script.wraper=x -- true", "did you mean script.wrapper?"),
        ("python train.py", "put -- before"),
        ("job.toml -- true", "not both"),
        ("--", "command is missing"),
    ],
)
def test_a_contradiction_is_refused_before_anything_is_written(script, line, complaint):
    result = script.call(REBATCH, "run", "--dir", "run", *line.split())
    assert result.returncode == 2
    assert complaint in result.stderr
    assert not script.has("run")


def test_without_a_placeholder_no_batch_is_claimed(script):
    script.write(
        'need(int(os.environ["REBATCH_MICRO_BATCH"]) * 10)', flags=("--global-batch", 16), arguments=()
    )
    said = script.run(*LIMITED)
    assert "REBATCH_MICRO_BATCH=8 (was 16)" in said and "the global batch stays" not in said


def test_the_placeholders_of_a_rank_and_of_the_world(script):
    names = ("rank", "local_rank", "world_size", "attempt", "global_batch", "world_accumulate", "micro_batch")
    flags = ("--ranks", 2, "--global-batch", 12, "--micro-batch", 2)
    script.write("", flags=flags, arguments=[f"{{{name}}}" for name in names]).run()
    assert script.starts("argv", rank=1) == [["1", "1", "2", "0", "12", "6", "2"]]


def test_a_script_that_accumulates_itself_keeps_its_global_batch(script):
    flags = ("--global-batch", 42, "--accumulates-itself")
    script.write("need(args.batch * 10)", flags=flags, arguments=(*SIZES[:2], "{global_batch}"))
    assert "the global batch stays 42" in script.run(*LIMITED)
    assert [argv[1:] for argv in script.starts("argv")] == [["42", "42"], ["21", "42"], ["7", "42"]]


@pytest.mark.parametrize(
    ("words", "argument", "first", "second"),
    [
        ("--init_from=resume", "{resume}", [], ["--init_from=resume"]),
        ("resume=true from={checkpoint}", "{resume}", [], ["resume=true", "from=out/1.pt"]),
        (None, "from={checkpoint}", ["from="], ["from=out/1.pt"]),
    ],
)
def test_other_words_for_resuming(script, words, argument, first, second):
    flags = ("--checkpoints", "out/*.pt", *([f"--resume-words={words}"] if words else []))
    script.write("save(1); ATTEMPT or os.kill(os.getpid(), 9)", flags=flags, arguments=(argument,)).run()
    assert script.starts("argv") == [first, second]


def test_a_template_is_filled_for_each_attempt(script):
    template = '{"batch": {micro_batch}, "accumulate": {accumulate}, "home": "${rank}"}'
    script.put("job.json", template)
    script.write(
        """
        config = json.loads(Path(sys.argv[1].removeprefix("--config=")).read_text())
        need(config["batch"] * 10)
        Path("used").write_text(json.dumps(config))
        """,
        flags=("--global-batch", 16, "--template", "job.json"),
        arguments=("--config=job.json",),
    ).run(*LIMITED)
    assert json.loads((script.folder / "used").read_text()) == {
        "batch": 8,
        "accumulate": 2,
        "home": "${rank}",
    }
    assert (script.folder / "job.json").read_text() == template


def test_a_missing_program_is_named(script):
    result = script.call(REBATCH, "run", "--dir", "run", "--", "no-such-program")
    assert result.returncode == 1
    assert "cannot run no-such-program" in result.stderr


def test_without_accumulation_the_global_batch_shrinks_aloud(script):
    script.write("need(args.batch * 30)", flags=("--micro-batch", 7), arguments=SIZES[:2])
    said = script.run(*LIMITED)
    assert script.starts("batch") == [7, 4, 2]
    assert script.starts("REBATCH_ACCUMULATE") == ["1", "1", "1"]
    assert "the global batch shrinks from 7 to 4" in said and "the global batch shrinks from 4 to 2" in said
    assert script.status()["global_batch"] == 2


@pytest.mark.parametrize(("visible", "ranks"), [("1,GPU-3", "2"), ("", "1")])
def test_there_is_a_rank_for_each_visible_gpu(script, visible, ranks):
    script.give_gpus(4)
    script.write("").run(CUDA_VISIBLE_DEVICES=visible)
    assert script.starts("WORLD_SIZE") == [ranks]


def test_a_finished_run_starts_again_only_with_another_command(script):
    script.write("").run()
    assert "finished already" in script.run()
    script.write("", arguments=(*script.arguments, "--epochs=2")).run()
    assert len(script.starts("argv")) == 2


def job_file(script, setup):
    script.file.write_text(
        f"""
        run.dir = "run"
        resources.ranks_per_node = 2
        batch.global = 8
        [script]
        setup = {json.dumps(setup)}
        wrapper = ["env", "WRAPPED=a b"]
        command = {json.dumps(["my-python", "train.py", *SIZES, "$HOME;", "{resume}"])}
        checkpoints = "out/*.pt"
        resume_flag = "ckpt="
        """
    )
    return script.call(REBATCH, "run", "job.toml")


def test_a_job_file_has_setup_lines_and_a_wrapper(script):
    script.write("").put("out/1.pt", "1")
    (script.folder / "bin").mkdir()
    (script.folder / "bin/my-python").symlink_to(os.path.realpath(sys.executable))
    result = job_file(script, ['module() { export PATH="$PWD/$2:$PATH"; }', "module load bin", "echo once"])
    assert (result.returncode, result.stdout) == (0, "once\n"), result.stderr
    assert script.starts("WRAPPED", rank=1) == ["a b"]
    assert script.starts("argv") == [["--batch", "4", "--accumulate", "1", "$HOME;", "ckpt=out/1.pt"]]


def test_a_setup_line_that_fails_stops_the_run(script):
    result = job_file(script.write(""), ["test -d nowhere", "true"])
    assert result.returncode == 2
    assert "script.setup failed at: test -d nowhere" in result.stderr
    assert not script.has("run")


def test_each_attempt_has_a_free_port_of_its_own(script):
    script.write(
        """
        import socket
        if RANK == 0:
            server = socket.create_server(("", int(os.environ["MASTER_PORT"])))
            wait_until(lambda: len(Path("starts.jsonl").read_text().splitlines()) == 2 * (ATTEMPT + 1))
            if ATTEMPT == 0:
                os.kill(os.getpid(), 9)
        """,
        flags=("--ranks", 2, *RESUMING),
        arguments=("{resume}",),
    ).run()
    assert len(set(script.starts("MASTER_PORT"))) == 2
    assert script.starts("MASTER_PORT", rank=1) == script.starts("MASTER_PORT")
    assert script.starts("TORCHELASTIC_RESTART_COUNT", rank=1) == ["0", "1"]
