"""The Adam optimiser, with gradient norm clipping and decoupled weight decay (AdamW).

At step t, for parameters θ and the clipped gradient g:

    m ← β₁ m + (1 - β₁) g
    v ← β₂ v + (1 - β₂) g²
    θ ← θ - learning_rate (m / (1 - β₁ᵗ) / (√(v / (1 - β₂ᵗ)) + epsilon) + weight_decay θ)

θ, g, m and v are the four rows of one float32 array, the state.
"""

import math
from typing import NamedTuple

from maxent_robustness.arrays import Float32Array
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.jit import kernel
from maxent_robustness.numerics.mlp import COLUMN_COUNT
from maxent_robustness.numerics.simd import LANES, fma, load, store, where_less

# The rows of the state.
PARAMETERS, GRADIENT, FIRST_MOMENT, SECOND_MOMENT = range(4)

BETA_1, BETA_2 = 0.9, 0.999
# Smaller moments are flushed to zero, because arithmetic on denormal numbers is slow.
_MIN_MOMENT = 1e-30


class AdamSettings(NamedTuple):
    """The hyperparameters of one step."""

    learning_rate: float
    epsilon: float
    max_gradient_norm: float
    """The gradient is scaled down to this Euclidean norm. Infinity disables clipping."""

    weight_decay: float


def create_adam_state(parameter_count: int) -> Float32Array:
    """Return a state of zeros, with rows padded to a multiple of `COLUMN_COUNT`."""
    return simd.allocate_aligned_zeros((4, simd.round_up(parameter_count, COLUMN_COUNT)))


@kernel
def apply_adam_step(
    state: Float32Array, step: int, settings: AdamSettings, decayed_count: int
) -> float:
    """Update the parameters and moments in `state`. Return the gradient's norm before clipping.

    `step` counts from 1. Weight decay applies to the first `decayed_count` parameters, rounded up
    to a multiple of `LANES`.
    """
    size, wide_zero = state.shape[1], simd.zeros(state, COLUMN_COUNT)
    squares = wide_zero
    for index in range(0, size, COLUMN_COUNT):
        gradient = load(wide_zero, state, GRADIENT * size + index)
        squares = fma(gradient, gradient, squares)
    norm = math.sqrt(simd.sum_lanes(squares))
    clip_factor = min(1.0, settings.max_gradient_norm / (norm + 1e-6))
    step_size = settings.learning_rate / (1 - BETA_1 ** float(step))
    bias_correction = 1 / math.sqrt(1 - BETA_2 ** float(step))
    like, decay = simd.zeros(state, LANES), settings.learning_rate * settings.weight_decay
    for index in range(0, size, LANES):
        g = load(like, state, GRADIENT * size + index) * clip_factor
        m = fma(load(like, state, FIRST_MOMENT * size + index), BETA_1, g * (1 - BETA_1))
        v = fma(load(like, state, SECOND_MOMENT * size + index), BETA_2, g * g * (1 - BETA_2))
        update = m * step_size / fma(simd.sqrt(v), bias_correction, settings.epsilon)
        theta = load(like, state, index)
        store(state, index, theta - fma(theta, decay if index < decayed_count else 0.0, update))
        store(
            state,
            FIRST_MOMENT * size + index,
            where_less(m, _MIN_MOMENT, where_less(-_MIN_MOMENT, m, 0, m), m),
        )
        store(state, SECOND_MOMENT * size + index, where_less(v, _MIN_MOMENT, 0, v))
    return norm
