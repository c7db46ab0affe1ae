"""Simulates the encoder's training examples in JAX, so that a GPU can generate its own batches."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import random

from evovox.arrays import Complexes, Floats, Rng
from evovox.augmentation import non_speech
from evovox.augmentation.mixing import mix_at_snr
from evovox.augmentation.noise import NOISE_GENERATORS, load_noise_recordings
from evovox.dsp.stft import compute_rms, make_hann_window
from evovox.words.encoder import ENCODER_FRONT_END
from evovox.words.front_ends import (
    FFT_SIZE,
    FRAME_SAMPLES,
    HOP_SAMPLES,
    SAMPLE_RATE,
    compute_log_band_energies,
)
from evovox.words.step_stream import LEVEL_FRAME_SAMPLES, get_step_size, track_level

EXAMPLE_LABEL_COUNT = 200  # one per 20 ms
_SAMPLES_PER_LABEL = 160
_SOURCE_SAMPLES_PER_LABEL = 2 * _SAMPLES_PER_LABEL  # the labelled speech is at 16 kHz
_EXAMPLE_SAMPLES = EXAMPLE_LABEL_COUNT * _SAMPLES_PER_LABEL
_CONVOLUTION_SIZE = 40960  # an example and its reverberation
_SPEED_RANGE = (0.75, 1.18)  # commands are often spoken slowly
_MAX_SOURCE_LABEL_COUNT = int(EXAMPLE_LABEL_COUNT * _SPEED_RANGE[1]) + 2
_WARP_FACTORS = np.geomspace(0.86, 1.16, 21)  # vocal tract length perturbation
_GATED_SEGMENT_COUNT = 8


class EncoderTrainingData(NamedTuple):
    """The arrays from which examples are simulated.

    Attributes:
        speech: (labels, 320) 16 kHz samples.
        units: (labels, layers) The unit of each row of `speech`; 0 is a pause.
        noises: (noises, samples) 8 kHz noises at unit power.
        room_spectra: (rooms, bins) Complex frequency responses.
        microphone_gains: (microphones, bins) Magnitude responses.
    """

    speech: Any
    units: Any
    noises: Any
    room_spectra: Any
    microphone_gains: Any


def sample_noises(noise_directory: Path, speech: Floats, rng: Rng, count: int) -> Floats:
    """Sample `count` noises: resampled recordings, babble of `speech`, and synthetic ones."""
    recordings = load_noise_recordings(noise_directory, SAMPLE_RATE, np.inf)

    def sample_recording(rng: Rng, sample_count: int, _rate: int) -> Floats:
        noise = recordings[rng.integers(len(recordings))]
        positions = rng.integers(len(noise)) + np.arange(sample_count) * rng.uniform(0.7, 1.3)
        return np.interp(positions % len(noise), np.arange(len(noise)), noise)

    def sample_babble(rng: Rng, sample_count: int, _rate: int) -> Floats:
        starts = rng.integers(len(speech) - EXAMPLE_LABEL_COUNT, size=rng.integers(5, 16))
        babble = sum(speech[i : i + EXAMPLE_LABEL_COUNT].astype(np.float32).ravel() for i in starts)
        return babble.reshape(sample_count, 2).sum(axis=1)

    generators = [
        *[sample_recording] * 8,
        *[non_speech.generate_coloured_noise] * 4,
        *[sample_babble] * 2,
        non_speech.generate_hum,
        non_speech.generate_music,
        non_speech.generate_signalling_tones,
        *NOISE_GENERATORS.values(),
    ]
    noises = [
        generators[i % len(generators)](rng, _EXAMPLE_SAMPLES, SAMPLE_RATE) for i in range(count)
    ]
    return np.array([noise / max(compute_rms(noise), 1e-3) for noise in noises], np.float32)


def sample_room_spectra(rng: Rng, count: int) -> Complexes:
    """Sample the frequency responses of `count` rooms of unit energy, 40% of them anechoic."""
    responses = [
        non_speech.generate_diffuse_response(
            rng, SAMPLE_RATE, rng.uniform(0.1, 1), rng.uniform(-12, 15)
        )
        if rng.random() < 0.6
        else np.ones(1)
        for _ in range(count)
    ]
    spectra = [np.fft.rfft(x / np.linalg.norm(x), _CONVOLUTION_SIZE) for x in responses]
    return np.array(spectra, np.complex64)


def sample_microphone_gains(rng: Rng, count: int) -> Floats:
    """Sample `count` magnitude responses: tilt, ripple, and sometimes a telephone's cutoffs."""
    bins_hz = np.fft.rfftfreq(_CONVOLUTION_SIZE, 1 / SAMPLE_RATE) + 1
    knots_hz = np.geomspace(100, SAMPLE_RATE / 2, 10)
    gains = []
    for _ in range(count):
        ripple_db = rng.normal(0, rng.uniform(0, 5), len(knots_hz))
        tilt_db = rng.normal(0, 2) * np.log2(knots_hz / 700)
        gain_db = np.interp(bins_hz, knots_hz, tilt_db + ripple_db)
        low_hz = rng.uniform(100, 400) if rng.random() < 0.3 else 25
        high_hz = rng.uniform(2800, 3800) if rng.random() < 0.3 else 3850
        roll_off = (1 + (low_hz / bins_hz) ** 4) * (1 + (bins_hz / high_hz) ** rng.uniform(20, 100))
        gains.append(10 ** (gain_db / 20) / np.sqrt(roll_off))
    return np.array(gains, np.float32)


def _build_warped_filter_banks() -> Floats:
    bins = np.arange(FFT_SIZE // 2 + 1)
    knee = 0.7 * bins[-1]
    filter_banks = []
    for factor in _WARP_FACTORS:
        positions = np.interp(bins, [0, knee, bins[-1]], [0, knee * factor, bins[-1]])
        bands = [np.interp(positions, bins, band) for band in ENCODER_FRONT_END.filter_bank.T]
        filter_bank = np.array(bands).T
        filter_banks.append(filter_bank / filter_bank.sum(axis=0))
    return np.array(filter_banks, np.float32)


def compute_mel_steps(samples: Any, filter_bank: Any) -> Any:
    """Compute in JAX what a `StepStream` computes after its DC blocker.

    Args:
        samples: (320 * steps,) 8 kHz samples.
        filter_bank: (bins, bands) The encoder's mel filters, or a warped copy.

    Returns:
        (steps, inputs) The encoder's inputs.
    """
    starts = np.arange(len(samples) // HOP_SAMPLES)[:, None] * HOP_SAMPLES
    frames = jnp.pad(samples, LEVEL_FRAME_SAMPLES // 2)[starts + np.arange(LEVEL_FRAME_SAMPLES)]
    log_levels, increases = track_level(jnp.mean(frames**2, axis=1), cumulative_max=jax.lax.cummax)
    margin = (LEVEL_FRAME_SAMPLES - FRAME_SAMPLES) // 2
    windowed_frames = frames[:, margin:-margin] * make_hann_window(FRAME_SAMPLES)
    spectra = jnp.abs(jnp.fft.rfft(windowed_frames, FFT_SIZE)) ** 2
    features = compute_log_band_energies(spectra, jnp.exp(log_levels[:, None]), filter_bank)
    return jnp.column_stack([features, increases]).reshape(-1, get_step_size(ENCODER_FRONT_END))


def simulate_example(data: EncoderTrainingData, key: Any) -> tuple[Any, Any]:
    """Simulate four seconds of degraded speech from the JAX random `key`.

    Returns:
        (100, inputs) Mel steps, and (100, 2 * layers) the clean speech's units in each half step.
    """
    keys = iter(random.split(key, 32))
    label_indices = np.arange(EXAMPLE_LABEL_COUNT)

    def sample_uniform(low: float, high: float, *shape: int) -> Any:
        return random.uniform(next(keys), shape, minval=low, maxval=high)

    def sample_bernoulli(probability: float, *shape: int) -> Any:
        return sample_uniform(0, 1, *shape) < probability

    def sample_row(rows: Any) -> Any:
        return jnp.asarray(rows)[random.randint(next(keys), (), 0, len(rows))]

    def sample_segments(values: Any) -> Any:
        """Return one value per label, holding each of `values` for a random segment."""
        boundaries = sample_uniform(0, EXAMPLE_LABEL_COUNT, len(values) - 1)
        return values[(boundaries < label_indices[:, None]).sum(axis=1)]

    start = random.randint(next(keys), (), 0, len(data.speech) - _MAX_SOURCE_LABEL_COUNT)
    source = jax.lax.dynamic_slice_in_dim(data.speech, start, _MAX_SOURCE_LABEL_COUNT).ravel()
    speed = jnp.exp(sample_uniform(*np.log(_SPEED_RANGE)))
    positions = np.arange(EXAMPLE_LABEL_COUNT * _SOURCE_SAMPLES_PER_LABEL) * speed
    speech = jax.scipy.ndimage.map_coordinates(source.astype("f4"), [positions], order=1)
    units = data.units[start + jnp.rint(label_indices * speed).astype(int)]

    # Gate the speech into words and pauses, at several levels.
    is_on = sample_segments(sample_bernoulli(0.7, _GATED_SEGMENT_COUNT)) | sample_bernoulli(0.5)
    gains = is_on * 10 ** (sample_segments(sample_uniform(-6, 6, 3)) / 20)
    speech *= jnp.interp(np.arange(len(speech)) / _SOURCE_SAMPLES_PER_LABEL, label_indices, gains)
    units *= is_on[:, None]
    is_speech = units[:, 0] > 0

    # Dropping the upper half of the spectrum resamples to 8 kHz.
    spectrum = jnp.fft.rfft(speech, 2 * _CONVOLUTION_SIZE)[: _CONVOLUTION_SIZE // 2 + 1]
    spectrum = spectrum * sample_row(data.room_spectra) * sample_row(data.microphone_gains)
    samples = jnp.fft.irfft(spectrum)[:_EXAMPLE_SAMPLES]
    speech_power = jnp.sum(samples**2) / (_SAMPLES_PER_LABEL * jnp.sum(is_speech) + 1)
    samples /= jnp.sqrt(speech_power + 1e-3)
    snr_db = jnp.where(sample_bernoulli(0.3), sample_uniform(20, 70), sample_uniform(-9, 22))
    second_noise = sample_row(data.noises) * 10 ** (sample_uniform(-40, 0) / 20)
    samples = mix_at_snr(samples, sample_row(data.noises) + second_noise, snr_db, speech_rms=1)
    clip_level = jnp.where(sample_bernoulli(0.1), sample_uniform(1, 4), jnp.inf)
    samples = jnp.clip(samples, -clip_level, clip_level)

    # Recordings start and end with digital silence.
    is_recorded = sample_segments(sample_bernoulli(0.6, 4)) | sample_bernoulli(0.7) | is_speech
    samples *= jnp.repeat(is_recorded, _SAMPLES_PER_LABEL) * 10 ** (sample_uniform(-50, -10) / 20)
    inputs = compute_mel_steps(samples, sample_row(_build_warped_filter_banks()))
    return inputs, units.reshape(len(inputs), -1)
