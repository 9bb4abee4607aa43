"""Each rank gets a GPU of its own, however the job asked. The launcher has no NVML in these tests."""

import os
import shutil
from collections import Counter

import pytest
from basics import BUILD, wait_for
from cluster import Cluster
from runs import REBATCH

GPUS = 8
# Each rank writes down what it sees, and which device files it may open.
RANK = r"""
open=
for gpu in 0 1 2 3 4 5 6 7; do
  (: <"$CLUSTER_DIR/run/gpu$gpu") 2>&1 | grep -q 'not permitted' || open=$open,$gpu
done
echo "$SLURMD_NODENAME $LOCAL_RANK ${CUDA_VISIBLE_DEVICES-all} ${open#,}" >"new.$RANK"
mv "new.$RANK" "seen.$REBATCH_ATTEMPT.$RANK"
[ ! -e stay ] || [ "$REBATCH_ATTEMPT" != 0 ] || exec sleep 600
"""


class GpuCluster(Cluster):
    def __init__(self, *, plugin, constrained, **options):
        super().__init__(gpus=GPUS, shards=4, constrain_devices=constrained, plugstack="", **options)
        self.reserve = ["--rebatch-gpu-mem=2G"] if plugin else []

    def __enter__(self):
        super().__enter__()
        if self.reserve:
            driver = self.work / "driver"
            (driver / "held").mkdir(parents=True)
            (driver / "gpus").write_text("".join(f"gpu GPU-{gpu} 16384 {gpu}\n" for gpu in range(GPUS)))
            nvml = shutil.copy(BUILD / "tests/libstand_in_nvml.so", driver)
            (self.dir / "plugstack.conf").write_text(f"required {BUILD}/lib/spank_rebatch.so nvml={nvml}\n")
        return self

    def occupy(self, node, gpus):
        """Another job takes that node's first GPUs."""
        job = self.sbatch(f"--nodelist={node}", f"--gpus={gpus}", "--wrap", "exec sleep 600")
        wait_for(lambda: self.job(job)["JobState"] == "RUNNING", "the neighbour")

    def start_run(self, folder, request, *flags):
        (folder / "rank.sh").write_text(RANK)
        line = f"exec {REBATCH} run --dir run {' '.join(flags)} -- sh rank.sh"
        return self.sbatch(*request.split(), *self.reserve, "--wrap", line, cwd=folder)

    def assert_completes(self, job):
        assert self.wait(job, timeout=120) == ("COMPLETED", 0), self.output(job)

    def empty_queue(self):
        self.run("scancel", "--me")
        wait_for(lambda: not self.run("squeue", "--noheader").stdout, "the queue to empty")


def gpus_taken(folder, attempt=0):
    """By rank, the node and the GPU that `cuda:LOCAL_RANK` is, by CUDA's rules."""
    taken = []
    for rank in range(len(list(folder.glob(f"seen.{attempt}.*")))):
        node, local_rank, visible, can_open = (folder / f"seen.{attempt}.{rank}").read_text().split()
        devices = [int(gpu) for gpu in can_open.split(",")]
        if visible != "all":
            names = {str(place): gpu for place, gpu in enumerate(devices)}
            names |= {f"GPU-{gpu}": gpu for gpu in devices}
            devices = [names[name] for name in visible.split(",")]
        taken.append((node, devices[int(local_rank)]))
    return taken


def gpus_of(**by_node):
    return [(node, gpu) for node, gpus in by_node.items() for gpu in gpus]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param({"plugin": True, "constrained": True}, id="plugin-constrained"),
        pytest.param({"plugin": False, "constrained": False}, id="bare"),
        pytest.param({"plugin": True, "constrained": False}, id="plugin", marks=pytest.mark.slow),
        pytest.param({"plugin": False, "constrained": True}, id="constrained", marks=pytest.mark.slow),
    ],
)
def shared_cluster(request):
    with GpuCluster(**request.param) as made:
        yield made


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.empty_queue()


@pytest.mark.parametrize(
    ("asked", "first", "second"),
    [
        ("--gpus=16", 8, 8),
        ("--gpus-per-node=4", 4, 4),
        ("--gres=gpu:2", 2, 2),
        ("--ntasks-per-node=1 --gpus-per-task=4", 4, 4),
        ("--ntasks-per-node=4 --gpus-per-task=1", 4, 4),
        ("--ntasks-per-node=2 --gpus-per-task=2 --gpu-bind=closest", 4, 4),
        ("--gpus=16 --ntasks-per-gpu=1", 8, 8),
        ("--exclusive --gres=gpu:4", 8, 8),
        ("--gres=shard:2", 1, 1),
    ],
)
def test_there_is_a_rank_on_each_granted_gpu(cluster, tmp_path, asked, first, second):
    cluster.assert_completes(cluster.start_run(tmp_path, f"--nodes=2 {asked}"))
    taken = gpus_taken(tmp_path)
    assert len(set(taken)) == len(taken)
    assert Counter(node for node, _ in taken) == {"node1": first, "node2": second}


@pytest.mark.parametrize(
    ("neighbours", "asked", "flags", "expected"),
    [
        ((1, 7), "--gpus=8 --ntasks-per-node=4", [], gpus_of(node1=range(1, 8), node2=[7])),
        ((7, 1), "--gpus=8", [], gpus_of(node1=[7], node2=range(1, 8))),
        ((2, 6), "--gpus=8", ["--set resources.ranks_per_node=4"], gpus_of(node1=range(2, 8), node2=[6, 7])),
        ((4, 4), "--gres=gpu:4", ["--ranks 5"], gpus_of(node1=[4, 5, 6], node2=[4, 5])),
    ],
)
def test_ranks_keep_off_the_neighbours_gpus(cluster, tmp_path, neighbours, asked, flags, expected):
    for node, gpus in zip(("node1", "node2"), neighbours, strict=True):
        cluster.occupy(node, gpus)
    cluster.assert_completes(cluster.start_run(tmp_path, f"--nodes=2 {asked}", *flags))
    assert gpus_taken(tmp_path) == expected


@pytest.mark.parametrize(
    ("asked", "ranks"),
    [
        ("--gpus=16", 16),
        ("--gpus=10 --set resources.nodes=2 --set resources.ranks_per_node=5", 10),
        ("--gpus-per-task=4 --set resources.nodes=2", 8),
        ("--exclusive", 8),
        ("--set resources.nodes=2 --set resources.ranks_per_node=3", 6),
    ],
)
def test_submit_gives_each_rank_a_gpu(cluster, tmp_path, asked, ranks):
    (tmp_path / "rank.sh").write_text(RANK)
    flags = (*asked.split(), "--host-memory=1G", f"--global-batch={ranks}", "--dir=run")
    result = cluster.run(REBATCH, "submit", *flags, "--", "sh", "rank.sh", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    cluster.assert_completes(int(result.stdout.split()[-1]))
    assert len(set(gpus_taken(tmp_path))) == ranks


def test_the_grant_counts_under_salloc_too(cluster, tmp_path):
    (tmp_path / "rank.sh").write_text(RANK)
    run = (REBATCH, "run", "--dir=run", "--", "sh", "rank.sh")
    result = cluster.run("salloc", "--nodes=2", "--gpus-per-node=4", *cluster.reserve, *run, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert len(set(gpus_taken(tmp_path))) == 8


def test_a_step_that_slurm_refuses_is_reported_as_that(cluster, tmp_path):
    # A site's wrapper that asks for more GPUs than the job has.
    (tmp_path / "srun").write_text(f'#!/bin/sh\nexec {shutil.which("srun")} --gpus=5 "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    line = (
        f"PATH={tmp_path}:{os.environ['PATH']} exec {REBATCH} run --dir run --set run.max_restarts=1 -- true"
    )
    job = cluster.sbatch("--nodes=2", "--gpus=2", "--wrap", line, cwd=tmp_path)
    assert cluster.wait(job, timeout=60) == ("FAILED", 1)
    assert "step-refused: Slurm refused to start the ranks: " in cluster.output(job)
    assert "killed" not in cluster.output(job)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("neighbours", "expected"),
    [
        ((2, 2, 2), gpus_of(node1=range(2, 8), node3=range(2, 8))),
        ((5, 4, 3), gpus_of(node1=range(5, 8), node3=range(3, 8))),
    ],
)
@pytest.mark.parametrize("site", [True, False], ids=["plugin-constrained", "bare"])
def test_the_ranks_that_outlive_a_node_keep_their_gpus(tmp_path, site, neighbours, expected):
    with GpuCluster(plugin=site, constrained=site, nodes=3) as cluster:
        for node, gpus in enumerate(neighbours, 1):
            cluster.occupy(f"node{node}", gpus)
        world = 3 * GPUS - sum(neighbours)
        (tmp_path / "stay").touch()
        flags = (f"--global-batch {world * len(expected)}", "--set resources.min_nodes=2")
        job = cluster.start_run(tmp_path, f"--nodes=3 --gpus={world} --no-kill", *flags)
        wait_for(lambda: len(list(tmp_path.glob("seen.0.*"))) == world, "all ranks")
        cluster.kill_node("node2")
        cluster.assert_completes(job)
        assert gpus_taken(tmp_path, attempt=1) == expected
