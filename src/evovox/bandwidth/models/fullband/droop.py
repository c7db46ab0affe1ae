"""Compensates the passband droop of telephone speech that a low-quality resampler has upsampled.

Zero-order hold and linear interpolation filter by sinc(f / 8 kHz) to the power 1 and 2. This
attenuates the top of the telephone band by up to 5 dB, so the network would add too little. The
level of the spectral image gives the exponent.
"""

import numpy as np

from evovox.arrays import Complexes, Floats
from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ
from evovox.dsp.spectra import POWER_FLOOR, scale_complex, squared_magnitude
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import clip, exp, f32, log

DROOP_STATE = np.dtype([("image_correlation", f32), ("baseband_power", f32)])
_START_HZ = 2400  # the band whose image is measured
_STOP_HZ = 3200
_CENTRE_HZ = (_START_HZ + _STOP_HZ) / 2
_LOG_IMAGE_GAIN_PER_ORDER = f32(np.log(_CENTRE_HZ / (2 * NARROWBAND_LIMIT_HZ - _CENTRE_HZ)))
_MIN_FLAT_ORDER = 4  # a filter with weaker images than this order gives has a flat passband
_FORGETTING_FACTOR = f32(0.99)  # per frame


@jit_inline
def compensate_droop(state: Floats, spectrum: Complexes, limit_bin: int) -> None:
    """Update the estimate of the resampler's order, and invert its response up to 4 kHz.

    Args:
        state: The floats of one DROOP_STATE record, updated in place.
        spectrum: The frame's spectrum up to 8 kHz or more, updated in place.
        limit_bin: The index of the bin at 4 kHz.
    """
    sums = state.view(DROOP_STATE)[0]
    correlation = np.complex64(0)  # products of a bin and its image add in phase, unlike noise
    baseband_power = POWER_FLOOR
    for k in range(
        limit_bin * _START_HZ // NARROWBAND_LIMIT_HZ, limit_bin * _STOP_HZ // NARROWBAND_LIMIT_HZ
    ):
        correlation += spectrum[k] * spectrum[2 * limit_bin - k]
        baseband_power += squared_magnitude(spectrum[k])
    sums.image_correlation = (
        _FORGETTING_FACTOR * sums.image_correlation + abs(correlation) + POWER_FLOOR
    )
    sums.baseband_power = _FORGETTING_FACTOR * sums.baseband_power + baseband_power
    order = log(sums.image_correlation / sums.baseband_power) / _LOG_IMAGE_GAIN_PER_ORDER
    order = clip(min(order, f32(2) * (f32(_MIN_FLAT_ORDER) - order)), 0, 2)
    for k in range(limit_bin + 1):
        x = f32(np.pi / 2) * f32(k) / f32(limit_bin)
        minus_log_sinc = x * x * (f32(1 / 6) + x * x * f32(1 / 180))
        spectrum[k] = scale_complex(spectrum[k], exp(order * minus_log_sinc))
