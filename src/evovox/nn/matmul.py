"""The LLVM loop of a vector-matrix product, shared by the weight formats.

If Numba vectorised the loop itself, it would keep the accumulators in memory.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WORD_BITS = 32


def make_matmul_intrinsic(
    vector_type: ir.VectorType,
    unroll_count: int,
    strip_count: int,
    emit_product: Callable[[ir.IRBuilder, ir.Value, ir.Value, int, int, ir.Value], ir.Value],
) -> Callable[..., None]:
    """Build the intrinsic `f(weights, x, y)` that writes `x @ weights` to the start of `y`.

    The loop reads `x` as 32-bit words, and broadcasts each word to all lanes.

    Args:
        vector_type: The float32 or int32 vector type of a broadcast word and of the sums.
        unroll_count: The words per iteration. Each has its own accumulators, so that no addition
            waits for the previous one. `x` must hold a multiple of it.
        strip_count: The strips of columns, one vector wide, that share one pass over `x`.
        emit_product: Emits the product of one word and one strip. It takes the builder, the pointer
            to the weights, the iteration, the word's offset in that iteration, the strip's index
            and the broadcast word.
    """

    def emit_loop(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        weights, x, y = (
            context.make_array(array_type)(context, builder, array)
            for array_type, array in zip(signature.args, arguments, strict=True)
        )
        index = x.nitems.type
        is_float = vector_type.element == ir.FloatType()
        add = builder.fadd if is_float else builder.add
        accumulate = partial(add, flags=["contract"] if is_float else [])
        broadcast_mask = ir.VectorType(ir.IntType(32), vector_type.count)(None)
        words = builder.bitcast(x.data, vector_type.element.as_pointer())
        inputs_per_iteration = unroll_count * WORD_BITS // signature.args[1].dtype.bitwidth
        accumulators = [
            [cgutils.alloca_once_value(builder, vector_type(None)) for _ in range(strip_count)]
            for _ in range(unroll_count)
        ]
        iteration_count = builder.udiv(x.nitems, index(inputs_per_iteration))
        with cgutils.for_range(builder, iteration_count) as loop:
            for offset, strip_sums in enumerate(accumulators):
                word = builder.load(emit_address(builder, words, loop.index, unroll_count, offset))
                first_lane = builder.insert_element(vector_type(None), word, index(0))
                inputs = builder.shuffle_vector(first_lane, first_lane, broadcast_mask)
                for strip, total in enumerate(strip_sums):
                    product = emit_product(builder, weights.data, loop.index, offset, strip, inputs)
                    builder.store(accumulate(builder.load(total), product), total)
        outputs = builder.bitcast(y.data, vector_type.as_pointer())
        for strip, partial_sums in enumerate(zip(*accumulators, strict=True)):
            total = reduce(add, map(builder.load, partial_sums))
            builder.store(total, builder.gep(outputs, [index(strip)]), align=4)

    @intrinsic
    def multiply(_: Any, weights: Any, x: Any, y: Any) -> Any:
        return types.void(weights, x, y), emit_loop

    return multiply


def emit_address(
    builder: ir.IRBuilder, pointer: ir.Value, iteration: ir.Value, stride: int, offset: int
) -> ir.Value:
    """Emit the address of `pointer[iteration * stride + offset]`."""
    start = builder.gep(pointer, [builder.mul(iteration, iteration.type(stride))])
    return builder.gep(start, [iteration.type(offset)])
