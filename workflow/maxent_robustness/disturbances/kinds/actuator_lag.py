"""A first-order lag of each action, with a time constant of `level * weight` steps.

Each actuator starts at the nominal action.
"""

import math

from maxent_robustness.disturbances.compiled import Channels, CompiledDisturbance
from maxent_robustness.numerics.jit import entry_kernel


class ActuatorLag(CompiledDisturbance):
    hook = "actuate"
    typical = 1.0

    def count_state_rows(self, max_level: float) -> int:
        return 1

    @staticmethod
    @entry_kernel
    def apply(channels: Channels) -> None:
        actions, time_constants, _, previous, nominal_action, step = channels
        for j in range(len(actions)):
            if time_constants[j]:
                error = (previous[j] if step else nominal_action[j]) - actions[j]
                actions[j] += error * math.exp(-1 / time_constants[j])
                previous[j] = actions[j]
