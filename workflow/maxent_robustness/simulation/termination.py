"""Infers which terminations of a system are failures, from episodes under scripted actions.

These reference episodes use no controller, so training, evaluation and all policies of a study
share one rule.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.controllers.linear import create_constant_policy, create_fixed_action_policy
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.errors import UserError
from maxent_robustness.numerics.seeds import VALIDATION_SEED_OFFSET
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.nominal_action import get_nominal_action
from maxent_robustness.systems.system import System, get_system
from maxent_robustness.systems.termination import (
    AmbiguousTerminationError,
    Outcomes,
    TerminationRule,
)

_EPISODES_PER_SCRIPT = 2
_AMPLITUDES = 1.0, 0.3, 0.1, 0.03, 0.01
"""The offsets of the constant actions from the nominal action, in halves of the action range."""

_FIRST_SCRIPT_COUNT = 4
"""The remaining scripts run only if one of these terminates an episode."""

_BONUS_MARGIN = 10
"""A bonus is this far below the lowest step cost, in median cost changes between two steps."""

_MIN_BOUNDARY_EPISODES, _RELATIVE_TOLERANCE = 3, 1e-6
_LOW_COST_QUANTILE, _HIGH_COST_QUANTILE = 0.1, 0.9


class _Episode(NamedTuple):
    costs: Float64Array
    terminated: bool
    is_uncontrolled: bool
    """Whether its actions were nominal or random, as opposed to a constant offset."""


class Inference(NamedTuple):
    """The result of `infer_termination`."""

    rule: TerminationRule
    rewards_failure: bool
    """Whether a reference episode failed, and would have saved cost by that without a charge."""


def get_termination_rule(environment: EnvironmentConfig) -> TerminationRule:
    return infer_termination(environment).rule


def infer_termination(environment: EnvironmentConfig) -> Inference:
    """Return the system's termination rule. The reference episodes run once per system.

    Raises an AmbiguousTerminationError if the costs do not distinguish a failure from a goal, so
    that `evaluation.termination` must be set.
    """
    if environment.termination == "success":
        return Inference(TerminationRule(always_succeeds=True), False)
    system = get_system(environment)
    if not system.profile.conventions.can_terminate:
        return Inference(TerminationRule(), False)
    if Inference not in system.cache:
        system.cache[Inference] = _infer_rule(_run_reference_episodes(system), system)
    return system.cache[Inference]


def _create_scripts(system: System) -> Iterator[tuple[Policy, bool]]:
    """Yield each script as a policy, and whether its actions are nominal or random."""
    scaling = Scaling.from_spaces(system.observation_space, system.action_space)
    nominal = get_nominal_action(system.action_space)
    yield create_fixed_action_policy(scaling, nominal), True
    yield create_constant_policy(scaling), True
    rng = np.random.default_rng(0)
    for amplitude in _AMPLITUDES:
        offset = amplitude * scaling.action_scale * rng.choice([-1, 1], nominal.shape)
        yield create_fixed_action_policy(scaling, nominal + offset), False
        yield create_fixed_action_policy(scaling, nominal - offset), False


def _run_reference_episodes(system: System) -> list[_Episode]:
    """Return the scripts' episodes, except for those that diverged or raised a UserError."""
    episodes: list[_Episode] = []
    with Simulator(system, _EPISODES_PER_SCRIPT) as simulator:
        scripts = enumerate(_create_scripts(system))
        for script_group in (islice(scripts, _FIRST_SCRIPT_COUNT), scripts):
            for index, (script, is_uncontrolled) in script_group:
                first_seed = VALIDATION_SEED_OFFSET + index * _EPISODES_PER_SCRIPT
                seeds = range(first_seed, first_seed + _EPISODES_PER_SCRIPT)
                with suppress(UserError):  # an environment may reject the scripted actions
                    for run in simulator.iter_recorded_episodes(
                        script, seeds, discount=1.0, sampled=True
                    ):
                        terminated = Outcomes.from_episodes(run).terminated
                        episodes += [
                            _Episode(trajectory.costs, bool(terminated[row]), is_uncontrolled)
                            for row, trajectory in enumerate(run.trajectories)
                            if not run.diverged[row]
                        ]
            if not any(episode.terminated for episode in episodes):
                break
    return episodes


@np.errstate(over="ignore", invalid="ignore")
def _infer_rule(episodes: list[_Episode], system: System) -> Inference:
    time_limit = system.info.declared_limit
    rule = TerminationRule(time_limit or 0, time_limit)
    if not episodes:
        return Inference(rule, False)
    outcomes = Outcomes(
        np.array([episode.costs.sum() for episode in episodes]),
        np.array([episode.costs[-1] for episode in episodes]),
        np.array([len(episode.costs) for episode in episodes]),
        np.array([episode.terminated for episode in episodes]),
    )
    max_length = int(outcomes.length.max())
    # If most episodes end at the same step, the environment enforces that horizon itself.
    if time_limit is None or (outcomes.length == max_length).mean() >= 0.5:
        rule = replace(rule, horizon=max_length)
    rule = rule.update_horizon(max_length)
    if max_length > 1:
        rule = replace(rule, failure_step_cost=_estimate_failure_step_cost(episodes, rule.horizon))
        if system.environment.termination == "auto":
            rule = _add_goal_evidence(rule, episodes, outcomes)
    return Inference(rule, bool(rule.compute_charge_to_horizon(outcomes, 1.0).any()))


def _get_uncontrolled_costs(episodes: list[_Episode]) -> Float64Array:
    """Return the step costs under nominal and random actions, without each episode's last."""
    selected = [episode for episode in episodes if episode.is_uncontrolled] or episodes
    return np.concatenate([episode.costs[: max(len(episode.costs) - 1, 1)] for episode in selected])


def _estimate_failure_step_cost(episodes: list[_Episode], horizon: int) -> float:
    """Return the charge per step that a failure skips: a high step cost without control."""
    costs = _get_uncontrolled_costs(episodes)
    # Costs of both signs, such as those of a shaped reward, cancel over an episode.
    step_cost = np.quantile(costs, _HIGH_COST_QUANTILE) if costs.min() >= 0 else costs.mean()
    # A failure also skips any terminal cost, which the mean of a complete episode includes.
    complete_episode_means = [
        episode.costs.mean()
        for episode in episodes
        if episode.is_uncontrolled and len(episode.costs) == horizon
    ]
    return float(max(step_cost, min(complete_episode_means, default=step_cost)))


def _add_goal_evidence(
    rule: TerminationRule, episodes: list[_Episode], outcomes: Outcomes
) -> TerminationRule:
    """Return `rule` with the thresholds `bonus_cost` and `ambiguous_cost`.

    Raises an AmbiguousTerminationError if the reference episodes terminate at a low cost without a
    bonus. A low cost alone does not imply a goal, because an optimum is often at a constraint.
    """
    step_costs = np.concatenate([episode.costs[:-1] for episode in episodes])
    changes = [
        change
        for episode in episodes
        if episode.is_uncontrolled
        for change in abs(np.diff(episode.costs[:-1])).tolist()
    ]
    median_change = np.median(changes or [0.0])
    min_cost = float(step_costs.min())
    rule = replace(rule, bonus_cost=min(min_cost - _BONUS_MARGIN * float(median_change), 0.0))
    low_cost = float(np.quantile(_get_uncontrolled_costs(episodes), _LOW_COST_QUANTILE))
    if low_cost <= 0:  # terminating saves no cost, so nothing suggests a goal
        return rule
    final_costs = outcomes.final_cost[rule.find_failures(outcomes)]
    is_low = final_costs <= low_cost * (1 + _RELATIVE_TOLERANCE)
    # Terminations below every other step cost show a boundary in the direction of lower cost.
    is_boundary = len(np.unique(final_costs[final_costs < min_cost])) >= _MIN_BOUNDARY_EPISODES
    if is_boundary or (is_low.size and is_low.all()):
        raise AmbiguousTerminationError
    if is_low.size:
        return rule
    return replace(rule, ambiguous_cost=low_cost * (1 + _RELATIVE_TOLERANCE))
