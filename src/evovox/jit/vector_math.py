"""Elementary float32 functions that LLVM can vectorise inside a loop, unlike those of libm."""

from typing import Any, TypeAlias

import numpy as np

from evovox.jit.decorators import jit_inline

Scalar: TypeAlias = float | np.floating[Any]
ComplexScalar: TypeAlias = complex | np.complexfloating[Any, Any]

f32 = np.float32  # a bare literal is a float64, and would halve the width of a vector loop

_MANTISSA_BITS = 23
_SQRT_HALF_BITS = 0x3F3504F3
_LN_2 = f32(np.log(2))


@jit_inline
def clip(x: Scalar, low: Scalar, high: Scalar) -> np.float32:
    """Limit `x` to the range [`low`, `high`]."""
    return min(max(x, f32(low)), f32(high))  # type: ignore[arg-type]


@jit_inline
def exp(x: Scalar) -> np.float32:
    """Approximate e ** `x` with a relative error below 5e-5. `x` is clipped to [-30, 30]."""
    y = min(max(x, f32(-30)), f32(30)) * f32(1 / 128)
    series = f32(1 / 6) + y * (f32(1 / 24) + y * f32(1 / 120))
    power = f32(1) + y * (f32(1) + y * (f32(1 / 2) + y * series))
    for _ in range(7):  # exp(x) = exp(x / 128) ** 128
        power *= power
    return power


@jit_inline
def log(x: Scalar) -> np.float32:
    """Approximate the natural logarithm of a positive `x` with an absolute error below 1e-5."""
    bits = f32(x).view(np.int32)
    exponent = np.int32(bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS  # centres the mantissa on 1
    mantissa = np.int32(bits - (exponent << _MANTISSA_BITS)).view(f32)
    z = (mantissa - f32(1)) / (mantissa + f32(1))  # log(mantissa) = 2 artanh(z)
    series = f32(2) + z * z * (f32(2 / 3) + z * z * f32(2 / 5))
    return f32(exponent) * _LN_2 + z * series


@jit_inline
def sigmoid(x: Scalar) -> np.float32:
    """Approximate the logistic function of `x`."""
    return f32(1) / (f32(1) + exp(-x))


@jit_inline
def tanh(x: Scalar) -> np.float32:
    """Approximate the hyperbolic tangent of `x`."""
    return f32(2) * sigmoid(x + x) - f32(1)
