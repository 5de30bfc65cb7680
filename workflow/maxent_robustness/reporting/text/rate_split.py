"""Describes the two causes of an effect on the excess risk rate."""

from maxent_robustness.analysis.rate_split import RateSplit
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.numbers import format_estimate


def describe_cost_pair(cubes: Cubes, split: RateSplit) -> str:
    """State the effects on the cost with the disturbance and on the cost without it."""
    label = cubes.disturbance_label
    return (
        f"The cost under {label} changes by {format_estimate(split.noisy.cost_change)}, and the "
        f"cost without it by {format_estimate(split.nominal.cost_change)}."
    )


def describe_rate_causes(cubes: Cubes, split: RateSplit) -> str:
    """State the effects on both costs, and what each contributes to the effect on the rate."""
    noisy, nominal = split.noisy.contribution.effect, split.nominal.contribution.effect
    return (
        f"{describe_cost_pair(cubes, split)} These contribute {noisy:+.3g} and {nominal:+.3g} to "
        "the change of the rate."
    )
