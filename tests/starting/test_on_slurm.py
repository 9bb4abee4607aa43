"""`submit` and `doctor` on a real Slurm, and what the launcher assumes of Slurm and Open MPI."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from basics import BUILD, wait_for
from cluster import Cluster
from runs import REBATCH

# The repeated key makes each of Slurm's commands print a complaint, as on many real sites.
CONF = "PartitionName=long Nodes=ALL\nLicenses=tool:4\nMinJobAge=300\nMinJobAge=300"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(conf=CONF, gpus=2, plugstack="optional PLUGIN") as made:
        yield made


def submit(cluster, folder, *argv, env=None):
    result = cluster.run(REBATCH, "submit", *argv, cwd=folder, env=env)
    assert result.returncode == 0, result.stderr
    return int(result.stdout.split()[-1])


def held(cluster, folder, *argv, env=None):
    """The fields of a job that never starts."""
    job = submit(cluster, folder, "--hold", *argv, env=env)
    fields = cluster.job(job)
    cluster.run("scancel", job)
    return fields


def test_the_command_line_beats_the_job_file_which_beats_variables(cluster, tmp_path):
    (tmp_path / "job.toml").write_text(
        'run.dir = "run"\nscript.command = ["true"]\n'
        '[slurm]\npartition = "long"\ntime = "2:00:00"\naccount = "lab"\n'
        'options = ["--nice=5", "--comment=a b"]'
    )
    env = {"SBATCH_PARTITION": "main", "SBATCH_TIMELIMIT": "1"}
    names = ("Partition", "TimeLimit", "Account", "Nice", "Comment")
    fields = held(cluster, tmp_path, "job.toml", env=env)
    assert [fields[name] for name in names] == ["long", "02:00:00", "lab", "5", "a b"]
    fields = held(
        cluster, tmp_path, "-p", "main", "--nice=7", "job.toml", "--time", "30", "-A", "mine", env=env
    )
    assert [fields[name] for name in names] == ["main", "00:30:00", "mine", "7", "a b"]


@pytest.mark.parametrize(
    ("option", "field", "value"),
    [
        ("--mem-per-cpu=100M", "MinMemoryCPU", "100M"),
        ("--mem-per-gpu=1G", "MemPerTres", "gres:gpu:1024"),
        ("--cpus-per-gpu=3", "CpusPerTres", "gres:gpu:3"),
        ("--gres=gpu:2", "TresPerNode", "gres:gpu:2"),
        ("--gpus=2", "TresPerJob", "gres:gpu:2"),
    ],
)
def test_an_option_replaces_its_rival_among_the_defaults(cluster, tmp_path, option, field, value):
    assert held(cluster, tmp_path, option, "--host-memory=1G", "--dir", "run", "--", "true")[field] == value


def test_cores_and_memory_follow_the_gpus_that_an_option_asks_for(cluster, tmp_path):
    job = held(cluster, tmp_path, "--gres=gpu:1", "--dir", "run", "--", "true")
    assert (job["CpusPerTres"], job["MemPerTres"]) == ("gres:gpu:2", "gres:gpu:9216")


def test_a_dry_run_asks_slurm_and_leaves_nothing(cluster, tmp_path):
    def dry_run(*options):
        return cluster.run(REBATCH, "submit", "--dry-run", *options, "--dir=run", "--", "true", cwd=tmp_path)

    result = dry_run("--partition=long")
    assert result.returncode == 0 and "#SBATCH --partition=long\n" in result.stdout, result.stderr
    for options, cause in (
        (["--partition=nowhere"], "invalid partition"),
        (["--no-such=1"], "unrecognized option"),
        (["-x", "node1"], "-x is not understood"),
        (["--nice", "5"], "--OPTION=VALUE"),
    ):
        result = dry_run(*options)
        assert result.returncode == 2 and cause in result.stderr, result.stderr
    assert not list(tmp_path.iterdir()) and cluster.run("squeue", "--noheader").stdout == ""


def test_a_queued_job_is_found_whatever_squeue_defaults_to(cluster, tmp_path):
    argv = ("--hold", "--dir", "run", "--", "true")
    job = submit(cluster, tmp_path, *argv)
    again = cluster.run(REBATCH, "submit", *argv, cwd=tmp_path, env={"SQUEUE_PARTITION": "long"})
    cluster.run("scancel", job)
    assert f"job {job} is already queued" in again.stderr


@pytest.mark.parametrize("name", ["a\\b\\ %j", "50% 'é' \"$(touch hit)\" #;`touch hit`"])
def test_names_and_arguments_stay_text(cluster, tmp_path, name):
    words = ["a\r\nb", "c\n#PBS -q nowhere\n#SBATCH --partition=nowhere", "$(touch hit)", ""]
    show = ("sh", "-c", 'printf "<%s>" "$@" > seen', "sh", *words)
    job = submit(cluster, tmp_path, "--set", "resources.device=cpu", "--dir", tmp_path / name, "--", *show)
    assert cluster.wait(job) == ("COMPLETED", 0)
    assert (tmp_path / "seen").read_bytes().decode() == "".join(f"<{word}>" for word in words)
    assert "finished" in next((tmp_path / name).glob("slurm*.out")).read_text()
    assert not list(tmp_path.rglob("hit"))


def test_waiting_gives_the_jobs_status(cluster, tmp_path):
    result = cluster.run(REBATCH, "submit", "--wait", "--dir", "run", "--", "false", cwd=tmp_path)
    assert result.returncode == 1 and "Submitted batch job" in result.stdout, result.stderr


def test_a_line_break_in_a_folder_is_refused(cluster, tmp_path):
    (tmp_path / "a\nb").mkdir()
    result = cluster.run(REBATCH, "submit", "--dir", "run", "--", "true", cwd=tmp_path / "a\nb")
    assert result.returncode == 2 and "line break" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        ["--mem=1536M", "--licenses=tool:2", "--exclusive"],
        ["--gpus-per-node=1", "--mem-per-gpu=300M", "--cpus-per-gpu=2"],
    ],
)
def test_a_successor_asks_for_what_its_job_had(cluster, tmp_path, options):
    script = "[ -e started ] || { touch started; exec sleep 600; }"
    run = f"exec {REBATCH} run --dir run --resumes-itself --set run.grace=0 -- sh -c '{script}'"
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\n{run}\n")
    job = cluster.sbatch("--no-requeue", *options, "job.sh", cwd=tmp_path)
    wait_for((tmp_path / "started").exists, "the script")
    cluster.run("scancel", "--signal=USR1", "--batch", job)
    cluster.wait(job)
    assert f"job {job + 1} goes on" in cluster.output(job)
    assert cluster.wait(job + 1) == ("COMPLETED", 0)
    first, second = cluster.job(job), cluster.job(job + 1)
    for field in ("MinMemoryNode", "Licenses", "OverSubscribe", "MemPerTres", "CpusPerTres", "TresPerNode"):
        assert second.get(field) == first.get(field), field


@pytest.mark.parametrize("options", [["--gpus=4"], ["--gpus=4", "--ntasks-per-gpu=1"], ["--export=NONE"]])
def test_steps_start_on_one_node_of_any_allocation(cluster, tmp_path, options):
    run = f"{REBATCH} run --dir run --set resources.nodes=1 --ranks 2 -- true"
    job = cluster.sbatch("--nodes=2", *options, "--wrap", run, cwd=tmp_path)
    assert cluster.wait(job, timeout=60) == ("COMPLETED", 0), cluster.output(job)


def findings(result):
    assert result.stdout, result.stderr
    return {(item["host"], item["topic"], item["level"]): item["text"] for item in json.loads(result.stdout)}


@pytest.fixture
def driver(cluster):
    """Two GPUs, of which the first process holds part of one."""
    folder = cluster.work / "driver"
    (folder / "held").mkdir(parents=True, exist_ok=True)
    shutil.copy(BUILD / "tests/libstand_in_nvml.so", folder / "libnvidia-ml.so.1")
    (folder / "gpus").write_text("gpu GPU-a 16384 0\ngpu GPU-b 16384 1\n")
    (folder / "held/1").write_text("GPU-a 4096\n")
    return folder


def test_the_doctor_visits_two_nodes(cluster, driver, tmp_path):
    env = {"LD_LIBRARY_PATH": str(driver), "NCCL_DEBGU": "INFO"}
    result = cluster.run(REBATCH, "doctor", "--job", "--json", "--gpus-per-node=1", cwd=tmp_path, env=env)
    found = findings(result)
    assert result.returncode == 0, result.stdout
    version = cluster.run(REBATCH, "--version").stdout.split()[1]
    for host in ("head", "node1", "node2"):
        assert "22.05" in found[host, "slurm", "ok"] and found[host, "mpi", "ok"] == "srun has PMIx"
        assert found[host, "plugin", "ok"] == f"spank_rebatch.so {version} is loaded"
        assert "process 1 of root holds 4 GiB" in found[host, "gpus", "warning"]
        assert "NCCL_DEBGU" in found[host, "variables", "warning"]
    assert "rebatch-train cannot use the GPU" in found["node2", "gradients", "warning"]
    assert found["node2", "memory", "ok"] == "cgroup v1 allows 4 GiB"
    assert "ranks on node1 and node2 start, and reach node1" in result.stdout
    assert "also start through srun --mpi=pmix" in result.stdout
    assert not list(tmp_path.iterdir())


def test_the_doctor_checks_gradients_and_times_a_reduction(cluster, simulator, tmp_path):
    env = simulator(gpus=2, hosts=("node1", "node2")).env
    result = cluster.run(REBATCH, "doctor", "--job", "--json", "--gpus-per-node=1", cwd=tmp_path, env=env)
    assert result.returncode == 0, result.stdout
    checked = [
        (item["host"], item["level"]) for item in json.loads(result.stdout) if item["topic"] == "gradients"
    ]
    assert checked == [("node1", "ok")] * 5 + [("node2", "ok")] * 5
    assert re.search(r"NCCL [\d.]+ over \S+ sums 64 MiB among 2 GPUs in [\d.]+ ms", result.stdout)
    assert not list(tmp_path.iterdir())


def test_the_doctor_finds_nodes_without_a_driver(cluster, tmp_path):
    result = cluster.run(REBATCH, "doctor", "--job", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stdout.count("Slurm granted GPUs, but there is no NVIDIA driver") == 2
    assert "does not start here" not in result.stdout
    assert result.stdout.count("KillWait is 5 sec") == 1


def test_the_doctor_passes_on_a_refusal(cluster, tmp_path):
    result = cluster.run(REBATCH, "doctor", "--job", "--json", "--partition=nowhere", cwd=tmp_path)
    assert result.returncode == 1 and "invalid partition" in findings(result)["job", "job", "problem"]


@pytest.mark.parametrize(
    ("line", "level", "said"),
    [
        ("/nowhere/spank_rebatch.so", "warning", "rebatch.conf names the plugin"),
        (
            "{}/run/spank_rebatch.so max_gpu=3",
            "problem",
            "plugstack.conf has the unknown setting 'max_gpu=3'",
        ),
    ],
)
def test_the_doctor_finds_a_mistake_in_plugstack(cluster, line, level, said):
    stack = cluster.dir / "plugstack.conf"
    was = stack.read_text()
    (cluster.dir / "rebatch.conf").write_text(f"optional {line.format(cluster.dir)}\n")
    stack.write_text(f"# spank_rebatch.so\ninclude {cluster.dir}/re*.conf\n")
    try:
        found = findings(cluster.run(REBATCH, "doctor", "--json"))
    finally:
        stack.write_text(was)
    assert said in found["head", "plugin", level]


def test_pmix_whose_library_is_missing_does_not_count(cluster):
    """Slurm lists its plugin all the same."""
    library = next(Path("/usr/lib").glob("*/pmix2/lib/libpmix.so")).resolve()
    without = ("unshare", "--mount", "sh", "-c", f'mount --bind /dev/null {library} && exec "$@"', "sh")
    listed = cluster.run(*without, "srun", "--mpi=list")
    assert "pmix" in listed.stdout + listed.stderr
    assert "srun has PMIx" not in cluster.run(*without, REBATCH, "doctor").stdout


def test_a_gpu_without_memory_of_its_own_counts(cluster, driver):
    (driver / "gpus").write_text("integrated GPU-a 0 0\n")
    found = findings(cluster.run(REBATCH, "doctor", "--json", env={"LD_LIBRARY_PATH": str(driver)}))
    assert "uses the host's memory" in found["head", "gpus", "ok"]


def test_mpirun_starts_where_a_site_exports_its_own_variables(project):
    project.set(resources_ranks_per_node=2, train_max_steps=1)
    assert "finished at step 1" in project.run(OMPI_MCA_mca_base_env_list="HOME;A=1")


def test_without_slurm(tmp_path):
    def call(*argv):
        return subprocess.run(
            [REBATCH, *argv], env={"PATH": "/nowhere"}, cwd=tmp_path, capture_output=True, text=True
        )

    assert "sbatch is not on the PATH" in call("doctor").stdout
    assert "--job needs Slurm" in call("doctor", "--job").stderr
    assert "`rebatch run`" in call("submit", "--dir", "run", "--", "true").stderr
    assert "--gpus-per-node=1" in call("submit", "--dry-run", "--dir", "run", "--", "true").stdout
    assert not list(tmp_path.iterdir())
