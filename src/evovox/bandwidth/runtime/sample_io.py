"""Passes samples into and out of kernels.

Both int16 and float32 samples are passed as bytes, so that each kernel is compiled only once.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from evovox.arrays import Array, Floats
from evovox.jit.decorators import jit_inline, jit_kernel
from evovox.jit.vector_math import f32

MAX_SAMPLE_MAGNITUDE = 1e6  # admits floats on a 16-bit scale; its fourth power fits a float32
INPUT_BYTES_TYPE = numba.types.Array(numba.uint8, 1, "C", readonly=True)
OUTPUT_BYTES_TYPE = numba.uint8[::1]
FLOAT_ARRAY_TYPE = numba.float32[::1]
_PCM_SCALE = f32(32768)


@cache
def compile_kernel(dispatcher: Any, signature: tuple[Any, ...]) -> Any:
    """Compile a kernel now, or load it from the cache, so that no packet waits for the compiler.

    Args:
        dispatcher: A function decorated with `jit_kernel`.
        signature: The Numba type of each argument.

    Returns:
        The compiled entry point. It does not check the types of its arguments, because that would
        take as long as a skipped frame.
    """
    return dispatcher.compile(signature)


@jit_kernel
def _is_in_range(data: Array) -> bool:
    samples = data.view(f32)
    invalid_count = 0
    for i in range(len(samples)):
        invalid_count += not abs(samples[i]) <= f32(MAX_SAMPLE_MAGNITUDE)  # also counts NaN
    return invalid_count == 0


def load_range_check() -> Callable[[Array], bool]:
    """Load the kernel that tests whether float32 samples, as bytes, are finite and in range."""
    return compile_kernel(_is_in_range, (INPUT_BYTES_TYPE,))


@jit_inline
def count_samples(data: Array, is_pcm: bool) -> int:
    """Return the number of samples in the bytes `data`: int16 if `is_pcm`, otherwise float32."""
    return len(data) // (2 if is_pcm else 4)


@jit_inline
def read_samples(
    data: Array, is_pcm: bool, start: int, gain: np.float32, destination: Floats
) -> None:
    """Convert samples from a byte buffer to float32.

    Args:
        data: The bytes of the samples.
        is_pcm: Whether they are int16 instead of float32.
        start: The index of the first sample to read.
        gain: The output value of a full-scale sample.
        destination: Receives `len(destination)` samples.
    """
    if is_pcm:
        _copy_scaled(data.view(np.int16)[start:], gain / _PCM_SCALE, destination)
    else:
        _copy_scaled(data.view(f32)[start:], gain, destination)


@jit_inline
def write_samples(source: Floats, data: Array, is_pcm: bool, start: int) -> None:
    """Write float32 samples to a byte buffer.

    Args:
        source: The samples, with full scale at 1.
        data: The bytes that receive them.
        is_pcm: Whether to round and clip them to int16.
        start: The index in `data` of the first sample to write.
    """
    if is_pcm:
        pcm = data.view(np.int16)[start:]
        for i in range(len(source)):
            pcm[i] = np.rint(min(max(source[i] * _PCM_SCALE, -_PCM_SCALE), _PCM_SCALE - f32(1)))
    else:
        _copy_scaled(source, f32(1), data.view(f32)[start : start + len(source)])


@jit_inline
def _copy_scaled(source: Array, gain: np.float32, destination: Floats) -> None:
    for i in range(len(destination)):
        destination[i] = source[i] * gain
