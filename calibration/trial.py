"""Train one policy at α = 0, and compute the quantities that the thesis's figures show."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from maxent_robustness.analysis.poster import NOISE_LEVELS, NORMS, POSTER
from maxent_robustness.config.entries import resolve_system_like
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.disturbances.kinds.sensor_noise import create_sensor_noise
from maxent_robustness.measures.derivatives import compute_derivatives
from maxent_robustness.measures.norms import compute_log_std_norm, compute_norm_product
from maxent_robustness.numerics.seeds import VALIDATION_SEED_OFFSET
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.system import get_system
from maxent_robustness.training.trainer import train_policy

# Disjoint from the validation episodes, and from the episodes that a study evaluates.
EPISODE_SEEDS = range(VALIDATION_SEED_OFFSET + 1000, VALIDATION_SEED_OFFSET + 1048)
DISCOUNT = 0.99

type Trial = dict[str, Any]


def run_trial(entry: Mapping[str, Any], seed: int) -> Trial:
    """Train on `entry` of `systems`, and return the last policy's metrics under sampled actions.

    `costs` has the shape (start, noise level), with noise 0 first. `kl` has one value per
    validation.
    """
    system, environment = resolve_system_like(entry, alphas=[0])
    policy = train_policy(environment, system.trainings[0], seed).last
    assert policy.history is not None
    with Simulator(get_system(environment), len(EPISODE_SEEDS)) as simulator:
        return {
            "costs": [
                [_compute_cost(policy, simulator, start, level) for level in (0, *NOISE_LEVELS)]
                for start in POSTER[system.env].rates
            ],
            "products": [
                compute_norm_product(policy, norm) * compute_log_std_norm(policy, norm)
                for norm in NORMS
            ],
            "fisher_trace": _compute_fisher_trace(policy, simulator),
            "kl": policy.history["approximate_kl"].tolist(),
        }


def _compute_cost(policy: Policy, simulator: Simulator, start: int, level: float) -> float:
    episodes = simulator.run_episodes(
        policy,
        EPISODE_SEEDS,
        discount=DISCOUNT,
        disturbances=create_sensor_noise(level),
        sampled=True,
        start=start,
    )
    return float(episodes.cost.mean())


def _compute_fisher_trace(policy: Policy, simulator: Simulator) -> float:
    episodes = simulator.run_episodes(
        policy, EPISODE_SEEDS[:4], discount=DISCOUNT, sampled=True, recorded=4
    )
    observations = np.concatenate([trajectory.observations for trajectory in episodes.trajectories])
    return float(compute_derivatives(policy, observations, jacobian=False).fisher_trace.mean())
