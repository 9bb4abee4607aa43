"""Scripts on two nodes of a real Slurm."""

import json
import shlex
import sys
import tempfile

import pytest
from basics import wait_for
from cluster import Cluster
from runs import REBATCH
from script_runs import SIZES, Script

TWO_NODES = ("--nodes=2", "--ntasks-per-node=1", "--mem=200M", "--no-kill")
SHRINKS_THEN_WAITS = """
    for step in steps(4):
        need(args.batch * 30 * (step == 2))
        if step == 3 and "SLURM_RESTART_COUNT" not in os.environ:
            Path(f"ready-{RANK}").touch()
            time.sleep(600)
"""


@pytest.fixture(scope="module")
def cluster():
    with Cluster(plugstack="", gpus=0) as made:
        yield made


def script_on(cluster):
    script = Script(tempfile.mkdtemp(dir=cluster.work))
    script.env["LIMIT_MIB"] = "200"
    return script


@pytest.fixture
def script(cluster):
    with script_on(cluster) as made:
        yield made


def sbatch(cluster, script, *options, flags=()):
    line = "exec " + shlex.join(map(str, script.command(*flags)))
    return cluster.sbatch(*TWO_NODES, *options, "--wrap", line, cwd=script.folder, env=script.env)


def assert_completes(cluster, job):
    assert cluster.wait(job) == ("COMPLETED", 0), cluster.output(job)


def wait_until_ready(script):
    wait_for(lambda: script.has("ready-0") and script.has("ready-1"), "both ranks to get going")


def test_a_kill_on_one_node_restarts_both_at_once(cluster, script):
    script.write(
        """
        import socket
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if RANK == 0:
            socket.create_server(("", address[1])).accept()
            time.sleep(600 if ATTEMPT == 0 else 0)
        else:
            wait_until(lambda: socket.socket().connect_ex(address) == 0)
            hold(args.batch * 30)
        """
    )
    job = sbatch(cluster, script)
    assert_completes(cluster, job)
    assert "the kernel killed rank 1 on node2 for memory" in cluster.output(job)
    assert script.starts("batch") == script.starts("batch", rank=1) == [8, 4]
    assert script.starts("MASTER_ADDR", rank=1) == ["node1", "node1"]
    assert len(set(script.starts("MASTER_PORT", rank=1))) == 2


@pytest.mark.parametrize("form", ["job file", "command line"])
def test_submit_keeps_the_command_as_text(cluster, script, form):
    awkward = ["it's $(touch hacked)", "", "#SBATCH\n`x`"]
    script.write("", arguments=(*SIZES, *awkward, "{resume}"))
    request = ["--ranks", 4, *script.command()[2:]]
    if form == "job file":
        command = json.dumps([sys.executable, "train.py", *SIZES, *awkward])
        script.file.write_text(
            f'run.dir = "run"\nbatch.global = 16\nresources.ranks_per_node = 2\nscript.command = {command}\n'
            'script.setup = ["export LOADED=yes"]'
        )
        request = ["job.toml"]
    resources = ("--set", "resources.nodes=2", "--set", "resources.device=cpu")
    result = cluster.run(REBATCH, "submit", *resources, *request, cwd=script.folder)
    assert result.returncode == 0, result.stderr
    assert_completes(cluster, int(result.stdout.split()[-1]))
    assert script.starts("argv", rank=3) == [["--batch", "4", "--accumulate", "1", *awkward]]
    assert script.starts("LOADED", rank=3) == ["yes" if form == "job file" else None]
    assert not script.has("hacked")


def assert_went_on_as_it_was(cluster, script, job):
    assert_completes(cluster, job)
    assert script.starts("SLURM_RESTART_COUNT") == [None, None, "1"]
    assert script.starts("batch") == [8, 4, 4]
    assert script.starts("resume")[-1] == "out/2.pt"


def test_slurms_warning_requeues_a_script_without_reaching_it(cluster, script):
    watches = '    import signal; signal.signal(signal.SIGUSR1, lambda *_: Path("warned").touch())'
    job = sbatch(cluster, script.write(watches + SHRINKS_THEN_WAITS))
    wait_until_ready(script)
    cluster.run("scancel", "--signal=USR1", job)
    assert_went_on_as_it_was(cluster, script, job)
    assert not script.has("warned")


@pytest.mark.slow
def test_a_plain_command_is_requeued_at_its_time_limit(cluster, script):
    assert_went_on_as_it_was(cluster, script, sbatch(cluster, script.write(SHRINKS_THEN_WAITS), "--time=1"))


@pytest.mark.slow
def test_a_script_that_trains_on_after_its_warning_is_requeued_in_time(cluster, script):
    job = sbatch(cluster, script.write(SHRINKS_THEN_WAITS), "--time=1", flags=("--warning-signal", "USR1"))
    wait_until_ready(script)
    cluster.run("scancel", "--signal=USR1", job)
    assert_went_on_as_it_was(cluster, script, job)


@pytest.mark.slow
def test_a_preempted_script_goes_on(cluster, script):
    job = sbatch(cluster, script.write(SHRINKS_THEN_WAITS))
    wait_until_ready(script)
    cluster.run("scontrol", "requeue", job)
    assert_went_on_as_it_was(cluster, script, job)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "arguments", "complaint"),
    [
        ((), (), "no declared way to resume"),
        (("--checkpoints", "typo/*", "--resume-flag=--resume"), ("{resume}",), "wrote ./out/1.pt"),
    ],
)
def test_a_requeue_does_not_start_a_script_from_nothing(cluster, script, flags, arguments, complaint):
    script.write('save(1); Path(f"ready-{RANK}").touch(); time.sleep(600)', flags=flags, arguments=arguments)
    job = sbatch(cluster, script, flags=("--set", "script.restart_window=0"))
    wait_until_ready(script)
    cluster.run("scontrol", "requeue", job)
    assert cluster.wait(job) == ("FAILED", 1)
    assert complaint in cluster.output(job)
    assert len(script.starts("argv")) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("global_batch", "goes_on"), [(12, True), (9, False)])
def test_a_lost_node(global_batch, goes_on):
    with Cluster(nodes=3, plugstack="", gpus=0) as cluster, script_on(cluster) as script:
        script.write('save(1); Path(f"ready-{RANK}").touch(); time.sleep(600 * (ATTEMPT == 0))')
        settings = ("--set", f"batch.global={global_batch}", "--set", "resources.min_nodes=2")
        job = sbatch(cluster, script, "--nodes=3", flags=settings)
        wait_for(lambda: all(script.has(f"ready-{rank}") for rank in range(3)), "all ranks to get going")
        cluster.kill_node("node3")
        if goes_on:
            assert_completes(cluster, job)
            assert (script.starts("batch"), script.starts("accumulate")) == ([4, 3], [1, 2])
            assert script.starts("resume") == [None, "out/1.pt"]
        else:
            wait_for(lambda: cluster.job(job)["JobState"] == "PENDING", "the job to be requeued")
            assert "the 2 ranks that are left cannot keep" in script.status()["reason"]
