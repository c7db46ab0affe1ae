"""The detector's compiled loops, and its model packed into their buffers."""

from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np

from evovox.arrays import Array, Floats
from evovox.bandwidth.detector.features import (
    DETECTOR_BAND_EDGES_HZ,
    DETECTOR_FEATURES,
    FEATURE_BINS,
    FEATURE_STATE,
    FRAMES_PER_S,
    compute_detector_features,
    is_speech_frame,
    pack_feature_bins,
)
from evovox.bandwidth.detector.hysteresis import (
    DECISION,
    DETECTOR_OUTPUTS,
    HYSTERESIS_PARAMETERS,
    HYSTERESIS_STATE,
    count_speech_frame,
    update_decision,
)
from evovox.bandwidth.detector.network import (
    FEATURE_COUNT,
    LIVE_NETWORK,
    LIVE_OUTPUT_SCALE,
    OFFLINE_INPUT_COUNT,
    OFFLINE_NETWORK,
    OUTPUT_COUNT,
    DetectorModel,
)
from evovox.bandwidth.runtime.buffers import BufferLayout, make_span_dtype, span_to_slice
from evovox.bandwidth.runtime.sample_io import (
    FLOAT_ARRAY_TYPE,
    INPUT_BYTES_TYPE,
    compile_kernel,
    count_samples,
    read_samples,
)
from evovox.dsp.spectra import compute_rfft
from evovox.dsp.stft import make_hann_window
from evovox.jit.buffers import count_floats, fill_zeros
from evovox.jit.decorators import jit_kernel
from evovox.jit.vector_math import f32
from evovox.nn.packed import get_scratch_size, get_state_size, normalise_features, run_network


class _DetectorConstants(NamedTuple):
    window: Floats
    bins: Floats
    mean: Floats
    scale: Floats
    live_network: Floats
    live_hysteresis: Floats
    offline_network: Floats
    offline_hysteresis: Floats


class _DetectorStateSizes(NamedTuple):
    frame: int
    features: int
    network: int
    hysteresis: int


class _DetectorScratchSizes(NamedTuple):
    spectrum: int
    features: int
    network_workspace: int
    offline_network: int
    backward_hysteresis: int
    outputs: int
    probabilities: int


_OFFSETS = np.dtype(
    [
        ("constants", make_span_dtype(_DetectorConstants)),
        ("state", make_span_dtype(_DetectorStateSizes)),
        ("scratch", make_span_dtype(_DetectorScratchSizes)),
    ]
)


class PackedDetector(BufferLayout):
    """A detector model packed for one sample rate, which any number of channels can share.

    Args:
        model: The networks and their thresholds.
        rate: The sample rate in Hz.
        max_cutoff_hz: Speech counts as band-limited if its upper cutoff is below this.
        input_bandwidth_hz: The limit that the input rate sets to all speech. Speech that is not
            band-limited then gets the most probable cutoff up to this. With 0, it gets none.

    Attributes:
        frame_samples: The length of a frame.
    """

    def __init__(
        self, model: DetectorModel, rate: int, max_cutoff_hz: float, input_bandwidth_hz: float = 0
    ) -> None:
        self.frame_samples = frame_samples = rate // FRAMES_PER_S
        config = model.config
        live_layers = config.build_layers(LIVE_NETWORK)
        offline_layers = config.build_layers(OFFLINE_NETWORK)
        limits_hz = max_cutoff_hz, input_bandwidth_hz
        constants = _DetectorConstants(
            window=make_hann_window(frame_samples),
            bins=pack_feature_bins(rate / frame_samples),
            mean=model.tensors["mean"],
            scale=model.tensors["scale"],
            live_network=model.pack_weights(LIVE_NETWORK),
            live_hysteresis=config.live_hysteresis.pack_parameters(*limits_hz),
            offline_network=model.pack_weights(OFFLINE_NETWORK),
            offline_hysteresis=config.offline_hysteresis.pack_parameters(*limits_hz),
        )
        state_sizes = _DetectorStateSizes(
            frame=frame_samples,
            features=count_floats(FEATURE_STATE),
            network=get_state_size(live_layers),
            hysteresis=count_floats(HYSTERESIS_STATE),
        )
        feature_bin_count = round(DETECTOR_BAND_EDGES_HZ[-1] * frame_samples / rate)
        scratch_sizes = _DetectorScratchSizes(
            spectrum=2 * max(frame_samples // 2 + 1, feature_bin_count),
            features=FEATURE_COUNT,
            network_workspace=max(map(get_scratch_size, (live_layers, offline_layers))),
            offline_network=get_state_size(offline_layers),
            backward_hysteresis=count_floats(HYSTERESIS_STATE),
            outputs=OUTPUT_COUNT,
            probabilities=OUTPUT_COUNT,
        )
        super().__init__(np.zeros(1, _OFFSETS), constants, state_sizes, scratch_sizes)


get_packed_detector = lru_cache(maxsize=16)(PackedDetector)


@jit_kernel
def _run_live_pass(
    offset_records: Array,
    constants: Floats,
    state: Floats,
    scratch: Floats,
    ring_buffer: Floats,
    data: Array,
    is_pcm: bool,
    processed_samples: int,
) -> int:
    """Consume `data` up to the first sample that changes the decision. Return its index, or -1.

    `ring_buffer` receives the offline network's inputs for each frame.
    """
    offsets = offset_records[0]
    frame = state[span_to_slice(offsets.state.frame)]
    window = constants[span_to_slice(offsets.constants.window)]
    spectrum = scratch[span_to_slice(offsets.scratch.spectrum)].view(np.complex64)
    features = scratch[span_to_slice(offsets.scratch.features)]
    outputs = scratch[span_to_slice(offsets.scratch.outputs)]
    frame_index, buffered_samples = divmod(processed_samples, len(frame))
    consumed_samples = 0
    while consumed_samples < count_samples(data, is_pcm):
        destination = frame[buffered_samples:][: count_samples(data, is_pcm) - consumed_samples]
        read_samples(data, is_pcm, consumed_samples, f32(1), destination)
        consumed_samples += len(destination)
        if buffered_samples + len(destination) < len(frame):
            break
        dc_offset = f32(0)
        for i in range(len(frame)):
            dc_offset += frame[i] / f32(len(frame))
        for i in range(len(frame)):
            frame[i] = (frame[i] - dc_offset) * window[i]
        compute_rfft(frame, spectrum[: len(frame) // 2 + 1])
        compute_detector_features(
            constants[span_to_slice(offsets.constants.bins)].view(FEATURE_BINS)[0],
            state[span_to_slice(offsets.state.features)].view(FEATURE_STATE)[0],
            spectrum,
            features.view(DETECTOR_FEATURES)[0],
        )

        row_start = frame_index * OFFLINE_INPUT_COUNT % len(ring_buffer)
        offline_inputs = ring_buffer[row_start:][:OFFLINE_INPUT_COUNT]
        live_inputs = offline_inputs[:FEATURE_COUNT]
        scaled_outputs = offline_inputs[FEATURE_COUNT:]
        mean = constants[span_to_slice(offsets.constants.mean)]
        scale = constants[span_to_slice(offsets.constants.scale)]
        normalise_features(features, mean, scale, live_inputs)
        run_network(
            constants[span_to_slice(offsets.constants.live_network)],
            state[span_to_slice(offsets.state.network)],
            scratch[span_to_slice(offsets.scratch.network_workspace)],
            live_inputs,
            outputs,
        )
        for i in range(OUTPUT_COUNT):
            scaled_outputs[i] = outputs[i] * f32(LIVE_OUTPUT_SCALE)
        hysteresis = state[span_to_slice(offsets.state.hysteresis)].view(HYSTERESIS_STATE)[0]
        parameter_values = constants[span_to_slice(offsets.constants.live_hysteresis)]
        has_changed = update_decision(
            parameter_values.view(HYSTERESIS_PARAMETERS)[0],
            outputs.view(DETECTOR_OUTPUTS)[0],
            scratch[span_to_slice(offsets.scratch.probabilities)],
            hysteresis,
            False,
        )
        if is_speech_frame(features.view(DETECTOR_FEATURES)[0]):
            count_speech_frame(hysteresis)
        if has_changed:
            return consumed_samples - 1
        frame_index += 1
        buffered_samples = 0
    return -1


@jit_kernel
def _run_offline_pass(
    offset_records: Array,
    constants: Floats,
    scratch: Floats,
    inputs: Floats,
    outputs: Floats,
    hysteresis_values: Floats,
    decision_values: Floats,
) -> None:
    """Fill `decision_values` for the first frames of `inputs`, with the rest as look-ahead."""
    offsets = offset_records[0]
    parameter_values = constants[span_to_slice(offsets.constants.offline_hysteresis)]
    parameters = parameter_values.view(HYSTERESIS_PARAMETERS)[0]
    probabilities = scratch[span_to_slice(offsets.scratch.probabilities)]
    network_state = scratch[span_to_slice(offsets.scratch.offline_network)]
    backward_values = scratch[span_to_slice(offsets.scratch.backward_hysteresis)]
    fill_zeros(network_state)
    fill_zeros(backward_values)
    backward_state = backward_values.view(HYSTERESIS_STATE)[0]
    decisions = decision_values.view(DECISION)
    for frame_index in range(len(inputs) // OFFLINE_INPUT_COUNT - 1, -1, -1):
        frame_outputs = outputs[frame_index * OUTPUT_COUNT :][:OUTPUT_COUNT]
        run_network(
            constants[span_to_slice(offsets.constants.offline_network)],
            network_state,
            scratch[span_to_slice(offsets.scratch.network_workspace)],
            inputs[frame_index * OFFLINE_INPUT_COUNT :][:OFFLINE_INPUT_COUNT],
            frame_outputs,
        )
        record = frame_outputs.view(DETECTOR_OUTPUTS)[0]
        update_decision(parameters, record, probabilities, backward_state, False)
        if frame_index < len(decisions):
            # A temporary flag, which the forward loop reads and overwrites.
            decisions[frame_index].upper_hz = backward_state.is_band_limited
    forward_state = hysteresis_values.view(HYSTERESIS_STATE)[0]
    for frame_index in range(len(decisions)):
        record = outputs[frame_index * OUTPUT_COUNT :][:OUTPUT_COUNT].view(DETECTOR_OUTPUTS)[0]
        is_confirmed_later = decisions[frame_index].upper_hz > 0
        update_decision(parameters, record, probabilities, forward_state, is_confirmed_later)
        decisions[frame_index] = forward_state.decision


def load_live_kernel() -> Any:
    """Compile the live pass, or load it from the cache."""
    array_types = numba.from_dtype(_OFFSETS)[::1], *[FLOAT_ARRAY_TYPE] * 4, INPUT_BYTES_TYPE
    return compile_kernel(_run_live_pass, (*array_types, numba.boolean, numba.int64))


def load_offline_kernel() -> Any:
    """Compile the offline pass, or load it from the cache."""
    array_types = numba.from_dtype(_OFFSETS)[::1], *[FLOAT_ARRAY_TYPE] * 6
    return compile_kernel(_run_offline_pass, array_types)
