"""Sample training speech, with speed perturbation, microphone colouration and reverberation."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import soxr

from evovox.arrays import Floats, Rng
from evovox.augmentation.mixing import reverberate, scale_to_rms
from evovox.augmentation.non_speech import apply_frequency_response, generate_diffuse_response
from evovox.bandwidth.training.dataset import NOMINAL_RMS, SpeechSegment, sum_duration_s
from evovox.config import Probability, Settings

# By storage rate. Fullband recordings are rare, and are oversampled so that every band is trained.
_RATE_PROBABILITIES = {16000: 0.45, 24000: 0.07, 32000: 0.15, 48000: 0.33}
_EQUALISER_POINTS_HZ = np.array([60, 150, 300, 600, 1200, 2200, 3400, 5000, 8000, 12000, 18000])
_ROOM_MODE_POINTS_HZ = np.array([60, 120, 180, 250, 350])


class AugmentationConfig(Settings, frozen=True):
    """The `variety` table of a recipe: the probability of each augmentation.

    Attributes:
        speed: Speed perturbation, which shifts pitch and formants together.
        microphone: A random frequency response.
        room: Reverberation.
        noise: Additive noise or babble.
        packet_loss: Muted 20 ms packets.
        tones_and_music: Interruptions by signalling tones, modems or music.
        bed: Background music or noise that is mixed in after the channel.
    """

    speed: Probability = 0.0
    microphone: Probability = 0.0
    room: Probability = 0.0
    noise: Probability = 0.0
    packet_loss: Probability = 0.0
    tones_and_music: Probability = 0.0
    bed: Probability = 0.0


@dataclass(frozen=True)
class SpeechSample:
    """Augmented speech of one speaker.

    Attributes:
        waveform: (samples,) at the nominal level.
        rate: The sample rate in Hz.
        bandwidth_hz: The bandwidth after speed perturbation.
        speaker_index: In [0, len(sampler)).
        direct_to_reverberant_db: Infinite if no reverberation was added.
    """

    waveform: Floats
    rate: int
    bandwidth_hz: float
    speaker_index: int
    direct_to_reverberant_db: float


class SpeechSampler:
    """A weighted sampler of speech excerpts. A speaker counts once per storage rate."""

    def __init__(
        self, segments: list[SpeechSegment], speaker_weights: Mapping[str, float] | None = None
    ) -> None:
        """Group `segments` by speaker. For `speaker_weights`, see `get_speaker_weight`."""
        groups = defaultdict(list)
        for segment in segments:
            # The files of a flat directory form one group, or a short file would be looped.
            speaker = segment.speaker if segment.speaker != segment.file else ""
            groups[speaker, segment.rate].append(segment)
        self._groups = list(groups.values())
        self._bandwidths_hz = np.array([max(s.bandwidth_hz for s in g) for g in self._groups])
        # The square root is a compromise between equal weight per speaker and per second.
        weights = np.sqrt(list(map(sum_duration_s, self._groups)))
        weights *= [get_speaker_weight(speaker, speaker_weights or {}) for speaker, _ in groups]
        rate_totals: Counter[int] = Counter()
        for (_, rate), weight in zip(groups, weights, strict=True):
            rate_totals[rate] += weight
        self._weights = weights * [_RATE_PROBABILITIES[r] / rate_totals[r] for _, r in groups]

    def __len__(self) -> int:
        """Return the number of speakers."""
        return len(self._groups)

    @property
    def max_bandwidth_hz(self) -> float:
        """Return the largest bandwidth of any segment."""
        return float(self._bandwidths_hz.max())

    def sample_speech(
        self,
        duration_s: float,
        augmentation: AugmentationConfig,
        rng: Rng,
        min_bandwidth_hz: float = 0,
    ) -> SpeechSample:
        """Sample an excerpt of one speaker, and augment it.

        Args:
            duration_s: The length of the result.
            augmentation: Only `speed`, `microphone` and `room` apply here.
            rng: The source of randomness.
            min_bandwidth_hz: The required bandwidth. If no recording has it, the widest are used.
        """
        speed = rng.integers(74, 91) / 80 if rng.random() < augmentation.speed else 1.0
        min_bandwidth_hz = min(min_bandwidth_hz / speed, self.max_bandwidth_hz)
        waveform, source, speaker_index = self._sample_excerpt(
            duration_s * speed, min_bandwidth_hz, rng
        )
        rate = source.rate
        if speed != 1:
            waveform = soxr.resample(waveform, rate * speed, rate, "HQ")
        waveform = np.resize(waveform, round(duration_s * rate))
        if rng.random() < augmentation.microphone:
            waveform = apply_random_equaliser(waveform, rate, 1.7, rng)
        direct_db = rng.uniform(-16, 14) if rng.random() < augmentation.room else np.inf
        if direct_db < np.inf:
            waveform = apply_random_room(waveform, rate, direct_db, rng)
            # The first modes of a room amplify or attenuate the lowest harmonics.
            mode_gains_db = rng.normal([-6, -4, -2, 0, 0], [5, 5, 4, 3, 0])
            waveform = apply_frequency_response(waveform, rate, _ROOM_MODE_POINTS_HZ, mode_gains_db)
        bandwidth_hz = min(source.bandwidth_hz * speed, max(source.bandwidth_hz, 0.475 * rate))
        waveform = scale_to_rms(waveform, NOMINAL_RMS)
        return SpeechSample(waveform, rate, bandwidth_hz, speaker_index, direct_db)

    def _sample_excerpt(
        self, duration_s: float, min_bandwidth_hz: float, rng: Rng
    ) -> tuple[Floats, SpeechSegment, int]:
        """Return the waveform, the segment that it starts in, and the speaker index."""
        weights = self._weights * (self._bandwidths_hz >= min_bandwidth_hz)
        speaker_index = int(rng.choice(len(self._groups), p=weights / weights.sum()))
        segments = [s for s in self._groups[speaker_index] if s.bandwidth_hz >= min_bandwidth_hz]
        first = segments[rng.integers(len(segments))]
        # The files of one speaker may come from several microphones.
        segments = [s for s in segments if abs(s.bandwidth_hz / first.bandwidth_hz - 1) < 0.06]
        index = next(i for i, segment in enumerate(segments) if segment is first)
        chunks = [first.pcm[0 if rng.random() < 0.3 else rng.integers(len(first.pcm)) :]]
        while sum(map(len, chunks)) < duration_s * first.rate + 1:
            index += 1
            chunks.append(segments[index % len(segments)].pcm)
        pcm = np.concatenate(chunks)[: round(duration_s * first.rate) + 1]
        return pcm / np.float32(32768), first, speaker_index


def get_speaker_weight(speaker: str, speaker_weights: Mapping[str, float]) -> float:
    """Return the product of the `speaker_weights` whose keys are prefixes of `speaker`."""
    return math.prod(w for prefix, w in speaker_weights.items() if speaker.startswith(prefix))


def apply_random_equaliser(waveform: Floats, rate: int, step_std_db: float, rng: Rng) -> Floats:
    """Filter a waveform with a frequency response that is a random walk in dB.

    Args:
        waveform: (samples,).
        rate: The sample rate in Hz.
        step_std_db: The standard deviation of the step between points about an octave apart.
        rng: The source of randomness.
    """
    gains_db = np.cumsum(rng.normal(0, step_std_db, len(_EQUALISER_POINTS_HZ)))
    return apply_frequency_response(waveform, rate, _EQUALISER_POINTS_HZ, gains_db)


def apply_random_room(
    waveform: Floats, rate: int, direct_to_reverberant_db: float, rng: Rng
) -> Floats:
    """Convolve a waveform with a diffuse room response that has early reflections within 50 ms.

    Args:
        waveform: (samples,). The result has the same length.
        rate: The sample rate in Hz.
        direct_to_reverberant_db: The energy of the direct path, relative to all reflections.
        rng: Samples the reflections, and an RT60 between 0.2 and 1 s.
    """
    response = generate_diffuse_response(rng, rate, rng.uniform(0.2, 1.0), direct_to_reverberant_db)
    delays_s = rng.uniform(0.003, 0.05, 40)
    reflections = rng.normal(size=len(delays_s)) * np.exp(-delays_s / rng.uniform(0.006, 0.03))
    early_norm = rng.uniform(0, 1.5) * np.linalg.norm(response[1:])
    reflections = reflections / np.linalg.norm(reflections) * early_norm
    response[(delays_s * rate).astype(int)] += reflections
    response[1:] *= 10 ** (-direct_to_reverberant_db / 20) / np.linalg.norm(response[1:])
    return reverberate(waveform.astype(np.float32), response.astype(np.float32))
