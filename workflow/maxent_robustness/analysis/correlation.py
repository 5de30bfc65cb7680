"""Rank correlations over policies, with intervals that treat the seed as the unit."""

import numpy as np
lazy from scipy.stats import rankdata

from maxent_robustness.analysis.estimates import ERROR_RATE, Estimate, Scale
from maxent_robustness.analysis.variance import compute_t_quantile
from maxent_robustness.arrays import BoolArray, Float64Array

_MAX_JACKKNIFE_GROUPS = 20
_MAX_CORRELATION = 0.999
# The variance of Fisher's z of Spearman's correlation is about this, divided by n - 3.
_SPEARMAN_VARIANCE_FACTOR = 1.06


def estimate_rank_correlation(
    x: Float64Array, y: Float64Array, *, within_treatment: bool = False, comparison_count: int = 1
) -> Estimate:
    """Return Spearman's correlation, with a jackknife interval over seeds on Fisher's z scale.

    `x` and `y` have the shape (treatment, seed), and pairs with a NaN are excluded.
    `within_treatment` ranks each row separately. A seed's policies share their initial weights, so
    the jackknife drops them together. A jackknife of few seeds can underestimate the variance by
    far, so the variance for the effective number of independent policies is a lower bound.
    """
    is_present = ~np.isnan(x) & ~np.isnan(y)
    is_used = is_present.any(axis=0)
    x, y, is_present = x[:, is_used], y[:, is_used], is_present[:, is_used]
    seed_count = is_present.shape[1]
    confidence = 1 - ERROR_RATE / comparison_count
    undefined = Estimate(np.nan, np.nan, np.nan, seed_count, Scale.CORRELATION, confidence)
    if seed_count < 3:
        return undefined

    group_count = min(seed_count, _MAX_JACKKNIFE_GROUPS)
    # (sample, treatment, seed). The first sample drops no group.
    dropped_groups = np.arange(-1, group_count)[:, None, None]
    masks = is_present & (np.arange(seed_count) % group_count != dropped_groups)
    x_ranks = _compute_centred_ranks(x, masks, within_treatment)
    y_ranks = _compute_centred_ranks(y, masks, within_treatment)
    with np.errstate(invalid="ignore"):
        correlations = (x_ranks * y_ranks).sum(axis=(1, 2)) / np.sqrt(
            (x_ranks * x_ranks).sum(axis=(1, 2)) * (y_ranks * y_ranks).sum(axis=(1, 2))
        )
    mean_count = is_present.any(axis=1).sum() if within_treatment else 1
    effective_size = (is_present.sum() - mean_count) / _compute_design_effect(x, y, is_present) + 1
    if np.isnan(correlation := float(correlations[0])) or effective_size <= 3:
        return undefined._replace(effect=correlation)

    distinct_count = min(len(np.unique(values[is_present])) for values in (x, y))
    limit = _compute_correlation_limit(effective_size, distinct_count)
    clipped = np.clip(correlation, -limit, limit)
    # The delta method converts the variance to z, since a perfectly ordered sample has no finite z.
    variance = (group_count - 1) * correlations[1:].var() / (1 - clipped**2) ** 2
    variance = np.maximum(variance, _SPEARMAN_VARIANCE_FACTOR / (effective_size - 3))
    half_width = compute_t_quantile(group_count - 1, comparison_count) * np.sqrt(variance)
    low, high = np.tanh(np.arctanh(clipped) + np.array([-half_width, half_width]))
    return undefined._replace(
        effect=correlation,
        low=float(np.minimum(low, correlation)),
        high=float(np.maximum(high, correlation)),
    )


def _compute_correlation_limit(sample_size: float, distinct_count: int) -> float:
    """Return the correlation to use for a perfect order: half a rank swap below 1."""
    rank_count = max(min(sample_size, distinct_count), 2)
    return min(max(1 - 6 / (rank_count**3 - rank_count), 1 - 1 / sample_size), _MAX_CORRELATION)


def _compute_design_effect(x: Float64Array, y: Float64Array, is_present: BoolArray) -> float:
    """Return the factor by which the similarity of a seed's policies raises the variance."""
    x_ranks = _compute_centred_ranks(x, is_present[None], within_treatment=True)[0]
    y_ranks = _compute_centred_ranks(y, is_present[None], within_treatment=True)[0]
    products = (x_ranks @ x_ranks.T) * (y_ranks @ y_ranks.T)
    return max(products.sum() / products.trace(), 1.0) if products.trace() else 1.0


def _compute_centred_ranks(
    values: Float64Array, masks: BoolArray, within_treatment: bool
) -> Float64Array:
    """Return ranks in (-0.5, 0.5) for each of `masks` (sample, treatment, seed), and 0 outside."""
    if not within_treatment:
        masks = masks.reshape(len(masks), 1, -1)
    # Excluded values rank last, even after a failed policy's infinite risk.
    padded = np.where(masks, np.nan_to_num(values).reshape(masks.shape[1:]), np.inf)
    ranks = rankdata(padded, axis=2) / (masks.sum(axis=2, keepdims=True) + 1)
    return np.where(masks, ranks - 0.5, 0)
