"""Infer from a Stable-Baselines3 model's last observations whether it used `VecNormalize`."""

from contextlib import suppress
from typing import Any

import numpy as np

from maxent_robustness.controllers.importers.sb3_archive import read_pickled_entry
from maxent_robustness.controllers.importers.sb3_families import Family
from maxent_robustness.storage import inert_pickle

Bounds = dict[str, tuple[Any, Any]]
"""The lower and upper bounds for each key of a Dict space, or for the key "" of a Box."""


def detect_vec_normalize(data: dict[str, Any], family: Family, bounds: Bounds) -> bool | None:
    """Return whether a saved model used `VecNormalize`, or None if `data` does not show it.

    `data` is the zip's member of that name. An on-policy algorithm sets `_last_original_obs` only
    under `VecNormalize`, but an off-policy algorithm always sets it.
    """
    is_on_policy = family in (Family.ON_POLICY, Family.RANDOM_SEARCH)
    if data.get("_last_original_obs") is None:
        is_recorded = "_last_original_obs" in data and (
            family == Family.ON_POLICY or data.get("_last_obs") is not None
        )
        return False if data.get("num_timesteps") == 0 or (is_on_policy and is_recorded) else None
    if is_on_policy:
        return True
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # absent or unreadable
        original, latest = (
            _read_observation(data[key], bounds) for key in ("_last_original_obs", "_last_obs")
        )
        return infer_off_policy_normalisation(original, latest, bounds)
    return None


def _read_observation(entry: dict[str, Any], bounds: Bounds) -> dict[str, Any]:
    """Return a pickled observation's arrays, under the keys of `bounds`."""
    value = read_pickled_entry(entry)
    parts = {"": value} if "" in bounds else inert_pickle.to_mapping(value)
    return {key: inert_pickle.to_array(parts[key]) for key in bounds}


def infer_off_policy_normalisation(
    original: dict[str, Any], latest: dict[str, Any], bounds: Bounds
) -> bool | None:
    """Return whether observations were normalised, or None if the arguments do not show it.

    Under `VecNormalize`, `original` and `latest` are the last observation before and after
    normalisation. Otherwise they are the last two observations, so a difference alone proves
    nothing.
    """
    is_unchanged = all(np.array_equal(original[key], latest[key]) for key in bounds)
    if is_unchanged and any(np.any(latest[key]) for key in bounds):
        return False
    is_original_in_space, is_latest_in_space = (
        all(
            ((low <= observation[key]) & (observation[key] <= high)).all()
            for key, (low, high) in bounds.items()
        )
        for observation in (original, latest)
    )
    return True if is_original_in_space and not is_latest_in_space else None
