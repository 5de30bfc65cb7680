"""Confidence intervals for means and effects, with the seed as the unit of replication.

All policies share their test episodes, so more seeds do not reduce the error of those episodes.
The intervals include that error wherever `PolicyValues.influence` provides it.

A single controller is one that is evaluated for its own sake, and not as a sample of a training
method. It has no error over seeds.
"""

import numpy as np

from maxent_robustness.analysis.estimates import (
    ERROR_RATE,
    MIN_SEED_COUNT,
    Estimate,
    Pairing,
    PolicyValues,
    Scale,
)
from maxent_robustness.analysis.variance import (
    VarianceComponent,
    compute_episode_variance,
    compute_half_width,
    compute_paired_floor,
    compute_pooled_variance,
    compute_seed_variances,
)


def estimate_mean(
    sample: PolicyValues, comparison_count: int = 1, *, is_single: bool = False
) -> Estimate:
    """Return the mean of `sample`, of shape (seed,), with Student's interval.

    A Bonferroni correction makes `comparison_count` such intervals hold simultaneously.
    `is_single` states that the sample is a single controller.
    """
    if is_single:
        return _estimate_sum_of_singles([sample], comparison_count, Scale.MEAN)
    return _estimate_sum_of_means([sample], comparison_count, Scale.MEAN)


@np.errstate(invalid="ignore", divide="ignore")
def estimate_effect(
    treated: PolicyValues,
    reference: PolicyValues,
    scale: Scale,
    comparison_count: int = 1,
    *,
    is_treated_single: bool = False,
    is_reference_single: bool = False,
) -> Estimate:
    """Return the mean of `treated` (treatment, seed) minus that of `reference` (seed,).

    With `Scale.LOG_RATIO`, the logarithms are compared. The comparison is paired by seed if enough
    seeds match, and otherwise uses Welch's interval. A Bonferroni correction makes
    `comparison_count` such intervals hold simultaneously.
    """
    if scale == Scale.LOG_RATIO:
        treated, reference = _compute_logarithm(treated), _compute_logarithm(reference)
    by_treatment, treated = treated.values, treated.average_treatments()
    negated = reference.multiply(-1)
    if is_treated_single and is_reference_single:
        return _estimate_sum_of_singles([treated, negated], comparison_count, scale)
    if is_treated_single:
        return _estimate_mean_plus_single(negated, treated, comparison_count, scale)
    if is_reference_single:
        return _estimate_mean_plus_single(treated, negated, comparison_count, scale)

    is_present = ~np.isnan([treated.values, reference.values])
    is_paired = is_present.all(axis=0)
    if is_paired.sum() < min(MIN_SEED_COUNT, is_present.sum(axis=1).max()):
        floor = compute_pooled_variance(by_treatment, remove_seed_effect=False)
        estimate = _estimate_with_floor([treated, negated], floor, comparison_count, scale)
        return estimate._replace(pairing=Pairing.UNPAIRED)
    differences = treated.values - reference.values
    # Two infinite costs have no difference, but the pair must not be dropped as if it were missing.
    differences[is_paired & np.isnan(differences)] = np.inf
    paired = treated._replace(values=differences, influence=treated.influence - reference.influence)
    floor = compute_paired_floor(
        by_treatment, treated.values[is_paired], reference.values[is_paired]
    )
    estimate = _estimate_with_floor([paired], floor, comparison_count, scale)
    return estimate._replace(pairing=Pairing.PAIRED)


def _compute_logarithm(sample: PolicyValues) -> PolicyValues:
    return PolicyValues(np.log(sample.values), sample.influence / sample.values[..., None])


def _drop_missing(sample: PolicyValues) -> PolicyValues:
    return sample.select(~np.isnan(sample.values))


def _create_empty_estimate(comparison_count: int, scale: Scale) -> Estimate:
    return Estimate(np.nan, np.nan, np.nan, 0, scale, 1 - ERROR_RATE / comparison_count)


@np.errstate(invalid="ignore", over="ignore")
def _estimate_sum_of_singles(
    singles: list[PolicyValues], comparison_count: int, scale: Scale
) -> Estimate:
    """Sum the values of single controllers. Only the episodes and a denominator add error."""
    singles = [_drop_missing(single) for single in singles]
    if any(len(single.values) == 0 for single in singles):
        return _create_empty_estimate(comparison_count, scale)
    total = float(sum(single.values[0] for single in singles))
    total = np.inf if np.isnan(total) else total
    influence = np.sum([single.influence[0] for single in singles], axis=0)
    episode_count, half_width = len(influence), np.nan
    if episode_count > 1 and np.isfinite(total):
        components = [VarianceComponent(influence.var(ddof=1) / episode_count, episode_count - 1)]
        if denominator := singles[0].denominator:
            errors = denominator.propagate_deviations(total, is_difference=scale != Scale.MEAN)
            components += compute_seed_variances([], errors, None)
        half_width = compute_half_width(components, comparison_count)
    confidence = 1 - ERROR_RATE / comparison_count
    low, high = total - half_width, total + half_width
    return Estimate(total, low, high, 1, scale, confidence, Pairing.BY_EPISODE)


@np.errstate(invalid="ignore", over="ignore")
def _estimate_mean_plus_single(
    sample: PolicyValues, single: PolicyValues, comparison_count: int, scale: Scale
) -> Estimate:
    """Add a single controller's value to each seed of `sample`, and estimate the mean."""
    single = _drop_missing(single)
    if len(single.values) == 0:
        return _create_empty_estimate(comparison_count, scale)
    values = sample.values + float(single.values[0])
    values[np.isnan(values) & ~np.isnan(sample.values)] = np.inf
    sums = sample._replace(values=values, influence=sample.influence + single.influence[0])
    return _estimate_sum_of_means([sums], comparison_count, scale)._replace(pairing=Pairing.PAIRED)


def _estimate_with_floor(
    groups: list[PolicyValues], floor: VarianceComponent | None, comparison_count: int, scale: Scale
) -> Estimate:
    """Return the wider of two intervals: with the last group's own variance, or with `floor`."""
    unfloored = _estimate_sum_of_means(groups, comparison_count, scale)
    floored = _estimate_sum_of_means(groups, comparison_count, scale, floor)
    return floored if floored.high > unfloored.high else unfloored


@np.errstate(invalid="ignore", over="ignore")
def _estimate_sum_of_means(
    groups: list[PolicyValues],
    comparison_count: int,
    scale: Scale,
    pooled: VarianceComponent | None = None,
) -> Estimate:
    """Sum the means of `groups`, which have independent seeds and the same episodes.

    `pooled` replaces the last group's own variance.
    """
    samples = [_drop_missing(group) for group in groups]
    seed_count = min(len(sample.values) for sample in samples)
    confidence = 1 - ERROR_RATE / comparison_count
    total = float(sum(sample.values.mean() for sample in samples)) if seed_count else np.nan
    if seed_count and np.isnan(total):
        total = np.inf
    if seed_count < 2 or not np.isfinite(total):
        return Estimate(total, np.nan, np.nan, seed_count, scale, confidence)
    errors = np.full(len(groups[0].values), np.nan)
    if denominator := groups[0].denominator:
        errors = denominator.propagate_deviations(total, is_difference=scale != Scale.MEAN)
    components = compute_seed_variances([group.values for group in groups], errors, pooled)
    if groups[0].influence.shape[1] > 1:
        components.append(compute_episode_variance([sample.influence for sample in samples]))
    half_width = compute_half_width(components, comparison_count)
    return Estimate(total, total - half_width, total + half_width, seed_count, scale, confidence)
