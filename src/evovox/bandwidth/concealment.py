"""Packet loss concealment: repeats the last pitch period, and fades it out over a long loss."""

from math import ceil

import numpy as np

from evovox.arrays import Array, Floats
from evovox.audio.pcm import quantise, to_float
from evovox.bandwidth.runtime.packed_model import HISTORY_S
from evovox.bandwidth.runtime.stream import KernelStream
from evovox.dsp.lpc import fit_all_pole_model

_MIN_PERIOD_S = 0.0025
_MAX_PERIOD_S = 0.0175
_TEMPLATE_S = 0.007  # the end of the input that is matched in the past. A longer one scores worse
_FADE_START_S = 0.005
_FADE_S = 0.04  # a period that is repeated for longer sounds buzzy
_CROSSFADE_S = 0.0025
_CORRELATION_DECAY_S = 0.03  # in this time, the gain also falls by the period's correlation
_LPC_ORDER = 10
_LPC_DAMPING = 0.98  # per sample
_RINGING_S = 0.01
_TAPER_S = 0.0015
_EPSILON = 1e-30


class PacketConcealer:
    """The concealment of one run of lost samples, and its crossfade into the next packets.

    Args:
        history: At least the last 25 ms of input, as float32 with full scale at 1.
        rate: The sample rate in Hz.

    Attributes:
        crossfaded_samples: The number of samples that have been crossfaded since the loss.
    """

    def __init__(self, history: Floats, rate: int) -> None:
        period, self._correlation = _estimate_period(history.astype(float), rate)
        overlap = period // 4
        ramp = _make_ramp(np.arange(overlap), overlap)
        self._cycle = history[-period:].copy()
        # The cycle's end fades into the samples that preceded its start, so that it loops smoothly.
        self._cycle[-overlap:] += ramp * (
            history[-period - overlap : -period] - self._cycle[-overlap:]
        )
        # Added to the first samples, this removes the discontinuity at the start of the loss.
        mismatch = history[-_LPC_ORDER:] - history[-_LPC_ORDER - period : -period]
        self._onset_correction = _compute_zero_input_response(mismatch, history, rate)
        self._rate = rate
        self._position = 0  # in the concealment signal
        self._crossfade_samples = round(_CROSSFADE_S * rate)
        self.crossfaded_samples = 0

    @property
    def is_finished(self) -> bool:
        """Whether the crossfade is complete."""
        return self.crossfaded_samples == self._crossfade_samples

    def generate_samples(self, count: int) -> Floats:
        """Generate the next `count` float32 samples of the concealment signal."""
        start = self._position
        self._position += count
        # Samples after the fade are zero, so a long loss needs no temporary arrays of its length.
        fade_end = ceil((_FADE_START_S + _FADE_S) * self._rate)
        indices = np.arange(start, min(self._position, fade_end))
        samples = self._cycle[indices % len(self._cycle)]
        correction = self._onset_correction[start:][:count]
        samples[: len(correction)] += correction
        gains = np.interp(indices / self._rate, [_FADE_START_S, _FADE_START_S + _FADE_S], [1, 0])
        gains *= self._correlation ** (indices / (_CORRELATION_DECAY_S * self._rate))
        output = np.zeros(count, np.float32)
        output[: len(indices)] = samples * gains.astype(np.float32)
        return output

    def crossfade_packet(self, packet: Array) -> Array:
        """Return a copy of the int16 or float32 `packet`, faded in from the concealment signal."""
        start = self.crossfaded_samples
        count = min(len(packet), self._crossfade_samples - start)
        ramp = _make_ramp(np.arange(start, start + count), self._crossfade_samples)
        self.crossfaded_samples += count
        mixture = ramp * to_float(packet[:count]) + (1 - ramp) * self.generate_samples(count)
        return np.concatenate([convert_samples(mixture, packet.dtype), packet[count:]])


def get_input_history(stream: KernelStream) -> Floats:
    """Copy the most recent input samples from a stream's history buffer.

    Args:
        stream: A stream at any position.

    Returns:
        About `HISTORY_S` of float32 samples with full scale at 1, shape (n,). Samples that precede
        the start of the stream are zero.
    """
    model = stream.packed_model
    stride = model.framing.input.stride
    hop_points = model.framing.input.hop_points
    history = stream.state[model.get_slice("state", "history")]
    complete_length = len(history) - hop_points  # excludes the hop that is being filled
    # The hop length is rounded down at rates such as 22,050 Hz, which shortens the buffer.
    sample_count = min(int(HISTORY_S * model.rate), complete_length // stride)
    stop = complete_length + stream.position * stride % hop_points
    return history[stop - sample_count * stride : stop : stride] / np.float32(stride)


def convert_samples(samples: Floats, dtype: np.dtype) -> Array:
    """Convert float `samples` with full scale at 1 to `dtype`, which is int16 or a float type."""
    return quantise(samples, 16) if dtype == np.int16 else samples.astype(dtype)


def _make_ramp(indices: Array, length: int) -> Floats:
    return ((indices + 0.5) / length).astype(np.float32)


def _compute_zero_input_response(initial_samples: Floats, history: Floats, rate: int) -> Floats:
    """Continue `initial_samples` through a damped linear predictor that is fitted to `history`."""
    count = len(history)
    taper = np.minimum(np.arange(count, 0, -1) / (_TAPER_S * rate), 1)
    fft_size = 1 << (2 * count).bit_length()
    powers = abs(np.fft.rfft(history * np.hanning(2 * count)[:count] * taper, fft_size)) ** 2
    (polynomial,), _ = fit_all_pole_model(powers[None] + 1e-4 * powers.mean(), _LPC_ORDER)
    polynomial *= _LPC_DAMPING ** np.arange(_LPC_ORDER + 1)
    excitation = np.convolve(initial_samples, polynomial)[:_LPC_ORDER]
    response = np.fft.irfft(np.fft.rfft(excitation, fft_size) / np.fft.rfft(polynomial, fft_size))
    return response[_LPC_ORDER:][: round(_RINGING_S * rate)].astype(np.float32)


def _estimate_period(history: Floats, rate: int) -> tuple[int, float]:
    """Return the lag in samples that best matches the end of `history`, and its correlation."""
    min_lag = round(_MIN_PERIOD_S * rate)
    max_lag = round(_MAX_PERIOD_S * rate)
    template = history[-round(_TEMPLATE_S * rate) :]
    search_region = history[-len(template) - max_lag : -min_lag]
    energies = np.correlate(search_region * search_region, np.ones(len(template)))
    norms = np.sqrt(energies * (template @ template) + _EPSILON)
    correlations = np.correlate(search_region, template) / norms
    return max_lag - int(correlations.argmax()), float(np.clip(correlations.max(), 0, 1))
