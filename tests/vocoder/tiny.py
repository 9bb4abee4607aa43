"""A tiny vocoder, and clips for it."""

import wave

import numpy as np

KEYS = {
    "train.model": "universal-vocoder",
    "data.frames": 2,
    "data.sample_seconds": 0.02,
    "model.conditioning_size": 4,
    "model.embedding_dim": 8,
    "model.rnn_size": 16,
    "model.fc_size": 16,
    "model.bits": 7,
}


def hum(random, length, rate):
    """Harmonics under a swell, with a little noise."""
    time = np.arange(length) / rate
    pitch = random.uniform(100, 250)
    tone = sum(np.sin(2 * np.pi * k * pitch * time + random.uniform(0, 6)) / k for k in range(1, 6))
    return 0.1 * tone * np.sin(random.uniform(5, 20) * time + 0.5) + random.normal(0, 0.003, length)


def write_clips(folder, lengths, seed=0, rate=16000):
    """Returns the signals as they are in 00.wav, 01.wav and so on."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    signals = [np.floor(hum(random, length, rate) * 32768).astype("<i2") for length in lengths]
    for number, signal in enumerate(signals):
        with wave.open(str(folder / f"{number:02}.wav"), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes(signal.tobytes())
    return [signal / 32768 for signal in signals]


def make_data(folder):
    write_clips(folder / "train", range(7000, 7480, 10), seed=1)
    write_clips(folder / "valid", range(7000, 7060, 10), seed=2)
    return {"data.train": str(folder / "train"), "data.valid": str(folder / "valid")}
