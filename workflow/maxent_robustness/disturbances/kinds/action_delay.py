"""Delays each action by `level * weight` steps. The nominal action applies until then."""

from maxent_robustness.disturbances.compiled import Channels, delay_value
from maxent_robustness.disturbances.kinds.delay import Delay
from maxent_robustness.numerics.jit import entry_kernel


class ActionDelay(Delay):
    hook = "actuate"

    @staticmethod
    @entry_kernel
    def apply(channels: Channels) -> None:
        for j in range(len(channels.values)):
            lag = int(channels.levels[j])
            delayed = delay_value(channels, j, min(lag, channels.step))
            channels.values[j] = delayed if channels.step >= lag else channels.nominal_action[j]
