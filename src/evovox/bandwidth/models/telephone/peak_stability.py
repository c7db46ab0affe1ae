"""The stability of spectral peaks over time: low in speech, high in music and reverberation."""

import numpy as np

from evovox.arrays import Floats
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32

STABILITY_VALUES_PER_BAND = 2
VALLEY_OFFSET_BINS = 3  # from a peak to its valleys: 50 Hz in the pitch tracker's spectrum
_RECENT_SMOOTHING_FACTOR = f32(1 / 8)  # per frame: a time constant of 80 ms
_LONG_TERM_SMOOTHING_FACTOR = f32(1 / 40)  # 400 ms


@jit_inline
def update_peak_stability(
    recent: Floats, long_term: Floats, magnitudes: Floats, output: Floats
) -> None:
    """Update one band's running means of peak contrast, and measure their stability.

    Args:
        recent: Each bin's mean contrast over 80 ms, shape (bin_count,), updated in place.
        long_term: The same over 400 ms.
        magnitudes: The band's magnitudes, with VALLEY_OFFSET_BINS more bins on each side.
        output: Receives the frame's correlation with `recent`, and the RMS of `long_term`.
    """
    centres = magnitudes[VALLEY_OFFSET_BINS:]
    upper_valleys = magnitudes[2 * VALLEY_OFFSET_BINS :]
    correlation = f32(0)
    energy = f32(0)
    for k in range(len(recent)):
        valley = f32(0.5) * (magnitudes[k] + upper_valleys[k])
        contrast = (centres[k] - valley) / (centres[k] + valley)
        correlation += contrast * recent[k]
        # Without the offset, the means would decay in silence to denormals, which are slow.
        recent[k] += _RECENT_SMOOTHING_FACTOR * (contrast - recent[k]) + f32(1e-9)
        long_term[k] += _LONG_TERM_SMOOTHING_FACTOR * (contrast - long_term[k]) + f32(1e-9)
        energy += long_term[k] * long_term[k]
    output[0] = correlation / f32(len(recent))
    output[1] = np.sqrt(energy / f32(len(recent)))
