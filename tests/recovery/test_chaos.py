"""Seeded storms of faults. The seed fixes which faults come; the machine's timing decides where they land."""

import collections
import contextlib
import random
import signal
import time

import numpy as np
import pytest
from runs import FAULTY_TRAINER, wait_for

KEEP_THE_SPLIT = ["worker", "worker", "agent", "coordinator", "stop", "disk", "damage", "freeze"]


class Storm:
    def __init__(self, project, seed, env):
        self.project, self.random, self.env = project, random.Random(seed), env
        self.struck = collections.Counter()

    def run(self, kinds):
        project = self.project
        for kind in kinds:
            self.await_work()
            getattr(self, kind)()
            self.struck[kind] += 1
        self.await_work()
        project.launcher.terminate()
        project.finish(status=128 + signal.SIGTERM)

    def await_work(self):
        """Mostly until a step has been taken; sometimes only until the workers are starting."""
        project = self.project
        if not project.launcher or project.launcher.poll() is not None:
            project.assert_no_process_left()
            project.start(**self.env)
        steps = len(project.events("step")) + self.random.choice([0, 1, 1, 2, 4])

        def working():
            assert project.launcher.poll() is None, (project.folder / "launcher.log").read_text()
            return (
                len(project.events("step")) >= steps
                and len(project.workers()) == project.keys["resources.ranks_per_node"]
            )

        wait_for(working, "the workers")
        time.sleep(self.random.uniform(0, 0.05))

    def strike(self, pids, number=signal.SIGKILL):
        deaths = len(self.project.events("death"))
        self.project.kill(sorted(pids)[int(self.random.random() * len(pids))], number)
        wait_for(lambda: len(self.project.events("death")) > deaths, "the launcher to notice")

    def worker(self):
        self.strike(self.project.workers().values())

    def agent(self):
        self.strike(self.project.agents())

    def freeze(self):
        self.strike(self.project.workers().values(), signal.SIGSTOP)

    def coordinator(self):
        self.project.launcher.kill()
        self.project.launcher.wait()

    def stop(self):
        number = self.random.choice([signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
        self.project.launcher.send_signal(number)
        self.project.finish(status=128 + number)

    def disk(self):
        self.project.inject("disk-full", "safetensors")
        wait_for(lambda seen=self.full_disks(): self.full_disks() > seen, "a write to fail")  # noqa: B008
        (self.project.faults / "disk-full").unlink()

    def full_disks(self):
        return sum("No space left" in note["text"] for note in self.project.events("note"))

    def damage(self):
        """The newest checkpoint and all snapshots, with the launcher down so that it meets them."""
        self.project.wait_for_event("checkpoint", 2)
        self.coordinator()
        self.project.assert_no_process_left()
        for path in [self.project.checkpoints()[-1], *self.project.folder.glob("scratch/*/*.safetensors")]:
            data = bytearray(path.read_bytes())
            place = int(self.random.random() * len(data))
            if self.random.random() < 0.5:
                data[place] ^= 1 << self.random.randrange(8)
            else:
                del data[place:]
            path.write_bytes(data)

    def allocation(self):
        order = (
            self.project.faults
            / f"refuse-{self.random.randrange(self.project.keys['resources.ranks_per_node'])}"
        )
        self.project.inject(order.name, self.random.randrange(1, 120))
        wait_for(lambda: not order.exists(), "the order to be taken")
        self.project.wait_for_event("step", 3)

    def resize(self):
        self.stop()
        self.project.set(resources_ranks_per_node=self.random.randint(1, 6))


def weather(project, seed, ranks, faults, same_split, gpus=None):
    env, device = (gpus.env, "cuda") if gpus else ({}, "cpu")
    project.set(resources_device=device)
    project.set(
        train_program=FAULTY_TRAINER, resources_ranks_per_node=ranks, train_max_steps=10**6, batch_global=32
    )
    project.set(data_stride=0.1, augment_shift=400, augment_remix=True, run_max_restarts=100)
    project.set(run_snapshot_interval=0.05, run_checkpoint_interval=0.5, run_hang_timeout=6 + ranks / 2)
    project.inject("slow", 40)
    kinds = KEEP_THE_SPLIT + ([] if same_split else ["allocation"] * 4 + ["resize"])
    storm = Storm(project, seed, env)
    deck = [kind for _ in range(faults) for kind in storm.random.sample(kinds, len(kinds))]
    storm.run(deck[:faults])

    with contextlib.suppress(FileNotFoundError):
        (project.faults / "slow").unlink()
    project.set(train_max_steps=max(event["step"] for event in project.events("step")) + 2).run(**env)
    project.assert_no_process_left()
    project.assert_one_history()
    assert "host-oom" not in project.causes() and "program-error" not in project.causes()

    calm = project.twin("calm", resources_device=device, resources_ranks_per_node=ranks)
    calm.run(**env)
    if same_split:
        assert project.losses() == calm.losses()
        assert project.has_weights_of(calm)
    else:
        np.testing.assert_allclose(project.losses(), calm.losses(), rtol=1e-3)
    assert storm.struck.total() == faults


@pytest.mark.parametrize(("seed", "ranks", "faults", "same_split"), [(1, 2, 8, True), (2, 3, 8, False)])
def test_a_short_storm(project, seed, ranks, faults, same_split):
    weather(project, seed, ranks, faults, same_split)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "ranks", "faults", "same_split", "nccl"),
    [
        (11, 1, 16, True, False),
        (12, 1, 13, False, False),
        (13, 2, 16, True, True),
        (14, 3, 13, False, True),
        (15, 4, 16, True, False),
        (16, 5, 13, False, False),
        (17, 8, 13, False, False),
        (18, 16, 8, True, False),
    ],
)
def test_the_long_storm(project, simulator, seed, ranks, faults, same_split, nccl):
    """108 faults in all."""
    weather(project, seed, ranks, faults, same_split, simulator(gpus=6) if nccl else None)
