"""Times a whole Demucs step (forward, loss, backward and Adam) beside the reference's, on the same examples,
and measures the memory that each second of audio takes."""

import argparse
import json
import tempfile
import time
import wave
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from _programs import overrides, run
from _reference_stft import patch_stft
from denoiser.demucs import Demucs
from denoiser.stft_loss import MultiResolutionSTFTLoss

RATE = 16000
WARM_STEPS = 1
TIMED_STEPS = 3


@dataclass
class Shape:
    batch: int
    seconds: float
    model: dict[str, Any] = field(default_factory=dict)
    stft: bool = False

    def __str__(self) -> str:
        settings = [f"{key} {value}".lower() for key, value in self.model.items()] + ["STFT loss"] * self.stft
        return f"{', '.join(settings)}, {self.batch} × {self.seconds} s"


SHAPES = [Shape(4, seconds, {"hidden": hidden}) for hidden in (64, 48) for seconds in (4, 1, 10)] + [
    Shape(3, 4.5, {"hidden": 48}, stft=True),
    Shape(7, 2.3, {"hidden": 40, "depth": 4, "resample": 2}),
    # The kernels were not tuned on these.
    Shape(5, 3.1, {"hidden": 56, "depth": 4}),
    Shape(2, 0.7, {"hidden": 36, "causal": False, "stride": 2, "resample": 2}),
]


def examples(shape: Shape) -> tuple[Any, Any]:
    """Noisy and clean [batch, 1, samples], which 16 bits hold exactly."""
    with torch.device("meta"):
        length = Demucs(**shape.model, rescale=0).valid_length(int(shape.seconds * RATE))
    generator = torch.Generator().manual_seed(0)
    clean, noise = (torch.randn(2, shape.batch, 1, length, generator=generator) * 2000).round() / 32768
    return clean + noise, clean


def rebatch_steps(shape: Shape, device: str, precision: str) -> tuple[str, list[dict[str, Any]]]:
    """The line that describes the device, and each step's event."""
    steps = WARM_STEPS + TIMED_STEPS
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for side, signals in zip(("noisy", "clean"), examples(shape), strict=True):
            (work / side).mkdir()
            for number, signal in enumerate(signals):
                with wave.open(str(work / side / f"{number}.wav"), "wb") as file:
                    file.setparams((1, 2, RATE, 0, "NONE", ""))
                    file.writeframes((signal * 32768).short().numpy().tobytes())
        (work / "job.toml").touch()
        settings = {f"model.{key}": json.dumps(value) for key, value in shape.model.items()} | {
            "resources.device": device,
            "batch.global": shape.batch,
            "train.model": "demucs",
            "train.max_steps": steps,
            "train.precision": precision,
            "data.train": work,
            "data.segment": shape.seconds,
            "data.repeat": steps,
            "loss.stft": json.dumps(shape.stft),
        }
        output = run(
            "rebatch-train", "train", work / "job.toml", *overrides(settings | {"run.dir": work / "run"})
        )
    events = [json.loads(line) for line in output.splitlines()]
    ready = next(event for event in events if event["type"] == "Ready")
    return ready["setup"], [event for event in events if event["type"] == "StepDone"]


def rebatch_seconds(shape: Shape, device: str, precision: str) -> float:
    return float(min(step["seconds"] for step in rebatch_steps(shape, device, precision)[1][WARM_STEPS:]))


def reference_loss(shape: Shape, device: str, bf16: bool, compiled: bool) -> tuple[Any, Callable[[], Any]]:
    model = Demucs(**shape.model).to(device)
    forward = torch.compile(model, dynamic=False) if compiled else model
    spectral = MultiResolutionSTFTLoss(factor_sc=0.5, factor_mag=0.5).to(device)
    noisy, clean = examples(shape)

    def loss() -> Any:
        wanted = clean.to(device)
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            estimate = forward(noisy.to(device)).float()
        distance = torch.nn.functional.l1_loss(estimate, wanted)
        return distance + sum(spectral(estimate[:, 0], wanted[:, 0])) if shape.stft else distance

    return model, loss


def reference_seconds(shape: Shape, device: str, bf16: bool = False, compiled: bool = False) -> float:
    torch.compiler.reset()
    model, loss = reference_loss(shape, device, bf16, compiled)
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-4)
    times = []
    for _ in range(WARM_STEPS + TIMED_STEPS):
        start = time.perf_counter()
        optimiser.zero_grad()
        value = loss()
        value.backward()
        optimiser.step()
        value.item()
        times.append(time.perf_counter() - start)
    return min(times[WARM_STEPS:])


def reference_saved_bytes(shape: Shape, device: str) -> int:
    """What autograd keeps for backward, which is less than the peak."""
    sizes = {}

    def note(tensor: Any) -> Any:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        reference_loss(shape, device, bf16=False, compiled=False)[1]().backward()
    return int(sum(sizes.values()))


def print_speed(shapes: list[Shape], device: str, compiled: int, bf16: bool) -> None:
    """Without bf16 instructions autocast only slows the reference, so its peers are then all in fp32."""
    print("| Shape | rebatch, s | Reference fp32 | Autocast | Compiled | rebatch fp32, s | Reference fp32 |")
    print("|---|---|---|---|---|---|---|")
    for number, shape in enumerate(shapes):
        own = rebatch_seconds(shape, device, "auto")
        own_fp32 = rebatch_seconds(shape, device, "fp32") if bf16 else own
        shipped = reference_seconds(shape, device)
        peers = [
            shipped,
            reference_seconds(shape, device, bf16) if bf16 else None,
            reference_seconds(shape, device, bf16, compiled=True) if number < compiled else None,
        ]
        ratios = [f"{peer / own:.1f}x" if peer else "not run" for peer in peers]
        print(
            f"| {shape} | {own:.3f} | {' | '.join(ratios)} | {own_fp32:.3f} | {shipped / own_fp32:.1f}x |",
            flush=True,
        )


def print_memory(device: str) -> None:
    print(
        "| MB a second of audio | rebatch, peak | Reference, kept for backward | Ratio |\n|---|---|---|---|"
    )
    for hidden in (64, 48):
        few, many = (Shape(batch, 4, {"hidden": hidden}) for batch in (2, 6))
        seconds = (many.batch - few.batch) * few.seconds
        peaks = [
            max(step["memory"] for step in rebatch_steps(shape, device, "auto")[1]) for shape in (few, many)
        ]
        own = (peaks[1] - peaks[0]) / seconds / 1e6
        theirs = (reference_saved_bytes(many, device) - reference_saved_bytes(few, device)) / seconds / 1e6
        print(f"| hidden {hidden} | {own:.1f} | {theirs:.1f} | {own / theirs:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--shapes", type=int, nargs="*", help="by number, from 0; by default all")
    parser.add_argument(
        "--compile", type=int, default=2, metavar="N", help="torch.compile takes minutes: the first N shapes"
    )
    arguments = parser.parse_args()
    patch_stft()

    shapes = SHAPES if arguments.shapes is None else [SHAPES[number] for number in arguments.shapes]
    if arguments.device == "cuda":
        shapes = [Shape(4 * shape.batch, shape.seconds, shape.model, shape.stft) for shape in shapes]
    described = rebatch_steps(Shape(1, 0.1, {"hidden": 4}), arguments.device, "auto")[0]
    print(
        f"rebatch's defaults here: {described}. The best of {TIMED_STEPS} steps; ratios are times as long.\n"
    )
    print_speed(shapes, arguments.device, arguments.compile, bf16="bf16" in described)
    print()
    print_memory(arguments.device)


if __name__ == "__main__":
    main()
