"""Computes a controller's tolerance from all simulated levels, both searched and configured."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from maxent_robustness.arrays import Float64Array
from maxent_robustness.evaluation.margin import HIGH, LOW, MEAN, Criterion, locate_crossing
from maxent_robustness.evaluation.terminations import EpisodeSample
from maxent_robustness.storage.table import Table, Variable


def compute_tolerance(
    search: Table, cubes: Sequence[xr.Dataset], policy_index: tuple[int, int]
) -> Table:
    """Return the tolerance variables of one controller, from its tolerance job's table `search`.

    `cubes` hold further episodes under the searched disturbance, at the levels of their dimension
    `noise`. `policy_index` is the controller's (treatment, seed) index in them.
    """
    if "margin" not in search.variables:  # the search was skipped, and its attrs hold the reason
        return search
    margins = dict(zip(search["tried_level"].tolist(), search["margin"], strict=True))
    for cube in cubes:
        margins |= _compute_stored_margins(cube, policy_index)
    crossings = {
        sign: [
            locate_crossing(margins, sign, index, bool(search["is_integer"]))
            for index in (MEAN, LOW, HIGH)
        ]
        for sign in (1, -1)
    }
    estimate, low, high = np.min(list(crossings.values()), axis=0)
    low = min(low, max(map(abs, margins)))
    is_set_by_exception = "breakdown" in search.attrs and abs(search["breakdown_level"]) <= high
    if cubes[0].sizes["episode"] == 1:
        low = high = np.nan
    values = {
        "tolerance": (
            estimate,
            "size of the level that takes half the benefit or half the episodes",
        ),
        "tolerance_low": (low, "lower end of the tolerance's 95% interval over episodes"),
        "tolerance_high": (high, "upper end of the tolerance's 95% interval over episodes"),
        "largest_tried": (max(0, *margins), "the largest level that was tried"),
    }
    if search["is_signed"]:
        sign = min(crossings, key=lambda sign: crossings[sign][MEAN])
        values["tolerance_sign"] = (
            sign if estimate < math.inf else np.nan,
            "sign of the level at which it fails first",
        )
        values["least_tried"] = min(0, *margins), "the least level that was tried"
    variables = {
        name: Variable(np.float64(value), long_name) for name, (value, long_name) in values.items()
    }
    return Table(variables, {"breakdown": search.attrs["breakdown"]} if is_set_by_exception else {})


def _compute_stored_margins(
    cube: xr.Dataset, policy_index: tuple[int, int]
) -> dict[float, Float64Array]:
    """Return the margins from the training start, at the levels whose episodes are stored."""
    samples = {
        level: EpisodeSample.from_cube(cube, 0, level).select(policy_index)
        for level in cube["noise"].values.tolist()
    }
    nominal = samples.pop(0.0)
    if np.isnan(nominal.cost).any():
        return {}
    criterion = Criterion(nominal, EpisodeSample.from_zero_action_baseline(cube, 0))
    return {
        level: criterion.compute_margin(
            sample, EpisodeSample.from_zero_action_baseline(cube, 0, level)
        )
        for level, sample in samples.items()
        if not np.isnan(sample.cost).any()
    }
