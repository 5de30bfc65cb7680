"""All plants of the benchmark by name, and the test set, on which no default is tuned."""

from typing import Any

import numpy as np

from plants.linear import LINEAR_PLANTS, TEXTBOOK_PLANTS
from plants.nonlinear import NONLINEAR_PLANTS

GYMNASIUM_IDS = "Pendulum-v1", "MountainCarContinuous-v0", "InvertedPendulum-v5", "Reacher-v5"
ALL_LINEAR_PLANTS = TEXTBOOK_PLANTS | LINEAR_PLANTS
PLANT_NAMES = [*ALL_LINEAR_PLANTS, *NONLINEAR_PLANTS, *GYMNASIUM_IDS]


def _sample_test_set() -> list[str]:
    """Sample a third of all plants, stratified by type. The textbook plants are for tuning."""
    rng = np.random.default_rng(0)
    strata = (LINEAR_PLANTS, 6), (NONLINEAR_PLANTS, 3), (GYMNASIUM_IDS, 1)
    sampled = {name for names, size in strata for name in rng.choice([*names], size, replace=False)}
    return [name for name in PLANT_NAMES if name in sampled]


TEST_SET = _sample_test_set()
TUNING_SET = [name for name in PLANT_NAMES if name not in TEST_SET]


def create_system(name: str) -> Any:
    """Return the plant as an argument for `mr.train` and `mr.evaluate`."""
    if name in ALL_LINEAR_PLANTS:
        return ALL_LINEAR_PLANTS[name].create_system()
    return NONLINEAR_PLANTS.get(name, name)
