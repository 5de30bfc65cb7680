"""The Fourier transform of a real periodic signal and its inverse, using all SIMD lanes.

`fft` transforms eight complex signals at once. This module fills its lanes with real data by the
four-step (Cooley-Tukey) decomposition. A signal of N = R C points is a matrix x[r, c] = x[r C + c]
with R rows and C columns, and

    X[j + R k] = Σ_c exp(-2πi c k / C) exp(-2πi c j / N) Σ_r exp(-2πi r j / R) x[r, c].

From right to left, that is an FFT of length R down each column, a twiddle factor, and an FFT of
length C along each row. Two real columns share one complex FFT, as its real and imaginary parts.
Only rows j = 0 ... R / 2 are kept, since the others are their complex conjugates.

- A short signal has C = 2, or C = 1 if N is odd. Each lane holds a different signal.
- A long signal, with N ≥ 192 and a divisor C from 8 to 16, fills the lanes with its own columns.

The choice depends only on N, so a signal's result is bitwise the same in a batch of any size.

A *field* is an array (R, 2, BATCH_SIZE) of real values; see `get_signal_count`. A *spectrum* is an
array (len(modes), 2, BATCH_SIZE) of real and imaginary parts; see `RealFftLayout.modes`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import Float64Array
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.fft import (
    BATCH_SIZE,
    ComplexVector,
    compute_fft,
    compute_roots_of_unity,
    load_point,
    store_point,
)
from maxent_robustness.numerics.jit import kernel
from maxent_robustness.numerics.simd import fma

_MIN_LONG_POINT_COUNT = 192
_MIN_COLUMN_COUNT, _MAX_COLUMN_COUNT = 8, 2 * BATCH_SIZE
_POINT_SIZE = 2 * BATCH_SIZE
"""The number of float64 values per index of a field's or a spectrum's first axis."""


class RealFftPlan(NamedTuple):
    """The tables and scratch arrays for one signal length. Kernels cannot allocate their own."""

    column_fft_roots: Float64Array
    """The R roots of unity of the FFT down each column."""

    row_fft_roots: Float64Array
    """The C roots of unity of the FFT along each row."""

    twiddles: Float64Array
    """exp(-2πi c j / N) / 2, as (R // 2 + 1, 2, 2, BATCH_SIZE).

    The axes are j, the two columns that share an FFT, the real and imaginary part, and the lane.
    """

    field_buffers: Float64Array
    """The two buffers of the FFT down the columns. Each holds a field."""

    column_spectra: Float64Array
    """A long signal between the two FFTs. Its axes are those of `twiddles`."""

    row_buffers: Float64Array
    """The two buffers of a long signal's FFT along the rows."""


class RealFftLayout:
    """The factorisation N = R C for signals of `point_count` points, and their spectrum's order."""

    def __init__(self, point_count: int) -> None:
        max_divisor = max(c for c in range(1, _MAX_COLUMN_COUNT + 1) if point_count % c == 0)
        is_long = point_count >= _MIN_LONG_POINT_COUNT and max_divisor >= _MIN_COLUMN_COUNT
        self.column_count = max_divisor if is_long else 2 - point_count % 2
        self.row_count = point_count // self.column_count
        self._kept_row_count = self.row_count // 2 + 1
        lanes = np.arange(BATCH_SIZE)
        # The column c of each element of a field's row, and the row j of each spectrum lane.
        if is_long:
            self._column_indices = np.arange(_POINT_SIZE).reshape(2, BATCH_SIZE)
            row_indices = np.arange(0, self._kept_row_count, BATCH_SIZE)[:, None] + lanes
        else:
            self._column_indices = np.arange(2)[:, None] + 0 * lanes
            row_indices = np.arange(self._kept_row_count)[:, None] + 0 * lanes
        modes = row_indices[:, None] + self.row_count * np.arange(self.column_count)[:, None]
        is_kept = row_indices[:, None] < self._kept_row_count
        self.modes: NDArray[np.int64] = np.where(is_kept, modes, -1).reshape(-1, BATCH_SIZE)
        """For each point and lane of a spectrum, its index in `numpy.fft.fft`, or -1 if padding."""

    def create_plan(self) -> RealFftPlan:
        """Return a plan with new scratch arrays."""
        angles = -2 * np.pi * np.arange(self._kept_row_count)[:, None, None] * self._column_indices
        twiddles = 0.5 * np.exp(1j * angles / (self.row_count * self.column_count))
        twiddles *= self._column_indices < self.column_count
        padded_row_count = simd.round_up(self._kept_row_count, BATCH_SIZE)
        return RealFftPlan(
            column_fft_roots=compute_roots_of_unity(self.row_count),
            row_fft_roots=compute_roots_of_unity(self.column_count),
            twiddles=np.stack([twiddles.real, twiddles.imag], axis=2),
            # One row of padding keeps the two buffers from mapping to the same CPU cache sets.
            field_buffers=np.zeros((2, self.row_count + 1, 2, BATCH_SIZE)),
            column_spectra=np.zeros((padded_row_count, 2, 2, BATCH_SIZE)),
            row_buffers=np.zeros((2, _MAX_COLUMN_COUNT, 2, BATCH_SIZE)),
        )


@kernel
def get_signal_count(plan: RealFftPlan) -> int:
    """Return the number S of signals in one field.

    Point r C + c of signal s is `field[r].ravel()[c * S + s]`.
    """
    return BATCH_SIZE if len(plan.row_fft_roots) <= 2 else 1


@kernel
def _multiply_complex(z: ComplexVector, w: ComplexVector) -> ComplexVector:
    return z[0] * w[0] - z[1] * w[1], fma(z[0], w[1], z[1] * w[0])


@kernel
def transform_to_spectrum(plan: RealFftPlan, buffer_index: int, spectrum: Float64Array) -> None:
    """Write the transform of the field `plan.field_buffers[buffer_index]` to `spectrum`.

    Both field buffers are overwritten.
    """
    row_count, column_count = len(plan.column_fft_roots), len(plan.row_fft_roots)
    combined = plan.field_buffers[
        compute_fft(plan.field_buffers, buffer_index, plan.column_fft_roots)
    ]
    for row in range(row_count // 2 + 1):
        # If Z is the FFT of a + i b for real a and b, then 2 A[j] = Z[j] + conj(Z[R - j]) and
        # 2i B[j] = Z[j] - conj(Z[R - j]). The twiddle factors include the 1 / 2.
        z, mirror = load_point(combined, row), load_point(combined, row_count - row if row else 0)
        a = _multiply_complex(
            (z[0] + mirror[0], z[1] - mirror[1]), load_point(plan.twiddles, 2 * row)
        )
        b = _multiply_complex(
            (z[1] + mirror[1], mirror[0] - z[0]), load_point(plan.twiddles, 2 * row + 1)
        )
        if column_count > 2:
            store_point(plan.column_spectra, 2 * row, a)
            store_point(plan.column_spectra, 2 * row + 1, b)
        else:
            # The row's FFT is a + b and a - b. If C = 1, the second store replaces the first.
            store_point(spectrum, column_count * row + column_count - 1, (a[0] - b[0], a[1] - b[1]))
            store_point(spectrum, column_count * row, (a[0] + b[0], a[1] + b[1]))
    # For a long signal, transpose each block of BATCH_SIZE rows into the lanes, and transform it.
    for block in range(len(plan.column_spectra) // BATCH_SIZE if column_count > 2 else 0):
        for tile in range(4):
            source, target = _get_tile_offsets(block, tile)
            simd.transpose(
                plan.column_spectra, source, 2 * _POINT_SIZE, plan.row_buffers, target, _POINT_SIZE
            )
        result = plan.row_buffers[compute_fft(plan.row_buffers, 0, plan.row_fft_roots)]
        for column in range(column_count):
            store_point(spectrum, block * column_count + column, load_point(result, column))


@kernel
def _get_tile_offsets(block: int, tile: int) -> tuple[int, int]:
    """Return the offsets of an 8 × 8 tile in `column_spectra` and in one of the `row_buffers`.

    A block has four tiles: the real and the imaginary parts of columns 0-7, then of columns 8-15.
    """
    return (block * 2 * _POINT_SIZE + tile) * BATCH_SIZE, (
        tile // 2 * _POINT_SIZE + tile % 2
    ) * BATCH_SIZE


@kernel
def transform_to_field(plan: RealFftPlan, spectrum: Float64Array) -> int:
    """Invert `transform_to_spectrum`, and return the result's index in `plan.field_buffers`.

    The result is real, so it equals the forward transform of conj(spectrum) / N. The steps are
    therefore those of the forward transform, in reverse order.
    """
    row_count, column_count = len(plan.column_fft_roots), len(plan.row_fft_roots)
    # The factor 2 cancels the 1 / 2 in the twiddle factors.
    zero, scale = simd.zeros(spectrum, BATCH_SIZE), 2 / (row_count * column_count)
    for block in range(len(plan.column_spectra) // BATCH_SIZE if column_count > 2 else 0):
        for column in range(column_count):
            real, imaginary = load_point(spectrum, block * column_count + column)
            store_point(plan.row_buffers[0], column, (real * scale, imaginary * -scale))
        result = plan.row_buffers[compute_fft(plan.row_buffers, 0, plan.row_fft_roots)]
        for column in range(column_count, _MAX_COLUMN_COUNT):
            store_point(result, column, (zero, zero))
        for tile in range(4):
            target, source = _get_tile_offsets(block, tile)
            simd.transpose(
                result, source, _POINT_SIZE, plan.column_spectra, target, 2 * _POINT_SIZE
            )
    for row in range(row_count // 2 + 1):
        if column_count > 2:
            a, b = (
                load_point(plan.column_spectra, 2 * row),
                load_point(plan.column_spectra, 2 * row + 1),
            )
        else:
            low = load_point(spectrum, column_count * row)
            high = load_point(spectrum, 2 * row + 1) if column_count == 2 else (zero, zero)
            a = (low[0] + high[0]) * scale, (low[1] + high[1]) * -scale
            b = (low[0] - high[0]) * scale, (high[1] - low[1]) * scale
        a = _multiply_complex(a, load_point(plan.twiddles, 2 * row))
        b = _multiply_complex(b, load_point(plan.twiddles, 2 * row + 1))
        # Z[R - j] = conj(a) + i conj(b), and Z[j] = a + i b.
        store_point(plan.field_buffers, row_count - row if row else 0, (a[0] + b[1], b[0] - a[1]))
        store_point(plan.field_buffers, row, (a[0] - b[1], a[1] + b[0]))
    return compute_fft(plan.field_buffers, 0, plan.column_fft_roots)
