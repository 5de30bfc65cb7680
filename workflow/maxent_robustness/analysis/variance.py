"""Variance components over seeds and episodes, and the Student's t interval of their sum."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from maxent_robustness.analysis.estimates import ERROR_RATE
from maxent_robustness.arrays import Float64Array


class VarianceComponent(NamedTuple):
    variance: float
    degrees_of_freedom: int


def compute_t_quantile(degrees_of_freedom: float, comparison_count: int) -> float:
    """Return the two-sided critical value of Student's t, with a Bonferroni correction."""
    return float(stdtrit(degrees_of_freedom, 1 - ERROR_RATE / (2 * comparison_count)))


def compute_half_width(components: list[VarianceComponent], comparison_count: int) -> float:
    """Return the half-width of Student's interval for a sum of independent components."""
    variances, degrees = np.transpose(components)
    if (total := variances.sum()) == 0:
        return 0.0
    satterthwaite_degrees = 1 / ((variances / total) ** 2 / degrees).sum()
    return compute_t_quantile(satterthwaite_degrees, comparison_count) * float(total) ** 0.5


def compute_paired_floor(
    values: Float64Array, treated: Float64Array, reference: Float64Array
) -> VarianceComponent | None:
    """Return the variance of a seed's difference if the reference varied as much as `values`.

    `values` has the shape (treatment, seed). `treated` is its mean over treatments and `reference`
    the reference's values, both for the seeds that the two sides have in common.
    """
    if pooled := compute_pooled_variance(values, remove_seed_effect=True):
        treatment_count = np.isfinite(values).any(axis=1).sum()
        return pooled._replace(variance=pooled.variance * (1 + 1 / treatment_count))
    if len(treated) < 2 or not np.isfinite([treated, reference]).all():
        return None
    # One treatment cannot separate a seed's effect from a policy's, but its covariance with the
    # reference estimates the seeds' variance (Grubbs's estimator).
    variance, covariance = np.cov(treated, reference)[0]
    if variance > covariance:
        return VarianceComponent(2 * (variance - covariance), len(treated) - 1)
    return None


def compute_pooled_variance(
    values: Float64Array, *, remove_seed_effect: bool
) -> VarianceComponent | None:
    """Return the variance within a treatment, pooled over `values` of shape (treatment, seed).

    It is the floor of the reference's variance. Without a floor, a reference that by chance has no
    failure or outlier would appear to differ from the treatments.
    """
    is_finite = np.isfinite(values)
    residuals = np.where(is_finite, values, 0)
    degrees_of_freedom = is_finite.sum() + int(remove_seed_effect)
    for axis in (1, 0) if remove_seed_effect else (1,):
        counts = is_finite.sum(axis=axis, keepdims=True)
        residuals -= is_finite * residuals.sum(axis=axis, keepdims=True) / np.maximum(counts, 1)
        degrees_of_freedom -= np.count_nonzero(counts)
    if degrees_of_freedom < 1 or not residuals.any():
        return None
    variance = float((residuals**2).sum() / degrees_of_freedom)
    return VarianceComponent(variance, int(degrees_of_freedom))


def compute_seed_variances(
    groups: list[Float64Array], denominator_errors: Float64Array, pooled: VarianceComponent | None
) -> list[VarianceComponent]:
    """Return the independent components, over seeds, of the variance of a sum of group means.

    All arrays have the shape (seed,), with NaN for absent seeds. A seed's error in the denominator
    is added to its residual in a group, since the two are correlated. Seeds that are only in the
    denominator form a last component. `pooled` replaces the last group's own variance.
    """
    is_pending = ~np.isnan(denominator_errors)
    if is_pending.sum() == 1:  # one seed gives no variance
        return [VarianceComponent(np.nan, 1)]
    errors = _scale_residuals(denominator_errors)
    components = []
    for values in reversed(groups):
        is_member = ~np.isnan(values)
        residuals = _scale_residuals(values)
        variance = float(((residuals + errors * (is_pending & is_member)) ** 2).sum())
        degrees_of_freedom = int(is_member.sum()) - 1
        if pooled and values is groups[-1]:
            variance = max(variance - (residuals**2).sum() + pooled.variance / is_member.sum(), 0.0)
            degrees_of_freedom = pooled.degrees_of_freedom
        components.append(VarianceComponent(variance, degrees_of_freedom))
        is_pending &= ~is_member
    if is_pending.any():
        variance = (errors[is_pending] ** 2).sum()
        components.append(VarianceComponent(variance, max(int(is_pending.sum()) - 1, 1)))
    return components


def compute_episode_variance(influences: list[Float64Array]) -> VarianceComponent:
    """Return the episodes' component in a two-way analysis of variance of a sum of group means.

    Each group's influence has the shape (seed, episode). The interaction of seeds and episodes is
    subtracted, since the variance over seeds already includes it.
    """
    episode_effects = np.sum([influence.mean(axis=0) for influence in influences], axis=0)
    interaction = 0.0
    for influence in influences:
        residuals = influence - influence.mean(axis=0)
        interaction += residuals.var(axis=1, ddof=1).mean() / (len(residuals) - 1)
    episode_count = len(episode_effects)
    variance = max(episode_effects.var(ddof=1) - interaction, 0.0) / episode_count
    return VarianceComponent(variance, episode_count - 1)


def _scale_residuals(values: Float64Array) -> Float64Array:
    """Return residuals whose sum of squares is the variance of the mean, and 0 for each NaN."""
    if (count := np.count_nonzero(~np.isnan(values))) < 2:
        return np.zeros(len(values))
    return np.nan_to_num(values - np.nanmean(values)) / (count * (count - 1)) ** 0.5
