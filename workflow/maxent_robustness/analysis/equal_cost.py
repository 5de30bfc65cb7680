"""The effect on the excess risk rate among policies with nearly equal nominal costs.

A high nominal cost alone lowers the rate, since it is the rate's denominator. Restricting the
comparison removes that confounder.
"""

import numpy as np

from maxent_robustness.analysis.estimates import Estimate, Scale, TreatmentIndex
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.analysis.statistics import estimate_effect
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import BoolArray

EQUAL_COST_TOLERANCE = 0.05
"""A fraction of the reference's median nominal cost."""


def select_equal_cost_policies(cubes: Cubes) -> BoolArray | None:
    """Return a mask of the controlled policies within `EQUAL_COST_TOLERANCE` of the reference.

    Return None if the mask would exclude no controlled policy, if the reference has no controlled
    policy, or if a treatment is a single controller.
    """
    if not (cubes.axis.has_reference and cubes.controlled[0].any()) or cubes.is_single.any():
        return None
    costs = cubes.mask_uncontrolled(cubes.get_values("cost", 0))
    reference_cost = np.nanmedian(costs[0])
    mask = abs(costs - reference_cost) <= EQUAL_COST_TOLERANCE * abs(reference_cost)
    return None if (mask == cubes.controlled).all() else mask


def estimate_rate_effect(
    cubes: Cubes, mask: BoolArray, treatments: TreatmentIndex, level: float, comparison_count: int
) -> Estimate:
    """Return the effect of `treatments` on the rate at `level`, among the policies in `mask`."""
    rates = cubes.get_policy_values(RATE, level).mask(mask)
    return estimate_effect(
        rates.select(treatments), rates.select(0), Scale.DIFFERENCE, comparison_count
    )
