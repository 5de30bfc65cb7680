"""Measure the scales of a system's cost, actions and time from a few episodes without feedback.

The measurement depends only on the system, so it is equal for all seeds and treatments.
"""

from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.controllers.linear import create_constant_policy, create_fixed_action_policy
from maxent_robustness.controllers.mlp_actor import MlpActor
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.errors import UserError
from maxent_robustness.numerics.seeds import VALIDATION_SEED_OFFSET
from maxent_robustness.simulation.closed_loop import ClosedLoop
from maxent_robustness.simulation.episodes import Trajectory
from maxent_robustness.simulation.rollout import DIVERGED, Rollout
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.spaces import is_bounded
from maxent_robustness.systems.system import System

_COMPILED_EPISODE_COUNT, _GYM_EPISODE_COUNT = 64, 8
_MAX_COMPILED_STEPS = 200_000
"""Long episodes are fewer, so that the steps of one run stay below this."""

_START_STEP_COUNT = 2
_WINDOWS_PER_EPISODE = 50
_BURST_FACTOR = 1.5
"""A window is part of a burst if the cost grows by this factor more than in the median window."""

_CENTRE_FRACTIONS = 0.3, 0.1, 0.03, 0.01
"""The centres that are tried for a range that ends at 0, as fractions of its midpoint."""

_MIN_CENTRE_GAIN = 2
_UNSTABLE_GROWTH = 1000
_MAX_SEARCH_ITERATIONS, _SEARCH_TOLERANCE = 6, 0.3
_MAX_SEARCH_FACTOR = 1000.0
_SETTLED_FRACTION = 0.8


class Scales(NamedTuple):
    """What `measure_scales` finds. Costs are magnitudes per step."""

    task_cost: float
    """The cost that a controller has to remove: at the start, or after a later event."""

    start_cost: float
    """The cost of the first steps of an episode under exploration noise."""

    action_centres: Float64Array
    """Per action, the value around which to explore, in half-ranges from its midpoint."""

    action_factors: Float64Array
    """Per action, the offset that costs its fraction of `task_cost`, in half-ranges."""

    response_steps: int
    """The steps until those offsets change the cost through the state."""

    start_observations: Float64Array
    """The observations of those first steps, with shape (samples, components)."""

    is_regulation: bool
    """Whether the cost is a distance to be made small, as opposed to a reward to be collected."""


def measure_scales(system: System) -> Scales | None:
    """Return the scales of `system`, or None if it has no cost without control.

    The result is also None if the system rejects the scripted actions. It is cached per system.
    """
    # Environments that turn out to need stricter isolation are measured again.
    while (key := (Scales, system.isolation)) not in system.cache:
        system.cache[key] = None
        with suppress(UserError), np.errstate(all="ignore"):
            system.cache[key] = _measure_scales(system)
    return system.cache[key]


def _measure_scales(system: System) -> Scales | None:
    default = Scaling.from_spaces(system.observation_space, system.action_space)
    seeds = range(VALIDATION_SEED_OFFSET, VALIDATION_SEED_OFFSET + _count_episodes(system))
    with Simulator(system, len(seeds)) as simulator:
        centres, costs = _select_centres(simulator, default, seeds)
        scaling = shift_actions(default, centres)
        profile = average_episodes(abs(costs))
        if not (task_cost := find_task_cost(profile)) > 0:
            return None
        with closing(system.create_batch(simulator.batch_size)) as envs:
            probe = _StartProbe(system, Rollout(envs, _START_STEP_COUNT), scaling, seeds)
            factors = probe.find_action_factors(task_cost, is_bounded(system.action_space).ravel())
            start_cost, start_observations = probe.run_exploration(factors)
        # Alternating signs keep identical actuators from acting in one direction only.
        offsets = factors * (-1.0) ** np.arange(len(factors))
        plus, minus = (record_costs(simulator, scaling, sign * offsets, seeds) for sign in (1, -1))
    if not 0 < start_cost < np.inf:
        return None
    length = min(len(plus), len(minus), len(costs))
    response = average_episodes(abs((plus[:length] + minus[:length]) / 2 - costs[:length]))
    return Scales(
        task_cost,
        start_cost,
        centres,
        factors,
        _count_response_steps(response, task_cost),
        start_observations,
        is_regulation=bool(np.nanmin(costs) >= 0 or profile.max() > _UNSTABLE_GROWTH * task_cost),
    )


def shift_actions(scaling: Scaling, offsets: ArrayLike) -> Scaling:
    """Return `scaling` with the centre of each action moved by its offset, in half-ranges."""
    offsets = np.broadcast_to(offsets, scaling.action_scale.size).reshape(scaling.action_low.shape)
    return replace(scaling, action_centre=scaling.action_centre + offsets * scaling.action_scale)


def _select_centres(
    simulator: Simulator, scaling: Scaling, seeds: range
) -> tuple[Float64Array, Float64Array]:
    """Return the offsets from the actions' midpoints to their centres, and the costs there.

    The midpoint of an asymmetric range can be far from any useful action. So 0, or a point near a
    bound of 0, replaces it if that at least halves the geometric mean of the cost.
    """
    low, high = scaling.action_low.ravel(), scaling.action_high.ravel()
    to_zero = -(scaling.action_centre / scaling.action_scale).ravel()
    contains_zero, ends_at_zero = (low < 0) & (high > 0), (low == 0) | (high == 0)
    candidates = [(contains_zero, to_zero)]
    candidates += [(ends_at_zero, (1 - fraction) * to_zero) for fraction in _CENTRE_FRACTIONS]
    centres = np.zeros(len(low))
    costs = record_costs(simulator, scaling, centres, seeds)
    for is_moved, offsets in candidates:
        if (trial := np.where(is_moved, offsets, centres)).tolist() == centres.tolist():
            continue
        trial_costs = record_costs(simulator, scaling, trial, seeds)
        if _is_much_cheaper(average_episodes(trial_costs), average_episodes(costs)):
            centres, costs = trial, trial_costs
    return centres, costs


def _is_much_cheaper(profile: Float64Array, reference: Float64Array) -> bool:
    """Compare two profiles of the cost per step. One that ends much earlier has failed."""
    length = min(len(profile), len(reference))
    if max(len(profile), len(reference)) > _MIN_CENTRE_GAIN * length:
        return len(profile) > length
    floor = min(profile.min(initial=0), reference.min(initial=0))
    log_ratios = np.log((reference[:length] - floor) / (profile[:length] - floor))
    return bool(log_ratios[np.isfinite(log_ratios)].sum() > length * np.log(_MIN_CENTRE_GAIN))


def _count_episodes(system: System) -> int:
    if system.dynamics is None:
        return _GYM_EPISODE_COUNT
    affordable_count = _MAX_COMPILED_STEPS // system.dynamics.max_episode_steps
    return min(max(affordable_count, _GYM_EPISODE_COUNT), _COMPILED_EPISODE_COUNT)


def record_costs(
    simulator: Simulator, scaling: Scaling, offsets: ArrayLike, seeds: range
) -> Float64Array:
    """Return the costs (step, episode) under a constant action, `offsets` from the centre."""
    action = shift_actions(scaling, offsets).action_centre
    runs = simulator.iter_recorded_episodes(
        create_fixed_action_policy(scaling, action), seeds, discount=1.0
    )
    return stack_costs([trajectory for run in runs for trajectory in run.trajectories])


def stack_costs(trajectories: list[Trajectory]) -> Float64Array:
    """Return the costs (step, episode), with NaN from each episode's last step on.

    That step is excluded because it may carry a penalty or a bonus.
    """
    episodes = [trajectory.costs[:-1] for trajectory in trajectories]
    costs = np.full((max(map(len, episodes)), len(episodes)), np.nan)
    for index, episode in enumerate(episodes):
        costs[: len(episode), index] = episode
    return costs


def average_episodes(values: Float64Array) -> Float64Array:
    """Return the mean of `values` (step, episode) for the steps that most episodes reach."""
    is_reached = np.isfinite(values).mean(axis=1) >= 0.5
    means = np.nanmean(values[np.logical_and.accumulate(is_reached)], axis=1)
    return means[np.logical_and.accumulate(np.isfinite(means))]


def find_task_cost(profile: Float64Array) -> float:
    """Return the level of `profile`, the cost per step without control, after its last burst.

    Instability and drift raise the cost at a steady rate, and a controller prevents that growth.
    A step of a set point or a load raises it in a burst, which a controller has to handle. Without
    a burst, the result is the cost at the start. A burst that never ends is a blow-up.
    """
    envelope = np.maximum.accumulate(profile)
    window = max(len(profile) // _WINDOWS_PER_EPISODE, _START_STEP_COUNT)
    if len(profile) <= 2 * window:
        return float(envelope[:_START_STEP_COUNT].max(initial=0))
    with np.errstate(divide="ignore", invalid="ignore"):
        growth = np.nan_to_num(envelope[window:] / envelope[:-window], nan=1.0)
    is_burst = growth > _BURST_FACTOR * np.quantile(growth, 0.5, method="lower")
    burst_ends = np.flatnonzero(is_burst[:-1] & ~is_burst[1:]) + window
    return float(envelope[burst_ends.max(initial=_START_STEP_COUNT - 1)])


def _count_response_steps(response: Float64Array, task_cost: float) -> int:
    """Return the steps until `response` rises by `task_cost`, or settles below that."""
    if not response.size:
        return 1
    rise = response - response[0]
    return int(np.argmax(rise >= min(task_cost, _SETTLED_FRACTION * rise.max()))) + 1


class _StartProbe:
    """Runs the first steps of the same episodes under different actions."""

    def __init__(self, system: System, rollout: Rollout, scaling: Scaling, seeds: range) -> None:
        self._rollout, self._seeds = rollout, seeds
        self._loop = ClosedLoop(
            system, rollout, MlpActor.from_policy(create_constant_policy(scaling)), ()
        )
        self._action_shape = _START_STEP_COUNT, len(seeds), scaling.action_scale.size
        self._base_cost = self._compute_cost(0.0)

    def find_action_factors(self, task_cost: float, is_bounded: BoolArray) -> Float64Array:
        """Return the offset of each action that adds an equal fraction of `task_cost`."""
        directions, added_cost = np.eye(len(is_bounded)), task_cost / len(is_bounded)
        return np.array(
            [
                self._search_offset(direction, added_cost, 1.0 if has_range else np.inf)
                for direction, has_range in zip(directions, is_bounded, strict=True)
            ]
        )

    def run_exploration(self, factors: Float64Array) -> tuple[float, Float64Array]:
        """Return the mean magnitude of the cost, and the observations, under random actions."""
        offsets = factors * np.random.default_rng(0).normal(size=self._action_shape)
        costs, observations = self._run_steps(offsets)
        return float(abs(costs).mean()), observations.reshape(-1, observations.shape[2])

    def _search_offset(self, direction: Float64Array, added_cost: float, limit: float) -> float:
        """Iterate as if the cost were quadratic. Opposite offsets cancel its linear term."""
        offset = 1.0
        for _ in range(_MAX_SEARCH_ITERATIONS):
            costs = [self._compute_cost(sign * offset * direction) for sign in (1, -1)]
            change = np.nan_to_num(np.mean(costs), nan=np.inf) - self._base_cost
            if not change > 0:
                break
            factor = np.clip(
                np.sqrt(added_cost / change), 1 / _MAX_SEARCH_FACTOR, _MAX_SEARCH_FACTOR
            )
            previous_offset, offset = offset, min(offset * factor, limit)
            if abs(np.log(offset / previous_offset)) < _SEARCH_TOLERANCE:
                break
        return float(offset)

    def _compute_cost(self, offsets: ArrayLike) -> float:
        return float(self._run_steps(offsets)[0].mean())

    def _run_steps(self, offsets: ArrayLike) -> tuple[Float64Array, Float64Array]:
        """Return the costs and observations (step, episode, ...) under `offsets` from the centre.

        A step that diverges has an infinite cost.
        """
        rollout, episode_count = self._rollout, len(self._seeds)
        offsets, costs, observations = np.broadcast_to(offsets, self._action_shape), [], []
        for start in range(0, episode_count, rollout.envs.num_envs):
            indices = (start + np.arange(rollout.envs.num_envs)) % episode_count
            restart_episodes = partial(self._restart_episodes, [self._seeds[i] for i in indices])
            restart_episodes(-1, np.ones(len(indices), bool))
            rollout.action_noise[:] = offsets[:, indices]
            self._loop.run(restart_episodes)
            costs.append(np.where(rollout.statuses == DIVERGED, np.inf, -rollout.rewards))
            observations.append(rollout.observations.copy())
        return np.hstack(costs)[:, :episode_count], np.hstack(observations)[:, :episode_count]

    def _restart_episodes(self, seeds: list[int], step: int, mask: BoolArray) -> bool:
        self._rollout.reset(step + 1, mask, seeds)
        return False
