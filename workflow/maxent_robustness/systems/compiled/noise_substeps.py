"""The substeps that a system needs for the right variance under process noise.

Step doubling follows trajectories of the drift. It misses a fast mode that only the noise excites,
and noise that depends on the state.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from maxent_robustness.arrays import Float64Array

_MAX_DECAY_PER_SUBSTEP = 0.35
"""A mode with the rate a gets a variance that is too low by the fraction (a h)² / 12."""

_MAX_GROWTH_PER_SUBSTEP = 0.02
"""Noise g(x) dW makes the variance grow at the rate g'², with a relative error of g'² h / 2."""

_MAX_SUBSTEPS = 256
_MAX_STATE_SIZE = 512
_RELATIVE_STEP = 1e-4

type _Function = Callable[[Float64Array], ArrayLike]


def count_noise_substeps(
    rates: _Function, diffusion: _Function, x: Float64Array, time_step: float
) -> int:
    """Return the substeps that keep the variance's error near 1%, for the Jacobians at `x`."""
    if len(x) > _MAX_STATE_SIZE:
        return 1
    with np.errstate(all="ignore"):
        decay_rate = abs(np.linalg.eigvals(_compute_jacobian(rates, x))).max()
        growth_rate = (np.diag(_compute_jacobian(diffusion, x)) ** 2).max()
    rate = np.maximum(decay_rate / _MAX_DECAY_PER_SUBSTEP, growth_rate / _MAX_GROWTH_PER_SUBSTEP)
    return max(math.ceil(min(float(rate) * time_step, _MAX_SUBSTEPS)), 1)


def _compute_jacobian(function: _Function, x: Float64Array) -> Float64Array:
    """Return central differences, with zeros where `function` is undefined beside `x`."""
    jacobian = np.zeros((len(x), len(x)))
    for index, offset in enumerate(np.diag(_RELATIVE_STEP * np.where(x, abs(x), 1))):
        try:
            change = np.ravel(function(x + offset)) * 1.0 - np.ravel(function(x - offset))
        except ArithmeticError, ValueError:
            continue
        jacobian[:, index] = change / (2 * offset[index])
    return np.nan_to_num(jacobian, posinf=0, neginf=0)
