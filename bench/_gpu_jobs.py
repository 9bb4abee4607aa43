"""One GPU's part of each published job, and made-up data with the real data's sizes and formats."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from _pairs import make_pairs
from _programs import ROOT

# About the longest of a batch of LJSpeech, to which the others are padded.
TACOTRON_FRAMES, SYMBOLS = 800, 150

Settings = dict[str, object]


def pairs(folder: Path) -> Settings:
    make_pairs(folder, 16, 12)
    return {}


def speech(folder: Path) -> Settings:
    from vocoder.tiny import write_clips

    write_clips(folder, [int(6.5 * 22050)] * 32, rate=22050)
    return {"data.holdout": 0}


def utterances(folder: Path) -> Settings:
    from tacotron2.tiny import write_utterances

    text = ("the art of printing " * SYMBOLS)[: SYMBOLS - 1] + "."
    write_utterances(folder, [text] * 64, [256 * TACOTRON_FRAMES - 1] * 64)
    return {"data.holdout": 0}


def pictures(folder: Path) -> Settings:
    import numpy as np
    from stargan.tiny import picture

    random = np.random.default_rng(0)
    for domain in ("cat", "dog", "wild"):
        (folder / domain).mkdir(parents=True)
        for number in range(4):
            picture(random, 512, 512).save(folder / domain / f"{number}.jpg")
    return {"data.valid": folder}


def voice(folder: Path) -> Settings:
    from vocoder.tiny import write_clips

    write_clips(folder, [5 * 24000] * 8, rate=24000)
    return {"data.num_test": 0}


@dataclass
class Job:
    config: str
    batch: int
    # Fills the folder that becomes data.train, and returns the other settings that it calls for.
    make_data: Callable[[Path], Settings]
    ships_with_autocast: bool = False

    @property
    def file(self) -> Path:
        return ROOT / f"configs/{self.config}.toml"

    def recipe(self) -> dict[str, Any]:
        return tomllib.loads(self.file.read_text())


JOBS = {
    "dns": Job("demucs-dns-8gpu", 16, pairs),
    "valentini": Job("demucs-valentini-8gpu", 8, pairs),
    "noncausal": Job("demucs-valentini-noncausal-8gpu", 8, pairs),
    "vocoder": Job("universal-vocoder", 32, speech, ships_with_autocast=True),
    "stargan": Job("stargan-v2", 8, pictures),
    "yukarin": Job("yukarin-sr", 8, voice),
    "tacotron2": Job("tacotron2", 64, utterances),
}
