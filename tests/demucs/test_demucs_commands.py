"""The commands as a user types them, and the job files in configs/."""

import json
import tomllib

import numpy as np
import pytest
import soundfile
from demucs_jobs import ROOT, overrides, train, trainer, voice, write, write_pairs
from runs import RATE

TINY = {"model.hidden": 8, "model.depth": 2, "data.segment": 0.25, "data.stride": 0.25, "batch.global": 8}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a finished run, and a test set of other voices."""
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        mix_and_train(folder)
    return folder


def mix_and_train(folder):
    random = np.random.default_rng(0)
    write(folder / "noise/hiss.flac", random.normal(0, 0.1, 3 * RATE), subtype="PCM_16")
    for name, clips in (("data", 40), ("test", 4)):
        for number in range(clips):
            write(folder / f"{name}-speech/{number}.wav", voice(random, RATE))
        sources = ("--clean", folder / f"{name}-speech", "--noise", folder / "noise")
        trainer("mix", *sources, "--out", folder / name, "--clips", clips, "--seconds", 1, "--snr", -5, 0)
    train(folder, TINY | {"train.max_steps": 150, "train.learning_rate": 0.005})


def test_a_trained_model_removes_noise(trained, tmp_path):
    trainer("infer", trained / "run", trained / "test/noisy", tmp_path / "out")
    before, after = (
        json.loads(trainer("score", trained / "test/clean", estimate, "--json").stdout)
        for estimate in (trained / "test/noisy", tmp_path / "out")
    )
    assert before["files"] == after["files"] == 4
    assert -5.5 < before["si_snr"] < 0.5
    assert after["si_snr"] > before["si_snr"] + 5


def test_infer_keeps_the_form_of_each_file(trained, tmp_path):
    signal = voice(np.random.default_rng(1), 5001)
    write(tmp_path / "in/stéréo 48k.WAV", np.stack([signal, -signal], axis=1), 48000, "PCM_24")
    write(tmp_path / "in/one sample.wav", signal[:1])
    write(tmp_path / "in/deep/silence.wav", np.zeros(900), 8000, "PCM_16")
    trainer("infer", trained / "run", tmp_path / "in", tmp_path / "out")
    for source in (tmp_path / "in").rglob("*.*"):
        result = (tmp_path / "out" / source.relative_to(tmp_path / "in")).with_suffix(".wav")
        for field in ("frames", "samplerate", "channels", "subtype"):
            assert getattr(soundfile.info(result), field) == getattr(soundfile.info(source), field), source
        assert np.isfinite(soundfile.read(result)[0]).all()


def test_check_names_a_truncated_file(tmp_path):
    write_pairs(tmp_path, [2000, 2000])
    job = overrides({"data.train": tmp_path, "run.dir": tmp_path / "run"})
    check = ("check", ROOT / "configs/demucs-small.toml", *job)
    trainer(*check)
    damaged = tmp_path / "noisy/1.wav"
    damaged.write_bytes(damaged.read_bytes()[:-100])
    result = trainer(*check, check=False)
    assert result.returncode != 0
    assert f"{damaged} is truncated" in result.stderr


def test_augmented_training_is_the_same_at_any_split(tmp_path):
    write_pairs(tmp_path / "data", [9000] * 3 + [500])
    job = TINY | {"data.train": tmp_path / "data", "data.valid": tmp_path / "data", "loss.stft": True}
    job |= {"augment.remix": True, "augment.bandmask": 0.2, "augment.shift": 1000, "augment.revecho": 0.5}
    job |= {"train.precision": "fp32", "train.max_steps": 4}
    whole, split = (
        [
            event["loss"]
            for event in train(tmp_path / str(micro), job | {"batch.micro": micro})
            if "grad_norm" in event
        ]
        for micro in (8, 3)
    )
    assert len(whole) == 4
    assert split == pytest.approx(whole, rel=1e-4)


@pytest.mark.parametrize(
    ("recipe", "parameters", "examples"),
    [("dns", 33_533_569, 11), ("valentini", 18_867_937, 52), ("valentini-noncausal", 60_813_953, 52)],
)
def test_published_recipes(tmp_path, recipe, parameters, examples):
    files = [ROOT / f"configs/demucs-{recipe}-{gpus}gpu.toml" for gpus in (8, 16)]
    eight, sixteen = (tomllib.loads(file.read_text()) for file in files)
    assert [job.pop("resources")["nodes"] for job in (eight, sixteen)] == [1, 2]
    assert eight.pop("run") != sixteen.pop("run")
    assert eight == sixteen
    write_pairs(tmp_path, [30 * RATE])
    report = trainer(
        "check", files[1], *overrides({"data.train": tmp_path, "run.dir": tmp_path / "run"})
    ).stdout
    assert f"{parameters} parameters, {examples} training" in report
