"""Failure rates, their upper confidence bounds, and whether they are acceptable."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from maxent_robustness.arrays import BoolArray, Float64Array

CONFIDENCE = 0.95


class FailureRate(NamedTuple):
    rate: Float64Array
    high: Float64Array
    """The one-sided upper confidence bound."""

    def is_acceptable(self, max_failure_rate: float) -> BoolArray:
        """Return whether the bound is at most `max_failure_rate`, or no episode failed.

        The second case is needed because a few episodes can never give a low bound.
        """
        return (self.rate == 0) | (self.high <= max_failure_rate)


def estimate_failure_rate(failed: BoolArray) -> FailureRate:
    """Return the failure rates of `failed` (..., episode), with Clopper-Pearson bounds."""
    rate = failed.mean(axis=-1)
    return FailureRate(rate, _compute_upper_bound(rate, failed.shape[-1]))


def estimate_pooled_failure_rate(failed: BoolArray) -> FailureRate:
    """Return one failure rate for all of `failed` (seed, episode).

    The seeds share their episodes, so more seeds do not tighten the binomial bound. Where the
    seeds differ widely, Student's bound over them is the larger one.
    """
    seed_count, episode_count = failed.shape
    if not seed_count:
        return FailureRate(np.array(np.nan), np.array(np.nan))
    rates = failed.mean(axis=1)
    rate = np.array(rates.mean())
    high = _compute_upper_bound(rate, episode_count)
    if seed_count > 1:
        margin = stdtrit(seed_count - 1, CONFIDENCE) * rates.std(ddof=1) / seed_count**0.5
        high = np.clip(rate + margin, high, 1)
    return FailureRate(rate, high)


def _compute_upper_bound(rate: Float64Array, episode_count: int) -> Float64Array:
    """Return the Clopper-Pearson bound."""
    failures = rate * episode_count
    return np.where(rate < 1, betaincinv(failures + 1, episode_count - failures, CONFIDENCE), 1.0)
