"""Limits each action's rate, so that it needs `level * weight` steps to cross its range.

Each actuator starts at the nominal action.
"""

from maxent_robustness.arrays import Float64Array
from maxent_robustness.disturbances.compiled import Channels, CompiledDisturbance
from maxent_robustness.numerics.jit import entry_kernel


class RateLimit(CompiledDisturbance):
    hook = "actuate"
    typical = 4.0

    def get_factors(self) -> Float64Array:
        return self.weights / (2 * self.half_range)

    def count_state_rows(self, max_level: float) -> int:
        return 1

    @staticmethod
    @entry_kernel
    def apply(channels: Channels) -> None:
        actions, steps_per_unit, _, previous, nominal_action, step = channels
        for j in range(len(actions)):
            if steps_per_unit[j]:
                origin, max_change = (
                    previous[j] if step else nominal_action[j],
                    1 / steps_per_unit[j],
                )
                actions[j] = min(max(actions[j], origin - max_change), origin + max_change)
                previous[j] = actions[j]
