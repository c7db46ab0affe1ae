"""Each model family's pipeline from a frame's spectrum to the spectrum that is added to it.

The stages are features, gain network, excitation and shaping. Each family has its own kernel, which
is compiled when one of its models is first used.
"""

from typing import Any

import numpy as np

from evovox.arrays import Complexes, Floats
from evovox.bandwidth.models.config import ModelFamily
from evovox.bandwidth.models.fullband.decimation import decimate_frame
from evovox.bandwidth.models.fullband.droop import compensate_droop
from evovox.bandwidth.models.fullband.excitation import (
    EXCITATION_CONTROLS,
    EXCITATION_TABLES,
    EXCITATION_WORKSPACE,
    generate_mixed_excitation,
)
from evovox.bandwidth.models.fullband.features import (
    FULLBAND_BINS,
    FULLBAND_FEATURES,
    FULLBAND_STATE,
    compute_upper_features,
)
from evovox.bandwidth.models.fullband.frame_skipping import (
    FRAME_SKIPPING_STATE,
    is_frame_skipped,
    update_skip_phase,
    update_stationarity,
)
from evovox.bandwidth.models.shaping import add_shaped_excitation
from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ
from evovox.bandwidth.models.telephone.excitation import (
    SOURCE_BINS,
    apply_crossover,
    replicate_source_band,
)
from evovox.bandwidth.models.telephone.features import (
    BAND_BINS,
    BAND_FEATURES,
    BAND_STATE,
    compute_band_features,
)
from evovox.bandwidth.models.telephone.low_band import (
    LOW_BAND_BIN_COUNT,
    LOW_BAND_STATE,
    copy_residual_low_band,
    generate_low_band,
)
from evovox.bandwidth.models.telephone.music_detection import MUSIC_STATE, update_music_state
from evovox.bandwidth.models.telephone.pitch import (
    NARROWBAND_HOP_SAMPLES,
    PITCH_STATE,
    PitchState,
    get_pitch_history_size,
    track_pitch,
)
from evovox.bandwidth.models.thesis.classical import (
    CLASSICAL_FEATURES_VARIANT,
    GAUSSIAN_MIXTURE_VARIANT,
    compute_envelope_features,
    run_gaussian_mixture,
)
from evovox.bandwidth.models.thesis.evolved_network import run_graph_network
from evovox.bandwidth.models.thesis.features import compute_thesis_features
from evovox.bandwidth.models.thesis.spectral_features import (
    SPECTRAL_FEATURES_VARIANT,
    compute_spectral_features,
)
from evovox.bandwidth.models.thesis.spline_network import SPLINE_NETWORK_VARIANT, run_spline_network
from evovox.bandwidth.models.thesis.transforms import generate_classical_excitation
from evovox.bandwidth.runtime.buffers import span_to_slice
from evovox.bandwidth.runtime.loop import FrameParameters, build_stream_kernel
from evovox.bandwidth.runtime.packed_model import BufferOffsets
from evovox.jit.buffers import count_floats, fill_zeros, get_tail
from evovox.jit.decorators import jit_inline, jit_inline_ir
from evovox.jit.vector_math import f32
from evovox.nn.packed import normalise_features, run_network

_EXCITATION_CONTROL_COUNT = count_floats(EXCITATION_CONTROLS)
_MAX_NOISE_ONLY_LEVEL = f32(-9.2)  # 40 dB below the recent peak, the excitation has no harmonics


@jit_inline
def _run_fullband_pipeline(
    offsets: BufferOffsets,
    constants: Floats,
    state: Floats,
    scratch: Floats,
    parameters: FrameParameters,
    frame_index: int,
) -> None:
    spectrum = scratch[span_to_slice(offsets.scratch.input_spectrum)].view(np.complex64)
    limit_bin = offsets.narrowband_limit_bin
    # The offset is even, so that frames stay coherent. The network infers a cutoff below 4 kHz.
    cutoff_offset = 0
    if parameters.cutoff_hz > NARROWBAND_LIMIT_HZ:
        last_bin = min(int(parameters.cutoff_hz / offsets.bin_hz), len(spectrum) - 1)
        cutoff_offset = (last_bin - limit_bin) // 2 * 2
    cutoff_bin = limit_bin + cutoff_offset
    if parameters.replaces_high_band and not cutoff_offset and len(spectrum) > 2 * limit_bin:
        compensate_droop(state[span_to_slice(offsets.state.droop)], spectrum, limit_bin)

    decimate_frame(
        constants[span_to_slice(offsets.constants.decimation)],
        get_tail(state[span_to_slice(offsets.state.history)], offsets.input.frame_points),
        state[span_to_slice(offsets.state.narrowband_history)],
    )
    skipping = state[span_to_slice(offsets.state.frame_skipping)].view(FRAME_SKIPPING_STATE)[0]
    if not parameters.disables_frame_skipping:
        update_stationarity(skipping, spectrum[:cutoff_bin])
    is_pause: bool | np.bool_ = True
    relative_level = f32(0)
    runs_network = not is_frame_skipped(skipping)
    if runs_network:
        relative_level = _predict_fullband_controls(
            offsets, constants, state, scratch, spectrum, cutoff_offset
        )
        update_skip_phase(skipping, relative_level, _get_pitch_state(offsets, state).periodicity)
        is_pause = relative_level <= _MAX_NOISE_ONLY_LEVEL or skipping.skip_phase > 0

    controls = state[span_to_slice(offsets.state.controls)][offsets.shaping_control_count :]
    scratch[span_to_slice(offsets.scratch.excitation_level)][0] = generate_mixed_excitation(
        constants[span_to_slice(offsets.constants.excitation)].view(EXCITATION_TABLES)[0],
        scratch[span_to_slice(offsets.scratch.excitation_workspace)].view(EXCITATION_WORKSPACE)[0],
        controls[:_EXCITATION_CONTROL_COUNT].view(EXCITATION_CONTROLS)[0],
        spectrum,
        cutoff_offset,
        is_pause,
        frame_index,
        _get_high_band_excitation(offsets, scratch),
    )
    _excite_low_band(offsets, state, scratch, parameters, skipping.skip_phase == 0)

    _shape_excitation(offsets, constants, state, scratch)
    if runs_network:
        _detect_music(offsets, state, scratch, relative_level)
    if cutoff_offset:
        added_spectrum = scratch[span_to_slice(offsets.scratch.added_spectrum)].view(np.complex64)
        apply_crossover(spectrum, cutoff_bin, limit_bin // 2, added_spectrum)


@jit_inline_ir
def _predict_fullband_controls(
    offsets: BufferOffsets,
    constants: Floats,
    state: Floats,
    scratch: Floats,
    spectrum: Complexes,
    cutoff_offset: int,
) -> np.float32:
    """Update the controls in `state`, and return the frame's level relative to the recent peak."""
    history = state[span_to_slice(offsets.state.narrowband_history)]
    pitch = _update_pitch(offsets, constants, state, scratch, history, NARROWBAND_HOP_SAMPLES)
    bins = constants[span_to_slice(offsets.constants.features)].view(FULLBAND_BINS)[0]
    statistics = state[span_to_slice(offsets.state.features)].view(FULLBAND_STATE)[0]
    fill_zeros(scratch[span_to_slice(offsets.scratch.features)])
    features = scratch[span_to_slice(offsets.scratch.features)].view(FULLBAND_FEATURES)[0]
    compute_band_features(bins.narrow, statistics.narrow, spectrum, pitch, features.narrow)
    if cutoff_offset:
        passband = spectrum[: offsets.narrowband_limit_bin + cutoff_offset]
        compute_upper_features(
            bins.upper, statistics.upper, statistics.narrow, passband, features.upper
        )
    _run_gru_network(offsets, constants, state, scratch)
    return features.narrow.relative_level


@jit_inline
def _run_telephone_pipeline(
    offsets: BufferOffsets,
    constants: Floats,
    state: Floats,
    scratch: Floats,
    parameters: FrameParameters,
    frame_index: int,
) -> None:
    spectrum = scratch[span_to_slice(offsets.scratch.input_spectrum)].view(np.complex64)
    hop_size = offsets.input.hop_points
    history = get_tail(
        state[span_to_slice(offsets.state.history)], get_pitch_history_size(hop_size)
    )
    pitch = _update_pitch(offsets, constants, state, scratch, history, hop_size)
    features = scratch[span_to_slice(offsets.scratch.features)].view(BAND_FEATURES)[0]
    compute_band_features(
        constants[span_to_slice(offsets.constants.features)].view(BAND_BINS)[0],
        state[span_to_slice(offsets.state.features)].view(BAND_STATE)[0],
        spectrum,
        pitch,
        features,
    )
    _run_gru_network(offsets, constants, state, scratch)
    replicate_source_band(
        constants[span_to_slice(offsets.constants.excitation)].view(SOURCE_BINS)[0],
        scratch[span_to_slice(offsets.scratch.excitation_workspace)],
        spectrum,
        _get_high_band_excitation(offsets, scratch),
    )
    _excite_low_band(offsets, state, scratch, parameters, True)
    _shape_excitation(offsets, constants, state, scratch)
    _detect_music(offsets, state, scratch, features.relative_level)


@jit_inline
def _run_thesis_pipeline(
    offsets: BufferOffsets,
    constants: Floats,
    state: Floats,
    scratch: Floats,
    parameters: FrameParameters,
    frame_index: int,
) -> None:
    input_spectrum = scratch[span_to_slice(offsets.scratch.input_spectrum)].view(np.complex64)
    spectrum = input_spectrum[: offsets.narrowband_limit_bin + 1]
    bins = constants[span_to_slice(offsets.constants.features)]
    feature_state = state[span_to_slice(offsets.state.features)]
    frame = scratch[span_to_slice(offsets.scratch.feature_workspace)]
    features = scratch[span_to_slice(offsets.scratch.features)]
    compute_thesis_features(bins, feature_state, frame, spectrum, features)
    if offsets.feature_variant in (CLASSICAL_FEATURES_VARIANT, SPECTRAL_FEATURES_VARIANT):
        compute_envelope_features(bins, frame, spectrum, features)
    if offsets.feature_variant == SPECTRAL_FEATURES_VARIANT:
        compute_spectral_features(feature_state, frame, spectrum, features)

    inputs = _compute_network_inputs(offsets, constants, scratch)
    weights = constants[span_to_slice(offsets.constants.gain_network)]
    network_state = state[span_to_slice(offsets.state.gain_network)]
    network_workspace = scratch[span_to_slice(offsets.scratch.network_workspace)]
    controls = state[span_to_slice(offsets.state.controls)]
    if offsets.network_variant == GAUSSIAN_MIXTURE_VARIANT:
        run_gaussian_mixture(weights, network_state, network_workspace, inputs, controls)
    elif offsets.network_variant == SPLINE_NETWORK_VARIANT:
        run_spline_network(weights, network_workspace, inputs, controls)
    else:
        run_graph_network(weights, network_state, inputs, controls)

    excitation = scratch[span_to_slice(offsets.scratch.excitation)].view(np.complex64)
    workspace = scratch[span_to_slice(offsets.scratch.excitation_workspace)]
    generate_classical_excitation(offsets.excitation_variant, workspace, spectrum, excitation)
    _shape_excitation(offsets, constants, state, scratch)


@jit_inline_ir
def _get_pitch_state(offsets: BufferOffsets, state: Floats) -> PitchState:
    return state[span_to_slice(offsets.state.pitch)].view(PITCH_STATE)[0]


@jit_inline_ir
def _update_pitch(
    offsets: BufferOffsets,
    constants: Floats,
    state: Floats,
    scratch: Floats,
    history: Floats,
    hop_size: int,
) -> PitchState:
    pitch = _get_pitch_state(offsets, state)
    tables = constants[span_to_slice(offsets.constants.pitch)]
    workspace = scratch[span_to_slice(offsets.scratch.pitch_workspace)]
    track_pitch(tables, workspace, history, hop_size, pitch)
    return pitch


@jit_inline_ir
def _compute_network_inputs(offsets: BufferOffsets, constants: Floats, scratch: Floats) -> Floats:
    """Normalise the features (thesis eq. 4.12)."""
    inputs = scratch[span_to_slice(offsets.scratch.inputs)]
    mean = constants[span_to_slice(offsets.constants.feature_mean)]
    scale = constants[span_to_slice(offsets.constants.feature_scale)]
    normalise_features(scratch[span_to_slice(offsets.scratch.features)], mean, scale, inputs)
    return inputs


@jit_inline_ir
def _run_gru_network(
    offsets: BufferOffsets, constants: Floats, state: Floats, scratch: Floats
) -> None:
    run_network(
        constants[span_to_slice(offsets.constants.gain_network)],
        state[span_to_slice(offsets.state.gain_network)],
        scratch[span_to_slice(offsets.scratch.network_workspace)],
        _compute_network_inputs(offsets, constants, scratch),
        state[span_to_slice(offsets.state.controls)],
    )


@jit_inline_ir
def _get_high_band_excitation(offsets: BufferOffsets, scratch: Floats) -> Complexes:
    excitation = scratch[span_to_slice(offsets.scratch.excitation)].view(np.complex64)
    return excitation[: len(excitation) - LOW_BAND_BIN_COUNT]


@jit_inline_ir
def _excite_low_band(
    offsets: BufferOffsets,
    state: Floats,
    scratch: Floats,
    parameters: FrameParameters,
    has_pitch: bool,
) -> None:
    excitation = scratch[span_to_slice(offsets.scratch.excitation)].view(np.complex64)
    low_band = excitation[len(excitation) - LOW_BAND_BIN_COUNT :]
    spectrum = scratch[span_to_slice(offsets.scratch.input_spectrum)].view(np.complex64)
    if not parameters.fills_low_band:
        fill_zeros(low_band)
    elif has_pitch:
        low_band_state = state[span_to_slice(offsets.state.low_band)].view(LOW_BAND_STATE)[0]
        generate_low_band(low_band_state, spectrum, _get_pitch_state(offsets, state), low_band)
    else:
        copy_residual_low_band(spectrum, low_band)


@jit_inline_ir
def _shape_excitation(
    offsets: BufferOffsets, constants: Floats, state: Floats, scratch: Floats
) -> None:
    add_shaped_excitation(
        constants[span_to_slice(offsets.constants.gain_curves)],
        constants[span_to_slice(offsets.constants.output_bins)].view(np.int32),
        state[span_to_slice(offsets.state.controls)],
        scratch[span_to_slice(offsets.scratch.gains)],
        scratch[span_to_slice(offsets.scratch.excitation)].view(np.complex64),
        scratch[span_to_slice(offsets.scratch.added_spectrum)].view(np.complex64),
    )


@jit_inline_ir
def _detect_music(
    offsets: BufferOffsets, state: Floats, scratch: Floats, relative_level: np.float32
) -> None:
    bin_count = len(scratch[span_to_slice(offsets.scratch.excitation)].view(np.complex64))
    music = state[span_to_slice(offsets.state.music)].view(MUSIC_STATE)[0]
    gains = scratch[span_to_slice(offsets.scratch.gains)][:bin_count]
    update_music_state(music, gains, _get_pitch_state(offsets, state), relative_level)


STREAM_KERNELS: dict[ModelFamily, Any] = {
    "fullband": build_stream_kernel(_run_fullband_pipeline),
    "telephone": build_stream_kernel(_run_telephone_pipeline),
    "thesis": build_stream_kernel(_run_thesis_pipeline),
}
