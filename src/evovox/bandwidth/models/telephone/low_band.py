"""The excitation below a telephone channel's lower cutoff.

The first source is the residual input, so that a gain can invert a gradual roll-off. Each other
source is a sinusoid at one of the lowest harmonics.
"""

from typing import Any

import numpy as np

from evovox.arrays import Complexes, Floats, Ints
from evovox.bandwidth.models.telephone.pitch import (
    FRAME_BIN_HZ,
    HOP_MS,
    NARROWBAND_HOP_SAMPLES,
    PitchState,
)
from evovox.dsp.spectra import (
    POWER_FLOOR,
    compute_mean_power,
    make_frame_window,
    scale_complex,
    squared_magnitude,
)
from evovox.jit.buffers import copy_values, fill_zeros
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import clip, f32

_RESIDUAL_BIN_COUNT = 350 // FRAME_BIN_HZ  # every source starts at bin 1
_SINUSOID_BIN_COUNT = 400 // FRAME_BIN_HZ
_REFERENCE_START = 300 // FRAME_BIN_HZ  # the band that sets the sinusoids' level
_REFERENCE_STOP = 800 // FRAME_BIN_HZ
_SINUSOID_COUNT = 4
_MAX_SINUSOID_HZ = f32(370)  # the main lobe of a higher sinusoid would reach the input's passband
_FADE_HZ = f32(40)
_RESPONSE_POINTS_PER_BIN = 32
LOW_BAND_BIN_COUNT = _RESIDUAL_BIN_COUNT + _SINUSOID_COUNT * _SINUSOID_BIN_COUNT

# The control points of each source. A sinusoid has one gain, whatever its frequency.
LOW_BAND_POINTS_HZ = ((100, 200, 250, 350), *[(0,)] * _SINUSOID_COUNT)
LOW_BAND_STATE = np.dtype([("phasors", np.complex64, _SINUSOID_COUNT), ("previous_f0_hz", f32)])


def _compute_window_response() -> Floats:
    """Compute the oversampled zero-phase spectrum of the window, which is a sinusoid's shape."""
    window = make_frame_window(2 * NARROWBAND_HOP_SAMPLES, NARROWBAND_HOP_SAMPLES)
    point_count = (_SINUSOID_BIN_COUNT + 1) * _RESPONSE_POINTS_PER_BIN
    offsets = np.arange(point_count) / _RESPONSE_POINTS_PER_BIN
    times = np.arange(len(window)) / len(window) - 0.5
    return (np.cos(2 * np.pi * offsets[:, None] * times) @ window / window.sum()).astype(f32)


_WINDOW_RESPONSE = _compute_window_response()


def get_low_band_bins() -> tuple[Ints, Ints]:
    """Return the output bin and the source index (from 1) of each low-band excitation bin."""
    bin_counts = [_RESIDUAL_BIN_COUNT] + [_SINUSOID_BIN_COUNT] * _SINUSOID_COUNT
    bins = np.concatenate([1 + np.arange(count) for count in bin_counts])
    return bins, np.repeat(1 + np.arange(len(bin_counts)), bin_counts)


@jit_inline
def generate_low_band(
    state: Any, spectrum: Complexes, pitch: PitchState, excitation: Complexes
) -> None:
    """Generate one frame's low-band excitation: the residual input, then the sinusoids.

    Args:
        state: A LOW_BAND_STATE record, updated in place.
        spectrum: The input spectrum.
        pitch: The pitch tracker's state for this frame.
        excitation: Receives the result, shape (LOW_BAND_BIN_COUNT,).
    """
    copy_values(spectrum[1:], excitation[:_RESIDUAL_BIN_COUNT])
    reference_power = compute_mean_power(spectrum[_REFERENCE_START:_REFERENCE_STOP])
    level = np.sqrt(max(reference_power - POWER_FLOOR, f32(0)))
    _advance_phasors(state, pitch)
    for harmonic in range(_SINUSOID_COUNT):
        frequency_hz = f32(harmonic + 1) * pitch.f0_hz
        fade = clip((_MAX_SINUSOID_HZ - frequency_hz) / _FADE_HZ, 0, 1)
        amplitude = scale_complex(state.phasors[harmonic], level * fade)
        centre_bin = min(frequency_hz, _MAX_SINUSOID_HZ) / f32(FRAME_BIN_HZ)
        sinusoid = excitation[_RESIDUAL_BIN_COUNT + harmonic * _SINUSOID_BIN_COUNT :]
        for k in range(_SINUSOID_BIN_COUNT):
            index = int(abs(f32(k + 1) - centre_bin) * f32(_RESPONSE_POINTS_PER_BIN) + f32(0.5))
            response = _WINDOW_RESPONSE[index]
            # Moving the time origin from the frame's centre to its start negates the odd bins.
            sinusoid[k] = scale_complex(amplitude, response if k % 2 else -response)


@jit_inline
def copy_residual_low_band(spectrum: Complexes, excitation: Complexes) -> None:
    """Fill `excitation` as `generate_low_band` does, but with zeros for the sinusoids."""
    copy_values(spectrum[1:], excitation[:_RESIDUAL_BIN_COUNT])
    fill_zeros(excitation[_RESIDUAL_BIN_COUNT:])


@jit_inline
def _advance_phasors(state: Any, pitch: PitchState) -> None:
    """Continue each harmonic's phase, or lock it to the input if that exceeds the leakage."""
    harmonics = pitch.harmonics
    # The phase advance per hop, at the mean pitch of the two frames.
    angle = f32(np.pi * HOP_MS / 1000) * (pitch.f0_hz + state.previous_f0_hz)
    state.previous_f0_hz = pitch.f0_hz
    f0_rotation = np.complex64(complex(np.cos(angle), np.sin(angle)))
    rotation = np.complex64(1)
    for i in range(_SINUSOID_COUNT):
        rotation *= f0_rotation
        leakage = f32(0.02) * max(
            squared_magnitude(harmonics[i + 1]), squared_magnitude(harmonics[i + 2])
        )
        input_weight = np.sqrt(squared_magnitude(harmonics[i])) / (leakage + POWER_FLOOR)
        phasor = state.phasors[i] * rotation + scale_complex(harmonics[i], input_weight)
        state.phasors[i] = scale_complex(phasor, f32(1) / (abs(phasor) + f32(1e-12)))
