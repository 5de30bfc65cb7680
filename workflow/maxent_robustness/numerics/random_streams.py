"""Independent random number streams, one for each purpose.

A stream depends only on its purpose, a seed and an index: not on alpha, the noise level or the
order of jobs. Treatments are therefore compared with common random numbers.
"""

from enum import IntEnum

import numpy as np

from maxent_robustness.numerics.seeds import TRAINING_SEED_OFFSET


class Stream(IntEnum):
    """The purpose of a stream. The values enter the seeds, so changing one changes results."""

    WEIGHTS = 0
    UPDATE = 1
    TRAINING_EPISODES = 2
    OBSERVATION_NOISE = 3
    ACTION_NOISE = 4
    PERTURBATIONS = 5
    NORMAL_DISTURBANCES = 6
    UNIFORM_DISTURBANCES = 7
    TRAINING_NOISE = 8
    LEVELS = 9


def create_rng(stream: Stream, seed: int, index: int = 0) -> np.random.Generator:
    """Return a new generator for `stream`. `index` selects a substream, such as one per update."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index)))


def sample_first_training_seed(seed: int) -> int:
    """Return the `env.reset` seed of the first episode of the training run with this `seed`.

    Later episodes take the consecutive seeds.
    """
    return TRAINING_SEED_OFFSET + int(create_rng(Stream.TRAINING_EPISODES, seed).integers(2**29))
