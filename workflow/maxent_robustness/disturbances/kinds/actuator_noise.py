"""Adds Gaussian white noise to each action, with standard deviation `level * half_range`."""

from maxent_robustness.arrays import Float64Array
from maxent_robustness.disturbances.compiled import CompiledDisturbance
from maxent_robustness.disturbances.kinds.sensor_noise import SensorNoise
from maxent_robustness.numerics.random_streams import Stream


class ActuatorNoise(CompiledDisturbance):
    hook, stream = "actuate", Stream.NORMAL_DISTURBANCES
    typical, farthest = 0.5, 100.0
    apply = staticmethod(SensorNoise.apply)

    def get_factors(self) -> Float64Array:
        return self.weights * self.half_range
