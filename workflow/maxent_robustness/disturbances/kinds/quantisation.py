"""Rounds each reading to the nearest multiple of `level * scale`."""

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.disturbances.compiled import Channels, CompiledDisturbance
from maxent_robustness.numerics.jit import entry_kernel


class Quantisation(CompiledDisturbance):
    hook = "sense"

    def get_factors(self) -> Float64Array:
        return self.scale

    @staticmethod
    @entry_kernel
    def apply(channels: Channels) -> None:
        for j in range(len(channels.values)):
            resolution = channels.levels[j]
            if resolution:
                channels.values[j] = resolution * np.rint(channels.values[j] / resolution)
