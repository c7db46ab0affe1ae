"""Environmental noise: Spalanzani's five types, synthesised, and the user's recordings.

Each generator takes a random generator, a sample count and a sample rate in Hz.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from evovox.arrays import Floats, Rng
from evovox.audio.corpus import list_audio_files
from evovox.audio.reading import AudioReader, select_loudest_channel
from evovox.augmentation.non_speech import (
    apply_frequency_response,
    generate_music,
    sample_smooth_curve,
)
from evovox.dsp.resampling import resample_blocks
from evovox.dsp.stft import compute_rms
from evovox.errors import InputError

_SILENT_RMS = 3e-5  # one quantisation step of 16-bit audio
_SHAPING_FREQUENCIES_HZ = np.array([100, 400, 1200, 4000])


def _generate_burst_envelope(
    rng: Rng, sample_count: int, rate: int, bursts_per_s: float, decay_s: float
) -> Floats:
    envelope = np.zeros(sample_count)
    burst = np.exp(-np.arange(int(6 * decay_s * rate)) / (decay_s * rate))
    burst_count = int(sample_count / rate * bursts_per_s * 1.5) + 2
    for start in np.cumsum(rng.uniform(0.3, 1.7, burst_count) * rate / bursts_per_s):
        segment = envelope[max(int(start - rate / bursts_per_s), 0) :][: len(burst)]
        segment += burst[: len(segment)] * rng.lognormal(0, 0.5)
    return envelope


def _generate_shaped_noise(rng: Rng, sample_count: int, rate: int, gains_db: list[float]) -> Floats:
    """Return noise of unit power, with about `gains_db` at `_SHAPING_FREQUENCIES_HZ`."""
    white_noise = rng.standard_normal(sample_count)
    response_db = gains_db + rng.normal(0, 2, len(gains_db))
    noise = apply_frequency_response(white_noise, rate, _SHAPING_FREQUENCIES_HZ, response_db)
    return noise / compute_rms(noise)


def generate_room_noise(rng: Rng, sample_count: int, rate: int) -> Floats:
    """Generate stationary noise of unit power, with the spectral slope of speech."""
    return _generate_shaped_noise(rng, sample_count, rate, [0, 0, -8, -18])


def _generate_door(rng: Rng, sample_count: int, rate: int) -> Floats:
    """Impulsive: about one slam and one latch click per second."""
    slams, clicks = (
        _generate_shaped_noise(rng, sample_count, rate, gains_db)
        * _generate_burst_envelope(rng, sample_count, rate, 1.2, decay_s)
        for gains_db, decay_s in (([0.0, -4, -14, -26], 0.06), ([-20.0, -10, 0, -3], 0.008))
    )
    return slams + 0.5 * clicks


def _generate_alarm(rng: Rng, sample_count: int, rate: int) -> Floats:
    """Narrowband: a siren, frequency-modulated around 900 Hz."""
    time_s = np.arange(sample_count) / rate
    frequency_hz = rng.uniform(850, 950) + 110 * np.sin(2 * np.pi * rng.uniform(2, 3.5) * time_s)
    phase = 2 * np.pi * np.cumsum(frequency_hz) / rate
    return np.sin(phase) + 0.2 * np.sin(3 * phase)


def _generate_alarm_clock(rng: Rng, sample_count: int, rate: int) -> Floats:
    """Narrowband: groups of four beeps near 2 kHz."""
    time_s = np.arange(sample_count) / rate
    beat = (time_s + rng.random()) * rng.uniform(7, 9)
    gate = np.clip(8 * np.sin(2 * np.pi * beat), 0, 1) * (beat % 6 < 4)
    return np.sin(2 * np.pi * rng.uniform(1950, 2150) * time_s) * gate


def _generate_fire(rng: Rng, sample_count: int, rate: int) -> Floats:
    """Nearly white, with crackles."""
    noise = _generate_shaped_noise(rng, sample_count, rate, [3, 1, 0, 0])
    return noise * (1 + 2 * _generate_burst_envelope(rng, sample_count, rate, 12, 0.002))


def _generate_radio(rng: Rng, sample_count: int, rate: int) -> Floats:
    """Non-stationary: static, a whistle and music, each with a random envelope."""
    point_count = 2 + 3 * sample_count // rate
    whistle_hz = (1500 + 900 * sample_smooth_curve(rng, sample_count, point_count)).clip(150, 3800)
    sources = (
        _generate_shaped_noise(rng, sample_count, rate, [-6, 0, 0, -6]),
        np.sin(2 * np.pi * np.cumsum(whistle_hz) / rate),
        generate_music(rng, sample_count, rate),
    )
    return np.sum(
        [x * np.exp(sample_smooth_curve(rng, sample_count, point_count)) for x in sources], axis=0
    )


NOISE_GENERATORS: dict[str, Callable[[Rng, int, int], Floats]] = {
    "door": _generate_door,
    "alarm": _generate_alarm,
    "alarm_clock": _generate_alarm_clock,
    "fire": _generate_fire,
    "radio": _generate_radio,
}


def load_noise_recordings(source: Path, rate: int, max_duration_s: float = 1800) -> list[Floats]:
    """Load the loudest channel of each recording, with zero mean and unit power.

    Args:
        source: An audio file, or a directory of them.
        rate: The sample rate to convert to, in Hz.
        max_duration_s: The approximate total to load, divided equally among the files.

    Raises:
        InputError: There is no audio file, or one is unreadable or silent.
    """
    paths = list_audio_files(source)
    noises = []
    for path in paths:
        blocks: list[Floats] = []
        with AudioReader(path) as reader:
            for block in resample_blocks(reader.read_blocks(), reader.rate, rate):
                blocks.append(block)
                if sum(map(len, blocks)) > max_duration_s * rate / len(paths):
                    break
        noise = select_loudest_channel(np.concatenate(blocks))
        if not noise.std() > _SILENT_RMS:
            raise InputError(f"{path}: the noise recording is silent")
        noises.append((noise - noise.mean()) / noise.std())
    return noises
