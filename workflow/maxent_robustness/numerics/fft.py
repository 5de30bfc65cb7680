"""A complex fast Fourier transform of eight signals at once, one in each SIMD lane.

At 64 points, the overhead of a library call exceeds the transform itself, and a dense DFT matrix
costs O(N²). This kernel computes X_k = Σ_j x_j exp(-2πi j k / N), as `numpy.fft.fft` does.

A batch of signals is an array (N, 2, BATCH_SIZE), whose middle axis holds the real and imaginary
parts. The algorithm is the mixed-radix Stockham FFT: one pass per factor of N, alternating between
two buffers, which leaves the result in natural order without a bit-reversal permutation. Any N
works. A pass of odd radix p costs O(N p), so lengths with small factors are fastest.

In each pass, `stride` is the product of the radices of the earlier passes, and `roots` is the
result of `compute_roots_of_unity(N)`.
"""

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.jit import kernel
from maxent_robustness.numerics.simd import Vector, fma

ComplexVector = tuple[Vector, Vector]
"""The real parts and the imaginary parts of one point of all signals in a batch."""

BATCH_SIZE = 8


def compute_roots_of_unity(point_count: int) -> Float64Array:
    """Return the real and imaginary parts of exp(-2πi j / point_count), as (point_count, 2)."""
    angles = -2 * np.pi * np.arange(point_count) / point_count
    return np.column_stack([np.cos(angles), np.sin(angles)])


@kernel
def load_point(signals: Float64Array, index: int) -> ComplexVector:
    """Return `signals[index]`, for a contiguous array that is viewed as (-1, 2, BATCH_SIZE)."""
    like, offset = simd.zeros(signals, BATCH_SIZE), 2 * BATCH_SIZE * index
    return simd.load(like, signals, offset), simd.load(like, signals, offset + BATCH_SIZE)


@kernel
def store_point(signals: Float64Array, index: int, value: ComplexVector) -> None:
    """Write `value` to the location that `load_point` reads."""
    simd.store(signals, 2 * BATCH_SIZE * index, value[0])
    simd.store(signals, 2 * BATCH_SIZE * index + BATCH_SIZE, value[1])


@kernel
def add_scaled(z: ComplexVector, factor: float | Vector, w: ComplexVector) -> ComplexVector:
    """Return z + factor * w, for a real `factor`."""
    return fma(factor, w[0], z[0]), fma(factor, w[1], z[1])


@kernel
def _multiply_by_scalar(z: ComplexVector, real: float, imaginary: float) -> ComplexVector:
    return fma(z[0], real, z[1] * -imaginary), fma(z[0], imaginary, z[1] * real)


@kernel
def _apply_twiddle(z: ComplexVector, roots: Float64Array, power: int) -> ComplexVector:
    """Return z * exp(-2πi power / N)."""
    if power == 0:
        return z
    return _multiply_by_scalar(
        z, simd.load(0.0, roots, 2 * power), simd.load(0.0, roots, 2 * power + 1)
    )


@kernel
def _run_radix_4_pass(
    source: Float64Array, target: Float64Array, roots: Float64Array, stride: int
) -> None:
    quarter = len(roots) // 4
    for block in range(0, quarter, stride):
        for index in range(block, block + stride):
            a, b = load_point(source, index), load_point(source, index + quarter)
            c, d = load_point(source, index + 2 * quarter), load_point(source, index + 3 * quarter)
            # The butterfly's first stage: a + c, b + d, a - c and -i (b - d).
            even_sum, odd_sum = (a[0] + c[0], a[1] + c[1]), (b[0] + d[0], b[1] + d[1])
            even_diff, odd_diff = (a[0] - c[0], a[1] - c[1]), (b[1] - d[1], d[0] - b[0])
            output = index + 3 * block
            store_point(target, output, add_scaled(even_sum, 1.0, odd_sum))
            store_point(
                target,
                output + stride,
                _apply_twiddle(add_scaled(even_diff, 1.0, odd_diff), roots, block),
            )
            store_point(
                target,
                output + 2 * stride,
                _apply_twiddle(add_scaled(even_sum, -1.0, odd_sum), roots, 2 * block),
            )
            store_point(
                target,
                output + 3 * stride,
                _apply_twiddle(add_scaled(even_diff, -1.0, odd_diff), roots, 3 * block),
            )


@kernel
def _run_radix_2_pass(
    source: Float64Array, target: Float64Array, roots: Float64Array, stride: int
) -> None:
    half = len(roots) // 2
    for block in range(0, half, stride):
        for index in range(block, block + stride):
            a, b = load_point(source, index), load_point(source, index + half)
            store_point(target, index + block, add_scaled(a, 1.0, b))
            store_point(
                target, index + block + stride, _apply_twiddle(add_scaled(a, -1.0, b), roots, block)
            )


@kernel
def _run_odd_radix_pass(
    source: Float64Array, target: Float64Array, roots: Float64Array, stride: int, radix: int
) -> None:
    """Compute each butterfly as a direct DFT of length `radix`.

    Outputs k and radix - k are C + S and C - S for the same cosine sum C and sine sum S, which
    halves the work.
    """
    point_count, zero = len(roots), simd.zeros(source, BATCH_SIZE)
    spacing = point_count // radix
    for block in range(0, spacing, stride):
        for index in range(block, block + stride):
            output, total = index + (radix - 1) * block, load_point(source, index)
            for term in range(1, radix):
                total = add_scaled(total, 1.0, load_point(source, index + term * spacing))
            store_point(target, output, total)
            for k in range(1, radix // 2 + 1):
                cosine_sum, sine_sum, power = load_point(source, index), (zero, zero), 0
                for term in range(1, radix // 2 + 1):
                    # power = term * k * spacing % point_count, without a division.
                    power += k * spacing - point_count * (power + k * spacing >= point_count)
                    a = load_point(source, index + term * spacing)
                    b = load_point(source, index + point_count - term * spacing)
                    cosine = simd.load(0.0, roots, 2 * power)
                    cosine_sum = add_scaled(cosine_sum, cosine, add_scaled(a, 1.0, b))
                    sine = simd.load(0.0, roots, 2 * power + 1)
                    sine_sum = add_scaled(sine_sum, sine, (b[1] - a[1], a[0] - b[0]))
                mirror = radix - k
                store_point(
                    target,
                    output + k * stride,
                    _apply_twiddle(add_scaled(cosine_sum, 1.0, sine_sum), roots, k * block),
                )
                store_point(
                    target,
                    output + mirror * stride,
                    _apply_twiddle(add_scaled(cosine_sum, -1.0, sine_sum), roots, mirror * block),
                )


@kernel
def compute_fft(buffers: Float64Array, current: int, roots: Float64Array) -> int:
    """Transform the signals in `buffers[current]`, and return the index of the result's buffer.

    `buffers` holds two batches of at least `len(roots)` points. Both are overwritten.
    """
    stride, remaining_length = 1, len(roots)
    while remaining_length > 1:
        if remaining_length % 4 == 0:
            radix = 4
            _run_radix_4_pass(buffers[current], buffers[1 - current], roots, stride)
        elif remaining_length % 2 == 0:
            radix = 2
            _run_radix_2_pass(buffers[current], buffers[1 - current], roots, stride)
        else:
            radix = 3
            while remaining_length % radix:
                radix += 2
            _run_odd_radix_pass(buffers[current], buffers[1 - current], roots, stride, radix)
        current, stride, remaining_length = 1 - current, stride * radix, remaining_length // radix
    return current
