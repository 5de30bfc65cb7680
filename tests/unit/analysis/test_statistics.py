"""Intervals of means, effects and correlations, against SciPy and closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.analysis.axis import RATE_VS_REFERENCE
from maxent_robustness.analysis.correlation import estimate_rank_correlation
from maxent_robustness.analysis.estimates import Pairing, PolicyValues, Scale
from maxent_robustness.analysis.statistics import estimate_effect, estimate_mean
from scipy import stats

from support.simulated import create_episode_cubes


def estimate_exact_effect(treated, reference, scale=Scale.DIFFERENCE, comparison_count=1):
    sides = PolicyValues.from_exact(treated), PolicyValues.from_exact(reference)
    return estimate_effect(*sides, scale, comparison_count)


def assert_interval(actual, expected):
    assert (actual.low, actual.high) == pytest.approx(tuple(expected))


def test_mean_interval_matches_tabulated_quantile():
    half_width = 4.302653 / 3**0.5  # Student's 97.5% point at 2 degrees of freedom
    actual = estimate_mean(PolicyValues.from_exact(np.array([1, np.nan, 2, 3])))
    assert actual.value_and_bounds == pytest.approx((2, 2 - half_width, 2 + half_width))
    assert actual.seeds == 3


@given(st.integers(0, 1000), st.integers(1, 6))
def test_paired_effect_matches_paired_t_test_if_reference_varies_more(seed, comparison_count):
    samples = np.random.default_rng(seed).lognormal(size=(2, 7))
    treated, reference = sorted(samples, key=lambda sample: np.log(sample).var())
    expected = stats.ttest_rel(np.log(treated), np.log(reference))
    actual = estimate_exact_effect(treated[None], reference, Scale.LOG_RATIO, comparison_count)
    assert_interval(actual, expected.confidence_interval(actual.confidence))
    assert actual.confidence == 1 - 0.05 / comparison_count


@given(st.integers(0, 1000))
def test_unpaired_effect_matches_welch_test_if_reference_varies_more(seed):
    values = np.random.default_rng(seed).lognormal(size=13)
    is_treated = np.arange(13) < 5
    values[~is_treated] *= 3 * values[is_treated].std() / values[~is_treated].std()
    expected = stats.ttest_ind(values[is_treated], values[~is_treated], equal_var=False)
    treated, reference = np.where([is_treated, ~is_treated], values, np.nan)
    actual = estimate_exact_effect(treated[None], reference)
    assert_interval(actual, expected.confidence_interval())
    assert (actual.seeds, actual.pairing) == (5, Pairing.UNPAIRED)


@pytest.mark.parametrize("empty_row_count", [0, 2])
@pytest.mark.parametrize("seed", range(5))
def test_variance_floor_applies_to_one_paired_row(seed, empty_row_count):
    rng = np.random.default_rng(seed)
    treated, reference = rng.normal(0, 1, 8), rng.normal(0, 0.1, 8)
    rows = np.vstack([treated, np.full((empty_row_count, 8), np.nan)])
    # The variance of a difference, with the treated variance instead of the reference's.
    variance = 2 * treated.var(ddof=1) - 2 * np.cov(treated, reference)[0, 1]
    expected = stats.t.interval(0.95, 7, (treated - reference).mean(), (variance / 8) ** 0.5)
    assert_interval(estimate_exact_effect(rows, reference), expected)


def test_variance_floor_applies_to_one_unpaired_row():
    treated, gaps = np.array([1.0, 2, 4, 8, 16]), np.full(5, np.nan)
    rows, reference = np.hstack([treated, gaps])[None], np.hstack([gaps, np.zeros(5)])
    expected = stats.ttest_ind(treated, treated - treated.mean(), equal_var=False)
    assert_interval(estimate_exact_effect(rows, reference), expected.confidence_interval())


@pytest.mark.parametrize("sign", [1, -1])
def test_rate_against_reference_has_delta_method_interval(sign):
    rng = np.random.default_rng(0)
    nominal = sign * rng.uniform(80, 120, (2, 9))
    noisy = nominal + rng.uniform(20, 60, (2, 9)) * [[5], [1]]
    cubes = create_episode_cubes(nominal[..., None], noisy[..., None])
    rates = cubes.get_policy_values(RATE_VS_REFERENCE, 0.1)
    effect = estimate_effect(rates.select([1]), rates.select(0), Scale.DIFFERENCE)
    for actual, numerators in (
        (estimate_mean(rates.select(0)), noisy[0] - nominal[0]),
        (estimate_mean(rates.select(1)), noisy[1] - nominal[0]),
        (effect, noisy[1] - noisy[0]),
    ):
        terms = np.array([numerators, sign * nominal[0]])
        numerator, denominator = terms.mean(axis=1)
        gradient = np.array([1 / denominator, -numerator / denominator**2])
        error = (gradient @ np.cov(terms) @ gradient / 9) ** 0.5
        assert_interval(actual, stats.t.interval(0.95, 8, numerator / denominator, error))


def test_identical_seeds_keep_error_of_shared_episodes():
    episodes = np.random.default_rng(0).normal(size=30)
    actual = estimate_mean(PolicyValues(np.full(8, episodes.mean()), np.tile(episodes, (8, 1))))
    assert_interval(actual, stats.ttest_1samp(episodes, 0).confidence_interval())


@given(st.integers(0, 1000))
def test_rank_correlation_matches_scipy_with_ties_gaps_and_infinities(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 4, 6)).round(1)
    x[1, 2], y[0, 0] = np.nan, np.inf
    actual = estimate_rank_correlation(x, y)
    assert actual.effect == pytest.approx(stats.spearmanr(x[~np.isnan(x)], y[~np.isnan(x)])[0])
    assert actual.low <= actual.effect <= actual.high


def test_within_treatment_correlation_ignores_trend_across_treatments():
    trend, seeds = 100 * np.arange(4.0)[:, None], np.arange(8.0)
    assert estimate_rank_correlation(trend + seeds, trend - seeds).effect > 0.8
    within = estimate_rank_correlation(trend + seeds, trend - seeds, within_treatment=True)
    assert within.effect == pytest.approx(-1) and within.high < -0.8
