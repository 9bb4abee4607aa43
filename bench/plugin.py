"""Times the start of a step of 2 x 8 tasks on a throw-away Slurm cluster, with and without the plugin.

The cases take turns in random order, and each is compared with the plain case of its own round, so that a
change in the machine's load hits all alike. Needs root and cgroup v1. The argument is the number of rounds.
"""

import os
import random
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _programs import BIN, ROOT

TASKS = 16
ALLOWED_PERCENT = 5
OPTIONS = ["--rebatch-gpus=4", "--rebatch-gpu-mem=20G"]
PLAIN, CONTROL, UNUSED = "no plugin", "no plugin, again", "job does not use it"
LATER, FIRST = "later step of a job", "step that reserves"
Samples = dict[str, list[float]]


def allocate() -> str:
    command = ["salloc", "--no-shell", "--nodes=2", "--ntasks-per-node=8", "--gpus-per-node=4"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return str(re.findall(r"Granted job allocation (\d+)", said)[0])


def seconds_to_start(job: str, options: list[str]) -> float:
    """From calling srun until every task has printed."""
    start = time.perf_counter()
    command = ["srun", f"--jobid={job}", f"--ntasks={TASKS}", *options, "/bin/echo", "up"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as srun:
        assert srun.stdout
        lines = [srun.stdout.readline() for _ in range(TASKS)]
        seconds = time.perf_counter() - start
    if srun.returncode != 0 or lines != ["up\n"] * TASKS:
        sys.exit(f"a step failed: {command}")
    time.sleep(0.05)  # for its slurmstepd to leave
    return seconds


def cpu_seconds(cluster: Path) -> float:
    """Used so far by the daemons, their steps and srun."""
    cgroup = next(line for line in (cluster / "cgroups").read_text().split() if "/cpuacct/" in line)
    clients = resource.getrusage(resource.RUSAGE_CHILDREN)
    return int(Path(cgroup, "cpuacct.usage").read_text()) / 1e9 + clients.ru_utime + clients.ru_stime


def measure(cluster: Path, rounds: int) -> tuple[Samples, Samples]:
    """The time to start, and the CPU time of the whole step, which other load disturbs less."""
    plugstack = cluster / "plugstack.conf"
    loaded = plugstack.read_text()
    bystander, user = allocate(), allocate()
    seconds_to_start(user, OPTIONS)
    times: Samples = {case: [] for case in (PLAIN, CONTROL, UNUSED, LATER, FIRST)}
    cpu: Samples = {case: [] for case in times}
    order = random.Random(0)
    for _ in range(rounds):
        for case in order.sample(list(times), len(times)):
            plugstack.write_text("" if case in (PLAIN, CONTROL) else loaded)
            if case == FIRST:
                for entry in cluster.glob(f"run/*.run/rebatch/jobs/{user}"):
                    entry.unlink()
            uses, before = case in (LATER, FIRST), cpu_seconds(cluster)
            times[case].append(seconds_to_start(user, OPTIONS) if uses else seconds_to_start(bystander, []))
            cpu[case].append(cpu_seconds(cluster) - before)
    return times, cpu


def report(title: str, times: Samples) -> bool:
    """Prints the median difference, with a 95% bootstrap interval. Returns whether all are allowed."""
    plain = statistics.median(times[PLAIN])
    rounds, load = len(times[PLAIN]), os.getloadavg()[0]
    print(f"\n{title}\n{PLAIN:<22}{1000 * plain:7.1f} ms  (median of {rounds}, load {load:.1f})")
    draw, worst = random.Random(0), 0.0
    for case in (CONTROL, UNUSED, LATER, FIRST):
        added = [100 * (own - base) / plain for own, base in zip(times[case], times[PLAIN], strict=True)]
        medians = sorted(statistics.median(draw.choices(added, k=len(added))) for _ in range(1000))
        percent = statistics.median(added)
        interval = f"({medians[25]:+.1f} to {medians[-25]:+.1f})"
        print(f"{case:<22}{10 * percent * plain:+7.1f} ms {percent:+5.1f}%  {interval}")
        worst = max(worst, percent)
    return worst < ALLOWED_PERCENT


def run_on_a_new_cluster(rounds: str) -> int:
    script = ROOT / "slurm/cluster.sh"
    with tempfile.TemporaryDirectory(prefix="bench-", dir="/tmp") as name:
        folder = Path(name)
        (folder / "held").mkdir()
        (folder / "gpus").write_text("".join(f"gpu GPU-{i} 81920 {i}\n" for i in range(8)))
        driver = shutil.copy(BIN.parent / "tests/libstand_in_nvml.so", folder)
        env = os.environ | {
            "CLUSTER_DIR": f"{folder}/slurm",
            "CLUSTER_PLUGSTACK": f"optional PLUGIN nvml={driver}",
        }
        if subprocess.run([script, "up"], env=env).returncode != 0:
            return 1
        try:
            return subprocess.run(
                [script, "exec", sys.executable, __file__, rounds, "inside"], env=env
            ).returncode
        finally:
            subprocess.run([script, "down"], env=env)


if __name__ == "__main__":
    if sys.argv[2:] == ["inside"]:
        starts, cpu_times = measure(Path(os.environ["CLUSTER_DIR"]), int(sys.argv[1]))
        report("CPU time of the whole step", cpu_times)
        sys.exit(0 if report("Time to start", starts) else 1)
    sys.exit(run_on_a_new_cluster(sys.argv[1] if sys.argv[1:] else "200"))
