"""Adds a constant Gaussian offset to each sensor, with standard deviation `level * scale`."""

from maxent_robustness.arrays import Float64Array
from maxent_robustness.disturbances.compiled import Channels, CompiledDisturbance
from maxent_robustness.numerics.jit import entry_kernel
from maxent_robustness.numerics.random_streams import Stream


class Bias(CompiledDisturbance):
    hook, stream = "sense", Stream.NORMAL_DISTURBANCES

    def get_factors(self) -> Float64Array:
        return self.scale

    def count_state_rows(self, max_level: float) -> int:
        return 1

    @staticmethod
    @entry_kernel
    def apply(channels: Channels) -> None:
        offsets = channels.state
        for j in range(len(offsets)):
            if channels.step == 0:
                offsets[j] = channels.levels[j] * channels.samples[j]
            channels.values[j] += offsets[j]
