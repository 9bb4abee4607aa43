"""Trains one published job's peer on a GPU for some steps, and prints each step's time and memory.

Usage: _gpu_peers.py JOB shipped|autocast|compiled STEPS. Demucs's peer is `denoiser`, and the others are the
tests' PyTorch statements. None of them loads or augments its examples, which is in their favour.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from _gpu_jobs import JOBS, SYMBOLS, TACOTRON_FRAMES, Job
from _programs import ROOT
from _reference_stft import patch_stft

# The statements are in folders of tests/, which the benchmarks of the same names would hide.
sys.path[0] = str(ROOT / "tests")

Step = Callable[[], object]


def feeder(*tensors: Any) -> Callable[[], list[Any]]:
    pinned = [tensor.pin_memory() for tensor in tensors]
    return lambda: [tensor.to("cuda", non_blocking=True) for tensor in pinned]


def descend(optimiser: Any, loss: Any) -> float:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return float(loss.item())


def demucs(job: Job, autocast: Any, compiled: bool) -> Step:
    from denoiser.demucs import Demucs
    from denoiser.stft_loss import MultiResolutionSTFTLoss

    patch_stft()
    recipe = job.recipe()
    model = Demucs(**recipe["model"]).cuda()
    forward = torch.compile(model, dynamic=False) if compiled else model
    spectral = MultiResolutionSTFTLoss().cuda() if recipe.get("loss", {}).get("stft") else None
    optimiser = torch.optim.Adam(model.parameters(), 3e-4)
    length = model.valid_length(int(recipe["data"]["segment"] * 16000)) - recipe["augment"]["shift"]
    batch = feeder(*torch.randn(2, job.batch, 1, length))

    def step() -> float:
        noisy, clean = batch()
        with autocast:
            estimate = forward(noisy).float()
        loss = torch.nn.functional.l1_loss(estimate, clean)
        if spectral:
            convergence, magnitude = spectral(estimate.squeeze(1), clean.squeeze(1))
            loss = loss + convergence + magnitude
        return descend(optimiser, loss)

    return step


def vocoder(job: Job, autocast: Any, _compiled: bool) -> Step:
    from vocoder.statement import HOP, Vocoder

    model = Vocoder().cuda()
    optimiser = torch.optim.Adam(model.parameters(), 4e-4)
    batch = feeder(torch.randn(job.batch, 24, 80), torch.randint(1024, (job.batch, 24 * HOP + 1)))
    return lambda: descend(optimiser, autocast(model.loss)(*batch()))


def tacotron2(job: Job, autocast: Any, _compiled: bool) -> Step:
    from tacotron2.statement import Tacotron2

    model = Tacotron2().cuda()
    optimiser = model.optimiser()
    batch = feeder(torch.randint(60, (job.batch, SYMBOLS)), torch.randn(job.batch, TACOTRON_FRAMES, 80))

    def step() -> float:
        loss = autocast(model.loss)(*(list(part) for part in batch()))
        loss.backward()
        model.update(optimiser)
        return float(loss.item())

    return step


def stargan(job: Job, autocast: Any, _compiled: bool) -> Step:
    from stargan.statement import Inputs, Size, Solver, StarGan

    size = Size()
    model = StarGan(size, 3).cuda()
    model.discriminator_loss = autocast(model.discriminator_loss)
    model.generator_loss = autocast(model.generator_loss)
    solver = Solver(model)
    x, u1, u2 = torch.randn(3, job.batch, 3, size.img_size, size.img_size)
    batch = feeder(x, *torch.randint(3, (2, job.batch)), u1, u2, *torch.randn(2, job.batch, size.latent_dim))
    return lambda: solver.step(Inputs(*batch()), ds=2)


def yukarin(job: Job, autocast: Any, _compiled: bool) -> Step:
    from yukarin.statement import GroupedNorm, Pair, Solver

    # The reference has no groups, which would cost this statement more kernels.
    GroupedNorm.forward = torch.nn.BatchNorm2d.forward
    solver = Solver(Pair().cuda())
    batch = feeder(*torch.randn(2, job.batch, 1, 512, 512))
    return lambda: autocast(solver.step)(*batch())


def main(name: str, way: str, steps: str) -> None:
    job = JOBS[name]
    peers = {
        "demucs": demucs,
        "universal-vocoder": vocoder,
        "tacotron2": tacotron2,
        "stargan-v2": stargan,
        "yukarin-sr": yukarin,
    }
    autocast = torch.autocast("cuda", torch.bfloat16, enabled=way != "shipped" or job.ships_with_autocast)
    step = peers[job.recipe()["train"]["model"]](job, autocast, way == "compiled")
    for _ in range(int(steps)):
        start = time.perf_counter()
        with torch.cuda.nvtx.range("step"):
            step()
        print(
            json.dumps({"seconds": time.perf_counter() - start, "memory": torch.cuda.max_memory_reserved()})
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
