"""The baselines: controllers that are not learned, evaluated in the policies' test episodes."""

import json
from collections.abc import Callable, Sequence

import numpy as np

from maxent_robustness.config.fields import ActionWeight
from maxent_robustness.config.schema import BASELINES, EpisodeConfig
from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.linear import create_nominal_policy
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.errors import NotApplicable, SimulatorError
from maxent_robustness.evaluation.costs import PER_EPISODE
from maxent_robustness.evaluation.noise import evaluate_noise_level
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.simulation.termination import get_termination_rule
from maxent_robustness.storage.table import Table, Variable
from maxent_robustness.systems.system import System
lazy from maxent_robustness.controllers.regulator.design import design_regulator

NO_CONTROL, REGULATOR = BASELINES

_HEADROOM_EPISODE_COUNT, _HEADROOM_QUANTILE = 8, 0.05


def create_zero_action_baseline(system: System, settings: EpisodeConfig) -> Policy:
    """Return the `no control` baseline, which holds the nominal action."""
    return create_nominal_policy(system, settings.nominal_action)


def evaluate_each_baseline[Result](
    system: System,
    settings: EpisodeConfig,
    action_weight: ActionWeight | None,
    evaluate: Callable[[str, Controller], Result],
) -> tuple[dict[str, Result], dict[str, str]]:
    """Return the result of `evaluate` by baseline, and the reason for each that does not apply.

    The regulator is designed with `action_weight`, or omitted if that is None.
    """
    factories: dict[str, Callable[[], Controller]] = {
        NO_CONTROL: lambda: create_zero_action_baseline(system, settings)
    }
    if action_weight is not None:
        factories[REGULATOR] = lambda: design_regulator(system.environment, action_weight)
    results, skipped = {}, {}
    for name, create_controller in factories.items():
        try:
            results[name] = evaluate(name, create_controller())
        except NotApplicable as reason:
            skipped[f"{name} baseline"] = str(reason)
    return results, skipped


def tabulate_baselines(
    system: System,
    settings: EpisodeConfig,
    action_weight: ActionWeight | None,
    evaluate: Callable[[str, Controller], list[Table]],
) -> Table:
    """Stack the tables (one per level) that `evaluate` returns for each baseline.

    The attribute `left_out` gives the reasons of `evaluate_each_baseline`.
    """
    tables, skipped = evaluate_each_baseline(system, settings, action_weight, evaluate)
    variables = {"baseline": Variable(np.array(list(tables)), "controller", ("baseline",))}
    for name in PER_EPISODE.keys() - {"diverged"}:
        variables[f"baseline_{name}"] = Variable(
            np.swapaxes([[table[name] for table in row] for row in tables.values()], 1, 2),
            f"under a baseline controller: {PER_EPISODE[name]}",
            ("baseline", "start", "noise", "episode"),
        )
    return Table(dict(sorted(variables.items())), {"left_out": json.dumps(skipped)})


def evaluate_baselines(
    simulator: Simulator,
    settings: EpisodeConfig,
    levels: Sequence[float],
    action_weight: ActionWeight | None,
) -> Table:
    """Evaluate the baselines at each noise level. See `tabulate_baselines`."""
    system = simulator.system
    zero_action = create_zero_action_baseline(system, settings)
    try:
        # Sensor noise cannot affect a controller that reads no sensor, so one level serves all.
        zero_action_table = evaluate_noise_level(zero_action, simulator, settings, 0)
        headroom = _compute_headroom(zero_action, simulator, settings)
    except SimulatorError as error:
        raise error.add_context("Without control") from error.__cause__

    def evaluate(name: str, controller: Controller) -> list[Table]:
        if name == NO_CONTROL:
            return [zero_action_table] * len(levels)
        return [evaluate_noise_level(controller, simulator, settings, level) for level in levels]

    table = tabulate_baselines(system, settings, action_weight, evaluate)
    long_name = "what no control would save if every step cost as little as its best 5%"
    return Table(
        {**table.variables, "headroom": Variable(headroom, long_name)},
        {**table.attrs, "termination_rule": get_termination_rule(system.environment).to_json()},
    )


def _compute_headroom(
    zero_action: Controller, simulator: Simulator, settings: EpisodeConfig
) -> float:
    """Return a scale of the cost that does not change when a constant is added to the reward."""
    seeds = range(
        TEST_SEED_OFFSET, TEST_SEED_OFFSET + min(settings.episodes, _HEADROOM_EPISODE_COUNT)
    )
    runs = simulator.iter_recorded_episodes(
        zero_action, seeds, discount=1, start=settings.starts[0]
    )
    step_costs = [trajectory.costs for episodes in runs for trajectory in episodes.trajectories]
    low_cost = np.quantile(np.concatenate(step_costs), _HEADROOM_QUANTILE)
    excesses = [
        settings.discount ** np.arange(len(costs)) @ (costs - low_cost) for costs in step_costs
    ]
    return max(float(np.mean(excesses)), 0.0)
