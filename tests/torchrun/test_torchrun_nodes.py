"""One call of `rebatch torchrun` for each node."""

import os
import signal
import stat
from pathlib import Path

import pytest
from calls import OURS, Workplace
from cluster import Cluster
from runs import wait_for

NAMES = ("GROUP_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE", "GROUP_WORLD_SIZE")
WAITS = f"""
    import os, tools
    os.write(1, b"%d " % tools.RANK)
    tools.report(place=[int(os.environ[name]) for name in {NAMES}], port=os.environ["MASTER_PORT"])
    tools.await_file("go")
"""


@pytest.fixture
def place(tmp_path):
    with Workplace(tmp_path) as made:
        made.write("train.py", WAITS)
        yield made


def start_node(place, node, *flags, ranks=2):
    return place.start("--nnodes=2", f"--nproc-per-node={ranks}", f"--node-rank={node}", *flags, "train.py")


@pytest.mark.parametrize("victim", ["worker", "agent"])
def test_a_death_on_one_node_restarts_both(place, victim):
    nodes = [start_node(place, node, "--max-restarts=1") for node in (1, 0)]
    pid = place.reports(4)[3]["pid"]
    if victim == "agent":
        pid = int(Path(f"/proc/{pid}/stat").read_text().split()[3])
    os.kill(pid, signal.SIGKILL)
    reports = place.reports(8)
    (notice,) = Path(os.environ["XDG_CACHE_HOME"]).glob("rebatch/meetings/*")
    assert stat.S_IMODE(notice.parent.stat().st_mode) == 0o700
    place.write("go", "")

    assert [set(place.finish(node).stdout.split()) for node in nodes] == [
        {"2", "3"},
        {"0", "1"},
    ]
    assert [report["place"] for report in reports] == [
        [rank // 2, rank % 2, 2, 4, 2] for rank in range(4)
    ] * 2
    assert len({(report["attempt"], report["port"]) for report in reports}) == 2
    place.assert_no_process_left()


@pytest.mark.parametrize(("node", "number"), [(0, signal.SIGTERM), (1, signal.SIGTERM), (1, signal.SIGKILL)])
def test_stopping_one_call_stops_all(place, node, number):
    nodes = [start_node(place, node, "--max-restarts=1") for node in (0, 1)]
    place.reports(4)
    nodes[node].send_signal(number)
    place.finish(nodes[1 - node], status=1)
    place.finish(nodes[node], status=1 if number == signal.SIGTERM else -number)
    assert len(place.reports()) == 4
    place.assert_no_process_left()


def test_what_a_crashed_call_left_behind_misleads_no_node(place):
    crashed = start_node(place, 0, ranks=3)
    wait_for(
        lambda: list(Path(os.environ["XDG_CACHE_HOME"]).glob("rebatch/meetings/" + "?" * 16)), "the notice"
    )
    crashed.kill()
    place.finish(crashed, status=None)
    place.write("go", "")
    for _ in range(2):
        for node in [start_node(place, node) for node in (1, 0)]:
            place.finish(node)
    assert len(place.reports()) == 8


@pytest.mark.parametrize(
    ("node", "words"), [(0, "node 1 did not join within 1 s"), (1, "all nodes must share")]
)
def test_a_node_that_is_alone_says_so(place, node, words):
    assert words in place.finish(start_node(place, node, "--rdzv-conf=timeout=1"), status=1).stderr


def test_nodes_that_differ_are_refused(place):
    start_node(place, 0)
    assert "--nproc-per-node 3" in place.finish(start_node(place, 1, ranks=3), status=2).stderr


OUTGROWS_MEMORY = """
    import os, sys, torch, torch.distributed as dist, tools
    dist.init_process_group("gloo")
    micro_batch, accumulate = map(int, sys.argv[1:])
    if tools.RANK == 1 and micro_batch > 2:
        ballast = [bytearray(b"x") * (100 << 20) for _ in range(20)]
    examples = torch.tensor(micro_batch * accumulate)
    dist.all_reduce(examples)
    tools.report(node=os.environ["SLURMD_NODENAME"], micro_batch=micro_batch, examples=examples.item())
    dist.destroy_process_group()
"""


def test_under_srun_a_kill_for_memory_shrinks_the_batch(place):
    place.write("train.py", OUTGROWS_MEMORY)
    flags = "--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=node1:29400 --rdzv-id=7 --global-batch=8"
    with Cluster(plugstack="") as cluster:
        result = cluster.run(
            *["srun", "--nodes=2", "--ntasks-per-node=1", "--mem=700M", *OURS, *flags.split()],
            *["train.py", "{micro_batch}", "{accumulate}"],
            cwd=place.folder,
            env=place.env | {"REBATCH_WARM": "explain"},
        )
    assert "host-oom: the kernel killed rank 1" in result.stderr
    assert "rank 0: warm start" in result.stderr
    assert "rebatch: finished" in result.stderr
    facts = [(report["node"], report["micro_batch"], report["examples"]) for report in place.reports()]
    assert facts == [("node1", 2, 8), ("node2", 2, 8)]
