"""Elementary functions of float32 SIMD vectors, named as in NumPy.

LLVM would call the C library once per lane. These use polynomial or rational approximations
instead, evaluated by Horner's rule on all lanes at once.
"""

import math

from maxent_robustness.numerics.jit import kernel
from maxent_robustness.numerics.simd import (
    Vector,
    compute_power_of_two,
    extract_exponent,
    fma,
    where_less,
)

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

_LOG_2, _SQRT_2 = math.log(2), math.sqrt(2)
# The leading 9 bits of log 2. Its product with any float32 exponent is exact.
_LOG_2_HIGH = 355 / 512
# A float32 of this magnitude has no fractional bits, so (x + c) - c rounds x to an integer.
_ROUNDING_CONSTANT = 1.5 * 2**23


@kernel
def clip(x: Vector, low: float, high: float) -> Vector:
    """Return `x` limited to [low, high]. NaN stays NaN."""
    return where_less(high, x, high, where_less(x, low, low, x))


@kernel
def tanh(x: Vector) -> Vector:
    """Return tanh(x) as x P(x²) / Q(x²), with `x` clipped to ±8.

    P / Q is a minimax fit on [0, 8], with a relative error of 7e-9 before rounding.
    """
    x = clip(x, -8.0, 8.0)
    s = x * x
    p = fma(fma(fma(s, 1.52924474e-08, 2.19391148e-05), s, 3.57431276e-03), s, 1.34467948e-01)
    q = fma(fma(fma(s, 8.54768895e-07, 3.41571768e-04), s, 2.61748017e-02), s, 4.67801242e-01)
    return x * fma(p, s, 1.0) / fma(q, s, 1.0)


@kernel
def exp(x: Vector) -> Vector:
    """Return exp(x), with `x` clipped to ±80.

    With n = round(x / log 2) and r = x - n log 2, exp(x) = 2^n exp(r). Since |r| ≤ (log 2) / 2,
    the Taylor polynomial of degree 7 suffices for exp(r).
    """
    x = clip(x, -80.0, 80.0)
    n = fma(x, 1 / _LOG_2, _ROUNDING_CONSTANT) - _ROUNDING_CONSTANT
    r = fma(n, _LOG_2_HIGH - _LOG_2, fma(n, -_LOG_2_HIGH, x))
    series = fma(fma(fma(fma(r, 1 / 5040, 1 / 720), r, 1 / 120), r, 1 / 24), r, 1 / 6)
    return fma(fma(fma(series, r, 0.5), r, 1.0), r, 1.0) * compute_power_of_two(n)


@kernel
def log(x: Vector) -> Vector:
    """Return the natural logarithm of a positive, normal `x`.

    With x = 2^n m and 1/√2 ≤ m < √2, log x = n log 2 + 2 artanh(z), where z = (m - 1) / (m + 1).
    The series of artanh is truncated after z⁹.
    """
    n = extract_exponent(x * _SQRT_2)
    m = x * compute_power_of_two(0.0 - n)
    z = (m - 1.0) / (m + 1.0)
    s = z * z
    return fma(n, _LOG_2, z * fma(fma(fma(fma(s, 2 / 9, 2 / 7), s, 2 / 5), s, 2 / 3), s, 2.0))
