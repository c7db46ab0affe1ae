"""Prevents the added bands from clipping a loud signal.

Two frames overlap at each sample. If each frame stays below its `_get_headroom_fraction` of the
headroom, their windowed sum stays within that headroom.
"""

import numpy as np

from evovox.arrays import Floats
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32

_CEILING = f32(0.999)
_MAX_NORMALISED_MAGNITUDE = f32(1.5)  # larger floats are on another scale, and are not limited
_DIP_RADII_PER_FRAME = 60  # a gain dip extends a third of a millisecond to each side
_WINDOW_FLOOR = f32(0.3)  # where the window is lower, the adjacent frame carries the signal
_MAX_FRACTION_SUM = f32(1 + _WINDOW_FLOOR**2 / 4)  # of two windowed frames, before normalisation


@jit_inline
def _get_headroom_fraction(window_value: np.float32) -> np.float32:
    return max(window_value, _WINDOW_FLOOR) * (f32(1) / _MAX_FRACTION_SUM)


@jit_inline
def is_above_ceiling(frame: Floats, window: Floats) -> bool:
    """Return whether `frame` could clip after it is multiplied by `window` and overlap-added."""
    excess_count = 0
    for i in range(len(frame)):
        excess_count += abs(frame[i]) > _CEILING * _get_headroom_fraction(window[i])
    return excess_count > 0


@jit_inline
def is_normalised(samples: Floats, full_scale: np.float32) -> bool:
    """Return whether `samples` are small enough for `full_scale` to be their clipping level."""
    return _count_at_or_above(samples, _MAX_NORMALISED_MAGNITUDE * full_scale) == 0


@jit_inline
def is_clipped(samples: Floats, full_scale: np.float32) -> bool:
    """Return whether more than one of `samples` is already at `full_scale`."""
    return _count_at_or_above(samples, _CEILING * full_scale) > 1


@jit_inline
def _count_at_or_above(samples: Floats, threshold: np.float32) -> int:
    count = 0
    for i in range(len(samples)):
        count += abs(samples[i]) >= threshold
    return count


@jit_inline
def limit_mixed_frame(input_frame: Floats, mixed_frame: Floats, window: Floats) -> None:
    """Attenuate the added component of a frame until the frame is below the ceiling.

    Args:
        input_frame: The resampled input frame, shape (frame_points,).
        mixed_frame: Its sum with the added component, updated in place.
        window: The synthesis window, which has not been applied yet.
    """
    gain = f32(1)
    for i in range(len(mixed_frame)):
        limit = _CEILING * _get_headroom_fraction(window[i])
        addition = mixed_frame[i] - input_frame[i]
        if abs(mixed_frame[i]) > limit and addition * mixed_frame[i] > 0:
            headroom = limit - (input_frame[i] if addition > 0 else -input_frame[i])
            gain = min(gain, max(headroom, f32(0)) / abs(addition))
    for i in range(len(mixed_frame)):
        mixed_frame[i] = input_frame[i] + gain * (mixed_frame[i] - input_frame[i])


@jit_inline
def attenuate_peaks(frame: Floats, window: Floats) -> None:
    """Remove the inter-sample peaks that resampling exposes, with a short, smooth gain dip each.

    Args:
        frame: The output frame, shape (frame_points,), updated in place.
        window: The synthesis window, which has not been applied yet.
    """
    radius = max(len(frame) // _DIP_RADII_PER_FRAME, 2)
    for peak in range(len(frame)):
        limit = _CEILING * _get_headroom_fraction(window[peak])
        if abs(frame[peak]) > limit:
            reduction = f32(1) - limit / abs(frame[peak])
            for i in range(max(peak - radius, 0), min(peak + radius, len(frame))):
                parabola = f32(1) - (f32(i - peak) / f32(radius)) ** 2
                frame[i] *= f32(1) - reduction * parabola * parabola


@jit_inline
def limit_added_frame(samples: Floats, added_frame: Floats, window: Floats) -> None:
    """Attenuate a frame until it can be added to the input without clipping.

    Args:
        samples: The unwindowed input samples, shape (frame_points,).
        added_frame: The added component, updated in place.
        window: The synthesis window, which has not been applied yet.
    """
    excess_count = 0
    for i in range(len(added_frame)):
        excess_count += abs(added_frame[i]) > _get_headroom(samples[i], added_frame[i], window[i])
    if not excess_count or not is_normalised(samples, f32(1)):
        return
    gain = f32(1)
    for i in range(len(added_frame)):
        headroom = _get_headroom(samples[i], added_frame[i], window[i])
        if abs(added_frame[i]) > headroom:
            gain = min(gain, headroom / abs(added_frame[i]))
    for i in range(len(added_frame)):
        added_frame[i] *= gain


@jit_inline
def _get_headroom(sample: np.float32, addition: np.float32, window_value: np.float32) -> np.float32:
    headroom = max(_CEILING - (sample if addition > 0 else -sample), f32(0))
    return headroom * _get_headroom_fraction(window_value)
