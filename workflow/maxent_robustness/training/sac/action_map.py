"""The origin and the unit in which SAC's networks see each action."""

from typing import NamedTuple, Self

import numpy as np

from maxent_robustness.arrays import Float32Array, Float64Array

_UNIT_FACTOR = 1.5


class ActionMap(NamedTuple):
    """The actor's sample u gives the action a = tanh(gain u + bias), in half-ranges.

    The critics get (a - centre) / unit, which is close to u near the centre. So the networks can
    resolve a small part of the range, and the policy still reaches both bounds.
    """

    centres: Float32Array
    units: Float32Array
    gains: Float32Array
    biases: Float32Array

    @classmethod
    def from_scales(cls, centres: Float64Array, factors: Float64Array) -> Self:
        """Return the map for a `Scales`' actions. Centres of 0 and factors of 1 give a = tanh u."""
        slopes = 1 - centres**2
        gains = np.minimum(_UNIT_FACTOR * factors / slopes, 1)
        arrays = centres, gains * slopes, gains, np.arctanh(centres)
        return cls(*(array.astype(np.float32) for array in arrays))
