"""Generalised advantage estimation (GAE)."""

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import Float32Array, Float64Array
from maxent_robustness.numerics.jit import entry_kernel
from maxent_robustness.simulation.rollout import RUNNING


@entry_kernel
def estimate_advantages(
    rewards: Float64Array,
    values: Float32Array,
    final_values: Float32Array,
    endings: NDArray[np.int8],
    discount: float,
    gae_lambda: float,
    advantages: Float64Array,
) -> None:
    """Fill `advantages`, of shape (steps, environments), with γ = `discount` and λ = `gae_lambda`.

        δ[t] = r[t] + γ V[t + 1] - V[t]
        A[t] = δ[t] + γ λ A[t + 1]

    `values` holds V, and has one more step than `rewards`. At the last step of an episode,
    A[t + 1] is 0 and V[t + 1] is `final_values[t]`, which is 0 unless the episode is bootstrapped.
    """
    for env_index in range(rewards.shape[1]):
        advantage = 0.0
        for step in range(len(rewards) - 1, -1, -1):
            is_running = endings[step, env_index] == RUNNING
            next_value = (
                values[step + 1, env_index] if is_running else final_values[step, env_index]
            )
            td_error = rewards[step, env_index] + discount * next_value - values[step, env_index]
            advantage = td_error + (discount * gae_lambda * advantage if is_running else 0.0)
            advantages[step, env_index] = advantage
