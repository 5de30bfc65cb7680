"""Choose and check the number of Runge-Kutta substeps, by doubling it in trial episodes.

An episode's error is the RMS distance between its trajectories with n and with 2n substeps, in
standard deviations of each state component, so it has no unit. Where the dynamics amplify errors,
the sum of the errors of single steps is used instead. An episode that no number of substeps
resolves, because its state blows up or its equations raise, counts only up to that point.

The grids of n and 2n substeps can sample a periodic forcing at the same phase, so each trajectory
must also match one on a grid that is incommensurate with the time step.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.errors import UserError
from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.compiled.ode_kernels import SUBSTEPS, TIME_STEP, Int64Array
from maxent_robustness.systems.compiled.ode_python import DIVERGED_MAGNITUDE
from maxent_robustness.systems.compiled.plant import INACTIVE, Plant
from maxent_robustness.systems.compiled.process_noise import NO_NOISE
from maxent_robustness.systems.compiled.trial_episodes import (
    EPISODE_COUNT,
    MAX_STEPS,
    run_trial,
    start_trial,
)

MAX_SUBSTEPS = 10_000

# The tolerances for automatic substeps, and for a value that the user has set.
_AUTO_TOLERANCE, _EXPLICIT_TOLERANCE = 0.005, 0.025
# A minority of the episodes can raise the substeps by at most this factor over the median's.
_MAX_FACTOR_OVER_MEDIAN = 16
# An episode is unresolvable if this factor of substeps does not lengthen its accurate part.
_MAX_FACTOR_WITHOUT_PROGRESS = 128
# Past this amplification of errors no trajectory is reproducible, and only statistics count.
_CHAOTIC_AMPLIFICATION, _CHAOTIC_WEIGHT = 100, 0.1
# Limits on the part of an episode that is simulated.
_MAX_COMPILED_SUBSTEPS, _MAX_PYTHON_SUBSTEPS, _MAX_STORED_VALUES = 2**17, 2**12, 2**18
# Components below this fraction of the largest one are rounding errors.
_MIN_RELATIVE_SCALE = 1e-10
_IRRATIONAL_FRACTION = (3 - 5**0.5) / 2
# An episode is aliased if only the incommensurate grid shows an error, of this many tolerances.
# Smaller differences between grids arise at any discontinuity.
_ALIASING_FACTOR = 4


class _Trajectories(NamedTuple):
    states: Float64Array
    """The states, with shape (step + 1, episode, component). NaN after an episode's end."""

    actions: Float64Array
    lengths: Int64Array


class _DoublingResult(NamedTuple):
    """The comparison of `substeps` with twice as many. The arrays have one element per episode."""

    substeps: int
    accurate_steps: Int64Array
    lengths: Int64Array
    is_aliased: BoolArray


def replace_substeps(dynamics: Dynamics, substeps: float) -> Dynamics:
    constants = dynamics.create_constants()
    constants[SUBSTEPS] = substeps
    noise_substeps = substeps if dynamics.noise_substeps else 0
    return replace(dynamics, create_constants=constants.copy, noise_substeps=noise_substeps)


def get_substeps(dynamics: Dynamics) -> int:
    return int(dynamics.create_constants()[SUBSTEPS])


def get_substep_budget(dynamics: Dynamics) -> int:
    """Return the total number of substeps that a check may spend on one episode."""
    return _MAX_COMPILED_SUBSTEPS if dynamics.get_addresses else _MAX_PYTHON_SUBSTEPS


def make_incommensurate(substeps: int) -> float:
    """Return a slightly lower, irrational count, whose grid shares no period with the time step."""
    return substeps - _IRRATIONAL_FRACTION


def choose_substeps(dynamics: Dynamics, min_substeps: int = 1) -> int:
    """Return the smallest sufficient number of substeps of the form `min_substeps` * 2**k."""
    required = _find_required_substeps(dynamics, min_substeps, _AUTO_TOLERANCE, 1)
    median = _get_median(required)
    # The other episodes, such as those at the action bounds, need only meet the looser tolerance.
    required = _find_required_substeps(
        dynamics, median, _EXPLICIT_TOLERANCE, _MAX_FACTOR_OVER_MEDIAN
    )
    return int(required[required <= _MAX_FACTOR_OVER_MEDIAN * median].max(initial=median))


def check_substeps(dynamics: Dynamics, substeps: int) -> None:
    """Raise a UserError if more substeps would change half of the trial episodes."""
    required = _get_median(_find_required_substeps(dynamics, substeps, _EXPLICIT_TOLERANCE, 1))
    if required > substeps:
        sufficient = choose_substeps(dynamics, required)
        time_step = dynamics.create_constants()[TIME_STEP]
        raise UserError(
            f"substeps: {substeps} is too few for time_step {time_step:g} "
            f"with these options: the integration error exceeds {_EXPLICIT_TOLERANCE:.1%} of the "
            f"state's variation. Set substeps to {sufficient}, or to auto.",
            code="too-few-substeps",
        )


def has_accurate_steps(
    dynamics: Dynamics, seeds: Sequence[int], actions: list[Float64Array]
) -> bool:
    """Return whether the errors of single steps sum to little in each of these recorded episodes.

    `actions` has an array of shape (step, action) per seed. Each step is repeated from its own
    state, so neither chaos nor an unstable plant amplifies the error.
    """
    replayed = _replay_episodes(dynamics, seeds, actions)
    finer = replace_substeps(dynamics, make_incommensurate(2 * get_substeps(dynamics)))
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # NaN is expected
        errors = abs(_repeat_steps(finer, replayed) - _repeat_steps(dynamics, replayed))
        errors /= _compute_scales(replayed.states)
        return bool(np.nansum(errors, axis=0).max() <= _EXPLICIT_TOLERANCE)


def _replay_episodes(
    dynamics: Dynamics, seeds: Sequence[int], actions: list[Float64Array]
) -> _Trajectories:
    max_steps = max(min(MAX_STEPS, _MAX_STORED_VALUES // dynamics.state_size), 1)
    lengths = np.minimum([len(episode) for episode in actions], max_steps)
    plant = Plant(dynamics, len(seeds), diverges_on=(Exception,))
    plant.reset(seed=seeds, options={"reset_mask": np.ones(len(seeds), bool)})
    padded = np.zeros((lengths.max(), *plant.arrays.actions.shape))
    for episode, length in enumerate(lengths):
        padded[:length, episode] = actions[episode][:length]
    states = np.full((len(padded) + 1, *plant.arrays.states.shape), np.nan)
    states[0] = plant.arrays.states
    for step, step_actions in enumerate(padded):
        is_running = step < lengths
        plant.arrays.elapsed_steps[~is_running] = INACTIVE
        plant.step(step_actions)
        states[step + 1, is_running] = plant.arrays.states[is_running]
    states[abs(states) > DIVERGED_MAGNITUDE] = np.nan
    return _Trajectories(states, padded, lengths)


def _get_median(values: Int64Array) -> int:
    return int(np.sort(values)[len(values) // 2])


def _find_required_substeps(
    dynamics: Dynamics, min_substeps: int, tolerance: float, max_factor_over_median: int
) -> Int64Array:
    """Return the substeps that each episode requires."""
    counts: list[int] = []
    history: list[Int64Array] = []
    is_resolved, was_aliased = np.zeros((2, EPISODE_COUNT), bool)
    doublings = _iterate_doublings(dynamics, min_substeps, tolerance)
    for substeps, accurate_steps, lengths, is_aliased in doublings:
        counts.append(substeps)
        was_aliased |= is_aliased
        is_resolved |= accurate_steps >= lengths
        history.append(np.where(is_resolved, MAX_STEPS, accurate_steps))
        longest = np.max(history, axis=0)
        # The last steps before a blow-up would need any number of substeps.
        is_sufficient = np.array(history) >= np.where(is_resolved, longest, longest / 2)
        required = np.array(counts)[is_sufficient.argmax(axis=0)]
        has_stalled = (longest > 0) & (substeps >= _MAX_FACTOR_WITHOUT_PROGRESS * required)
        if (is_final := is_resolved | (has_stalled & ~was_aliased)).all():
            break
        median = _get_median(np.where(is_final, required, MAX_SUBSTEPS))
        if substeps >= max_factor_over_median * median:
            break
    if np.mean(was_aliased & ~is_resolved) >= 0.5:
        time_step = dynamics.create_constants()[TIME_STEP]
        raise UserError(
            f"substeps: no value from {min_substeps} to {counts[-1]:,} resolves the periodic "
            f"forcing within time_step {time_step:g}. Replace the "
            "forcing by its mean over a period, or reduce time_step.",
            code="unresolved-forcing",
        )
    return required


def _iterate_doublings(
    dynamics: Dynamics, substeps: int, tolerance: float
) -> Iterator[_DoublingResult]:
    """Yield the result for `substeps`, and then for each doubling of it up to `MAX_SUBSTEPS`."""
    coarse, was_aliased = _simulate_trial(dynamics, substeps), np.zeros(EPISODE_COUNT, bool)
    while substeps <= MAX_SUBSTEPS:
        fine = _simulate_trial(dynamics, 2 * substeps)
        lengths = np.minimum(coarse.lengths, fine.lengths)
        coarse_dynamics = replace_substeps(dynamics, substeps)
        accurate_steps = _compare_trajectories(coarse_dynamics, coarse, fine, tolerance)
        if accurate_steps.any():
            shifted = _simulate_trial(dynamics, make_incommensurate(2 * substeps))
            factor = 1 if was_aliased.any() else _ALIASING_FACTOR
            confirmed = _compare_trajectories(coarse_dynamics, coarse, shifted, factor * tolerance)
            is_refuted = confirmed < np.minimum(coarse.lengths, shifted.lengths)
            was_aliased = was_aliased | (is_refuted & (accurate_steps >= lengths))
            np.minimum(accurate_steps, confirmed, out=accurate_steps, where=is_refuted)
        yield _DoublingResult(substeps, accurate_steps, lengths, was_aliased)
        coarse, substeps = fine, 2 * substeps


def _compare_trajectories(
    coarse_dynamics: Dynamics, coarse: _Trajectories, fine: _Trajectories, tolerance: float
) -> Int64Array:
    """Return each episode's number of steps in which `coarse` is accurate."""
    lengths = np.minimum(coarse.lengths, fine.lengths)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # NaN is expected
        global_errors = abs(coarse.states[: len(fine.states)] - fine.states)[1:]
        accurate_steps = _count_accurate_steps(fine, lengths, tolerance, global_errors, None)
        if (accurate_steps >= lengths).all():
            return accurate_steps
        local_errors = abs(_repeat_steps(coarse_dynamics, fine) - fine.states[1:])
        return _count_accurate_steps(fine, lengths, tolerance, global_errors, local_errors)


def _simulate_trial(dynamics: Dynamics, substeps: float) -> _Trajectories:
    budget = get_substep_budget(dynamics)
    limits = budget // math.ceil(substeps), _MAX_STORED_VALUES // dynamics.state_size
    horizon = max(min(dynamics.max_episode_steps, MAX_STEPS, *limits), 1)
    plant = start_trial(replace_substeps(dynamics, substeps), diverges_on=Exception)
    plant.arrays.noise_keys[:] = NO_NOISE
    states = np.full((horizon + 1, *plant.arrays.states.shape), np.nan)
    actions = np.zeros((horizon, *plant.arrays.actions.shape))
    states[0], lengths = plant.arrays.states, np.zeros(EPISODE_COUNT, np.int64)
    for step, (arrays, _) in enumerate(run_trial(plant, horizon)):
        is_running = arrays.elapsed_steps > 0
        states[step + 1, is_running], actions[step] = arrays.states[is_running], arrays.actions
        lengths += is_running
    states[abs(states) > DIVERGED_MAGNITUDE] = np.nan
    return _Trajectories(states, actions, lengths)


def _repeat_steps(dynamics: Dynamics, fine: _Trajectories) -> Float64Array:
    """Return the state after one step of `dynamics`, without noise, from each state of `fine`."""
    before, after = fine.states[:-1], fine.states[1:]
    is_valid = np.isfinite(after).all(axis=-1)
    next_states = np.full(after.shape, np.nan)
    for episode in range(len(fine.lengths)):
        plant = Plant(dynamics, len(after), diverges_on=(Exception,))
        plant.arrays.states[:] = np.nan_to_num(before[:, episode])
        plant.arrays.elapsed_steps[:] = np.where(
            is_valid[:, episode], np.arange(len(after)), INACTIVE
        )
        plant.step(fine.actions[:, episode])
        next_states[:, episode] = plant.arrays.states
    return np.where(is_valid[..., None], next_states, after)


def _count_accurate_steps(
    fine: _Trajectories,
    lengths: Int64Array,
    tolerance: float,
    global_errors: Float64Array,
    local_errors: Float64Array | None,
) -> Int64Array:
    """Return each episode's longest accurate prefix, among the horizon halved repeatedly."""
    accurate_steps = np.zeros(EPISODE_COUNT, np.int64)
    horizon = int(lengths.max())
    while horizon and not accurate_steps.all():
        scales = _compute_scales(fine.states[: horizon + 1])
        for episode in np.flatnonzero(accurate_steps == 0):
            prefix = slice(min(horizon, lengths[episode])), episode
            local = None if local_errors is None else local_errors[prefix] / scales[episode]
            if _estimate_error(global_errors[prefix] / scales[episode], local) <= tolerance:
                accurate_steps[episode] = prefix[0].stop
        horizon //= 2
    return accurate_steps


def _compute_scales(states: Float64Array) -> Float64Array:
    """Return the standard deviation over time of each (episode, component).

    It is at least the median over episodes, since a component may be almost constant in one
    episode, as under friction.
    """
    deviations = np.nanstd(states, axis=0)
    floor = _MIN_RELATIVE_SCALE * np.nanmax(abs(states), axis=(0, 2))[:, None]
    return np.fmax(deviations, np.nanmedian(deviations, axis=0)) + floor + np.finfo(float).tiny


def _estimate_error(global_errors: Float64Array, local_errors: Float64Array | None) -> float:
    """Return one episode's error, from scaled errors of shape (step, component).

    The result is NaN if the state is not finite.
    """
    global_error = np.sqrt(np.mean(global_errors**2, axis=0)).max()
    if local_errors is None:
        return global_error
    accumulated = np.cumsum(local_errors, axis=0).max(axis=1)
    is_amplified = global_errors.max(axis=1) > _CHAOTIC_AMPLIFICATION * accumulated
    if np.isfinite(accumulated[-1]) and is_amplified.any():
        # The rate of errors, over the time for which a trajectory is predictable.
        predictable_fraction = (is_amplified.argmax() + 1) / len(accumulated)
        return np.minimum(global_error, _CHAOTIC_WEIGHT * predictable_fraction * accumulated[-1])
    return np.minimum(global_error, accumulated[-1])
