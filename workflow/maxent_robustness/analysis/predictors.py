"""Finds the measure that best predicts the excess risk rate."""

from typing import NamedTuple

from maxent_robustness.analysis.correlation import estimate_rank_correlation
from maxent_robustness.analysis.estimates import MIN_SEED_COUNT, Estimate
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.analysis.summaries import Cubes


class Predictor(NamedTuple):
    measure: str
    correlation: Estimate


def estimate_rate_correlation(
    cubes: Cubes, measure: str, *, within_treatment: bool = False, comparison_count: int = 1
) -> Estimate:
    """Return the rank correlation of `measure` with the rate, over the controlled policies."""
    return estimate_rank_correlation(
        cubes.mask_uncontrolled(cubes.get_values(measure, cubes.verdict_level)),
        cubes.mask_uncontrolled(cubes.get_values(RATE, cubes.verdict_level)),
        within_treatment=within_treatment,
        comparison_count=comparison_count,
    )


def find_best_predictor(cubes: Cubes) -> Predictor | None:
    """Return the measure with the highest significant correlation with the rate, if any.

    The correlation must be positive both over all policies and within treatments, by intervals
    that hold for all measures simultaneously.
    """
    if not cubes.verdict_level:
        return None
    predictors, count = [], len(cubes.scalar_measures)
    for name in cubes.scalar_measures:
        pooled = estimate_rate_correlation(cubes, name, comparison_count=count)
        within = estimate_rate_correlation(
            cubes, name, within_treatment=True, comparison_count=count
        )
        if pooled.sign == within.sign == 1 and pooled.seeds >= MIN_SEED_COUNT:
            predictors.append(Predictor(name, pooled))
    return max(predictors, key=lambda predictor: predictor.correlation.effect, default=None)
