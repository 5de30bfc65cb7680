"""Reward normalisation as in Stable-Baselines3's `VecNormalize`.

Observations are normalised by the actor.
"""

import math

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import Float64Array
from maxent_robustness.numerics.jit import entry_kernel
from maxent_robustness.numerics.moments import update_moments
from maxent_robustness.simulation.rollout import RUNNING

REWARD_CLIP = 10.0
_EPSILON = 1e-8


def create_return_moments() -> Float64Array:
    """Return `VecNormalize`'s initial mean, variance and count, which keep the variance above 0."""
    return np.array([[0.0], [1.0], [1e-4]])


@entry_kernel
def normalise_rewards(
    rewards: Float64Array,
    endings: NDArray[np.int8],
    returns: Float64Array,
    moments: Float64Array,
    discount: float,
) -> float:
    """Divide `rewards` by the running standard deviation of the discounted return, in place.

    `rewards` has the shape (steps, environments), and is also clipped to ±`REWARD_CLIP`. `returns`,
    one per environment, and their `moments` are updated. Return the last standard deviation.
    """
    std = 1.0
    for step in range(len(rewards)):
        for env_index in range(len(returns)):
            returns[env_index] = discount * returns[env_index] + rewards[step, env_index]
        std = math.sqrt(update_moments(moments, 0, returns) + _EPSILON)
        for env_index in range(len(returns)):
            rewards[step, env_index] = min(
                max(rewards[step, env_index] / std, -REWARD_CLIP), REWARD_CLIP
            )
            if endings[step, env_index] != RUNNING:
                returns[env_index] = 0
    return std
