"""Increments of a Wiener process that depend only on an episode's key and the step.

So all controllers meet the same process noise, a failed step can be repeated, and a checkpoint
needs no generator state. The increment over a whole step does not depend on the substeps either:
a Brownian bridge distributes it over them.
"""

import math

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.numerics.jit import kernel

NO_NOISE = 0
"""The key of an environment that follows the drift alone."""

# The increment and the multipliers of the SplitMix64 generator.
_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def sample_noise_key(rng: np.random.Generator) -> int:
    """Return a new key. It neither advances `rng` nor depends on what was sampled from it."""
    return int(rng.spawn(1)[0].integers(NO_NOISE + 1, 2**63))


@kernel
def _hash_counter(key: np.uint64, counter: int) -> np.uint64:
    """Return output number `counter` of SplitMix64 with the seed `key`."""
    bits = key + _GAMMA * np.uint64(counter + 1)
    bits = (bits ^ (bits >> np.uint64(30))) * _MULTIPLIERS[0]
    bits = (bits ^ (bits >> np.uint64(27))) * _MULTIPLIERS[1]
    return bits ^ (bits >> np.uint64(31))


@kernel
def _sample_normal(key: np.uint64, index: int) -> float:
    """Return standard normal sample number `index` of `key`, by the Box-Muller transform."""
    first = (float(_hash_counter(key, 2 * index) >> np.uint64(11)) + 1) * 2.0**-53
    second = float(_hash_counter(key, 2 * index + 1) >> np.uint64(11)) * 2.0**-53
    return math.sqrt(-2 * math.log(first)) * math.cos(2 * math.pi * second)


@kernel
def fill_increments(key: np.uint64, step: int, substeps: float, increments: Float64Array) -> None:
    """Fill `increments` (substeps, components) for one step, whose duration is taken as 1.

    If `substeps` is fractional, the last one is shorter.
    """
    step_key, (row_count, component_count) = _hash_counter(key, step), increments.shape
    for j in range(component_count):
        remainder = 0.0 if key == NO_NOISE else _sample_normal(step_key, j)
        for row in range(row_count - 1):
            fraction = 1 / (substeps - row)  # of the time that remains
            increment = fraction * remainder
            if key != NO_NOISE:
                sample = _sample_normal(step_key, (row + 1) * component_count + j)
                increment += math.sqrt((1 - fraction) / substeps) * sample
            increments[row, j] = increment
            remainder -= increment
        increments[row_count - 1, j] = remainder
