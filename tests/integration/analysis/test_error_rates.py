"""Monte Carlo checks of the intervals' coverage and of the rate of false verdicts."""

from itertools import permutations

import numpy as np
import pytest
from maxent_robustness.analysis.correlation import estimate_rank_correlation
from scipy import stats

from support.error_rates import (
    DESIGNS,
    NULL_CLAIMS_BY_SCENARIO,
    measure_coverage,
    measure_false_verdict_rates,
)


@pytest.mark.parametrize("design", DESIGNS)
def test_rate_against_reference_covers_true_value(design):
    trial_count = 200
    coverage = measure_coverage(design, 7, trial_count, seed=2)
    assert min(coverage.values()) >= stats.binom.ppf(0.001, trial_count, 0.95) / trial_count


@pytest.mark.parametrize(("seed_count", "row_count"), [(4, 1), (5, 1), (6, 1), (5, 5), (6, 3)])
@pytest.mark.parametrize("comparison_count", [1, 18])
def test_correlation_keeps_error_rate_over_all_permutations(
    seed_count, row_count, comparison_count
):
    """Policies that repeat their seed's values add no evidence."""
    x = np.tile(np.arange(float(seed_count)), (row_count, 1))
    signs = [
        estimate_rank_correlation(
            x, x[:, order], within_treatment=True, comparison_count=comparison_count
        ).sign
        for order in permutations(range(seed_count))
    ]
    assert np.mean(np.abs(signs)) <= 0.05 / comparison_count


@pytest.mark.parametrize(("seed_count", "pearson"), [(5, 0.9), (6, 0.99), (10, 0.95), (10, 0.5)])
def test_correlation_interval_covers_true_value(seed_count, pearson):
    expected, rng = 6 / np.pi * np.arcsin(pearson / 2), np.random.default_rng(0)
    samples = rng.multivariate_normal([0, 0], [[1, pearson], [pearson, 1]], (600, seed_count))
    estimates = [estimate_rank_correlation(x[None], y[None]) for x, y in samples.swapaxes(1, 2)]
    assert np.mean([estimate.low <= expected <= estimate.high for estimate in estimates]) > 0.93


@pytest.mark.parametrize("scenario", NULL_CLAIMS_BY_SCENARIO)
def test_false_verdicts_stay_at_stated_rate(scenario):
    trial_count = 40
    rates = measure_false_verdict_rates(scenario, 7, trial_count, seed=2)
    assert max(rates.values()) <= stats.binom.ppf(0.999, trial_count, 0.05) / trial_count
