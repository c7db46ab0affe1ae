"""A dense layer with half-precision weights.

At one frame per call, the cost is in loading the weights and converting them to floats. So one
32-bit word holds the weights of two inputs. Read as a float, it is the first weight, to half
precision. Its lowest 13 bits are the second weight, as an integer, and only that needs converting.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from evovox.arrays import Floats
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32
from evovox.nn.matmul import WORD_BITS, emit_address, make_matmul_intrinsic

LANE_COUNT = 16  # floats in a cache line; every vector is zero-padded to a multiple
INT_VECTOR = ir.VectorType(ir.IntType(WORD_BITS), LANE_COUNT)
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_LOW_BITS = 13
_SIGN_SHIFT = WORD_BITS - _LOW_BITS  # moves the second weight's sign to the top bit
_UNROLL_COUNT = 4


@jit_inline
def pad_to_lanes(size: int) -> int:
    """Round `size` up to a multiple of `LANE_COUNT`."""
    return (size + LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT


def pack_dense(matrix: Floats, bias: Floats) -> Floats:
    """Pack a layer for `apply_dense`, padding both of its sizes to multiples of `LANE_COUNT`.

    Args:
        matrix: The weights, of shape (inputs, outputs).
        bias: The biases, of shape (outputs,).

    Returns:
        A float32 array: per-column scales, biases, then the weights by strip of columns.
    """
    row_padding, column_padding = (pad_to_lanes(size) - size for size in matrix.shape)
    matrix = np.pad(matrix.astype(float), ((0, row_padding), (0, column_padding)))
    mask = (1 << _LOW_BITS) - 1
    scale = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / (mask // 2 << _SIGN_SHIFT)
    even_rows = matrix[::2] / scale
    odd_rows = matrix[1::2] / scale
    low = np.rint(odd_rows / (1 << _SIGN_SHIFT)).astype(np.int32) & mask
    # With low bits set, a zero would be a slow denormal. At this scale, 1 is negligible.
    high = np.where(np.abs(even_rows) < 1, 1, even_rows).astype(f32).view(np.int32)
    words = (high - low + mask // 2) & ~mask | low
    strips = words.reshape(len(words), -1, LANE_COUNT).swapaxes(0, 1).ravel().view(f32)
    padded_bias = np.pad(bias, (0, column_padding))
    return np.concatenate([scale.astype(f32), padded_bias.astype(f32), strips])


@jit_inline
def get_dense_size(input_size: int, output_size: int) -> int:
    """Return the number of floats in a packed layer of these padded sizes."""
    return 2 * output_size + input_size * output_size // 2


@jit_inline
def apply_dense(layer: Floats, x: Floats, y: Floats) -> None:
    """Compute `y = x @ matrix + bias` for a `layer` from `pack_dense`. Both lengths are padded."""
    output_size = len(y)
    scale = layer
    bias = layer[output_size:]
    strips = layer[2 * output_size :]
    for j in range(0, output_size, LANE_COUNT):
        _multiply_strip(strips[j * len(x) // 2 :], x, y[j:])
    for j in range(output_size):
        y[j] = y[j] * scale[j] + bias[j]


def _emit_product(
    builder: Any, data: Any, iteration: Any, offset: int, _strip: int, inputs: Any
) -> Any:
    words = builder.bitcast(data, INT_VECTOR.as_pointer())
    address = emit_address(builder, words, iteration, _UNROLL_COUNT // 2, offset // 2)
    word = builder.load(address, align=4)
    if offset % 2 == 0:
        weights = builder.bitcast(word, _FLOAT_VECTOR)
    else:
        low_bits = builder.shl(word, INT_VECTOR([_SIGN_SHIFT] * LANE_COUNT))
        weights = builder.sitofp(low_bits, _FLOAT_VECTOR)
    return builder.fmul(weights, inputs, flags=["contract"])


_multiply_strip = make_matmul_intrinsic(_FLOAT_VECTOR, _UNROLL_COUNT, 1, _emit_product)
