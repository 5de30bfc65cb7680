"""Splits an effect on the excess risk rate into its two causes.

With N the cost under noise and Z the noise-free cost, a policy's rate is (N - Z) / |Z|. Its rate
against the reference is the same expression with the reference's mean Z, so an effect on that rate
comes from N alone. The remainder of the effect is zero if Z does not change, and comes from Z.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from maxent_robustness.analysis.axis import RATE_VS_REFERENCE
from maxent_robustness.analysis.estimates import Estimate, PolicyValues, Scale
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.analysis.statistics import estimate_effect
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import BoolArray


class Cause(NamedTuple):
    """The effect on one of the two costs, and its contribution to the effect on the rate."""

    cost_change: Estimate
    contribution: Estimate


class RateSplit(NamedTuple):
    """An effect on the rate. The contributions of its two causes add up to it."""

    rate_change: Estimate
    noisy: Cause
    nominal: Cause

    @property
    def has_significant_part(self) -> bool:
        """Whether the interval of the effect, or that of either contribution, excludes zero."""
        estimates = self.rate_change, self.noisy.contribution, self.nominal.contribution
        return any(estimate.sign for estimate in estimates)

    @property
    def is_denominator_effect(self) -> bool:
        """Whether a higher noise-free cost clearly lowers the rate, and the other cost does not.

        If the two costs have opposite signs, a lower noise-free cost can lower the rate too.
        """
        signs = self.rate_change.sign, self.nominal.contribution.sign
        has_higher_cost = self.nominal.cost_change.effect > 0
        return signs == (-1, -1) and has_higher_cost and self.noisy.contribution.sign >= 0


def split_rate_effect(
    cubes: Cubes, treatments: slice, level: float, comparison_count: int = 1
) -> RateSplit | None:
    """Split the effect of `treatments` on the rate at `level`, among the controlled policies.

    Return None if that effect is not finite. Each kind of interval holds for `comparison_count`
    comparisons simultaneously.
    """
    rates, rates_vs_reference = (
        cubes.get_policy_values(name, level) for name in (RATE, RATE_VS_REFERENCE)
    )
    mask = cubes.controlled & ~np.isnan(rates.values) & ~np.isnan(rates_vs_reference.values)
    estimate = partial(_estimate_masked_effect, cubes, mask, treatments, comparison_count)
    rate_change, noisy_part = estimate(rates), estimate(rates_vs_reference)
    if not np.isfinite([rate_change.effect, noisy_part.effect]).all():
        return None
    nominal_part = estimate(_subtract_rates(rates, rates_vs_reference, noisy_part.effect))
    # The correction in `_subtract_rates` has the mean 0 only if no seed lacks a partner.
    shift = rate_change.effect - noisy_part.effect - nominal_part.effect
    effect, low, high = (value + shift for value in nominal_part.value_and_bounds)
    noisy_change, nominal_change = (
        estimate(cubes.get_policy_values("cost", cost_level), cubes.get_effect_scale("cost"))
        for cost_level in (level, 0)
    )
    return RateSplit(
        rate_change,
        noisy=Cause(noisy_change, noisy_part),
        nominal=Cause(nominal_change, nominal_part._replace(effect=effect, low=low, high=high)),
    )


def split_treatment_effects(cubes: Cubes, level: float) -> dict[int, RateSplit]:
    """Return the split of each treatment that has one, by its index. The intervals hold jointly."""
    indices = range(1, len(cubes.axis) if cubes.axis.has_reference else 0)
    return {
        index: split
        for index in indices
        if (split := split_rate_effect(cubes, slice(index, index + 1), level, len(indices)))
    }


def _estimate_masked_effect(
    cubes: Cubes,
    mask: BoolArray,
    treatments: slice,
    comparison_count: int,
    sample: PolicyValues,
    scale: Scale = Scale.DIFFERENCE,
) -> Estimate:
    sample = sample.mask(mask)
    return estimate_effect(
        sample.select(treatments),
        sample.select(0),
        scale,
        comparison_count,
        is_treated_single=bool(cubes.is_single[treatments].all()),
        is_reference_single=bool(cubes.is_single[0]),
    )


@np.errstate(invalid="ignore")
def _subtract_rates(
    rates: PolicyValues, rates_vs_reference: PolicyValues, noisy_contribution: float
) -> PolicyValues:
    """Return each policy's rate minus its rate against the reference.

    The error of the reference's mean Z moves the two contributions in opposite directions. Each
    seed's first-order part of that error is added to the reference's value for that seed.
    """
    values = rates.values - rates_vs_reference.values
    if denominator := rates_vs_reference.denominator:
        errors = denominator.propagate_deviations(noisy_contribution, is_difference=True)
        values[0] += np.nan_to_num(errors)
    return PolicyValues(values, rates.influence - rates_vs_reference.influence)
