"""Decide whether a training run failed, and name its likely cause.

The policy is compared with the zero-action baseline on the validation episodes. They have the
run's `disturbances`, on which the policy may rely, but not its `observation_noise`.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.config.algorithms import ALGORITHMS
from maxent_robustness.config.schema import TrainingConfig
from maxent_robustness.controllers.linear import create_nominal_policy
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.errors import UserError
from maxent_robustness.numerics.seeds import VALIDATION_SEED_OFFSET
from maxent_robustness.simulation.episodes import Trajectory
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.simulation.termination import get_termination_rule
from maxent_robustness.systems.termination import Outcomes
from maxent_robustness.training.actuator_authority import find_unrecoverable_episodes
from maxent_robustness.training.hidden_state import has_hidden_state
from maxent_robustness.training.scales import average_episodes, find_task_cost, stack_costs

_MAX_EPISODE_COUNT = 16
_RUNAWAY_FACTOR = 30
"""An episode runs away if its cost per step ends above this multiple of the task's cost."""

_MIN_BAD_FRACTION, _MIN_SATURATED_FRACTION = 0.125, 0.5
_SATURATION_ADVICE = "Widen the action bounds, or start nearer to the target"
_SATURATION_MARGIN = 0.01
"""An action is saturated within this fraction of its range from a bound."""

_MAX_LATE_IMPROVEMENT = 0.5
"""The fraction by which the validation cost may fall in the last quarter of a complete run."""

_MAX_SETTLED_FRACTION = 0.5
"""An episode settles if its cost per step in its last quarter is below this part of the task's."""

_FEW_STEPS_FRACTION = 0.1
"""A run is short if it has at most this fraction of the algorithm's default steps."""


class Diagnosis(NamedTuple):
    """Why a run counts as failed. A policy stores it in its `settings`."""

    symptom: str
    code: str
    """One of too-few-steps, saturated-actuators, hidden-state, runaway-episodes and no-signal."""

    cause: str


class _Sample(NamedTuple):
    """A controller's episodes. `costs` include the charges for failures."""

    costs: Float64Array
    failed: BoolArray
    diverged: BoolArray
    trajectories: list[Trajectory]


def diagnose_training(
    simulator: Simulator,
    policy: Policy,
    settings: TrainingConfig,
    validation_costs: list[float],
    disturbances: Sequence[DisturbanceSpec] = (),
) -> Diagnosis | None:
    """Return the diagnosis of the run whose best policy is `policy`, or None if it succeeded.

    The result is also None if the system rejects the baseline's action.
    """
    with suppress(UserError), np.errstate(all="ignore"):
        run = _Run(simulator, policy, settings, validation_costs, disturbances)
        if symptom := run.describe_symptom():
            return Diagnosis(symptom, *next(run.iter_causes()))
    return None


def _has_exponential_growth(trajectory: Trajectory) -> bool:
    """Return whether a sensor grows tenfold in each quarter, which a bounded cost may not show."""
    quarters = np.array_split(abs(trajectory.observations), 4)
    peaks = np.array([quarter.max(axis=0, initial=0) for quarter in quarters])
    return bool(((peaks[1:] > 10 * peaks[:-1]) & (peaks[:-1] > 0)).all(axis=0).any())


class _Run:
    """The evidence about one training run."""

    def __init__(
        self,
        simulator: Simulator,
        policy: Policy,
        settings: TrainingConfig,
        validation_costs: list[float],
        disturbances: Sequence[DisturbanceSpec],
    ) -> None:
        self._disturbances = disturbances
        self._simulator, self._settings, system = simulator, settings, simulator.system
        count = min(
            settings.validation_episodes, _MAX_EPISODE_COUNT, simulator.max_recorded_episodes
        )
        self._seeds = range(VALIDATION_SEED_OFFSET, VALIDATION_SEED_OFFSET + count)
        self._scaling = Scaling.from_spaces(system.observation_space, system.action_space)
        baseline = create_nominal_policy(system)
        self._learned, self._baseline = self._run_episodes(policy), self._run_episodes(baseline)
        self._baseline_costs = stack_costs(self._baseline.trajectories)
        task_cost = find_task_cost(average_episodes(abs(self._baseline_costs)))
        self._settled_cost = _MAX_SETTLED_FRACTION * task_cost or np.inf
        self._max_cost = _RUNAWAY_FACTOR * task_cost or np.inf
        end_costs = [trajectory.costs[-2:].min() for trajectory in self._learned.trajectories]
        self._runs_away = self._learned.diverged | (np.array(end_costs) > self._max_cost)
        self._runs_away |= list(map(_has_exponential_growth, self._learned.trajectories))
        lowest_costs = np.fmin.accumulate(validation_costs)
        earlier_cost, final_cost = lowest_costs[(len(lowest_costs) - 1) * 3 // 4], lowest_costs[-1]
        self._late_improvement = 1 - final_cost / earlier_cost if final_cost > 0 else 0.0

    def describe_symptom(self) -> str:
        """Return how the run failed, or an empty string."""
        learned = self._learned
        for verb, mask in (("run away", self._runs_away), ("fail", learned.failed)):
            if mask.mean() >= _MIN_BAD_FRACTION:
                return f"{mask.sum()} of {len(mask)} validation episodes {verb}"
        cost, baseline_cost = learned.costs.mean(), self._baseline.costs.mean()
        if cost >= baseline_cost and not self._baseline.failed.any():
            return f"its validation cost is {cost:.3g}, against {baseline_cost:.3g} without control"
        if self._simulator.system.profile.has_published_study:
            return ""  # that study stops early, and has few sensors, by design
        if self._late_improvement > _MAX_LATE_IMPROVEMENT:
            return "it has not converged (its validation cost halved in the last quarter)"
        profile = average_episodes(stack_costs(learned.trajectories))
        late_costs = profile[len(profile) * 3 // 4 :]
        if late_costs.size and late_costs.mean() > self._settled_cost and self._has_hidden_state:
            return "the cost per step does not fall by half during the validation episodes"
        return ""

    def iter_causes(self) -> Iterator[tuple[str, str]]:
        """Yield the code and the description of each cause with evidence, the likeliest first."""
        settings, system = self._settings, self._simulator.system
        default_steps = ALGORITHMS[settings.algorithm].defaults["steps"]
        is_short = settings.steps <= _FEW_STEPS_FRACTION * default_steps
        has_runaways, is_published = self._runs_away.any(), system.profile.has_published_study
        is_improving = self._late_improvement > _MAX_LATE_IMPROVEMENT and not has_runaways
        too_few_steps = "too-few-steps", f"too few steps. Raise `steps` from {settings.steps:,}"
        if is_improving or (is_short and is_published):
            yield too_few_steps
        is_bad = self._runs_away | self._learned.failed
        if is_bad.any() and not is_published:
            is_unrecoverable = find_unrecoverable_episodes(self._simulator, self._seeds)
            if is_unrecoverable.mean() >= _MIN_BAD_FRACTION:
                yield (
                    "saturated-actuators",
                    "saturated actuators, which even at their bounds cannot cancel the drift in "
                    f"{is_unrecoverable.sum()} of them. {_SATURATION_ADVICE}",
                )
        if (fraction := self._compute_saturated_fraction()) >= _MIN_SATURATED_FRACTION:
            yield (
                "saturated-actuators",
                f"saturated actuators, at a bound in {fraction:.0%} of the steps. "
                f"{_SATURATION_ADVICE}",
            )
        if has_runaways and not settings.runaway_factor:
            yield (
                "runaway-episodes",
                "runaway episodes dominate the training data. Use the default aids with a cost "
                "that grows with the distance, or terminate episodes far from the target",
            )
        if self._has_hidden_state:
            yield (
                "hidden-state",
                "the sensors do not determine the state. Give the policy memory with `history: 8`, "
                "or observe the missing components, such as velocities",
            )
        baseline_costs = self._baseline_costs[np.isfinite(self._baseline_costs)]
        if len(np.unique(baseline_costs)) == 1 and not is_bad.any():
            yield (
                "no-signal",
                "the cost does not show the way to the goal, and exploration did not find it. "
                "Add a term for the distance to the goal",
            )
        if has_runaways and not is_short:
            yield (
                "runaway-episodes",
                "episodes run away before a stabilising policy is found. Check that the actions "
                "reach every unstable mode, or start nearer to the target",
            )
        yield too_few_steps

    @cached_property
    def _has_hidden_state(self) -> bool:
        return self._settings.history == 1 and has_hidden_state(self._simulator)

    def _run_episodes(self, policy: Policy) -> _Sample:
        simulator, seeds = self._simulator, self._seeds
        episodes = simulator.run_episodes(
            policy, seeds, discount=1.0, disturbances=self._disturbances, recorded=len(seeds)
        )
        outcomes = Outcomes.from_episodes(episodes)
        rule = get_termination_rule(simulator.system.environment).detect_horizon(outcomes)
        costs = episodes.cost + rule.compute_charge_to_horizon(outcomes, 1.0)
        failed = rule.find_failures(outcomes)
        return _Sample(costs, failed, episodes.diverged, episodes.trajectories)

    def _compute_saturated_fraction(self) -> float:
        """Return the fraction of steps at a bound, for the actuator with the highest.

        Any feedback saturates once the state has run away, so those steps do not count.
        """
        low, high = self._scaling.action_low.ravel(), self._scaling.action_high.ravel()
        margin = _SATURATION_MARGIN * 2 * self._scaling.action_scale.ravel()
        is_bad = self._runs_away | self._learned.failed
        actions = np.concatenate(
            [
                trajectory.actions[np.logical_and.accumulate(trajectory.costs <= self._max_cost)]
                for trajectory, is_selected in zip(self._learned.trajectories, is_bad, strict=True)
                if is_selected or not is_bad.any()
            ]
        )
        is_saturated = ((actions <= low + margin) | (actions >= high - margin)) & (low < high)
        return float(is_saturated.sum(axis=0).max() / max(len(actions), 1))
