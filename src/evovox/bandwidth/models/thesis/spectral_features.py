"""Further features for the methods of thesis chapter 2: voicing, a coarse spectrum, and cepstra."""

from typing import ClassVar

import numpy as np

from evovox.arrays import Complexes, Floats
from evovox.bandwidth.models.stages import FrequencyGrid
from evovox.bandwidth.models.thesis.classical import CLASSICAL_FEATURES, ClassicalFeatures
from evovox.bandwidth.models.thesis.features import THESIS_STATE
from evovox.dsp.spectra import POWER_FLOOR, compute_mean_power, squared_magnitude
from evovox.jit.buffers import copy_values, count_floats, fill_zeros
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32

SPECTRAL_FEATURES_VARIANT = 2
BIN_HZ = 50  # of a 20 ms frame
MIN_BIN = 300 // BIN_HZ
MAX_BIN = 3400 // BIN_HZ
_LPC_ORDER = 12  # section 2.2.6
CEPSTRUM_COUNT = 18
_BINS_PER_BAND = 250 // BIN_HZ  # the resolution of a 64-point FFT at 16 kHz (2.1.4)
_BAND_COUNT = (MAX_BIN - MIN_BIN) // _BINS_PER_BAND
_MAX_VOICED_CROSSING_RATE = f32(0.35)  # per sample
_WHITE_NOISE_CORRECTION = 1.00001  # keeps the predictor stable

SPECTRAL_FEATURES = np.dtype(
    [
        *CLASSICAL_FEATURES.descr,
        ("is_voiced", f32),
        ("levels", f32, _BAND_COUNT),  # natural logarithms of power, relative to the band's mean
        ("cepstra", f32, CEPSTRUM_COUNT),
        ("last_cepstra", f32, CEPSTRUM_COUNT),
    ]
)
_STATE = np.dtype([*THESIS_STATE.descr, ("cepstra", f32, CEPSTRUM_COUNT)])
_LAG_COUNT = _LPC_ORDER + 1


class SpectralFeatures(ClassicalFeatures, frozen=True, tag="spectral"):
    """The feature extractor that fills a SPECTRAL_FEATURES record. It needs 20 ms frames."""

    variant: ClassVar[int] = SPECTRAL_FEATURES_VARIANT
    size: ClassVar[int] = count_floats(SPECTRAL_FEATURES)

    def build_constants(self, grid: FrequencyGrid) -> Floats:
        """Check the bin spacing, and build the constants of `ClassicalFeatures`."""
        if grid.bin_hz != BIN_HZ:
            raise ValueError(
                f"the spectral features need frames of 20 ms, not {1000 / grid.bin_hz:g} ms"
            )
        return ClassicalFeatures.build_constants(self, grid)

    def get_state_size(self, grid: FrequencyGrid) -> int:
        """Return the size of a THESIS_STATE record and the previous frame's cepstra."""
        return count_floats(_STATE)


@jit_inline
def compute_spectral_features(
    state: Floats, scratch: Floats, spectrum: Complexes, output: Floats
) -> None:
    """Compute the features that `SpectralFeatures` adds to the classical ones.

    Args:
        state: The feature state, updated in place.
        scratch: A buffer of at least 2 * (_LPC_ORDER + 1) floats.
        spectrum: The input spectrum up to 4 kHz.
        output: The floats of a SPECTRAL_FEATURES record whose classical features are already set.
    """
    history = state.view(_STATE)[0]
    features = output.view(SPECTRAL_FEATURES)[0]
    features.is_voiced = features.zero_crossings < _MAX_VOICED_CROSSING_RATE
    mean_power = compute_mean_power(spectrum[MIN_BIN:MAX_BIN])
    for band in range(_BAND_COUNT):
        start = MIN_BIN + band * _BINS_PER_BAND
        band_power = compute_mean_power(spectrum[start : start + _BINS_PER_BAND])
        features.levels[band] = np.log(band_power / mean_power + f32(1e-8))

    correlation = scratch[:_LAG_COUNT]
    predictor = scratch[_LAG_COUNT : 2 * _LAG_COUNT]
    _compute_passband_autocorrelation(spectrum, mean_power, correlation)
    _solve_levinson_durbin(correlation, predictor)
    _compute_lpc_cepstra(predictor, features.cepstra)
    copy_values(history.cepstra, features.last_cepstra)
    copy_values(features.cepstra, history.cepstra)


@jit_inline
def _compute_passband_autocorrelation(
    spectrum: Complexes, mean_power: np.float32, correlation: Floats
) -> None:
    """Compute the autocorrelation as if the rate were 6.8 kHz and the spectrum flat below 300 Hz.

    The poles of the predictor would otherwise model the channel's cutoffs.
    """
    low_band_power = compute_mean_power(spectrum[MIN_BIN : MIN_BIN + 3])
    fill_zeros(correlation)
    for k in range(MAX_BIN + 1):
        power = low_band_power if k < MIN_BIN else squared_magnitude(spectrum[k]) + POWER_FLOOR
        density = power / mean_power
        if k == 0 or k == MAX_BIN:
            density /= 2
        for lag in range(len(correlation)):
            correlation[lag] += density * np.cos(np.pi * k * lag / MAX_BIN)


@jit_inline
def _solve_levinson_durbin(correlation: Floats, predictor: Floats) -> None:
    """Set `predictor[i]` to the linear prediction coefficient of the sample at lag i."""
    fill_zeros(predictor)
    error = correlation[0] * _WHITE_NOISE_CORRECTION
    for order in range(1, len(predictor)):
        residual = correlation[order] * 1.0
        for i in range(1, order):
            residual -= predictor[i] * correlation[order - i]
        reflection = min(max(residual / error, -0.9999), 0.9999)
        for i in range(1, order // 2 + 1):
            forward = predictor[i]
            backward = predictor[order - i]
            predictor[i] = forward - reflection * backward
            predictor[order - i] = backward - reflection * forward
        predictor[order] = reflection
        error *= 1 - reflection * reflection


@jit_inline
def _compute_lpc_cepstra(predictor: Floats, cepstra: Floats) -> None:
    """Compute the cepstral coefficients from index 1 by eq. 2.7."""
    for i in range(1, len(cepstra) + 1):
        total = predictor[i] if i <= _LPC_ORDER else f32(0)
        for k in range(max(1, i - _LPC_ORDER), i):
            total += f32(k / i) * cepstra[k - 1] * predictor[i - k]
        cepstra[i - 1] = total
