"""The streaming loop: the thesis' online subsystem (4.3), inside a weighted overlap-add."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from evovox.arrays import Array, Complexes, Floats
from evovox.bandwidth.models.telephone.music_detection import MUSIC_STATE, has_music_ended
from evovox.bandwidth.runtime.buffers import span_to_slice
from evovox.bandwidth.runtime.packed_model import LAST_CUTOFF, BufferOffsets
from evovox.bandwidth.runtime.sample_io import count_samples, read_samples, write_samples
from evovox.bandwidth.runtime.synthesis import (
    pass_through_hop,
    synthesise_at_input_rate,
    synthesise_resampled,
)
from evovox.dsp.spectra import compute_rfft, scale_complex
from evovox.jit.buffers import copy_values, fill_zeros, get_tail, shift_left
from evovox.jit.decorators import jit_inline, jit_inline_ir, jit_kernel
from evovox.jit.vector_math import f32

_MAX_RELATIVE_CUTOFF_CHANGE = f32(0.15)  # a larger change indicates another speaker
_MAX_BYPASSED_FRAMES = f32(150)  # after these, even the same cutoff may be another speaker's

FRAME_PARAMETERS = np.dtype(
    [
        ("strength", f32),
        ("cutoff_hz", f32),
        ("fills_low_band", np.int32),
        ("replaces_high_band", np.int32),
        ("disables_frame_skipping", np.int32),
        ("lead_points", np.int32),
    ]
)


class FrameParameters(Protocol):
    """A FRAME_PARAMETERS record: the settings for all frames of one packet."""

    strength: np.float32  # the amplitude gain of the added spectrum
    cutoff_hz: np.float32  # 0 bypasses the model
    fills_low_band: int
    replaces_high_band: int  # whether the input above the cutoff is removed
    disables_frame_skipping: int  # training needs the features of every frame
    # If not 0, each hop is output as soon as its frame is complete, this many grid points early.
    lead_points: int


Pipeline = Callable[[BufferOffsets, Floats, Floats, Floats, FrameParameters, int], None]


def build_stream_kernel(run_pipeline: Pipeline) -> Any:
    """Build the streaming kernel of one model family.

    Args:
        run_pipeline: The compiled function that computes a frame's added spectrum from the offset
            table, the constants, the state, the scratch buffer, the parameters and the frame index.

    Returns:
        A Numba dispatcher that is not compiled yet.
    """

    @jit_kernel
    def process_packet(
        offset_records: Array,
        constants: Floats,
        state: Floats,
        scratch: Floats,
        parameter_floats: Floats,
        input_bytes: Array,
        output_bytes: Array,
        is_pcm: bool,
        position: int,
    ) -> None:
        """Expand the samples that follow the stream's first `position`, and fill `output_bytes`."""
        offsets: BufferOffsets = offset_records[0]
        parameters: FrameParameters = parameter_floats.view(FRAME_PARAMETERS)[0]
        input_hop = offsets.input.hop_points
        input_stride = offsets.input.stride
        output_hop = offsets.output.hop_points
        output_stride = offsets.output.stride
        history = state[span_to_slice(offsets.state.history)]
        overlap = state[span_to_slice(offsets.state.overlap)]
        current_hop = get_tail(history, input_hop)
        # `write_point` indexes `current_hop`, and `read_point` indexes `overlap`.
        frame_index, write_point = divmod(position * input_stride, input_hop)
        lead_points = parameters.lead_points
        consumed_points = frame_index * input_hop if lead_points else position * input_stride
        read_point = (
            _to_output_point(offsets, consumed_points) + lead_points - frame_index * output_hop
        )
        input_count = count_samples(input_bytes, is_pcm)
        output_count = count_samples(output_bytes, is_pcm)
        input_index = 0
        output_index = 0
        while input_index < input_count or output_index < output_count:
            destination = current_hop[write_point::input_stride][: input_count - input_index]
            if input_stride == 1:  # only a slice that is known to be contiguous is vectorised
                contiguous = current_hop[write_point:][: len(destination)]
                read_samples(input_bytes, is_pcm, input_index, f32(1), contiguous)
            else:
                read_samples(input_bytes, is_pcm, input_index, f32(input_stride), destination)
            input_index += len(destination)
            write_point += len(destination) * input_stride

            stop_point = -(-min(write_point, input_hop) * output_hop // input_hop)
            if lead_points and write_point < input_hop:
                stop_point = lead_points
            available = overlap[read_point:stop_point:output_stride]
            if output_stride == 1:
                write_samples(overlap[read_point:stop_point], output_bytes, is_pcm, output_index)
            else:
                write_samples(available, output_bytes, is_pcm, output_index)
            output_index += len(available)
            read_point += len(available) * output_stride
            if write_point < input_hop:
                break

            is_expanding = parameters.cutoff_hz > 0
            _reset_on_speaker_change(offsets, state, parameters.cutoff_hz)
            if is_expanding or offsets.is_resampling:
                _analyse_frame(offsets, constants, history, scratch)
                if is_expanding:
                    run_pipeline(offsets, constants, state, scratch, parameters, frame_index)
                _synthesise_frame(offsets, constants, state, scratch, parameters)
            else:
                pass_through_hop(offsets, state)
            shift_left(history, input_hop)
            frame_index += 1
            write_point -= input_hop
            read_point -= output_hop

    return process_packet


@jit_inline
def _to_output_point(offsets: BufferOffsets, input_point: int) -> int:
    """Return the grid point of the first output sample at or after the time of `input_point`."""
    output = offsets.output
    divisor = offsets.input.hop_points * output.stride
    return -(-input_point * output.hop_points // divisor) * output.stride


@jit_inline
def _reset_on_speaker_change(offsets: BufferOffsets, state: Floats, cutoff_hz: np.float32) -> None:
    """Clear the stages' state after music or another speaker, which would bias the features."""
    last = state[span_to_slice(offsets.state.last_cutoff)].view(LAST_CUTOFF)[0]
    if cutoff_hz == 0:
        last.bypassed_frames = min(last.bypassed_frames + f32(1), _MAX_BYPASSED_FRAMES)
        return
    has_changed = abs(cutoff_hz - last.cutoff_hz) > _MAX_RELATIVE_CUTOFF_CHANGE * last.cutoff_hz
    music = state[span_to_slice(offsets.state.music)].view(MUSIC_STATE)[0]
    if has_changed or last.bypassed_frames == _MAX_BYPASSED_FRAMES or has_music_ended(music):
        fill_zeros(state[offsets.state.last_cutoff[0] :])
    last.cutoff_hz = cutoff_hz
    last.bypassed_frames = 0


@jit_inline
def _analyse_frame(
    offsets: BufferOffsets, constants: Floats, history: Floats, scratch: Floats
) -> None:
    window = constants[span_to_slice(offsets.constants.window)]
    samples = get_tail(history, len(window))
    frame = scratch[span_to_slice(offsets.scratch.frame)]
    spectrum = scratch[span_to_slice(offsets.scratch.spectrum)].view(np.complex64)
    for i in range(len(window)):
        frame[i] = samples[i] * window[i]
    compute_rfft(frame, spectrum)
    _remove_dc_offset(
        spectrum,
        constants[span_to_slice(offsets.constants.dc_response)].view(np.complex64),
        scratch[span_to_slice(offsets.scratch.input_spectrum)].view(np.complex64),
    )
    fill_zeros(scratch[span_to_slice(offsets.scratch.added_spectrum)])


@jit_inline
def _remove_dc_offset(spectrum: Complexes, dc_response: Complexes, output: Complexes) -> None:
    copy_values(spectrum, output)
    dc_offset = spectrum[0].real
    for k in range(len(dc_response)):
        output[k] -= scale_complex(dc_response[k], dc_offset)


@jit_inline_ir
def _synthesise_frame(
    offsets: BufferOffsets,
    constants: Floats,
    state: Floats,
    scratch: Floats,
    parameters: FrameParameters,
) -> None:
    added_floats = scratch[span_to_slice(offsets.scratch.added_spectrum)]
    strength = parameters.strength
    for i in range(len(added_floats)):
        added_floats[i] *= strength
    added_spectrum = added_floats.view(np.complex64)
    spectrum = scratch[span_to_slice(offsets.scratch.spectrum)].view(np.complex64)
    passband = spectrum[: offsets.passband_bin_count]
    if offsets.has_nyquist_bin:  # it counts once in the input spectrum, and twice in the output's
        passband[len(passband) - 1] *= f32(0.5)
    if parameters.replaces_high_band:
        first_bin = int(parameters.cutoff_hz / offsets.bin_hz) + 1
        artefacts = passband[first_bin:]
        high_band = added_spectrum[first_bin:]
        for k in range(len(artefacts)):
            high_band[k] -= artefacts[k]
    if offsets.is_resampling:
        synthesise_resampled(offsets, constants, state, scratch, passband, added_spectrum)
    else:
        synthesise_at_input_rate(offsets, constants, state, scratch, added_spectrum)
