"""The precision of the packed dense layers."""

import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from evovox.nn.dense import apply_dense, pack_dense, pad_to_lanes
from evovox.nn.quantised import BLOCK_SIZE, apply_quantised_dense, pack_quantised

run_dense = numba.njit(lambda *arrays: apply_dense(*arrays))
run_quantised = numba.njit(lambda *arrays: apply_quantised_dense(*arrays))


@given(st.integers(1, 70), st.integers(1, 70), st.floats(-6, 4), st.integers(0, 99))
def test_packed_weights_keep_half_precision(input_size, output_size, exponent, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(input_size, output_size)) * 10**exponent
    matrix[1:] *= rng.random((input_size - 1, output_size)) < 0.7
    bias = matrix[0] / 2
    layer = pack_dense(matrix, bias)
    actual = np.full((input_size, pad_to_lanes(output_size)), np.nan, "f4")
    for x, y in zip(np.eye(pad_to_lanes(input_size), dtype="f4"), actual, strict=False):
        run_dense(layer, x, y)
    error = np.abs(actual[:, :output_size] - bias - matrix)
    assert np.all(error <= 1.01 * 2**-11 * np.abs(matrix).max(axis=0) + 1e-15)
    assert np.all(np.abs(actual[:, output_size:]) < 1e-15)


@given(st.integers(1, 200), st.integers(1, 3), st.floats(-6, 4), st.integers(0, 99))
def test_quantised_layer_error_is_within_rounding_noise(input_size, block_count, exponent, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(input_size, block_count * BLOCK_SIZE))
    bias = rng.normal(size=block_count * BLOCK_SIZE)
    padding = pad_to_lanes(input_size) - input_size
    x = np.pad(rng.normal(size=input_size) * 10**exponent, (0, padding)).astype("f4")
    y = np.empty(len(bias), "f4")
    run_quantised(pack_quantised(matrix, bias), np.empty_like(x), x, y)
    expected_error = np.abs(matrix).max(axis=0) / 127 / 12**0.5 * np.linalg.norm(x)
    assert np.all(np.abs(y - x[:input_size] @ matrix - bias) < 6 * expected_error + 1e-6)


def test_widest_quantised_layer_does_not_overflow():
    layer = pack_quantised(np.ones((1024, BLOCK_SIZE)), np.zeros(BLOCK_SIZE))
    x = np.ones(1024, "f4")
    y = np.empty(BLOCK_SIZE, "f4")
    run_quantised(layer, x.copy(), x, y)
    assert np.allclose(y, 1024)
