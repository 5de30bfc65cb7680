"""`Scenario`: the disturbances of `evaluation.scenario`, applied together."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.config.fields import ActionWeight
from maxent_robustness.config.schema import AppliedDisturbance, EpisodeConfig
from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.errors import SimulatorError
from maxent_robustness.evaluation.baselines import evaluate_each_baseline
from maxent_robustness.evaluation.costs import run_from_each_start, tabulate_episodes
from maxent_robustness.evaluation.disturbed import evaluate_or_skip
from maxent_robustness.evaluation.terminations import compute_standard_error
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from maxent_robustness.simulation.disturbance_entries import create_list
from maxent_robustness.simulation.episodes import Episodes
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.simulation.termination import get_termination_rule
from maxent_robustness.storage.table import Table, Variable
from maxent_robustness.systems.termination import Outcomes

SCENARIO_KEY = "evaluation.scenario"

_TAIL_DIVISOR = 20
_MAX_RECORDED_COUNT = 32


def compute_tail_cost(costs: Float64Array) -> Float64Array:
    """Return the mean of the highest 5% of `costs` (..., episode). Their count is rounded up."""
    return np.sort(costs)[..., -math.ceil(costs.shape[-1] / _TAIL_DIVISOR) :].mean(axis=-1)


class Scenario:
    """Resolves the entries once, and runs controllers under all of them and under all but one."""

    def __init__(
        self, entries: Sequence[AppliedDisturbance], simulator: Simulator, settings: EpisodeConfig
    ) -> None:
        self._names = [str(entry.name) for entry in entries]
        self._simulator, self._settings = simulator, settings
        self._specs = create_list(entries, simulator, settings, SCENARIO_KEY)

    def evaluate_controller(self, controller: Controller) -> Table:
        """Return the episodes and their statistics, or an empty table that says why not."""
        return evaluate_or_skip(lambda: self._tabulate(controller), "the scenario", controller)

    def evaluate_baselines(self, action_weight: ActionWeight | None) -> Table:
        """Return the baselines' variables, and the levels that all controllers meet."""
        tables, skipped = evaluate_each_baseline(
            self._simulator.system,
            self._settings,
            action_weight,
            lambda name, controller: self._tabulate(controller),
        )
        seeds = range(TEST_SEED_OFFSET, TEST_SEED_OFFSET + self._settings.episodes)
        levels = [
            [spec.sample_level(seed, list_index) for list_index, spec in enumerate(self._specs)]
            for seed in seeds
        ]
        variables = {
            "baseline": Variable(np.array(list(tables)), "controller", ("baseline",)),
            "disturbance": Variable(
                np.array(self._names), "entry of the scenario", ("disturbance",)
            ),
            "level": Variable(np.array(levels), "level in the episode", ("episode", "disturbance")),
        }
        for name, variable in next(iter(tables.values())).variables.items():
            variables[f"baseline_{name}"] = Variable(
                np.array([table[name] for table in tables.values()]),
                f"under a baseline controller: {variable.long_name}",
                ("baseline", *variable.dims),
            )
        return Table(variables, {"left_out": json.dumps(skipped)})

    @np.errstate(invalid="ignore")
    def _tabulate(self, controller: Controller) -> Table:
        recorded_count = min(_MAX_RECORDED_COUNT, self._simulator.max_recorded_episodes)
        runs = self._run_episodes(controller, self._specs, recorded_count)
        costs, failed = self._charge_failures(runs)
        partial_results = [
            self._charge_failures(self._run_episodes(controller, self._disable_entry(index)))
            for index in range(len(self._specs))
        ]
        partial_costs, partial_failed = (
            np.stack(x, axis=1) for x in zip(*partial_results, strict=True)
        )
        differences = costs[:, None] - partial_costs
        per_entry = "start", "disturbance"
        variables = tabulate_episodes(runs) | {
            "failed": Variable(
                failed, "the episode diverged or terminated in a failure", ("start", "episode")
            ),
            "mean_cost": Variable(
                costs.mean(axis=1), "mean cost, with failures charged to the horizon", ("start",)
            ),
            "tail_cost": Variable(
                compute_tail_cost(costs),
                "the same mean over the worst 5% of the episodes",
                ("start",),
            ),
            "contribution": Variable(
                differences.mean(axis=2),
                "fall of the mean cost if this entry is left out",
                per_entry,
            ),
            "contribution_error": Variable(
                compute_standard_error(differences), "standard error of contribution", per_entry
            ),
            "failure_rate_without": Variable(
                partial_failed.mean(axis=2), "failure rate if this entry is left out", per_entry
            ),
            "action_change": Variable(
                self._compute_action_change(runs[0]),
                "RMS change of a command per step, in half-ranges",
            ),
        }
        del variables["diverged"]  # it follows from an infinite cost
        return Table(variables)

    def _disable_entry(self, index: int) -> list[DisturbanceSpec]:
        """Return the list without the effect of one entry. The others keep their samples."""
        disabled = replace(self._specs[index], level=0.0, max_level=None)
        return [*self._specs[:index], disabled, *self._specs[index + 1 :]]

    def _run_episodes(
        self, controller: Controller, specs: Sequence[DisturbanceSpec], recorded_count: int = 0
    ) -> list[Episodes]:
        try:
            return run_from_each_start(
                controller, self._simulator, self._settings, specs, recorded_count
            )
        except SimulatorError as error:
            raise error.add_context("In the scenario") from error.__cause__

    def _charge_failures(self, runs: list[Episodes]) -> tuple[Float64Array, BoolArray]:
        """Return the costs with the charges for failures, and those failures: (start, episode)."""
        outcomes = Outcomes(*map(np.array, zip(*map(Outcomes.from_episodes, runs), strict=True)))
        rule = get_termination_rule(self._simulator.system.environment).detect_horizon(outcomes)
        charges = rule.compute_charge_to_horizon(outcomes, self._settings.discount)
        return np.array([run.cost for run in runs]) + charges, rule.find_failures(outcomes)

    def _compute_action_change(self, episodes: Episodes) -> float:
        system = self._simulator.system
        scaling = Scaling.from_spaces(system.observation_space, system.action_space)
        changes = np.concatenate([np.diff(run.commands, axis=0) for run in episodes.trajectories])
        squares = (changes / scaling.action_scale.ravel()) ** 2
        return math.sqrt(squares.mean()) if squares.size else math.nan
