"""Delays each sensor by `level * weight` steps. Its first reading is repeated until then."""

from maxent_robustness.config.limits import MAX_EPISODE_STEPS
from maxent_robustness.disturbances.compiled import Channels, CompiledDisturbance, delay_value
from maxent_robustness.numerics.jit import entry_kernel


class Delay(CompiledDisturbance):
    hook = "sense"
    most, is_whole, typical = MAX_EPISODE_STEPS, True, 1

    def count_state_rows(self, max_level: float) -> int:
        return int(max_level * self.weights.max()) + 1

    @staticmethod
    @entry_kernel
    def apply(channels: Channels) -> None:
        for j in range(len(channels.values)):
            lag = min(int(channels.levels[j]), channels.step)
            channels.values[j] = delay_value(channels, j, lag)
