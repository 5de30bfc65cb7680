"""Design a linear-quadratic regulator (LQR) about a system's target, as a linear policy.

It has the same limits as a learned policy: it receives only the current observation, has no memory,
and its actions are bounded.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.fields import ActionWeight
from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.controllers.linear import create_linear_policy
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.regulator.gain_selection import select_gain
from maxent_robustness.controllers.regulator.linearisation import LinearModel, linearise_system
from maxent_robustness.controllers.regulator.riccati import (
    ControlProblem,
    NotStabilisableError,
    factorise_cost,
)
from maxent_robustness.errors import NotApplicable
from maxent_robustness.systems.system import get_system

_CANDIDATE_WEIGHTS = np.logspace(10, -10, 61)
_NEGLIGIBLE_CURVATURE = 1e-12
_SENSOR_RANK_TOLERANCE = 3e-8


def design_regulator(environment: EnvironmentConfig, action_weight: ActionWeight) -> Policy:
    """Return the LQR of the linearised system for its cost plus `action_weight` |action|².

    Actions are measured in half-ranges. With "auto", a weight is added only for the actions that
    the cost has no term for, and it is tuned in simulations.
    """
    dynamics = get_system(environment).dynamics
    if dynamics is None or dynamics.target is None:
        raise NotApplicable(
            "it needs a built-in system, or an `mr.ode` that is given a `target`",
            code="regulator-needs-target",
        )
    model = linearise_system(dynamics, dynamics.target, environment.env)
    try:
        gain = _design_gain(model, action_weight)
    except np.linalg.LinAlgError, ValueError:
        raise NotApplicable(
            "these actuators cannot stabilise the linearised system", code="not-stabilisable"
        ) from None
    if not gain.any():
        raise NotApplicable(
            "every gain is zero, since the linearised system has no path from a sensor through an "
            "action to the cost",
            code="zero-gain",
        )
    return replace(create_linear_policy(gain, np.zeros(len(gain)), model.scaling), log_std=None)


def _design_gain(model: LinearModel, action_weight: ActionWeight) -> Float64Array:
    """Return the gain (actions, sensors) from y to u, in the units of `model`."""
    state_count, action_count = model.b.shape
    curvature = model.curvature.copy()
    state_curvatures, action_curvatures = np.split(np.diag(curvature), [state_count])
    if state_curvatures.max() <= 0:  # no state term: use |x|², scaled like the action term
        unit = action_curvatures.max() if action_weight == "auto" else 1.0
        curvature[:state_count] = curvature[:, :state_count] = 0
        curvature[:state_count, :state_count] = np.eye(state_count) * (unit if unit > 0 else 1.0)
    cost_unit = np.diag(curvature)[:state_count].max()
    factor = factorise_cost(curvature / cost_unit)
    # A mode that changes by less than 1% during an episode is treated as constant.
    problem = ControlProblem(model.a, model.b, factor, tolerance=min(0.01 / model.horizon, 1e-4))
    if action_weight != "auto":
        action_factor = np.sqrt(action_weight / cost_unit) * np.eye(action_count)
        return _compute_output_gain(model, problem, action_factor)
    free_actions = _find_free_actions(factor[:, state_count:])
    if not free_actions.size:
        return _compute_output_gain(model, problem, free_actions)
    return _tune_gain(model, problem, factor, free_actions)


def _find_free_actions(action_factor: Float64Array) -> Float64Array:
    """Return orthonormal rows that span the actions for which the cost has no quadratic term."""
    curvature = action_factor.T @ action_factor
    is_negligible = np.diag(curvature) <= _NEGLIGIBLE_CURVATURE
    curvature[is_negligible] = curvature[:, is_negligible] = 0
    factor = factorise_cost(curvature)
    return null_space(factor).T if factor.size else np.eye(len(curvature))


def _compute_output_gain(
    model: LinearModel, problem: ControlProblem, action_factor: Float64Array
) -> Float64Array:
    """Return the gain from y to u: the LQR, acting on the best linear estimate of x from y."""
    feedback, covariance_factor = problem.solve(action_factor)
    sensors = model.c / model.sensor_sizes[:, None]
    inverse = np.linalg.pinv(sensors @ covariance_factor, rtol=_SENSOR_RANK_TOLERANCE)
    return -feedback @ covariance_factor @ inverse / model.sensor_sizes


def _tune_gain(
    model: LinearModel, problem: ControlProblem, factor: Float64Array, free_actions: Float64Array
) -> Float64Array:
    """Return the gain for the weight on `free_actions` that `select_gain` chooses."""
    # Bounded actions are compared in half-ranges, and unbounded ones by their effect on x.
    effects = np.linalg.norm(model.b, axis=0)
    is_bounded = np.isfinite(model.action_bounds).all(axis=0)
    units = np.where(is_bounded | (effects == 0), effects.max(), effects)
    gains = []
    for weight in _CANDIDATE_WEIGHTS:
        with suppress(np.linalg.LinAlgError, ValueError):  # an extreme weight is ill-conditioned
            action_factor = np.sqrt(weight) * free_actions * units
            gains.append(_compute_output_gain(model, problem, action_factor))
    if not gains:
        raise NotStabilisableError
    return select_gain(model, np.array(gains), factor)
