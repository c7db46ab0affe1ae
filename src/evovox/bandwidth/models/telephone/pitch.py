"""A causal pitch tracker for speech whose fundamental the telephone channel has removed.

It autocorrelates the last 32 ms through the magnitude spectrum instead of the power spectrum, so
that one strong formant cannot determine the period (Tolonen and Karjalainen's generalised form).
"""

from typing import Any, Protocol

import numpy as np

from evovox.arrays import Complexes, Floats
from evovox.bandwidth.models.telephone.peak_stability import (
    STABILITY_VALUES_PER_BAND,
    VALLEY_OFFSET_BINS,
    update_peak_stability,
)
from evovox.dsp.rates import NARROWBAND_RATE
from evovox.dsp.spectra import POWER_FLOOR, compute_complex_fft
from evovox.jit.buffers import count_floats, fill_zeros
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import clip, f32, log
from evovox.nn.dense import apply_dense, get_dense_size, pack_dense

HOP_MS = 10
FRAME_MS = 20  # the runtime's frame. The harmonics' phases refer to its centre
FRAME_BIN_HZ = 1000 // FRAME_MS
NARROWBAND_HOP_SAMPLES = NARROWBAND_RATE * HOP_MS // 1000
HARMONIC_COUNT = 8
_HISTORY_MS = 32
_FFT_HOP_COUNT = 6  # zero-padded to 60 ms, so that lags do not wrap around
_FFT_BIN_HZ = 1000 / (_FFT_HOP_COUNT * HOP_MS)
_MAGNITUDE_COUNT = round(2930 / _FFT_BIN_HZ)
_SPECTRUM_BIN_COUNT = 224  # up to the last measured harmonic of the highest pitch
_MIN_LAG = NARROWBAND_RATE // 444
_MAX_LAG = NARROWBAND_RATE // 59
_LAG_COUNT = 128
_CANDIDATE_COUNT = _MAX_LAG - _MIN_LAG - 1
_MATRIX_SIZE = get_dense_size(_MAGNITUDE_COUNT, _LAG_COUNT)
_NO_PEAK_SCORE = f32(-9)
_OCTAVES_PER_NEPER = f32(1 / np.log(2))
_STABILITY_EDGES = np.array([round(edge_hz / _FFT_BIN_HZ) for edge_hz in (300, 1100, 2700)])
STABILITY_COUNT = STABILITY_VALUES_PER_BAND * (len(_STABILITY_EDGES) - 1)

# Costs in correlation per octave, fitted to a wideband tracker's pitch on training speakers.
_LONG_LAG_BONUS = f32(0.03)
_JUMP_COST = f32(0.2)
_MAX_JUMP_OCTAVES = f32(0.47)
_DEVIATION_COST = f32(0.31)
_DEVIATION_TOLERANCE_OCTAVES = f32(0.22)

PITCH_STATE = np.dtype(
    [
        ("recent_peaks", f32, _MAGNITUDE_COUNT),
        ("long_term_peaks", f32, _MAGNITUDE_COUNT),
        ("harmonics", np.complex64, HARMONIC_COUNT),
        ("peak_stability", f32, STABILITY_COUNT),
        ("f0_hz", f32),
        ("periodicity", f32),
        ("log_lag", f32),
        ("log_lag_delta", f32),
        ("mean_log_lag", f32),
        ("mean_weight", f32),
        ("peak_level", f32),
    ]
)
_WORKSPACE = np.dtype(
    [
        ("real", f32, _SPECTRUM_BIN_COUNT),
        ("imaginary", f32, _SPECTRUM_BIN_COUNT),
        ("magnitudes", f32, _MAGNITUDE_COUNT),
        ("correlation", f32, _LAG_COUNT),
        ("scores", f32, _LAG_COUNT),
        ("heights", f32, _LAG_COUNT),
        ("lags", f32, _LAG_COUNT),
    ]
)
_WORKSPACE_SIZE = count_floats(_WORKSPACE)


class PitchState(Protocol):
    """A PITCH_STATE record, as compiled code accesses it."""

    recent_peaks: Floats  # the running means of `update_peak_stability`
    long_term_peaks: Floats
    harmonics: Complexes  # the input spectrum at the lowest multiples of `f0_hz`
    peak_stability: Floats
    f0_hz: np.float32
    periodicity: np.float32  # the normalised autocorrelation at the pitch period, 0 to 1.2
    log_lag: np.float32  # log2 of the pitch period in samples at 8 kHz
    log_lag_delta: np.float32  # since the previous frame, clipped to ±0.3
    mean_log_lag: np.float32
    mean_weight: np.float32  # the sum of the frame weights in `mean_log_lag`
    peak_level: np.float32  # the decaying maximum of the autocorrelation at lag 0


@jit_inline
def get_pitch_history_size(hop_size: int) -> int:
    """Return the number of past samples that the tracker reads at `hop_size` samples per hop."""
    return hop_size * _HISTORY_MS // HOP_MS


def get_pitch_scratch_size(hop_size: int) -> int:
    """Return the number of scratch floats that the tracker needs at `hop_size` samples per hop."""
    fft_size = _FFT_HOP_COUNT * hop_size
    return _WORKSPACE_SIZE + fft_size + 2 * (fft_size // 2 + 1)


def _make_asymmetric_window(size: int) -> Floats:
    """Make a window that rises slowly and falls quickly, to weight the newest samples."""
    fall_size = size * 5 // _HISTORY_MS
    rise, fall = (
        np.sin(np.pi / 2 * (np.arange(n) + 0.5) / n) for n in (size - fall_size, fall_size)
    )
    return np.concatenate([rise, fall[::-1]])


def build_pitch_tables(hop_size: int) -> Floats:
    """Build the constants of `track_pitch`.

    For so few lags, a matrix product is faster than an inverse FFT. The matrix also weights the
    band and divides by the window's autocorrelation. Column 0 is lag 0, and column 1 the minimum.

    Args:
        hop_size: The number of history samples per hop.

    Returns:
        A 1-D float32 array: the packed matrix from magnitudes to correlations, the cosines and the
        sines of the real FFT's twiddle factors, and the window.
    """
    frequencies_hz = np.arange(_MAGNITUDE_COUNT) * _FFT_BIN_HZ
    lags = np.append(0, _MIN_LAG + np.arange(_LAG_COUNT - 1))
    weights = np.clip((frequencies_hz - 200) / 100, 0, 1) / (1 + (frequencies_hz / 1500) ** 4)
    window_8khz = _make_asymmetric_window(get_pitch_history_size(NARROWBAND_HOP_SAMPLES))
    window_correlation = np.correlate(window_8khz, window_8khz, "full")[len(window_8khz) - 1 + lags]
    basis = np.cos(2 * np.pi * frequencies_hz[:, None] * lags / NARROWBAND_RATE)
    matrix = weights[:, None] * basis * window_correlation[0] / window_correlation
    angles = 2 * np.pi * np.arange(_SPECTRUM_BIN_COUNT) / (_FFT_HOP_COUNT * hop_size)
    packed_matrix = pack_dense(matrix, np.zeros(_LAG_COUNT))
    window = _make_asymmetric_window(get_pitch_history_size(hop_size))
    return np.concatenate([packed_matrix, np.cos(angles), np.sin(angles), window], dtype=f32)


@jit_inline
def track_pitch(
    tables: Floats, scratch: Floats, history: Floats, hop_size: int, pitch: PitchState
) -> None:
    """Estimate the pitch, the lowest harmonics and the peak stability of one frame.

    Args:
        tables: The result of `build_pitch_tables(hop_size)`.
        scratch: A buffer of shape (get_pitch_scratch_size(hop_size),).
        history: The last 32 ms of input at any rate, shape (get_pitch_history_size(hop_size),).
        hop_size: The number of history samples per hop.
        pitch: The tracker's state, updated in place.
    """
    workspace = scratch[:_WORKSPACE_SIZE].view(_WORKSPACE)[0]
    magnitudes = workspace.magnitudes[:]
    correlation = workspace.correlation[:]
    frame = scratch[_WORKSPACE_SIZE:][: _FFT_HOP_COUNT * hop_size]
    packed_spectrum = scratch[_WORKSPACE_SIZE + len(frame) :].view(np.complex64)
    twiddles = tables[_MATRIX_SIZE:]

    _window_history(history, twiddles[2 * _SPECTRUM_BIN_COUNT :], hop_size, frame)
    # A complex FFT of sample pairs takes half the time of the library's real FFT.
    compute_complex_fft(frame.view(np.complex64), packed_spectrum[: len(frame) // 2], True)
    _unpack_real_spectrum(packed_spectrum, twiddles, workspace)
    real = workspace.real[:]
    imaginary = workspace.imaginary[:]
    for k in range(_MAGNITUDE_COUNT):
        magnitudes[k] = np.sqrt(real[k] * real[k] + imaginary[k] * imaginary[k] + POWER_FLOOR)
    _measure_peak_stability(magnitudes, pitch)
    apply_dense(tables, magnitudes, correlation)
    level = correlation[0]
    inverse_level = f32(1) / level
    for i in range(_LAG_COUNT):
        correlation[i] *= inverse_level
    _score_candidates(correlation[1:], pitch, workspace)
    _select_lag(workspace, pitch)
    _update_mean_lag(level, pitch)
    _measure_harmonics(workspace, pitch)


@jit_inline
def _window_history(history: Floats, window: Floats, hop_size: int, frame: Floats) -> None:
    """Remove the DC offset, apply the window, and rotate so that time zero is one hop ago."""
    weighted_sum = f32(0)
    window_sum = f32(0)
    for i in range(len(history)):
        weighted_sum += history[i] * window[i]
        window_sum += window[i]
    dc_offset = weighted_sum / window_sum
    older_count = len(history) - hop_size
    last_hop = history[older_count:]
    window_tail = window[older_count:]
    for i in range(hop_size):
        frame[i] = (last_hop[i] - dc_offset) * window_tail[i]
    fill_zeros(frame[hop_size : len(frame) - older_count])
    frame_tail = frame[len(frame) - older_count :]
    for i in range(older_count):
        frame_tail[i] = (history[i] - dc_offset) * window[i]


@jit_inline
def _unpack_real_spectrum(packed: Complexes, twiddles: Floats, workspace: Any) -> None:
    """Compute a real FFT from the complex FFT of its sample pairs, which has one spare element."""
    half_size = len(packed) - 1
    packed[half_size] = packed[0]
    scale = f32(0.25) / f32(half_size)
    cosines = twiddles
    sines = twiddles[_SPECTRUM_BIN_COUNT:]
    real = workspace.real[:]
    imaginary = workspace.imaginary[:]
    top_bins = packed[half_size - _SPECTRUM_BIN_COUNT + 1 :]
    for k in range(_SPECTRUM_BIN_COUNT):
        mirror = top_bins[np.uint32(_SPECTRUM_BIN_COUNT - 1 - k)].conjugate()
        even = packed[k] + mirror
        odd = packed[k] - mirror
        real[k] = scale * (even.real + cosines[k] * odd.imag - sines[k] * odd.real)
        imaginary[k] = scale * (even.imag - cosines[k] * odd.real - sines[k] * odd.imag)


@jit_inline
def _measure_peak_stability(magnitudes: Floats, pitch: PitchState) -> None:
    for band in range(len(_STABILITY_EDGES) - 1):
        start = _STABILITY_EDGES[band]
        stop = _STABILITY_EDGES[band + 1]
        update_peak_stability(
            pitch.recent_peaks[start:stop],
            pitch.long_term_peaks[start:stop],
            magnitudes[start - VALLEY_OFFSET_BINS :],
            pitch.peak_stability[STABILITY_VALUES_PER_BAND * band :],
        )


@jit_inline
def _score_candidates(correlation: Floats, pitch: PitchState, workspace: Any) -> None:
    """Score each peak by its height, less its distances from the previous and the mean pitch."""
    jump_cost = _JUMP_COST * pitch.periodicity
    deviation_cost = _DEVIATION_COST * pitch.mean_weight / (pitch.mean_weight + f32(5))
    previous_log_lag = pitch.log_lag
    mean_log_lag = pitch.mean_log_lag
    scores = workspace.scores[:]
    heights = workspace.heights[:]
    lags = workspace.lags[:]
    for i in range(_CANDIDATE_COUNT):
        left = correlation[i]
        centre = correlation[i + 1]
        right = correlation[i + 2]
        # Parabolic interpolation of the peak's position and height.
        shift = f32(0.5) * (left - right) / min(left - centre + right - centre, f32(-1e-9))
        shift = clip(shift, -0.5, 0.5)
        height = centre - f32(0.25) * (left - right) * shift
        lag = f32(np.int32(_MIN_LAG + 1 + i)) + shift
        log_lag = log(lag) * _OCTAVES_PER_NEPER
        jump = min(abs(log_lag - previous_log_lag), _MAX_JUMP_OCTAVES)
        deviation = max(abs(log_lag - mean_log_lag) - _DEVIATION_TOLERANCE_OCTAVES, f32(0))
        score = height + _LONG_LAG_BONUS * log_lag - jump_cost * jump - deviation_cost * deviation
        is_peak = (centre > left) & (centre >= right) & (centre > 0)
        scores[i] = score if is_peak else _NO_PEAK_SCORE
        heights[i] = height
        lags[i] = lag


@jit_inline
def _select_lag(workspace: Any, pitch: PitchState) -> None:
    scores = workspace.scores[:]
    best_index = 0
    best_score = _NO_PEAK_SCORE
    for i in range(_CANDIDATE_COUNT):
        if scores[i] > best_score:
            best_index = i
            best_score = scores[i]
    has_peak = best_score > _NO_PEAK_SCORE
    height = workspace.heights[best_index] if has_peak else f32(0)
    log_lag = np.log2(workspace.lags[best_index]) if has_peak else f32(6)
    pitch.log_lag_delta = clip(log_lag - pitch.log_lag, -0.3, 0.3)
    pitch.log_lag = log_lag
    pitch.periodicity = min(height, f32(1.2))
    pitch.f0_hz = f32(NARROWBAND_RATE) / np.exp2(log_lag)


@jit_inline
def _update_mean_lag(level: np.float32, pitch: PitchState) -> None:
    """Update the mean over about two seconds of loud, periodic frames."""
    pitch.peak_level = max(pitch.peak_level * f32(0.995), level)
    weight = pitch.periodicity * pitch.periodicity * level / pitch.peak_level + f32(1e-6)
    pitch.mean_weight += weight * (f32(1) - f32(0.005) * pitch.mean_weight)
    pitch.mean_log_lag += weight / pitch.mean_weight * (pitch.log_lag - pitch.mean_log_lag)


@jit_inline
def _measure_harmonics(workspace: Any, pitch: PitchState) -> None:
    for harmonic in range(HARMONIC_COUNT):
        position = f32(harmonic + 1) * pitch.f0_hz * f32(1 / _FFT_BIN_HZ)
        k = int(position)
        fraction = position - f32(k)
        real = workspace.real[k] + fraction * (workspace.real[k + 1] - workspace.real[k])
        imaginary = workspace.imaginary[k] + fraction * (
            workspace.imaginary[k + 1] - workspace.imaginary[k]
        )
        pitch.harmonics[harmonic] = complex(real, imaginary)
