"""Each sensor repeats its last reading with probability `level * weight`, except at step 0."""

from maxent_robustness.disturbances.compiled import Channels, CompiledDisturbance
from maxent_robustness.numerics.jit import entry_kernel
from maxent_robustness.numerics.random_streams import Stream


class Dropout(CompiledDisturbance):
    hook, stream = "sense", Stream.UNIFORM_DISTURBANCES
    most, typical = 1.0, 0.5

    def count_state_rows(self, max_level: float) -> int:
        return 1

    @staticmethod
    @entry_kernel
    def apply(channels: Channels) -> None:
        readings = channels.state
        for j in range(len(readings)):
            if channels.step == 0 or channels.samples[j] >= channels.levels[j]:
                readings[j] = channels.values[j]
            channels.values[j] = readings[j]
