"""Select a regulator's gain by simulating it from the initial states, with bounded actions."""

from collections.abc import Callable

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.regulator.linearisation import LinearModel
from maxent_robustness.errors import NotApplicable

_COST_TOLERANCE, _NONLINEAR_COST_TOLERANCE = 0.05, 0.2
_NONLINEAR_CANDIDATE_COUNT = 12
_MAX_STEPS, _MAX_STATE, _MAX_COST_RATIO, _MIN_COST = 2000, 1e6, 100.0, 1e-12


def select_gain(model: LinearModel, gains: Float64Array, cost_factor: Float64Array) -> Float64Array:
    """Return the lowest of `gains` whose cost is close to the minimum.

    `gains` (candidate, action, sensor) is ordered from low to high. The cost of a step is
    |cost_factor (x', u)|². The linear model makes the selection, so that quantisation does not
    affect it. A lower gain replaces that selection only if it is clearly better on the nonlinear
    system.
    """
    feedbacks = gains @ model.c
    regrets = _compute_regrets(_simulate_costs(model, model.step_linear, feedbacks, cost_factor))
    # Where control changes the cost little, the tolerance is a fraction of that change.
    tolerance = _COST_TOLERANCE * min(regrets[0] - regrets.min(), 1.0)
    last = int(np.argmax(regrets <= regrets.min() + tolerance))
    first = max(last + 1 - _NONLINEAR_CANDIDATE_COUNT, 0)
    costs = [
        _simulate_nonlinear_costs(model, feedback, cost_factor)
        for feedback in feedbacks[first : last + 1]
    ]
    regrets = _compute_regrets(np.array(costs))
    if regrets[-1] <= regrets.min() + _NONLINEAR_COST_TOLERANCE:
        return gains[last]
    return gains[first + int(np.argmax(regrets <= regrets.min() + _COST_TOLERANCE))]


def _compute_regrets(costs: Float64Array) -> Float64Array:
    """Return, per gain, the log of the mean ratio of its cost to each initial state's minimum.

    `costs` has shape (gain, initial state). Unlike the mean cost, this is not dominated by an
    initial state from which every gain diverges.
    """
    with np.errstate(invalid="ignore"):
        return np.log(np.fmin(costs / costs.min(axis=0), _MAX_COST_RATIO).mean(axis=1))


def _simulate_nonlinear_costs(
    model: LinearModel, feedback: Float64Array, cost_factor: Float64Array
) -> Float64Array:
    try:
        return _simulate_costs(model, model.step_nonlinear, feedback, cost_factor)
    except NotApplicable:  # the equations raised an exception
        return np.full(len(_get_initial_states(model)), np.inf)


def _simulate_costs(
    model: LinearModel,
    step: Callable[[Float64Array, Float64Array, int], Float64Array],
    feedbacks: Float64Array,
    cost_factor: Float64Array,
) -> Float64Array:
    """Return the costs (..., initial state) under the state `feedbacks` (..., action, state)."""
    state_factor, action_factor = np.vsplit(cost_factor.T, [len(model.a)])
    states = _get_initial_states(model)
    # The initial state's cost keeps the total positive where one step can cancel the error.
    costs = ((states @ state_factor) ** 2).sum(axis=-1) + _MIN_COST
    for step_index in range(min(model.horizon, _MAX_STEPS)):
        actions = np.clip(states @ feedbacks.mT, *model.action_bounds)
        with np.errstate(over="ignore", invalid="ignore"):
            states = np.nan_to_num(step(states, actions, step_index), nan=_MAX_STATE)
        states = states.clip(-_MAX_STATE, _MAX_STATE)
        costs = costs + ((states @ state_factor + actions @ action_factor) ** 2).sum(axis=-1)
    return costs


def _get_initial_states(model: LinearModel) -> Float64Array:
    """Return the sampled initial states, or unit vectors if they are all at the target."""
    return model.initial_states if model.initial_states.any() else np.eye(len(model.a))
