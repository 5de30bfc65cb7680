"""Equilibria of the unforced Kuramoto-Sivashinsky equation, by Newton's method on a sine series.

The equilibrium E_n is odd and has the period L / n, so v(x) = Σ_m a_m sin(k_m x), where
k_m = 2π m / L and m is a multiple of n. Projecting the equation onto those sines gives

    F_m(a) = (k_m² - k_m⁴) a_m + (k_m / N) Σ_j v(x_j)² cos(k_m x_j) = 0.
"""

from collections.abc import Sequence
from functools import cache
from typing import overload

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.errors import UserError

# The initial guesses (a_1, a_2, ...) for E1, E2 and E3. The leading term is -sin(2π n x / L).
_INITIAL_GUESSES = {1: (-0.5, -0.5), 2: (0.0, -1.0), 3: (0.0, 0.0, -2.0)}
# Factors on the initial guess, tried in turn until Newton's method converges to E_n.
_GUESS_SCALES = 1.0, 2.0, 0.5, 3.0
_MAX_MODE_COUNT = 64
_MAX_ITERATIONS = 40
_STEP_TOLERANCE = 1e-12
# A smaller a_n means convergence to v = 0, or to an equilibrium with a shorter period.
_MIN_LEADING_COEFFICIENT = 1e-4


class Equilibria(Sequence[Float64Array]):
    """The states v = 0, E1, E2 and E3 on a grid of `point_count` points.

    Each is computed on first access, because some do not exist at every domain `length`.
    """

    def __init__(self, length: float, point_count: int) -> None:
        self.length, self.point_count = length, point_count

    def __len__(self) -> int:
        return len(_INITIAL_GUESSES) + 1

    @overload
    def __getitem__(self, index: int) -> Float64Array: ...

    @overload
    def __getitem__(self, index: slice) -> list[Float64Array]: ...

    def __getitem__(self, index: int | slice) -> Float64Array | list[Float64Array]:
        selection = range(len(self))[index]
        if isinstance(selection, range):
            return [self[n] for n in selection]
        return _solve_equilibrium(selection, self.length, self.point_count).copy()


@cache
def _solve_equilibrium(n: int, length: float, point_count: int) -> Float64Array:
    """Return E_n at the grid points, or zeros if `n` is 0."""
    if n == 0:
        return np.zeros(point_count)
    modes = np.arange(n, min((point_count + 1) // 2, _MAX_MODE_COUNT), n)
    k = 2 * np.pi * modes / length
    phases = 2 * np.pi * np.outer(np.arange(point_count), modes) / point_count
    sines, cosines = np.sin(phases), np.cos(phases)
    advection = (k / point_count)[:, None] * cosines.T  # maps v² to the coefficients of -v v_x
    guess = _INITIAL_GUESSES[n][n - 1 :: n]
    for scale in _GUESS_SCALES:
        coefficients = scale * np.pad(guess, (0, len(modes) - len(guess)))
        for _ in range(_MAX_ITERATIONS):
            v = sines @ coefficients
            jacobian = np.diag(k**2 - k**4) + 2 * advection @ (v[:, None] * sines)
            step = np.linalg.solve(jacobian, (k**2 - k**4) * coefficients + advection @ v**2)
            coefficients -= step
            if abs(step).max() < _STEP_TOLERANCE:
                break
        if abs(step).max() < _STEP_TOLERANCE and abs(coefficients[0]) > _MIN_LEADING_COEFFICIENT:
            # A shift by half a period is also an equilibrium. Select the one with a_n < 0.
            signs = (-1.0) ** np.arange(1, len(modes) + 1) if coefficients[0] > 0 else 1.0
            return sines @ (signs * coefficients)
    raise UserError(
        f"Newton's method finds no Kuramoto-Sivashinsky equilibrium E{n} at length {length:g}. "
        "Choose other equilibria in options.start, options.target and evaluation.starts, "
        "or another options.length. Equilibrium 0 exists at every length.",
        code="equilibrium-not-found",
    )
