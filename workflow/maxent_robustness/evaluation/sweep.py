"""`DisturbanceSweep`: one entry of `evaluation.disturbances` on one system, at any level."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.schema import DisturbanceConfig, EpisodeConfig
from maxent_robustness.controllers.base import Controller
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.errors import SimulatorError
from maxent_robustness.evaluation.costs import run_from_each_start, tabulate_episodes
from maxent_robustness.evaluation.terminations import EpisodeSample
from maxent_robustness.simulation.disturbance_entries import create_spec
from maxent_robustness.simulation.episodes import Episodes
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.simulation.termination import get_termination_rule
from maxent_robustness.storage.table import Table
from maxent_robustness.systems.termination import Outcomes, TerminationRule


class DisturbanceSweep:
    """Resolves the entry's class and sensor weights once, and runs controllers at given levels."""

    def __init__(
        self, config: DisturbanceConfig, simulator: Simulator, settings: EpisodeConfig
    ) -> None:
        self.simulator, self.settings = simulator, settings
        self.spec = create_spec(config, simulator, settings)
        self.kind, self.weights = self.spec.kind, np.asarray(self.spec.weights)
        self.scale = np.asarray(self.spec.scale)
        self._termination_rule: TerminationRule | None = None

    @property
    def affects_zero_action_baseline(self) -> bool:
        return self.kind.overrides("actuate", "plant")

    def get_disturbances(
        self, level: float, weights: Float64Array | None = None, *, is_antithetic: bool = False
    ) -> list[DisturbanceSpec]:
        """Return the simulator's disturbance list for `level`. It is empty at level 0.

        `weights` replaces the entry's weights. A sensor whose weight is 0 is not disturbed.
        """
        if not level:
            return []
        weights = self.weights if weights is None else weights
        scale = self.scale * (weights > 0)
        return [
            replace(
                self.spec, level=level, weights=weights, scale=scale, is_antithetic=is_antithetic
            )
        ]

    def evaluate_level(self, controller: Controller, level: float) -> Table:
        """Return the costs of all test episodes, from each start."""
        with self._add_error_context(level):
            disturbances = self.get_disturbances(level)
            runs = run_from_each_start(controller, self.simulator, self.settings, disturbances)
        return Table(tabulate_episodes(runs))

    def run_level(
        self,
        controller: Controller,
        level: float,
        episode_count: int | None = None,
        weights: Float64Array | None = None,
        *,
        is_antithetic: bool = False,
    ) -> Episodes:
        """Run test episodes from the first start. The default is all of them."""
        disturbances = self.get_disturbances(level, weights, is_antithetic=is_antithetic)
        with self._add_error_context(level):
            return self.simulator.run_test_episodes(
                controller, self.settings, disturbances, episode_count=episode_count
            )

    def classify_episodes(self, episodes: Episodes) -> EpisodeSample:
        """Mark the episodes that failed. The horizon is updated from all calls so far."""
        rule = self._termination_rule or get_termination_rule(self.simulator.system.environment)
        self._termination_rule = rule.detect_horizon(Outcomes.from_episodes(episodes))
        return EpisodeSample.from_episodes(episodes, self._termination_rule)

    @contextmanager
    def _add_error_context(self, level: float) -> Iterator[None]:
        try:
            yield
        except SimulatorError as error:
            raise error.add_context(f"Under {self.kind.__name__} at {level:g}") from error.__cause__
