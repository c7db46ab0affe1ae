"""Packs named regions into a few flat float32 buffers.

Each array argument of a kernel costs time with the GIL held. A kernel therefore takes three long
buffers and an offset table, which is a record with the start and stop index of each region.
"""

import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from evovox.arrays import Array, Floats, Ints
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32
from evovox.nn.dense import LANE_COUNT, pad_to_lanes


def make_span_dtype(regions: Any) -> np.dtype:
    """Make a record type with a (start, stop) span for each field of the NamedTuple `regions`."""
    return np.dtype([(name, np.uint32, 2) for name in regions._fields])


@jit_inline
def span_to_slice(span: Ints) -> slice:
    """Convert a (start, stop) span from an offset table to a slice."""
    return slice(span[0], span[1])


class BufferLayout:
    """The layout of a kernel's three buffers, in which every region starts on a cache line.

    All streams share the constants. Each stream has a state buffer, and each thread a scratch one.

    Args:
        offsets: A record array of shape (1,) whose fields `constants`, `state` and `scratch` have
            types from `make_span_dtype`. These fields are filled in.
        constants: A NamedTuple of 1-D float arrays.
        state_sizes: A NamedTuple with the number of floats in each state region.
        scratch_sizes: The same for the scratch regions.

    Attributes:
        offsets: The offset table.
        constants: The float32 buffer of all constants.
    """

    def __init__(
        self, offsets: Array, constants: Any, state_sizes: Any, scratch_sizes: Any
    ) -> None:
        self.offsets = offsets
        self.constants = _allocate_aligned(
            self._assign_spans("constants", constants._fields, map(len, constants))
        )
        for name, values in constants._asdict().items():
            self.constants[self.get_slice("constants", name)] = values
        self._state_size = self._assign_spans("state", state_sizes._fields, state_sizes)
        self._scratch_size = self._assign_spans("scratch", scratch_sizes._fields, scratch_sizes)
        self._thread_local = threading.local()

    def get_slice(self, buffer_name: str, region_name: str) -> slice:
        """Return the slice of `region_name` in the buffer "constants", "state" or "scratch"."""
        return span_to_slice(self.offsets[buffer_name][region_name][0])

    def create_state(self) -> Floats:
        """Allocate a zeroed state buffer for one stream."""
        return _allocate_aligned(self._state_size)

    def get_scratch(self) -> Floats:
        """Return this thread's scratch buffer. Its streams share it, so it stays in the cache."""
        try:
            return self._thread_local.scratch
        except AttributeError:
            self._thread_local.scratch = _allocate_aligned(self._scratch_size)
            return self._thread_local.scratch

    def _assign_spans(self, buffer_name: str, names: Iterable[str], sizes: Iterable[int]) -> int:
        """Write the span of each region to the offset table, and return the buffer's size."""
        start = 0
        for name, size in zip(names, sizes, strict=True):
            self.offsets[buffer_name][name] = start, start + size
            start += pad_to_lanes(size)
        return start


def _allocate_aligned(size: int) -> Floats:
    buffer = np.zeros(size + LANE_COUNT, f32)
    start = -buffer.ctypes.data % (buffer.itemsize * LANE_COUNT) // buffer.itemsize
    return buffer[start : start + size]
