"""Streams one channel through a model's kernel, with a cutoff that the caller sets."""

from typing import Any, NamedTuple

import numba
import numpy as np

from evovox.arrays import Array
from evovox.bandwidth.models.config import ModelFamily
from evovox.bandwidth.runtime.loop import FRAME_PARAMETERS
from evovox.bandwidth.runtime.packed_model import BUFFER_OFFSETS, PackedModel
from evovox.bandwidth.runtime.pipelines import STREAM_KERNELS
from evovox.bandwidth.runtime.sample_io import (
    FLOAT_ARRAY_TYPE,
    INPUT_BYTES_TYPE,
    OUTPUT_BYTES_TYPE,
    compile_kernel,
)
from evovox.jit.vector_math import f32

_SIGNATURE = (
    numba.from_dtype(BUFFER_OFFSETS)[::1],
    *[FLOAT_ARRAY_TYPE] * 4,
    INPUT_BYTES_TYPE,
    OUTPUT_BYTES_TYPE,
    numba.boolean,
    numba.int64,
)
_UINT8 = np.dtype(np.uint8)
_PCM_BYTES = 2


class _RateRatio(NamedTuple):
    """Integer ratios that give the output sample count from the count of complete input blocks."""

    points_per_sample: int
    points_per_block: int
    numerator: int  # of the output samples per block
    denominator: int


def load_stream_kernel(family: ModelFamily) -> Any:
    """Compile the kernel of the model family `family`, or load it from the cache."""
    return compile_kernel(STREAM_KERNELS[family], _SIGNATURE)


class KernelStream:
    """The state of one channel in a model's kernel.

    Args:
        packed_model: The model, packed for the input and output rates.
        is_hop_aligned: If false, the output always lasts as long as the input. If true, the stream
            outputs all final samples after each complete hop, which reduces the delay by one hop.

    Attributes:
        parameters: A FRAME_PARAMETERS record, which may be changed between packets.
        state: The float32 state buffer.
        position: The number of input samples so far.
        delay_samples: The delay at the output rate.
    """

    __slots__ = (
        "_kernel",
        "_output_position",
        "_parameter_floats",
        "_rate_ratio",
        "delay_samples",
        "packed_model",
        "parameters",
        "position",
        "state",
    )

    def __init__(self, packed_model: PackedModel, *, is_hop_aligned: bool = False) -> None:
        self.packed_model = packed_model
        self.state = packed_model.create_state()
        self.position = 0
        self._output_position = 0
        parameter_records = np.zeros(1, FRAME_PARAMETERS)
        self.parameters = parameter_records[0]
        self._parameter_floats = parameter_records.view(f32)
        self._kernel = load_stream_kernel(packed_model.family)

        framing = packed_model.framing
        lead_samples = framing.output.hop_points // framing.output.stride if is_hop_aligned else 0
        self.parameters["lead_points"] = lead_samples * framing.output.stride
        self.delay_samples = packed_model.delay_samples - lead_samples
        points_per_block = framing.input.hop_points if is_hop_aligned else 1
        self._rate_ratio = _RateRatio(
            points_per_sample=framing.input.stride,
            points_per_block=points_per_block,
            numerator=points_per_block * framing.output.hop_points,
            denominator=framing.input.hop_points * framing.output.stride,
        )

    def reset(self) -> None:
        """Clear the state and the position, but not the parameters."""
        self.state[:] = 0
        self.position = 0
        self._output_position = 0

    def process(self, samples: Array) -> Array:
        """Expand the next samples, without validating them.

        Args:
            samples: A contiguous array of shape (n,): int16, or float32 that is in range.

        Returns:
            The next output samples, with the same dtype.
        """
        model = self.packed_model
        start = self.position
        self.position += len(samples)
        points_per_sample, points_per_block, numerator, denominator = self._rate_ratio
        block_count = self.position * points_per_sample // points_per_block
        output_position = -(-block_count * numerator // denominator)  # rounded up
        output = np.empty(output_position - self._output_position, samples.dtype)
        self._output_position = output_position
        self._kernel(
            model.offsets,
            model.constants,
            self.state,
            model.get_scratch(),
            self._parameter_floats,
            samples.view(_UINT8),
            output.view(_UINT8),
            samples.itemsize == _PCM_BYTES,
            start,
        )
        return output

    def flush(self, dtype: np.dtype) -> Array:
        """End the stream, and return its last `delay_samples` as `dtype`, int16 or float32."""
        geometry = self.packed_model.framing.input
        padding = np.zeros(-(-geometry.frame_points // geometry.stride), dtype)
        return self.process(padding)[: self.delay_samples]
