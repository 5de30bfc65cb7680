"""The base class of the disturbances that run inside the compiled loop."""

from typing import ClassVar, NamedTuple, override

from numba import float64, int64, types

from maxent_robustness.arrays import Float64Array
from maxent_robustness.disturbances.base import Disturbance
from maxent_robustness.numerics.jit import kernel
from maxent_robustness.numerics.numba_runtime import get_function_address
from maxent_robustness.numerics.random_streams import Stream


class Channels(NamedTuple):
    """One episode's sensors or actuators at one step. Arrays have one element per channel."""

    values: Float64Array
    """The readings or the actions, which the kernel changes in place."""

    levels: Float64Array
    """The episode's level times each channel's factor. A level of 0 must have no effect."""

    samples: Float64Array
    """New random samples, if the class has a `stream`."""

    state: Float64Array
    """`count_state_rows` rows, flattened. At step 0 it still holds an earlier episode's values."""

    nominal_action: Float64Array
    step: int


_SIGNATURE = (types.NamedTuple([float64[::1]] * 5 + [int64], Channels),)


class CompiledDisturbance(Disturbance):
    """Replaces the hook `sense` or `actuate` by a kernel, which serves one episode at a time.

    For a disturbance of the actuators, `weights` are those of the actuators.
    """

    hook: ClassVar[str]
    """Either "sense" or "actuate"."""

    stream: ClassVar[Stream | None] = None
    """The source of `Channels.samples`. Only `UNIFORM_DISTURBANCES` is not normal."""

    @staticmethod
    def apply(channels: Channels) -> None:
        """Disturb one step of one episode. A subclass compiles it as an `entry_kernel`."""
        raise NotImplementedError

    def get_factors(self) -> Float64Array:
        """Return each channel's factor on the level."""
        return self.weights

    def count_state_rows(self, max_level: float) -> int:
        """Return the number of values that each channel keeps, at most, up to `max_level`."""
        return 0

    @classmethod
    def get_address(cls) -> int:
        """Return the address of the machine code of `apply`."""
        return get_function_address(cls.apply, _SIGNATURE)

    @override
    @classmethod
    def overrides(cls, *method_names: str) -> bool:
        return cls.hook in method_names


@kernel
def delay_value(channels: Channels, index: int, lag: int) -> float:
    """Store channel `index` in a ring buffer, and return its value `lag` steps ago."""
    values, _, _, state, _, step = channels
    row_count = len(state) // len(values)
    state[step % row_count * len(values) + index] = values[index]
    return state[(step - lag) % row_count * len(values) + index]
