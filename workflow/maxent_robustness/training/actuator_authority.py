"""Test whether a system's actuators are strong enough to reverse its motion without control."""

import numpy as np

from maxent_robustness.arrays import BoolArray
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.spaces import is_bounded
from maxent_robustness.training.scales import record_costs


def find_unrecoverable_episodes(simulator: Simulator, seeds: range) -> BoolArray:
    """Return a mask of the episodes in which all actions at their bounds cannot cancel the drift.

    Late in such an episode the cost is about the square of one growing coordinate y. An action at
    either bound shifts it by ±e, so the mean of those two costs exceeds y² by e². The drift can be
    cancelled if the sum of e over the actions reaches y.
    """
    system = simulator.system
    if not is_bounded(system.action_space).all():
        return np.zeros(len(seeds), bool)
    scaling = Scaling.from_spaces(system.observation_space, system.action_space)
    directions = np.eye(scaling.action_scale.size)
    runs = [
        record_costs(simulator, scaling, offsets, seeds)
        for offsets in (0.0, *directions, *-directions)
    ]
    costs = np.array([run[: min(map(len, runs))] for run in runs])
    common_lengths = np.isfinite(costs).all(axis=0).sum(axis=0)
    if not common_lengths.all():
        return np.zeros(len(seeds), bool)
    last_costs = costs[:, common_lengths - 1, np.arange(len(seeds))]
    drift_cost, (plus, minus) = last_costs[0], np.split(last_costs[1:], 2)
    shifts = np.sqrt(abs((plus + minus) / 2 - drift_cost))
    has_grown = drift_cost > 2 * abs(costs[0, 0])
    return has_grown & (shifts.sum(axis=0) ** 2 < drift_cost)
