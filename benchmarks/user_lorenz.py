"""The built-in Lorenz task, written with `mr.ode` as a user would."""

import maxent_robustness as mr
import numpy as np
from maxent_robustness.arrays import Float64Array


def compute_rates(t: float, state: Float64Array, u: Float64Array, p: Float64Array) -> Float64Array:
    x, y, z = state
    sigma, rho, beta = p
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z]) + 100 * u


system = mr.ode(
    rates=compute_rates,
    cost=lambda x, u, p: x @ x,
    start=lambda rng, p: rng.normal([72**0.5, 72**0.5, 27], 0.1),
    observe=lambda x, p: x / 50,
    action_low=[-1, -1, -1],
    action_high=[1, 1, 1],
    parameters={"sigma": 10, "rho": 28, "beta": 8 / 3},
    time_step=0.05,
    substeps=5,
    max_episode_steps=200,
)
