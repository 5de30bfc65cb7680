"""Test whether a system has state that its current observation does not show."""

from dataclasses import replace

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.linear import create_constant_policy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.numerics.seeds import VALIDATION_SEED_OFFSET
from maxent_robustness.simulation.simulator import Simulator

_SEEDS = range(VALIDATION_SEED_OFFSET, VALIDATION_SEED_OFFSET + 32)
_STEP_COUNT = 20
_RELATIVE_ACTION_STD = 0.1
_MIN_SAMPLES_PER_FEATURE = 3
_MIN_UNEXPLAINED_FRACTION, _MAX_FRACTION_WITH_HISTORY = 0.1, 0.1


def has_hidden_state(simulator: Simulator) -> bool:
    """Return whether a compiled system has fewer sensors than states, or else apply a regression.

    That finds a sensor whose next change is poorly predicted by a quadratic function of the
    observation and the action, and well predicted once the previous step is known too.
    """
    system = simulator.system
    if dynamics := system.dynamics:
        return dynamics.observation_size < dynamics.state_size
    scaling = Scaling.from_spaces(system.observation_space, system.action_space)
    scaling = replace(scaling, action_scale=_RELATIVE_ACTION_STD * scaling.action_scale)
    runs = simulator.iter_recorded_episodes(
        create_constant_policy(scaling), _SEEDS, discount=1.0, sampled=True
    )
    episodes = [
        np.hstack([trajectory.observations, trajectory.actions])[:_STEP_COUNT]
        for run in runs
        for trajectory in run.trajectories
    ]
    previous, current, following = (
        np.concatenate([rows[start : max(len(rows) - 2 + start, 0)] for rows in episodes])
        for start in range(3)
    )
    size = current.shape[1]
    feature_count = (size + 1) * (size + 2) // 2 + size
    if len(current) < _MIN_SAMPLES_PER_FEATURE * feature_count or not np.isfinite(following).all():
        return False
    changes = (following - current)[:, : system.observation_space.low.size]
    linear = np.column_stack([np.ones(len(current)), _standardise(current)])
    rows, columns = np.triu_indices(size + 1)
    features = linear[:, rows] * linear[:, columns]
    memoryless_error = _compute_residual_variance(features, changes)
    history_error = _compute_residual_variance(
        np.hstack([features, _standardise(current - previous)]), changes
    )
    is_unexplained = memoryless_error > _MIN_UNEXPLAINED_FRACTION * changes.var(axis=0)
    history_helps = history_error < _MAX_FRACTION_WITH_HISTORY * memoryless_error
    return bool((is_unexplained & history_helps).any())


def _standardise(values: Float64Array) -> Float64Array:
    std = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(std > 0, std, 1)


def _compute_residual_variance(features: Float64Array, targets: Float64Array) -> Float64Array:
    return (targets - features @ np.linalg.lstsq(features, targets)[0]).var(axis=0)
