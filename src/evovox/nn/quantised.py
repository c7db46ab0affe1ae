"""A dense layer with 8-bit weights, which halves the memory traffic per frame.

The inputs are rounded to 16 bits. Multiplying two pairs of those and adding the products is one
instruction on most processors, and LLVM recognises it in the portable form that is emitted here.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from evovox.arrays import Floats, Ints
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32
from evovox.nn.dense import INT_VECTOR, LANE_COUNT, pad_to_lanes
from evovox.nn.matmul import emit_address, make_matmul_intrinsic

_STRIP_COUNT = 4
BLOCK_SIZE = _STRIP_COUNT * LANE_COUNT  # the output size must be a multiple of this
_MAX_WEIGHT = 127
_MAX_INPUT = f32(16383)  # a sum of 1,024 products with _MAX_WEIGHT still fits in 32 bits
_UNROLL_COUNT = 2
_WEIGHTS_PER_FLOAT = 4


def pack_quantised(matrix: Floats, bias: Floats) -> Floats:
    """Pack a layer for `apply_quantised_dense`, padding its input size.

    Args:
        matrix: The weights, of shape (inputs, outputs), with at most 1,024 inputs and a multiple
            of `BLOCK_SIZE` outputs.
        bias: The biases, of shape (outputs,).

    Returns:
        A float32 array: per-column scales, biases, then the int8 weights ordered by block, pair
        of inputs, column and input.
    """
    input_size, output_size = matrix.shape
    matrix = np.pad(matrix.astype(float), ((0, pad_to_lanes(input_size) - input_size), (0, 0)))
    scale = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / _MAX_WEIGHT
    weights = np.rint(matrix / scale).astype(np.int8)
    blocks = weights.reshape(-1, 2, output_size // BLOCK_SIZE, BLOCK_SIZE).transpose(2, 0, 3, 1)
    return np.concatenate([scale.astype(f32), bias.astype(f32), blocks.ravel().view(f32)])


@jit_inline
def get_quantised_size(input_size: int, output_size: int) -> int:
    """Return the number of floats in a packed layer of these padded sizes."""
    return 2 * output_size + input_size * output_size // _WEIGHTS_PER_FLOAT


@jit_inline
def apply_quantised_dense(layer: Floats, scratch: Floats, x: Floats, y: Floats) -> None:
    """Compute `y = x @ matrix + bias`.

    Args:
        layer: The result of `pack_quantised`.
        scratch: A float32 buffer of at least half the length of `x`.
        x: The inputs, zero-padded to a multiple of `LANE_COUNT`.
        y: Receives the outputs.
    """
    output_size = len(y)
    scale = layer
    bias = layer[output_size:]
    weights = layer[2 * output_size :]
    quantised_x = scratch.view(np.int16)[: len(x)]
    input_scale = _quantise_inputs(x, quantised_x)
    sums = y.view(np.int32)
    for j in range(0, output_size, BLOCK_SIZE):
        block = weights[j * len(x) // _WEIGHTS_PER_FLOAT :]
        _multiply_block(block, quantised_x, sums[j:])
    for j in range(output_size):
        y[j] = f32(f32(y[j]).view(np.int32)) * input_scale * scale[j] + bias[j]


@jit_inline
def _quantise_inputs(x: Floats, quantised_x: Ints) -> np.float32:
    """Fill `quantised_x`, and return the quantisation step."""
    bits = x.view(np.int32)
    peak_bits = f32(1e-12).view(np.int32)
    for i in range(len(x)):  # positive floats sort as their bits do, and an integer loop vectorises
        peak_bits = max(peak_bits, np.int32(bits[i] & 0x7FFFFFFF))
    input_scale = np.int32(peak_bits).view(f32) / _MAX_INPUT
    for i in range(len(x)):
        quantised_x[i] = np.int32(np.rint(x[i] / input_scale))
    return input_scale


def _emit_product(
    builder: Any, data: Any, iteration: Any, offset: int, strip: int, input_pairs: Any
) -> Any:
    int8s, int16s, int32s = (ir.VectorType(ir.IntType(n), 2 * LANE_COUNT) for n in (8, 16, 32))
    inputs = builder.sext(builder.bitcast(input_pairs, int16s), int32s)
    strips = builder.bitcast(data, int8s.as_pointer())
    stride = _UNROLL_COUNT * _STRIP_COUNT
    address = emit_address(builder, strips, iteration, stride, offset * _STRIP_COUNT + strip)
    products = builder.mul(builder.sext(builder.load(address, align=1), int32s), inputs)
    even, odd = (INT_VECTOR(list(range(first, 2 * LANE_COUNT, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, mask) for mask in (even, odd)))


_multiply_block = make_matmul_intrinsic(INT_VECTOR, _UNROLL_COUNT, _STRIP_COUNT, _emit_product)
