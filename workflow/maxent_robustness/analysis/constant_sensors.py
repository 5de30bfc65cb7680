"""Detects when noise on constant sensors causes most of a controller's excess risk."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from maxent_robustness.evaluation.terminations import compute_standard_error


class ConstantSensorRisk(NamedTuple):
    """The part of the excess risk at one noise level that is due to constant sensors."""

    level: float
    sensor_names: list[str]
    treatment_indices: list[int]
    """The treatments that have an affected policy."""

    fraction: float
    """Of the excess risk: the mean over the affected policies, capped at 1."""


def find_constant_sensor_risk(robustness: xr.Dataset) -> ConstantSensorRisk | None:
    """Return the lowest noise level at which constant sensors cause over half of an excess risk.

    Their contribution must also exceed two standard errors. Return None if no level qualifies.
    """
    if "spared_cost" not in robustness:
        return None
    for level in robustness["noise"].values[1:]:
        # The cost when only the varying sensors are noisy.
        spared = robustness["spared_cost"].sel(noise=level).values
        costs = robustness["cost"].isel(start=0, episode=slice(spared.shape[-1]))
        nominal, noisy = costs.sel(noise=0).values, costs.sel(noise=level).values
        with np.errstate(all="ignore"):
            contributions = noisy - spared
            contribution = contributions.mean(axis=-1)
            excess_risk = (noisy - nominal).mean(axis=-1)
            # An early termination can lower the cost, so both terms of the ratio may be negative.
            fractions = np.where(np.isinf(contribution), 1, contribution / excess_risk)
            is_significant = ~(abs(contribution) <= 2 * compute_standard_error(contributions))
        is_affected = (fractions > 0.5) & is_significant & (excess_risk != 0)
        if is_affected.any():
            is_constant = robustness["still"].sel(noise=level).values[is_affected].any(axis=0)
            return ConstantSensorRisk(
                level=float(level),
                sensor_names=[str(name) for name in robustness["sensor"].values[is_constant]],
                treatment_indices=np.flatnonzero(is_affected.any(axis=1)).tolist(),
                fraction=float(min(fractions[is_affected].mean(), 1)),
            )
    return None
