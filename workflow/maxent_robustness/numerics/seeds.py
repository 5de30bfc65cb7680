"""Disjoint ranges of seeds for `env.reset`, so that no two purposes share an episode.

Each constant is the first seed of a range. Test episode i, for example, has the seed i.
"""

TEST_SEED_OFFSET = 0

SELECTION_SEED_OFFSET = 2**27
"""The episodes on which the recommended policy is selected."""

HOLDOUT_SEED_OFFSET = 2**28
"""The held-out episodes on which the recommended policy is reported, free of selection bias."""

VALIDATION_SEED_OFFSET = 2**29
TRAINING_SEED_OFFSET = 2**30
