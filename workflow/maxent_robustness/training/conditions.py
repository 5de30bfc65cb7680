"""The conditions of a run's training and validation episodes, resolved for its system."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.schema import SensorConfig, TrainingConfig
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.disturbances.kinds.sensor_noise import create_sensor_noise
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.simulation.disturbance_entries import create_list
from maxent_robustness.simulation.noise_scale import compute_noise_scale
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.system import System

DISTURBANCES_KEY = "training.disturbances"


class Conditions(NamedTuple):
    noise: Float64Array | float = 0.0
    """The standard deviation of `training.observation_noise`, for all sensors or for each."""

    listed_disturbances: Sequence[DisturbanceSpec] = ()
    nominal_action: Sequence[float] = ()

    @property
    def disturbances(self) -> list[DisturbanceSpec]:
        """The simulator's list. `observation_noise` is the short form of a last entry."""
        return [*self.listed_disturbances, *create_sensor_noise(self.noise)]


def resolve_conditions(
    system: System, settings: TrainingConfig, sensing: SensorConfig | None, thread_count: int
) -> Conditions:
    """`sensing` defines the weights and the units of the levels, and the nominal action."""
    if sensing is None and not settings.disturbances:
        return Conditions(settings.observation_noise)
    sensing = sensing or SensorConfig("observation", 1.0)
    noise: Float64Array | float = settings.observation_noise
    with Simulator(system, settings.validation_episodes, thread_count) as simulator:
        if noise:
            noise = noise * compute_noise_scale(simulator, sensing)
        specs = create_list(settings.disturbances, simulator, sensing, DISTURBANCES_KEY)
    return Conditions(noise, specs, sensing.nominal_action)


def compute_change_penalties(
    system: System, settings: TrainingConfig, changes: Float64Array
) -> Float64Array:
    """Return the `action_change_penalty` of `changes` (..., actions). NaN is no change."""
    half_ranges = Scaling.from_spaces(system.observation_space, system.action_space).action_scale
    return settings.action_change_penalty * np.nansum((changes / half_ranges.ravel()) ** 2, axis=-1)
