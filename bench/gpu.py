"""One GPU's part of each published job, beside its PyTorch peer. A real GPU is timed. Without one the
simulated GPU gives counts, and the times of a model. Exits with 1 if a target is missed."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from _gpu_jobs import JOBS, Settings
from _programs import BIN, ROOT, overrides

# The makers of data are in folders of tests/, which the benchmarks of the same names would hide.
sys.path[0] = str(ROOT / "tests")

WARM_STEPS, STEPS = 3, 8
GIB = 2**30
# What `rebatch submit` asks for unless the recipe says.
CORES_FOR_RANK = 2

Steps = list[dict[str, Any]]
# Trains with these further variables.
Run = Callable[[Mapping[str, str]], Steps]


def run_rebatch(name: str, settings: Settings, precision: str | None, variables: Mapping[str, str]) -> Steps:
    """At the recipe's own precision unless one is given. It is ended before any step that would be saved."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        settings = settings | {
            "run.dir": folder,
            "resources.device": "cuda",
            "resources.nodes": 1,
            "resources.ranks_per_node": 1,
            "batch.global": JOBS[name].batch,
            "data.repeat": 1000,
            "train.sample_every": 0,
            "train.check_gpu": "false",
        }
        settings |= {"train.precision": precision} if precision else {}
        command = [str(BIN / "rebatch-train"), "train", str(JOBS[name].file), *overrides(settings)]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env={**os.environ, **variables}
        ) as trainer:
            events = map(json.loads, trainer.stdout or ())
            steps = list(islice((event for event in events if "grad_norm" in event), WARM_STEPS + STEPS + 1))
            trainer.kill()
        if len(steps) <= WARM_STEPS + STEPS:
            errors.seek(0)
            sys.exit(f"rebatch-train failed on {name}:\n{errors.read()[-2000:]}")
    return steps


def run_peer(name: str, way: str, variables: Mapping[str, str]) -> Steps:
    command = [sys.executable, str(ROOT / "bench/_gpu_peers.py"), name, way, str(WARM_STEPS + STEPS)]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **variables})
    if result.returncode != 0:
        sys.exit(f"The {way} peer of {name} failed:\n{result.stderr[-2000:]}")
    return list(map(json.loads, result.stdout.splitlines()))


def typical(steps: Steps, figure: str) -> float:
    return float(statistics.median(step[figure] for step in steps[WARM_STEPS : WARM_STEPS + STEPS]))


def simulated(run: Run, model: bool = False) -> Steps:
    """The time model slows the host, so host times come from a run without it."""
    from simulated_gpu import SimulatedGpus

    with tempfile.TemporaryDirectory() as folder:
        gpus = SimulatedGpus(Path(folder), values=False, model=model)
        run(gpus.env)
        return list(gpus.steps())


class Table:
    def __init__(self, *titles: str) -> None:
        self.missed = False
        self.row(titles)
        self.row(["---"] * len(titles))

    def row(self, cells: Iterable[str]) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)

    def judged(self, text: str, met: bool) -> str:
        self.missed |= not met
        return text if met else f"**{text} MISSED**"

    def at_most(self, own: float, theirs: float, form: str, share: float | None) -> str:
        """`share` of theirs is the target, if there is one."""
        text = f"{own:{form}} / {theirs:{form}} ({own / theirs:.2f})"
        return self.judged(text, share is None or own <= share * theirs)


def print_operators(steps: Steps) -> None:
    for row in sorted(steps[WARM_STEPS]["operators"], key=lambda row: -row["launches"]):
        print(
            f"{row['name']:70} {row['launches']:7} launches {1e3 * row['seconds']:8.2f} ms", file=sys.stderr
        )


def on_simulator(jobs: Iterable[tuple[str, Settings]], operators: bool) -> bool:
    print("SIMULATED: no GPU ran this. Launches, waits and memory are counts; steps are modelled.\n")
    table = Table(
        "Job",
        "Launches: rebatch / autocast",
        "Waits an update",
        "Host ms: rebatch / autocast",
        "Loading ms a core / modelled step",
        "GiB reserved: rebatch / as shipped",
        "Modelled ms: recipe / as shipped",
        "Modelled ms: rebatch / autocast",
    )
    for name, settings in jobs:
        counted = simulated(partial(run_rebatch, name, settings, "auto"))
        modelled = simulated(partial(run_rebatch, name, settings, "auto"), model=True)
        recipe = simulated(partial(run_rebatch, name, settings, None), model=True)
        autocast = simulated(partial(run_peer, name, "autocast"))
        autocast_modelled = simulated(partial(run_peer, name, "autocast"), model=True)
        shipped = simulated(partial(run_peer, name, "shipped"), model=True)
        if operators:
            print_operators(modelled)

        def launches(steps: Steps) -> float:
            return typical(steps, "launches") + typical(steps, "copies")

        def step_ms(steps: Steps) -> float:
            return 1e3 * typical(steps, "modelled_seconds")

        half = 0.5 if name in ("stargan", "tacotron2") else None
        waits = typical(counted, "waits") / (4 if name == "stargan" else 1)
        cores = JOBS[name].recipe().get("resources", {}).get("cores_per_rank", CORES_FOR_RANK)
        # Loading runs ahead, so its time falls unevenly on the steps. The first one's includes the start.
        loading = (
            1e3 * statistics.mean(step["other_threads_seconds"] for step in counted[WARM_STEPS:]) / cores
        )
        # Other work on the machine only ever adds to a thread's time.
        hosts = (1e3 * min(step["host_seconds"] for step in steps) for steps in (counted, autocast))
        memories = (typical(steps, "peak_reserved_bytes") / GIB for steps in (counted, shipped))
        table.row(
            [
                name,
                table.at_most(launches(counted), launches(autocast), ",.0f", half or 1),
                table.judged(f"{waits:g}", waits <= 1),
                table.at_most(next(hosts), next(hosts), ".0f", half),
                table.at_most(loading, step_ms(modelled), ".1f", 1) + f" on {cores}",
                table.at_most(next(memories), next(memories), ".1f", 1 / 3 if name == "dns" else None),
                table.at_most(step_ms(recipe), step_ms(shipped), ".1f", 1),
                table.at_most(step_ms(modelled), step_ms(autocast_modelled), ".1f", None),
            ]
        )
    return table.missed


def on_gpu(jobs: Iterable[tuple[str, Settings]], gpu: str) -> bool:
    print(f"Measured on {gpu}. Ratios are rebatch's share of the peer's figure.\n")
    table = Table(
        "Job",
        "ms: rebatch / as shipped",
        "ms: rebatch / autocast",
        "ms: recipe / as shipped",
        "GiB: rebatch with its context / reserved as shipped",
    )

    def times(ours: Steps, theirs: Steps, share: float | None) -> str:
        return table.at_most(1e3 * typical(ours, "seconds"), 1e3 * typical(theirs, "seconds"), ".1f", share)

    own = {}
    for name, settings in jobs:
        own[name], recipe = (run_rebatch(name, settings, precision, {}) for precision in ("auto", None))
        shipped = run_peer(name, "shipped", {})
        table.row(
            [
                name,
                times(own[name], shipped, 1 / 3 if JOBS[name].config.startswith("demucs") else 1 / 2),
                times(own[name], run_peer(name, "autocast", {}), None),
                times(recipe, shipped, 1),
                table.at_most(
                    typical(own[name], "memory") / GIB, typical(shipped, "memory") / GIB, ".1f", None
                ),
            ]
        )
    # Last, since compiling takes minutes and needs Triton.
    if "dns" in own:
        print(
            "\ndns, ms: rebatch / autocast, compiled:",
            times(own["dns"], run_peer("dns", "compiled", {}), 1 / 1.5),
        )
    return table.missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--simulated", action="store_true", help="even if there is a GPU")
    parser.add_argument("--operators", action="store_true", help="list the simulated step's operators")
    arguments = parser.parse_args()
    # In a process of its own, so that this one holds none of the GPU.
    asking = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"
    gpu = (
        ""
        if arguments.simulated
        else subprocess.check_output([sys.executable, "-c", asking], text=True).strip()
    )

    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, name) for name in arguments.jobs}
        jobs = ((name, JOBS[name].make_data(data) | {"data.train": data}) for name, data in folders.items())
        sys.exit(on_gpu(jobs, gpu) if gpu else on_simulator(jobs, arguments.operators))


if __name__ == "__main__":
    main()
