"""A model packed into the buffers that its kernel reads, for one pair of sample rates."""

from dataclasses import astuple, fields
from math import ceil
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from evovox.arrays import Floats, Ints, Tensors
from evovox.bandwidth.models.config import ModelConfig
from evovox.bandwidth.models.fullband.decimation import build_decimation_table
from evovox.bandwidth.models.fullband.droop import DROOP_STATE
from evovox.bandwidth.models.fullband.frame_skipping import FRAME_SKIPPING_STATE
from evovox.bandwidth.models.stages import FrequencyGrid
from evovox.bandwidth.models.telephone import pitch
from evovox.bandwidth.models.telephone.music_detection import MUSIC_STATE
from evovox.bandwidth.runtime.buffers import BufferLayout, make_span_dtype
from evovox.bandwidth.runtime.framing import FrameGeometry, Framing, find_framing
from evovox.dsp.spectra import make_frame_window
from evovox.errors import InputError
from evovox.jit.buffers import count_floats
from evovox.jit.vector_math import f32
from evovox.nn.dense import pack_dense, pad_to_lanes

LAST_CUTOFF = np.dtype([("cutoff_hz", f32), ("bypassed_frames", f32)])
HISTORY_S = 0.04  # of input, for the pitch tracker and for packet loss concealment
_EMPTY = np.zeros(0, f32)

_T = TypeVar("_T")


class ModelConstants(NamedTuple, Generic[_T]):
    """The values, or the span, of each region of the constants buffer."""

    window: _T
    output_window: _T
    dc_response: _T  # the spectrum of a windowed constant, with 1 in bin 0
    decimation: _T
    pitch: _T
    features: _T
    feature_mean: _T
    feature_scale: _T
    gain_network: _T
    excitation: _T
    gain_curves: _T
    output_bins: _T


class StateRegions(NamedTuple, Generic[_T]):
    """The size, or the span, of each region of a stream's state buffer."""

    history: _T
    overlap: _T
    # This region and all that follow it are cleared when the speaker changes.
    last_cutoff: _T
    music: _T
    droop: _T
    narrowband_history: _T
    pitch: _T
    features: _T
    gain_network: _T
    controls: _T
    frame_skipping: _T
    low_band: _T


class ScratchRegions(NamedTuple, Generic[_T]):
    """The size, or the span, of each region of a thread's scratch buffer."""

    frame: _T
    output_frame: _T
    resampled_frame: _T
    spectrum: _T
    input_spectrum: _T  # `spectrum` without its DC offset, which the stages read
    added_spectrum: _T
    pitch_workspace: _T
    feature_workspace: _T
    network_workspace: _T
    excitation_workspace: _T
    features: _T
    inputs: _T  # the normalised features
    excitation_level: _T  # of the fullband model's high band, for training
    excitation: _T
    gains: _T


ScratchSizes = ScratchRegions[int]

_GEOMETRY = np.dtype([(field.name, np.int32) for field in fields(FrameGeometry)])
BUFFER_OFFSETS = np.dtype(
    [
        ("input", _GEOMETRY),
        ("output", _GEOMETRY),
        ("is_resampling", np.int32),
        ("bin_hz", f32),
        ("narrowband_limit_bin", np.int32),
        ("shaping_control_count", np.int32),
        ("passband_bin_count", np.int32),
        ("has_nyquist_bin", np.int32),
        ("feature_variant", np.int32),
        ("network_variant", np.int32),
        ("excitation_variant", np.int32),
        ("constants", make_span_dtype(ModelConstants)),
        ("state", make_span_dtype(StateRegions)),
        ("scratch", make_span_dtype(ScratchRegions)),
    ]
)


class BufferOffsets(Protocol):
    """A BUFFER_OFFSETS record, as compiled code accesses it."""

    input: FrameGeometry
    output: FrameGeometry
    is_resampling: int
    bin_hz: np.float32
    narrowband_limit_bin: int
    shaping_control_count: int
    passband_bin_count: int  # the input bins that reach the output
    has_nyquist_bin: int  # whether the last of them is the Nyquist bin of an upsampled input
    feature_variant: int
    network_variant: int
    excitation_variant: int
    constants: ModelConstants[Ints]
    state: StateRegions[Ints]
    scratch: ScratchRegions[Ints]


class PackedModel(BufferLayout):
    """The constants and the buffer layout of a model's kernel. Streams and threads can share one.

    Args:
        config: The model's configuration.
        tensors: The model's weights.
        rate: The input rate in Hz.
        output_rate: The output rate in Hz.

    Attributes:
        family: The model family, which selects the kernel.
        framing: The frame geometry at both rates.
        delay_samples: The algorithmic delay of one frame, at `output_rate`.

    Raises:
        InputError: If the model has no framing for this pair of rates.
        ValueError: If the kernel cannot use `tensors`.
    """

    def __init__(self, config: ModelConfig, tensors: Tensors, rate: int, output_rate: int) -> None:
        framing = find_framing(config, rate, output_rate)
        if framing is None:
            raise InputError(
                f"This model cannot stream from a rate of {rate} to {output_rate} Hz, because its "
                f"{1000 * config.frame_samples / config.rate:g} ms frame and its hop cannot be "
                "represented exactly at both rates. Resample the input, or use expand()."
            )
        grid = config.get_grid(output_rate)
        self.family = config.family
        self.rate = rate
        self.output_rate = output_rate
        self.framing = framing
        self.delay_samples = framing.output.frame_points // framing.output.stride
        offsets = np.zeros(1, BUFFER_OFFSETS)
        offsets["input"] = astuple(framing.input)
        offsets["output"] = astuple(framing.output)
        offsets["is_resampling"] = rate != output_rate
        offsets["bin_hz"] = rate * framing.input.stride / framing.input.frame_points
        offsets["narrowband_limit_bin"] = grid.narrowband_limit_bin
        offsets["shaping_control_count"] = config.shaping.size
        offsets["passband_bin_count"] = min(framing.input.bin_count, framing.output.bin_count)
        offsets["has_nyquist_bin"] = rate < output_rate and rate / 2 % grid.bin_hz < 1e-6
        offsets["feature_variant"] = config.features.variant
        offsets["network_variant"] = config.gain_network.variant
        offsets["excitation_variant"] = config.excitation.variant
        super().__init__(
            offsets,
            _build_constants(config, tensors, framing, grid),
            _get_state_sizes(config, framing, grid),
            _get_scratch_sizes(config, framing, grid),
        )


def _get_pitch_hop_size(config: ModelConfig, framing: Framing) -> int:
    """Return the hop length of the pitch tracker's history, or 0 if the family has no tracker."""
    hop_sizes = {"fullband": pitch.NARROWBAND_HOP_SAMPLES, "telephone": framing.input.hop_points}
    return hop_sizes.get(config.family, 0)


def _build_constants(
    config: ModelConfig, tensors: Tensors, framing: Framing, grid: FrequencyGrid
) -> ModelConstants[Floats]:
    input_lengths = framing.input.frame_points, framing.input.hop_points
    window = make_frame_window(*input_lengths)
    window_spectrum = np.fft.rfft(window)[: grid.narrowband_limit_bin + 1]
    pitch_hop_size = _get_pitch_hop_size(config, framing)
    output_bins, _ = config.excitation.get_bins(grid)
    return ModelConstants(
        window=window,
        output_window=make_frame_window(framing.output.frame_points, framing.output.hop_points),
        dc_response=(window_spectrum / window_spectrum[0]).astype(np.complex64).view(f32),
        decimation=build_decimation_table(*input_lengths)
        if config.family == "fullband"
        else _EMPTY,
        pitch=pitch.build_pitch_tables(pitch_hop_size) if pitch_hop_size else _EMPTY,
        features=config.features.build_constants(grid),
        feature_mean=tensors["features.mean"],
        feature_scale=tensors["features.scale"],
        gain_network=config.gain_network.pack_tensors(
            tensors, config.features.size, config.output_count
        ),
        excitation=config.excitation.build_constants(grid),
        gain_curves=pack_dense(*config.compute_gain_curves(grid)),
        output_bins=output_bins.astype(np.int32).view(f32),
    )


def _get_state_sizes(
    config: ModelConfig, framing: Framing, grid: FrequencyGrid
) -> StateRegions[int]:
    pitch_history_size = pitch.get_pitch_history_size(_get_pitch_hop_size(config, framing))
    hop_count = ceil(HISTORY_S * config.rate / config.hop_samples) + 1  # one is being filled
    return StateRegions(
        history=max(framing.input.frame_points, hop_count * framing.input.hop_points),
        overlap=framing.output.frame_points,
        last_cutoff=count_floats(LAST_CUTOFF),
        music=count_floats(MUSIC_STATE),
        droop=count_floats(DROOP_STATE),
        narrowband_history=pitch_history_size if config.family == "fullband" else 0,
        pitch=count_floats(pitch.PITCH_STATE) if pitch_history_size else 0,
        features=config.features.get_state_size(grid),
        gain_network=config.gain_network.get_state_size(grid),
        controls=pad_to_lanes(config.output_count),
        frame_skipping=count_floats(FRAME_SKIPPING_STATE),
        low_band=config.excitation.get_state_size(grid),
    )


def _get_scratch_sizes(config: ModelConfig, framing: Framing, grid: FrequencyGrid) -> ScratchSizes:
    output_bins, _ = config.excitation.get_bins(grid)
    return ScratchRegions(
        frame=framing.input.frame_points,
        output_frame=framing.output.frame_points,
        resampled_frame=framing.output.frame_points,
        spectrum=2 * (framing.input.frame_points // 2 + 1),
        input_spectrum=2 * framing.input.bin_count,
        added_spectrum=2 * max(framing.output.bin_count, output_bins.max() + 1),
        pitch_workspace=pitch.get_pitch_scratch_size(_get_pitch_hop_size(config, framing)),
        feature_workspace=config.features.get_scratch_size(grid),
        network_workspace=config.gain_network.get_scratch_size(grid),
        excitation_workspace=config.excitation.get_scratch_size(grid),
        features=config.features.size,
        inputs=pad_to_lanes(config.features.size),
        excitation_level=1,
        excitation=2 * len(output_bins),
        gains=pad_to_lanes(len(output_bins)),
    )
