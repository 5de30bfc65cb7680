"""The size limits that several modules enforce. docs/configuration.md lists all limits."""

import math

from maxent_robustness.errors import UserError

MAX_SEEDS = 1000
MAX_TREATMENTS = 100
MAX_DISTURBANCES = 50
MAX_JOBS = 200_000
MAX_EPISODE_STEPS = 100_000
MAX_ARRAY_VALUES = 200_000_000
"""The number of elements in one array, such as a batch or a variable of a cube."""
MAX_RECORDED_COMPONENTS = 8192
"""Episodes times observation components, over the trajectories that a job holds at once."""


_MIN_FILTER_COUNT = 4


def count_history_filters(length: int) -> int:
    """Return the number of a network's inputs for each signal with a history of `length` steps."""
    return min(length, max(_MIN_FILTER_COUNT, math.ceil(math.log2(length))))


def check_limit(keys: str, unit: str, size: int, limit: int) -> None:
    """Raise a UserError if `size` exceeds `limit`.

    `keys` names the settings that determine `size`, and `unit` is the plural of what it counts.
    """
    if size > limit:
        raise UserError(
            f"{keys}: {size:,} {unit} exceed the limit of {limit:,}.", code="limit-exceeded"
        )
