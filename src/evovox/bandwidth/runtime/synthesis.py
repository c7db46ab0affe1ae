"""Overlap-add synthesis of the input and the added spectrum.

Each public function shifts out the hop of the `overlap` region that has been output, and adds one
frame. The region's first hop is then final. `offsets`, `constants`, `state` and `scratch` are the
kernel's arguments.
"""

from evovox.arrays import Complexes, Floats
from evovox.bandwidth.runtime import limiter
from evovox.bandwidth.runtime.buffers import span_to_slice
from evovox.bandwidth.runtime.packed_model import BufferOffsets
from evovox.dsp.spectra import compute_irfft
from evovox.jit.buffers import get_tail, shift_left
from evovox.jit.decorators import jit_inline, jit_inline_ir
from evovox.jit.vector_math import f32


@jit_inline_ir
def synthesise_resampled(
    offsets: BufferOffsets,
    constants: Floats,
    state: Floats,
    scratch: Floats,
    passband: Complexes,
    added_spectrum: Complexes,
) -> None:
    """Add the input's `passband` to `added_spectrum`, and resample both with one inverse FFT."""
    window = constants[span_to_slice(offsets.constants.output_window)]
    frame = scratch[span_to_slice(offsets.scratch.output_frame)]
    for k in range(len(passband)):
        added_spectrum[k] += passband[k]
    compute_irfft(added_spectrum, frame)
    if limiter.is_above_ceiling(frame, window):
        samples = _get_input_frame(offsets, state)
        full_scale = f32(offsets.input.stride)
        if limiter.is_normalised(samples, full_scale):
            resampled_frame = scratch[span_to_slice(offsets.scratch.resampled_frame)]
            compute_irfft(passband, resampled_frame)
            limiter.limit_mixed_frame(resampled_frame, frame, window)
            if not limiter.is_clipped(samples, full_scale):
                limiter.attenuate_peaks(frame, window)
    overlap = state[span_to_slice(offsets.state.overlap)]
    shift_left(overlap, offsets.output.hop_points)
    _add_windowed_frame(frame, window, overlap)


@jit_inline_ir
def synthesise_at_input_rate(
    offsets: BufferOffsets,
    constants: Floats,
    state: Floats,
    scratch: Floats,
    added_spectrum: Complexes,
) -> None:
    """Pass the input samples through unchanged, and overlap-add only `added_spectrum`."""
    window = constants[span_to_slice(offsets.constants.output_window)]
    frame = scratch[span_to_slice(offsets.scratch.output_frame)]
    compute_irfft(added_spectrum, frame)
    limiter.limit_added_frame(_get_input_frame(offsets, state), frame, window)
    pass_through_hop(offsets, state)
    _add_windowed_frame(frame, window, state[span_to_slice(offsets.state.overlap)])


@jit_inline
def pass_through_hop(offsets: BufferOffsets, state: Floats) -> None:
    """Add the oldest hop of the input frame to the output, at equal input and output rates."""
    samples = _get_input_frame(offsets, state)
    overlap = state[span_to_slice(offsets.state.overlap)]
    shift_left(overlap, offsets.output.hop_points)
    for i in range(offsets.output.hop_points):
        overlap[i] += samples[i]


@jit_inline_ir
def _get_input_frame(offsets: BufferOffsets, state: Floats) -> Floats:
    return get_tail(state[span_to_slice(offsets.state.history)], offsets.input.frame_points)


@jit_inline
def _add_windowed_frame(frame: Floats, window: Floats, overlap: Floats) -> None:
    for i in range(len(frame)):
        overlap[i] += frame[i] * window[i]
