"""Sample noise and music for training, from synthesis or from the user's recordings."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
import soxr

from evovox.arrays import Floats, Rng
from evovox.augmentation.mixing import sample_excerpt, scale_to_rms
from evovox.augmentation.noise import load_noise_recordings
from evovox.augmentation.non_speech import (
    apply_frequency_response,
    generate_coloured_noise,
    generate_music,
)
from evovox.bandwidth.training.speech_sampler import apply_random_equaliser, apply_random_room
from evovox.dsp.rates import FULLBAND_RATE
from evovox.errors import InputError

# Synthesis is slow, so a fixed pool of waveforms is generated on demand, cached and perturbed.
_MUSIC_POOL_SIZE = 160
_NOISE_POOL_SIZE = 48
_SYNTHETIC_SAMPLE_COUNT = 10 * FULLBAND_RATE
_SYNTHETIC_PROBABILITY = 0.4  # for a category that has recordings
_MAX_CATEGORY_DURATION_S = 4 * 3600
_CATEGORIES = ("noise", "music")


class BackgroundSampler:
    """A sampler of non-speech excerpts with unit power, at a random playback speed.

    Attributes:
        recordings: The user's waveforms at 48 kHz, under "noise" and "music" if present.
    """

    def __init__(self, directory: Path | None = None) -> None:
        """Load the recordings in `directory`/noise and `directory`/music, if given.

        Raises:
            InputError: `directory` has neither subdirectory.
        """
        self.recordings = {
            name: load_noise_recordings(directory / name, FULLBAND_RATE, _MAX_CATEGORY_DURATION_S)
            for name in _CATEGORIES
            if directory and (directory / name).is_dir()
        }
        if directory and not self.recordings:
            raise InputError(f"{directory}: has no subdirectory named noise or music")

    def sample_synthetic_noise(self, rng: Rng, sample_count: int, rate: int) -> Floats:
        """Return (sample_count,) of synthetic coloured noise at `rate` Hz."""
        return _sample_perturbed_excerpt(_select_noise(rng), sample_count, rate, rng)

    def sample_noise(self, rng: Rng, sample_count: int, rate: int) -> Floats:
        """Return (sample_count,) of recorded or synthetic noise at `rate` Hz."""
        waveform = self._select_waveform("noise", _select_noise, rng)
        return _sample_perturbed_excerpt(waveform, sample_count, rate, rng)

    def sample_music(self, rng: Rng, sample_count: int, rate: int) -> Floats:
        """Return (sample_count,) of recorded or synthetic music at `rate` Hz."""
        waveform = self._select_waveform("music", _select_music, rng)
        return _sample_perturbed_excerpt(waveform, sample_count, rate, rng)

    def _select_waveform(
        self, category: str, select_synthetic: Callable[[Rng], Floats], rng: Rng
    ) -> Floats:
        if category not in self.recordings or rng.random() < _SYNTHETIC_PROBABILITY:
            return select_synthetic(rng)
        recordings = self.recordings[category]
        weights = np.array([len(recording) for recording in recordings]) ** 0.7
        return recordings[rng.choice(len(weights), p=weights / weights.sum())]


def _sample_perturbed_excerpt(waveform: Floats, sample_count: int, rate: int, rng: Rng) -> Floats:
    playback_rate = FULLBAND_RATE * 2 ** rng.uniform(-0.3, 0.5)
    excerpt = sample_excerpt(waveform, int(sample_count * playback_rate / rate) + 8, rng)
    excerpt = soxr.resample(excerpt.astype(np.float32), playback_rate, rate, "MQ")
    return scale_to_rms(excerpt[:sample_count], 1)


def _select_noise(rng: Rng) -> Floats:
    return _synthesise_noise(int(rng.integers(_NOISE_POOL_SIZE)))


def _select_music(rng: Rng) -> Floats:
    return _synthesise_music(int(rng.integers(_MUSIC_POOL_SIZE)))


@lru_cache(_NOISE_POOL_SIZE)
def _synthesise_noise(seed: int) -> Floats:
    rng = np.random.default_rng(seed)
    if seed % 2:
        noise = generate_coloured_noise(rng, _SYNTHETIC_SAMPLE_COUNT, FULLBAND_RATE)
        return noise.astype(np.float32)
    # Stationary noise with a slope between 0 and -4.5 dB per octave.
    points_hz = np.geomspace(60, FULLBAND_RATE / 2, 40)
    white_noise = rng.standard_normal(_SYNTHETIC_SAMPLE_COUNT, np.float32)
    gains_db = rng.uniform(-4.5, 0) * np.log2(points_hz)
    return apply_frequency_response(white_noise, FULLBAND_RATE, points_hz, gains_db)


@lru_cache(_MUSIC_POOL_SIZE)
def _synthesise_music(seed: int) -> Floats:
    """Mix melodies with drums, distortion and reverberation, because one melody is unrealistic."""
    rng = np.random.default_rng(seed)
    sample_count = _SYNTHETIC_SAMPLE_COUNT
    rate = FULLBAND_RATE
    indices = np.arange(sample_count)
    mixture: Floats = np.zeros(sample_count)
    # A melody with rests has a syllabic envelope, and is the most easily mistaken for speech.
    rest_probability = rng.uniform(0.05, 0.5) if rng.random() < 0.45 else 0.0
    backing_gain = 0.2 if rest_probability else 1.0
    for _ in range(1 if rest_probability else rng.choice([1, 1, 2, 3])):
        speed = 2 ** rng.uniform(-1.2, 0.8)
        melody = generate_music(rng, int(sample_count * speed), rate, rest_probability)
        vibrato = np.sin(2 * np.pi * rng.uniform(0.3, 6) * indices / rate)
        positions = indices * speed + vibrato * rng.uniform(0, rate / 2000)
        mixture += np.interp(positions, np.arange(len(melody)), melody) * rng.lognormal()
    if rng.random() < 0.5:  # low-pass the melodies, so that only the drums have high frequencies
        points_hz = rng.uniform(400, 1200) * np.array([1, 1.5, 2, 4, 10])
        gains_db = np.array([0, -1, -2, -4, -6]) * rng.uniform(5, 14)
        mixture = apply_frequency_response(mixture, rate, points_hz, gains_db)
    mixture = scale_to_rms(mixture, 1)
    beat_times_s = np.arange(int(rate * rng.uniform(0.1, 0.3))) / rate
    for _ in range(rng.integers(4)):
        envelope = np.outer(rng.random(8) < 0.5, np.exp(-beat_times_s / rng.uniform(0.006, 0.1)))
        drum = scale_to_rms(_select_noise(rng), 1) * np.resize(envelope, sample_count)
        drum = apply_random_equaliser(drum, rate, 6, rng)
        mixture += drum * backing_gain * 10 ** rng.uniform(-0.9, 0.4)
    mixture += scale_to_rms(_select_noise(rng), backing_gain * 10 ** rng.uniform(-4, -0.3))
    if rng.random() < 0.2:
        mixture = np.tanh(scale_to_rms(mixture, rng.uniform(0.5, 3)))
    if rng.random() < 0.6:
        mixture = apply_random_room(mixture, rate, rng.uniform(-8, 15), rng)
    return apply_random_equaliser(mixture, rate, 4, rng)
