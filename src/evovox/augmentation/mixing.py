"""Mixing speech with noise at an SNR, and simulating its recording in a room.

All signals are mono, of shape (samples,).
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from evovox.arrays import Floats, Rng
from evovox.dsp.stft import compute_rms


def scale_to_rms(samples: Floats, target_rms: float) -> Floats:
    """Scale `samples` to an RMS amplitude of `target_rms`. Silence stays silent."""
    return samples * np.float32(target_rms / max(compute_rms(samples), 1e-9))


def scale_noise(noise: Floats, snr_db: float, speech_rms: float) -> Floats:
    """Scale `noise` of unit power to `snr_db` below the RMS amplitude `speech_rms`."""
    return noise * (speech_rms * 10 ** (-snr_db / 20))


def mix_at_snr(
    speech: Floats, noise: Floats, snr_db: float, speech_rms: float | None = None
) -> Floats:
    """Add noise to speech at a signal-to-noise ratio. The speech keeps its level.

    Args:
        speech: The speech.
        noise: Noise of the same length, which is assumed to have unit power.
        snr_db: The ratio of the speech's power to the noise's.
        speech_rms: The speech's level, if it is not the RMS of all of `speech`. With this
            argument, the function also accepts JAX arrays.
    """
    if speech_rms is None:
        speech_rms = compute_rms(speech)
    return speech + scale_noise(noise, snr_db, speech_rms)


def reverberate(samples: Floats, response: Floats, tail_samples: int = 0) -> Floats:
    """Convolve `samples` with an impulse `response`, to a length of their own + `tail_samples`."""
    sample_count = len(samples) + tail_samples
    fft_size = fft.next_fast_len(len(samples) + min(len(response), sample_count), real=True)
    spectrum = fft.rfft(samples, fft_size) * fft.rfft(response[:sample_count], fft_size)
    output = fft.irfft(spectrum, fft_size)[:sample_count]
    return np.pad(output, (0, sample_count - len(output)))


def sample_excerpt(samples: Floats, sample_count: int, rng: Rng) -> Floats:
    """Copy `sample_count` samples from a random start index, wrapping around at the end."""
    start = rng.integers(len(samples))
    head = samples[start : start + sample_count]
    return np.concatenate([head, np.resize(samples, sample_count - len(head))])


@dataclass(frozen=True)
class Scene:
    """A distribution of acoustic conditions.

    Attributes:
        responses: Room impulse responses.
        noises: Noise signals, each of unit power.
        snr_range_db: The bounds of the uniformly distributed SNR.
    """

    responses: list[Floats]
    noises: list[Floats]
    snr_range_db: tuple[float, float]

    def sample_noise(self, sample_count: int, rng: Rng) -> Floats:
        """Return a random excerpt of `sample_count` samples from a random noise."""
        return sample_excerpt(self.noises[rng.integers(len(self.noises))], sample_count, rng)

    def simulate_recording(
        self, speech: Floats, rng: Rng, lead_samples: int = 0, tail_samples: int = 0
    ) -> Floats:
        """Reverberate speech and add noise, with a random response, noise and SNR.

        The SNR refers to the reverberant speech without the lead and the tail.

        Args:
            speech: The dry speech.
            rng: The source of the random choices.
            lead_samples: The length of the noise before the speech.
            tail_samples: The length of the reverberation and noise after it.
        """
        response = self.responses[rng.integers(len(self.responses))]
        reverberant = reverberate(speech, response, tail_samples)
        speech_rms = compute_rms(reverberant[: len(speech)])
        snr_db = rng.uniform(*self.snr_range_db)
        noise = self.sample_noise(lead_samples + len(reverberant), rng)
        return mix_at_snr(np.pad(reverberant, (lead_samples, 0)), noise, snr_db, speech_rms)
