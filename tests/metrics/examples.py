"""User-supplied metrics for the tests. As a script, this file is a --judge-command."""

import os
import sys
import time
import wave
from pathlib import Path

import numpy as np


def score_brightness(samples, rate):
    powers = np.abs(np.fft.rfft(samples)) ** 2
    frequencies_hz = np.linspace(0, rate / 2, len(powers))
    return 10 * np.log10(powers[frequencies_hz > 4200].sum() / powers.sum() + 1e-12)


def score_randomly(samples, rate):
    return np.random.default_rng(samples[:5000].view(np.uint32)).random()


def score_similarity(samples, rate, original):
    return -np.var(samples - original)


def score_or_fail(samples, rate):
    """Score the brightness, unless the file at $FAILURE_MODE_FILE names a way to fail."""
    path = Path(os.environ["FAILURE_MODE_FILE"])
    if path.exists():
        failures = {"raise": lambda: 1 / 0, "die": os.abort, "hang": lambda: time.sleep(600)}
        failures[path.read_text()]()
    return score_brightness(samples, rate)


if __name__ == "__main__":
    for wav_path in sys.argv[1:]:
        with wave.open(wav_path) as file:
            pcm = np.frombuffer(file.readframes(file.getnframes()), np.int16)
            print(score_brightness(pcm / 32768, file.getframerate()))
