"""Gaussian white noise on the sensors, with standard deviation `level * scale`."""

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.disturbances.compiled import Channels, CompiledDisturbance
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.numerics.jit import entry_kernel
from maxent_robustness.numerics.random_streams import Stream


class SensorNoise(CompiledDisturbance):
    hook, stream = "sense", Stream.OBSERVATION_NOISE

    def get_factors(self) -> Float64Array:
        return self.scale

    @staticmethod
    @entry_kernel
    def apply(channels: Channels) -> None:
        for j in range(len(channels.values)):
            channels.values[j] += channels.levels[j] * channels.samples[j]


def create_sensor_noise(std: Float64Array | float) -> list[DisturbanceSpec]:
    """Return the disturbance list for noise of standard deviation `std`, in the sensors' units.

    `std` has one value per sensor, or one for all. The list is empty if it is 0.
    """
    return [DisturbanceSpec(SensorNoise, 1.0, scale=std)] if np.any(std) else []
