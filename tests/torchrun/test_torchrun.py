"""`rebatch torchrun` on one node, beside the real torchrun where that shows the contract."""

import json
import os
import signal
import sys

import pytest
from calls import OURS, REAL, Workplace
from runs import REBATCH


@pytest.fixture
def place(tmp_path):
    with Workplace(tmp_path) as made:
        yield made


def test_workers_get_torchruns_arguments_variables_and_logs(place):
    script = """
        import os, sys, tools, time
        tools.report(argv=sys.orig_argv, environment=dict(os.environ))
        print("an apple,", tools.RANK, "\\na pear")
        print("an error", tools.RANK, file=sys.stderr)
    """
    place.write("train.py", script)
    seen = []
    for launcher, logs in ((REAL, "theirs"), (OURS, "ours")):
        flags = (
            f"--nproc_per_node 3 --rdzv-id=job --max-r 2 --role=trainer --log-dir {logs} "
            "--tee 0:3,1:1 -r0:0,2:2 "
            "--local-ranks-filter=0,2 --duplicate_stdout_filters apple,,,plum --virtual-local-rank "
            "--rdzv-backend c10d --rdzv-endpoint localhost:0 --local-addr 127.0.0.1"
        )
        arguments = [
            "--nnodes=9",
            "$local_rank",
            "a${local_rank}b",
            "$$local_rank",
            "$local_ranks",
            "",
            "$",
            "-m",
        ]
        result = place.run(
            *flags.split(), "train.py", *arguments, launcher=launcher, CUDA_VISIBLE_DEVICES="4,5,7"
        )
        (folder,) = (place.folder / logs).glob("job_*")
        reports = place.reports()
        for report in reports:
            variables = report.pop("environment")
            variables["TORCHELASTIC_ERROR_FILE"] = os.path.relpath(
                place.folder / variables["TORCHELASTIC_ERROR_FILE"], folder
            )
            assert 0 < int(variables.pop("MASTER_PORT")) < 65536
            assert variables.pop("TORCHELASTIC_USE_AGENT_STORE") == str(launcher is REAL)
            ignored = ("REBATCH_", "PYTHONUNBUFFERED")
            report |= {name: value for name, value in variables.items() if not name.startswith(ignored)}
            del report["pid"]
        seen.append(
            {
                "reports": reports,
                "output": sorted(result.stdout.split("\n")[:-1]),
                "errors": [line for line in result.stderr.split("\n") if "an error" in line],
                "files": {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.log")},
            }
        )
    assert seen[1] == seen[0]
    assert "[trainer0]:an apple, 0 " in seen[1]["output"]


def test_each_attempt_has_a_new_port_and_any_failure_is_restarted(place):
    script = "import os, tools\ntools.report(port=os.environ['MASTER_PORT'])\nraise SystemExit(7)"
    place.write("train.py", script)
    result = place.run("--master-port=29876", "--max-restarts=2", "train.py", status=1)
    ports = [report["port"] for report in place.reports()]
    assert ports[0] == "29876"
    assert len(set(ports)) == 3
    assert "status 7" in result.stderr


def test_the_same_call_runs_again_and_leaves_nothing_behind(place):
    for _ in range(2):
        assert place.run("--no-python", "echo", "hello").stdout == "hello\n"
    assert list((place.folder / "tmp").iterdir()) == []


def test_python_is_the_one_on_the_path(place):
    place.write("bin/python3", '#!/bin/sh\necho "$@"').chmod(0o755)
    assert place.run("-m", "a.b", "c", PYTHON_EXEC="", PATH="bin").stdout == "-u -m a.b c\n"


def test_the_batch_shrinks_though_no_restart_was_asked_for(place):
    script = """
        import sys
        print(*sys.argv[1:])
        if int(sys.argv[1]) > 2:
            sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate %s.00 GiB" % sys.argv[1])
    """
    place.write("train.py", script)
    result = place.run("--dir=run", "--global-batch=8", "train.py", "{micro_batch}", "{accumulate}")
    assert result.stdout == "8 1\n4 2\n2 4\n"
    status = json.loads(place.run("run", "--json", launcher=[REBATCH, "status"]).stdout)
    assert [attempt["cause"] for attempt in status["attempts"]] == ["device-oom", "device-oom", None]


SAVES_ON_SIGNAL = """
    import signal, sys, time, tools
    def save(number, _):
        time.sleep(0.3)
        tools.report(signal=number)
        sys.exit()
    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"):
        signal.signal(signal.Signals[name], save)
    tools.report()
    tools.await_file("go")
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"])
def test_a_handled_signal_reaches_the_workers_and_ends_the_run(place, name):
    place.write("train.py", SAVES_ON_SIGNAL)
    listed = [f"--signals-to-handle=SIGTERM,{name}"] if "USR" in name else []
    launcher = place.start("--nproc-per-node=2", "--max-restarts=3", *listed, "train.py")
    place.reports(2)
    launcher.send_signal(signal.Signals[name])
    place.finish(launcher, status=1)
    assert [report.get("signal") for report in place.reports()] == [None, signal.Signals[name]] * 2


def test_slurms_warnings_mean_nothing_unless_they_are_listed(place):
    place.write("train.py", SAVES_ON_SIGNAL)
    launcher = place.start("train.py")
    place.reports(1)
    launcher.send_signal(signal.SIGUSR1)
    launcher.send_signal(signal.SIGUSR2)
    place.write("go", "")
    place.finish(launcher)
    assert len(place.reports()) == 1


def test_the_others_may_save_when_a_worker_dies(place):
    place.write("train.py", SAVES_ON_SIGNAL)
    launcher = place.start("--nproc-per-node=2", "train.py")
    os.kill(place.reports(2)[1]["pid"], signal.SIGKILL)
    assert "rank 1" in place.finish(launcher, status=1).stderr
    assert [report.get("signal") for report in place.reports()] == [None, signal.SIGTERM, None]


def test_the_error_file_of_the_first_cause_is_handed_on(place):
    script = """
        import os, sys, tools
        with open(os.environ["TORCHELASTIC_ERROR_FILE"], "w") as file:
            file.write('{"message": {"message": "rank %d"}}' % tools.RANK)
        tools.report()
        tools.await_reports(2)
        sys.exit(5) if tools.RANK == 1 else tools.await_file("never")
    """
    place.write("train.py", script)
    place.run("--nproc-per-node=2", "train.py", status=1, TORCHELASTIC_ERROR_FILE="error.json")
    assert json.loads((place.folder / "error.json").read_text())["message"] == {
        "message": "rank 1",
        "errorCode": 5,
    }


def test_teed_output_loses_nothing(place):
    code = "import os; os.write(1, b'x' * 700_000 + b'\\n\\xff\\nend')"
    result = place.run("--tee=1", "--log-dir=logs", "--no-python", sys.executable, "-c", code)
    (log,) = place.folder.glob("logs/*/attempt_0/0/stdout.log")
    assert result.stdout.endswith("\n[default0]:\udcff\n[default0]:end")
    assert os.fsencode(result.stdout).replace(b"[default0]:", b"") == log.read_bytes()
    assert log.stat().st_size == 700_006


def test_256_ranks_start_fail_and_restart(place):
    script = """
        echo "$REBATCH_ATTEMPT $RANK" >>started
        [ "$REBATCH_ATTEMPT" = 0 ] || exit 0
        [ "$RANK" = 200 ] || exec sleep 999
        until [ "$(wc -l <started)" = 256 ]; do sleep 0.1; done
        exit 3
    """
    place.write("worker.sh", script)
    result = place.run("--nproc-per-node=256", "--max-restarts=1", "--no-python", "sh", "worker.sh")
    assert "rank 200" in result.stderr
    started = (place.folder / "started").read_text().splitlines()
    assert sorted(started) == sorted(f"{attempt} {rank}" for attempt in (0, 1) for rank in range(256))
    place.assert_no_process_left()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--nnodes=1:4", "elastic node range"),
        ("--nnodes=two", "--nnodes two"),
        ("--rdzv-backend=etcd-v2", "etcd-v2 is not supported"),
        ("--rdzv-backend=c10d --nnodes=2", "--node-rank"),
        ("--nnodes=2 --node-rank=2", "must be below"),
        ("--nnodes=2 --standalone", "--standalone"),
        ("--nproc-per-node=xpu", "xpu is not supported"),
        ("--nproc-per-node=0", "--nproc-per-node 0"),
        ("--numa-binding=node", "--numa-binding"),
        ("--logs-specs=mine", "--logs-specs"),
        ("--event-log-handler=console", "--event-log-handler"),
        ("--signals-to-handle=SIGKILL", "SIGKILL"),
        ("--nproc=2", "--nproc-per-node or --nproc_per_node"),
        ("--frobnicate", "--frobnicate"),
        ("--max-restarts=-1", "--max-restarts"),
        ("--tee=4", "--tee 4"),
        ("--rdzv-endpoint=host:http", "HOST:PORT"),
        ("--rdzv-conf=timeout", "KEY=VALUE"),
        ("--no-python -m", "--no-python and --module"),
        ("--log-dir=tools.py", "tools.py"),
        ("--host-memory=lots", "must be a size"),
        ("--global-batch=3 --nproc-per-node=2", "global batch"),
        ("--resume-flag=--resume", "--checkpoints"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(place, flags, words):
    assert words in place.run(*flags.split(), "train.py", status=2).stderr
