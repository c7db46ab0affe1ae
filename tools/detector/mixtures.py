"""Simulated recordings in which speakers alternate, each through its own channel.

A mixture has a fullband speaker, two band-limited speakers and two non-speech sources, over a
background. It is then stored at a random rate and level, with a random codec.
"""

from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import soxr

from evovox.arrays import Array, Floats, Rng
from evovox.augmentation.channels import sample_telephone_channel, sample_wideband_channel
from evovox.augmentation.codecs import apply_codec, simulate_opus_file
from evovox.augmentation.mixing import scale_to_rms
from evovox.augmentation.non_speech import apply_frequency_response, generate_hum
from evovox.bandwidth.detector.features import FRAMES_PER_S
from evovox.bandwidth.training.background_sampler import BackgroundSampler
from evovox.bandwidth.training.dataset import SpeechSegment, split_held_out
from evovox.bandwidth.training.speech_sampler import AugmentationConfig, SpeechSampler
from evovox.dsp.rates import FULLBAND_RATE, NARROWBAND_RATE, WIDEBAND_RATE

MIXTURE_FRAME_COUNT = 14 * FRAMES_PER_S
_NO_CUTOFF_HZ = FULLBAND_RATE / 2
_FRAME_SAMPLES = FULLBAND_RATE // FRAMES_PER_S
_SOURCE_DURATION_S = 7
_AUGMENTATION = AugmentationConfig(speed=0.5, microphone=0.6, room=0.15)
_MIN_FULLBAND_HZ = 13500
_MIN_WIDEBAND_HZ = 6500
_SPEECH_RANGE_DB = 30
# A source's labels extend this far before and after its speech.
_LEAD_FRAMES = 2
_TAIL_FRAMES = 4
# A row per type of mixture: the probability that a segment is from each of the five sources.
_SOURCE_PROBABILITIES = np.array(
    [
        [0.42, 0.32, 0.14, 0.08, 0.04],  # a conversation
        [1, 0, 0, 0, 0],
        [0, 1, 0, 0, 0],
        [0, 0, 0, 0.6, 0.4],
    ]
)
_MIXTURE_TYPE_PROBABILITIES = [0.68, 0.1, 0.1, 0.12]
_OPUS_FILE_PROBABILITIES = {NARROWBAND_RATE: 0.2, WIDEBAND_RATE: 0.15}  # by the channel's rate
_RATE_PROBABILITIES = {48000: 0.56, 44100: 0.1, 16000: 0.22, 22050: 0.04, 24000: 0.04, 32000: 0.04}


class FrameLabels(NamedTuple):
    """The ground truth of a mixture, as arrays of shape (frames,)."""

    upper_hz: Array
    lower_hz: Array
    is_mirrored: Array
    is_in_segment: Array  # false between segments, where a wrong decision does little harm
    is_speech: Array


@dataclass(frozen=True)
class Mixture:
    """A simulated mono recording, its sample rate in Hz, and its labels."""

    samples: Floats
    rate: int
    labels: FrameLabels


class _MixtureSource:
    """A 48 kHz signal, normalised to unit power, and its passband."""

    def __init__(
        self,
        samples: Floats,
        upper_hz: float = _NO_CUTOFF_HZ,
        lower_hz: float = 0,
        is_mirrored: bool = False,
    ) -> None:
        self.samples = scale_to_rms(samples, 1)
        self.upper_hz = upper_hz
        self.lower_hz = lower_hz
        self.is_mirrored = is_mirrored


@dataclass(frozen=True)
class MixtureSimulator:
    """A generator of mixtures from a speech corpus and from backgrounds."""

    speech_sampler: SpeechSampler
    backgrounds: BackgroundSampler

    def sample_mixtures(self, mixture_count: int, rng: Rng) -> list[Mixture]:
        """Simulate `mixture_count` mixtures from one pool of sources, which are slow to make."""
        pool_size = mixture_count // 2 + 1
        fullband = [self._sample_fullband_speech(rng) for _ in range(pool_size)]
        band_limited = [self._sample_band_limited_speech(rng) for _ in range(pool_size)]
        non_speech = [self._sample_non_speech(rng) for _ in range(pool_size)]
        mixtures = []
        for _ in range(mixture_count):
            sources = [fullband[rng.integers(pool_size)]]
            sources += [band_limited[i] for i in rng.integers(pool_size, size=2)]
            sources += [non_speech[i] for i in rng.integers(pool_size, size=2)]
            mixtures.append(self._mix_sources(sources, rng))
        return mixtures

    def _sample_speech(self, rng: Rng, min_bandwidth_hz: float) -> tuple[Floats, int, float]:
        speech = self.speech_sampler.sample_speech(
            _SOURCE_DURATION_S, _AUGMENTATION, rng, min_bandwidth_hz
        )
        return speech.waveform, speech.rate, speech.bandwidth_hz

    def _sample_fullband_speech(self, rng: Rng) -> _MixtureSource:
        samples, rate, bandwidth_hz = self._sample_speech(rng, _MIN_FULLBAND_HZ)
        samples = _resample_to_fullband(samples, rate)
        if rng.random() < 0.3:  # high-frequency roll-off of a microphone, or an off-axis speaker
            frequencies_hz = rng.uniform(2500, 9000) * np.array([1, 2, 4])
            gains_db = -rng.uniform(3, 14) * np.array([0, 1, 1.6])
            samples = apply_frequency_response(samples, FULLBAND_RATE, frequencies_hz, gains_db)
        return _MixtureSource(self._add_random_noise(samples, FULLBAND_RATE, rng), bandwidth_hz)

    def _sample_band_limited_speech(self, rng: Rng) -> _MixtureSource:
        selector = rng.random()
        if selector < 0.15:  # many recordings are band-limited already
            samples, rate, bandwidth_hz = self._sample_speech(rng, _MIN_WIDEBAND_HZ)
            return _MixtureSource(_resample_to_fullband(samples, rate), bandwidth_hz)
        is_telephone = selector < 0.55
        model = sample_telephone_channel(rng) if is_telephone else sample_wideband_channel(rng)
        samples, rate, _ = self._sample_speech(rng, max(1.12 * model.high_hz, _MIN_WIDEBAND_HZ))
        samples = model(self._add_random_noise(samples, rate, rng), rate)
        is_mirrored = True
        if rng.random() < _OPUS_FILE_PROBABILITIES.get(model.rate, 0):
            samples = simulate_opus_file(samples, model.rate, int(model.rate * rng.uniform(1, 2)))
        elif model.rate <= WIDEBAND_RATE and rng.random() < (0.22 if is_telephone else 0.08):
            samples = _upsample_with_images(samples, model.rate, rng)
        else:
            samples = _resample_to_fullband(samples, model.rate)
            is_mirrored = False
        return _MixtureSource(samples, model.high_hz, model.low_hz, is_mirrored)

    def _add_random_noise(self, samples: Floats, rate: int, rng: Rng) -> Floats:
        """The result's level is arbitrary, so the SNR sets the speech's level over unit noise."""
        if rng.random() > 0.2:
            return samples
        speech = scale_to_rms(samples, 10 ** (rng.uniform(8, 35) / 20))
        return speech + self.backgrounds.sample_noise(rng, len(samples), rate)

    def _sample_non_speech(self, rng: Rng) -> _MixtureSource:
        """Music and noise are labelled as having no cutoff, even if they are low-passed."""
        backgrounds = self.backgrounds
        sample_layer = backgrounds.sample_music if rng.random() < 0.75 else backgrounds.sample_noise
        rate = FULLBAND_RATE if rng.random() < 0.7 else int(FULLBAND_RATE * rng.uniform(0.4, 0.8))
        samples = np.zeros(_SOURCE_DURATION_S * rate, np.float32)
        for _ in range(rng.choice([1, 1, 2])):
            samples += sample_layer(rng, len(samples), FULLBAND_RATE) * np.float32(rng.lognormal())
        samples = _resample_to_fullband(samples, rate)  # lowers the tempo and the pitch
        if rng.random() < 0.45:
            frequencies_hz = 400 * 25 ** rng.random() * np.array([1, 1.15, 2, 4])
            roll_off = np.array([0, 0.2, 1, 2]) if rng.random() < 0.7 else np.array([0, 2, 3, 3])
            gains_db = -rng.uniform(12, 40) * roll_off
            samples = apply_frequency_response(samples, FULLBAND_RATE, frequencies_hz, gains_db)
        return _MixtureSource(samples)

    def _mix_sources(self, sources: list[_MixtureSource], rng: Rng) -> Mixture:
        samples = np.zeros(MIXTURE_FRAME_COUNT * _FRAME_SAMPLES, np.float32)
        labels = FrameLabels(
            np.full(MIXTURE_FRAME_COUNT, _NO_CUTOFF_HZ), *np.zeros((4, MIXTURE_FRAME_COUNT))
        )
        probabilities = rng.choice(_SOURCE_PROBABILITIES, p=_MIXTURE_TYPE_PROBABILITIES)
        gains = 10 ** (rng.normal(0, rng.choice([1, 3, 7]), len(sources)) / 20)
        start = 0
        while start < MIXTURE_FRAME_COUNT - FRAMES_PER_S // 2:
            index = rng.choice(len(sources), p=probabilities)
            stop = min(start + int(rng.uniform(0.8, 6.5) * FRAMES_PER_S), MIXTURE_FRAME_COUNT)
            _write_segment(sources[index], gains[index], slice(start, stop), samples, labels, rng)
            start = stop + (int(rng.exponential(0.4) * FRAMES_PER_S) if rng.random() < 0.55 else 0)
        return _simulate_storage(samples + self._sample_background(len(samples), rng), labels, rng)

    def _sample_background(self, sample_count: int, rng: Rng) -> Floats:
        background = np.zeros(sample_count, np.float32)
        for sample_layer, probability, min_level_db, max_level_db in (
            (self.backgrounds.sample_music, 0.38, -38, -12),
            (self.backgrounds.sample_synthetic_noise, 0.3, -55, -22),
            (self.backgrounds.sample_noise, 0.08, -45, -18),
            (generate_hum, 0.08, -45, -12),
        ):
            if rng.random() < probability:
                gain = 10 ** (rng.uniform(min_level_db, max_level_db) / 20)
                background += sample_layer(rng, sample_count, FULLBAND_RATE) * np.float32(gain)
        return background


def split_simulators(
    segments: list[SpeechSegment],
    backgrounds: BackgroundSampler,
    held_out_fraction: float,
    rng: Rng,
) -> tuple[MixtureSimulator, MixtureSimulator]:
    """Create a training and a held-out simulator that share no speech and no background recording.

    Args:
        segments: The speech, which is split as by `split_held_out`.
        backgrounds: The noise and music. A category with one recording is used for training only.
        held_out_fraction: The held-out fraction of the speakers and of each category's recordings.
        rng: Chooses what is held out.

    Raises:
        InputError: There are fewer than two segments.
    """
    training_segments, held_out_segments = split_held_out(segments, held_out_fraction, rng)
    training, held_out = copy(backgrounds), copy(backgrounds)
    training.recordings, held_out.recordings = {}, {}
    for category, recordings in backgrounds.recordings.items():
        recordings = [recordings[index] for index in rng.permutation(len(recordings))]
        held_out_count = max(round(held_out_fraction * len(recordings)), 1)
        held_out_count = min(held_out_count, len(recordings) - 1)
        training.recordings[category] = recordings[held_out_count:]
        if held_out_count:
            held_out.recordings[category] = recordings[:held_out_count]
    return (
        MixtureSimulator(SpeechSampler(training_segments), training),
        MixtureSimulator(SpeechSampler(held_out_segments), held_out),
    )


def _resample_to_fullband(samples: Floats, rate: int) -> Floats:
    return samples if rate == FULLBAND_RATE else soxr.resample(samples, rate, FULLBAND_RATE, "HQ")


def _upsample_with_images(samples: Floats, rate: int, rng: Rng) -> Floats:
    """Upsample to 48 kHz by linear interpolation, zero-order hold, zero stuffing or a cubic."""
    imaged_rate = 2 * rate if rng.random() < 0.3 else FULLBAND_RATE
    positions = np.arange(len(samples) * imaged_rate // rate) * (rate / imaged_rate)
    selector = rng.random()
    if selector < 0.5:
        output = np.interp(positions, np.arange(len(samples)), samples)
    elif selector < 0.75:
        output = samples[positions.astype(int)]
    elif selector < 0.85 and imaged_rate % rate == 0:
        output = np.kron(samples, np.eye(imaged_rate // rate)[0])
    else:
        output = soxr.resample(samples, rate, imaged_rate, "QQ")
    return _resample_to_fullband(output.astype(np.float32), imaged_rate)


def _write_segment(
    source: _MixtureSource,
    gain: float,
    frames: slice,
    destination: Floats,
    labels: FrameLabels,
    rng: Rng,
) -> None:
    """Write a random excerpt of `source`, and its labels, to those `frames` of the mixture."""
    sample_count = (frames.stop - frames.start) * _FRAME_SAMPLES
    excerpt = source.samples[rng.integers(len(source.samples) - sample_count) :][:sample_count]
    destination[frames.start * _FRAME_SAMPLES :][:sample_count] = excerpt * np.float32(gain)
    powers = np.mean(excerpt.reshape(-1, _FRAME_SAMPLES) ** 2, axis=1)
    is_speech = powers > 10 * 10 ** (-_SPEECH_RANGE_DB / 10)  # peaks are 10 dB above the mean
    if not is_speech.any():
        return
    speech_indices = np.flatnonzero(is_speech)
    segment_labels = FrameLabels(*(column[frames] for column in labels))
    span = slice(max(speech_indices[0] - _LEAD_FRAMES, 0), speech_indices[-1] + 1 + _TAIL_FRAMES)
    segment_labels.upper_hz[span] = source.upper_hz
    segment_labels.lower_hz[span] = source.lower_hz
    segment_labels.is_mirrored[span] = source.is_mirrored
    segment_labels.is_in_segment[span] = True
    segment_labels.is_speech[:] = is_speech


def _simulate_storage(samples: Floats, labels: FrameLabels, rng: Rng) -> Mixture:
    rate = int(rng.choice(list(_RATE_PROBABILITIES), p=list(_RATE_PROBABILITIES.values())))
    if rate != FULLBAND_RATE:
        samples = soxr.resample(samples, FULLBAND_RATE, rate, "HQ")
    level_dbfs = rng.uniform(-34, -16) if rng.random() < 0.9 else rng.uniform(-66, -34)
    gain = min(10 ** (level_dbfs / 20), 0.98 / (np.abs(samples).max() + 1e-9))
    samples = samples * np.float32(gain)
    probabilities = {"pcm": 0.7, "float": 0.12, "mp3": 0.13, "aac": 0.05}
    if rate < 32000:
        probabilities = {"pcm": 0.5, "float": 0.1, "mulaw": 0.14, "alaw": 0.06}
        probabilities |= {"ima-adpcm": 0.12, "ms-adpcm": 0.08}
    codec = str(rng.choice(list(probabilities), p=list(probabilities.values())))
    if codec != "float":
        samples = apply_codec(codec, samples, rate)
    # A cutoff or an image beyond the stored rate's bandwidth cannot be observed.
    is_mirrored = labels.is_mirrored * (labels.upper_hz < 0.35 * rate)
    upper_hz = np.minimum(labels.upper_hz, 0.475 * rate)
    return Mixture(samples, rate, labels._replace(upper_hz=upper_hz, is_mirrored=is_mirrored))
