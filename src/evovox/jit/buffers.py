"""Records stored in flat float32 buffers, and buffer operations that do not allocate."""

from typing import Any

import numpy as np

from evovox.arrays import Array, Floats
from evovox.jit.decorators import jit_inline, jit_inline_ir

_FLOAT_BYTES = np.dtype(np.float32).itemsize


def count_floats(record_dtype: np.dtype) -> int:
    """Return the length of the float32 array that a kernel can view as one `record_dtype`."""
    return record_dtype.itemsize // _FLOAT_BYTES


def get_field_slice(name: str, record_dtype: np.dtype) -> slice:
    """Return the slice that field `name` occupies in the float32 view of one `record_dtype`."""
    field_dtype, byte_offset = record_dtype.fields[name][:2]  # type: ignore[index]
    start = byte_offset // _FLOAT_BYTES
    return slice(start, start + count_floats(field_dtype))


def pack_record(record_dtype: np.dtype, **fields: Any) -> Floats:
    """Return the float32 view of one `record_dtype` that has `fields`, and zeros elsewhere."""
    record = np.zeros(1, record_dtype)
    for name, value in fields.items():
        record[name] = value
    return record.view(np.float32)


@jit_inline
def fill_zeros(values: Array) -> None:
    """Set every element of the one-dimensional array `values` to zero."""
    for i in range(len(values)):
        values[i] = 0


@jit_inline
def copy_values(source: Array, destination: Array) -> None:
    """Fill `destination` from the start of `source`, which must be at least as long."""
    for i in range(len(destination)):  # slice assignment allocates, in case the arrays overlap
        destination[i] = source[i]


@jit_inline_ir
def get_tail(buffer: Floats, count: int) -> Floats:
    """Return a view of the last `count` values of `buffer`, where 0 <= `count` <= its length."""
    return buffer[len(buffer) - count :]


@jit_inline
def shift_left(buffer: Floats, count: int) -> None:
    """Drop the first `count` values of `buffer` in place, and append as many zeros."""
    for start in range(0, len(buffer) - count, count):  # in chunks that do not overlap
        chunk = buffer[start + count : start + 2 * count]
        copy_values(chunk, buffer[start : start + len(chunk)])
    fill_zeros(buffer[len(buffer) - count :])
