"""The cost under noise if the sensors that never vary were exempt from it.

Nothing in training tells a network to ignore such a sensor, and a normaliser that divides by its
standard deviation amplifies any noise on it up to the clipping limit.
"""

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.schema import EpisodeConfig
from maxent_robustness.controllers.alignment import align_inputs
from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.disturbances.kinds.sensor_noise import create_sensor_noise
from maxent_robustness.simulation.episodes import Episodes
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.storage.table import Variable

CONSTANCY_EPISODE_COUNT = 8
"""A sensor counts as constant if it has one value throughout this many episodes."""

_MAX_EPISODE_COUNT = 32
_VEC_NORMALIZE_EPSILON = 1e-8
"""VecNormalize divides by sqrt(variance + epsilon)."""


def evaluate_without_constant_sensors(
    controller: Controller,
    simulator: Simulator,
    settings: EpisodeConfig,
    noise_std: Float64Array,
    episodes: Episodes,
) -> dict[str, Variable]:
    """Return no variables unless the noise reaches a constant sensor.

    `episodes` ran under `noise_std`, and has recorded trajectories.
    """
    observations = np.concatenate([episode.observations for episode in episodes.trajectories])
    is_constant = (observations == observations[0]).all(axis=0)
    is_constant &= len(observations) > CONSTANCY_EPISODE_COUNT
    if isinstance(controller, Policy) and controller.scaling.observation_clip < np.inf:
        scaling = align_inputs(controller, simulator.system).scaling
        variance = scaling.observation_std.ravel()[: len(is_constant)] ** 2
        is_constant |= (variance >= _VEC_NORMALIZE_EPSILON) & (
            variance < 1.1 * _VEC_NORMALIZE_EPSILON
        )
    if not noise_std[is_constant].any():
        return {}
    exempt = simulator.run_test_episodes(
        controller,
        settings,
        create_sensor_noise(noise_std * ~is_constant),
        episode_count=min(settings.episodes, _MAX_EPISODE_COUNT),
    )
    return {
        "still": Variable(is_constant, "the sensor never varies", ("sensor",)),
        "spared_cost": Variable(
            exempt.cost, "cost with no noise on the sensors that never vary", ("spared_episode",)
        ),
    }
