"""Seed ranges are disjoint, and random streams are reproducible and distinct."""

from itertools import pairwise, product

import numpy as np
from maxent_robustness.numerics.random_streams import Stream, create_rng, sample_first_training_seed
from maxent_robustness.numerics.seeds import (
    HOLDOUT_SEED_OFFSET,
    SELECTION_SEED_OFFSET,
    TEST_SEED_OFFSET,
    TRAINING_SEED_OFFSET,
    VALIDATION_SEED_OFFSET,
)


def test_seed_ranges_each_hold_at_least_100_million_episodes():
    offsets = (
        TEST_SEED_OFFSET,
        SELECTION_SEED_OFFSET,
        HOLDOUT_SEED_OFFSET,
        VALIDATION_SEED_OFFSET,
        TRAINING_SEED_OFFSET,
    )
    assert all(upper - lower >= 10**8 for lower, upper in pairwise(offsets))


def test_first_training_seeds_are_distinct_and_in_training_range():
    seeds = {sample_first_training_seed(seed) for seed in range(100)}
    assert len(seeds) == 100
    assert all(TRAINING_SEED_OFFSET <= seed < 2**31 for seed in seeds)


def test_stream_equals_child_spawned_by_numpy():
    child = np.random.SeedSequence(7).spawn(4)[3].spawn(6)[5]
    actual = create_rng(Stream.OBSERVATION_NOISE, 7, 5).random(4)
    np.testing.assert_array_equal(actual, np.random.default_rng(child).random(4))


def test_streams_differ_by_purpose_seed_and_index():
    keys = list(product(Stream.__members__.values(), range(3), range(3)))
    assert len({create_rng(*key).random() for key in keys}) == len(keys)
