"""A controller's cost in each test episode, under any list of disturbances."""

from collections.abc import Sequence

import numpy as np

from maxent_robustness.config.schema import EpisodeConfig
from maxent_robustness.controllers.base import Controller
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.simulation.episodes import Episodes
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.storage.table import Variable

PER_EPISODE = {
    "cost": "cost of the episode at the evaluation's discount, infinite if it diverged",
    "undiscounted_cost": "sum of the episode's costs, which is minus its return",
    "final_cost": "cost of the episode's last step",
    "length": "steps in the episode",
    "terminated": "the episode terminated, and was not ended by a time limit",
    "completed": "the episode terminated at the time limit, or with a reported success",
    "diverged": "the episode reached a value that is not finite",
}
"""The long name of each variable that has one value per episode."""


def run_from_each_start(
    controller: Controller,
    simulator: Simulator,
    settings: EpisodeConfig,
    disturbances: Sequence[DisturbanceSpec],
    recorded_count: int = 0,
) -> list[Episodes]:
    """Run all test episodes once per start. Only the first start's are recorded."""
    return [
        simulator.run_test_episodes(
            controller,
            settings,
            disturbances,
            start=start,
            recorded=recorded_count if start == settings.starts[0] else 0,
        )
        for start in settings.starts
    ]


def tabulate_episodes(runs: Sequence[Episodes]) -> dict[str, Variable]:
    """Return the variables of `PER_EPISODE`, given one run per start."""
    return {
        name: Variable(np.array([getattr(run, name) for run in runs]), label, ("start", "episode"))
        for name, label in PER_EPISODE.items()
    }
