"""Decimates the pitch tracker's history to 8 kHz, so that tracking costs the same at every rate.

A causal filter would delay the history against the frame. This filter is centred instead. It treats
future samples as zero, and recomputes the last millisecond in the next frame.
"""

import numpy as np

from evovox.arrays import Floats
from evovox.bandwidth.models.telephone.pitch import NARROWBAND_HOP_SAMPLES
from evovox.jit.buffers import copy_values, shift_left
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32

_FILTER_RADIUS = 8  # in samples at 8 kHz
_OUTPUT_COUNT = NARROWBAND_HOP_SAMPLES + _FILTER_RADIUS  # samples that each frame computes
_KAISER_BETA = 6


def build_decimation_table(frame_size: int, hop_size: int) -> Floats:
    """Build the polyphase filter for `decimate_frame`.

    Args:
        frame_size: The length of an input frame, in grid points.
        hop_size: The length of an input hop, in grid points.

    Returns:
        A 1-D float32 array: the int32 index of each output sample's first tap, then all the taps.
    """
    ratio = hop_size / NARROWBAND_HOP_SAMPLES
    tap_count = 1 if ratio == 1 else int(2 * _FILTER_RADIUS * ratio)
    centres = frame_size - (_OUTPUT_COUNT - np.arange(_OUTPUT_COUNT)) * ratio
    starts = np.minimum(np.rint(centres).astype(np.int32) - tap_count // 2, frame_size - tap_count)
    distances = (starts[:, None] + np.arange(tap_count) - centres[:, None]) / ratio
    window = np.i0(_KAISER_BETA * np.sqrt(np.maximum(1 - (distances / _FILTER_RADIUS) ** 2, 0)))
    taps = np.sinc(distances) * window / np.i0(_KAISER_BETA) / ratio
    return np.concatenate([starts.view(f32), taps.astype(f32).ravel()])


@jit_inline
def decimate_frame(table: Floats, samples: Floats, history: Floats) -> None:
    """Advance the 8 kHz history by one hop.

    Args:
        table: The result of `build_decimation_table`.
        samples: The unwindowed input frame, shape (frame_size,).
        history: The most recent samples at 8 kHz, updated in place.
    """
    starts = table[:_OUTPUT_COUNT].view(np.int32)
    taps = table[_OUTPUT_COUNT:]
    tap_count = len(taps) // _OUTPUT_COUNT
    shift_left(history, NARROWBAND_HOP_SAMPLES)
    output = history[len(history) - _OUTPUT_COUNT :]
    if tap_count == 1:
        copy_values(samples[starts[0] :], output)
        return
    for index in range(_OUTPUT_COUNT):
        inputs = samples[starts[index] :]
        weights = taps[index * tap_count :]
        total = f32(0)
        for i in range(tap_count):
            total += inputs[i] * weights[i]
        output[index] = total
