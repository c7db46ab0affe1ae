"""The accuracy of the vectorisable elementary functions."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox.jit.vector_math import exp, log, tanh


@numba.njit
def evaluate_functions(x):
    return exp(x), tanh(x), log(abs(x) + np.float32(1e-9))


@given(st.floats(-25, 25, width=32))
def test_approximations_have_documented_accuracy(x):
    actual_exp, actual_tanh, actual_log = evaluate_functions(np.float32(x))
    assert actual_exp == pytest.approx(np.exp(x), rel=5e-5)
    assert actual_tanh == pytest.approx(np.tanh(x), abs=2e-5)
    assert actual_log == pytest.approx(np.log(abs(x) + 1e-9), abs=2e-5)
