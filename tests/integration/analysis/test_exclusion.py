"""Whether an interval excludes the poster's effect. The synthetic cubes count as Lorenz's."""

import numpy as np
import pytest
from maxent_robustness.analysis.exclusion import iter_exclusions
from maxent_robustness.analysis.poster import POSTER
from maxent_robustness.analysis.risk import RATE
from scipy import stats

from support.simulated import ALPHAS, FAILED_COST, create_synthetic_cubes, sample_policy_values
from support.synthetic_results import compute_verdicts

PUBLISHED_CURVE = np.array(POSTER["lorenz"].rates[2][1])[:, None] / 20.1


def sample_study(seed, relative_std, curve=1.0, seed_count=10):
    """Return values whose rates scatter around `curve` (alpha, 1)."""
    rng = np.random.default_rng(seed)
    values = sample_policy_values(rng, seed_count)
    values["rate"] = curve * (1 + relative_std * rng.normal(size=(len(ALPHAS), seed_count)))
    return values


def test_narrow_interval_around_zero_excludes_published_effect():
    row = compute_verdicts(sample_study(0, 0.01)).loc[2]
    assert (row["verdict"], row["rules_out_poster"]) == ("unresolved", True)
    assert "rules out the poster's -6% on average, and its -10% at α = 0.02" in row["reason"]


def test_equal_gain_with_different_shape_is_not_excluded():
    curve = np.array([1, 0.94, 0.94, 0.94, 0.94])[:, None]
    row = compute_verdicts(sample_study(0, 0.005, curve)).loc[2]
    assert (row["verdict"], row["rules_out_poster"]) == ("supported", False)


def test_wide_interval_does_not_exclude_published_effect():
    row = compute_verdicts(sample_study(0, 0.5)).loc[2]
    assert (row["verdict"], row["rules_out_poster"]) == ("unresolved", False)


@pytest.mark.parametrize("seed", range(8))
def test_exclusion_at_best_alpha_matches_paired_t_test_with_variance_floor(seed):
    values = sample_study(seed, 0.1)
    treated, scaled_reference = values["rate"][-1], 18 / 20.1 * values["rate"][0]
    (treated_variance, covariance), (_, reference_variance) = np.cov(treated, scaled_reference)
    variance = treated_variance + max(treated_variance, reference_variance) - 2 * covariance
    p_value = stats.t.sf((treated - scaled_reference).mean() / (variance / 10) ** 0.5, 9)
    *_, actual = iter_exclusions(create_synthetic_cubes(values), RATE)
    assert (actual.published_change, actual.is_excluded) == (
        pytest.approx(18 / 20.1 - 1),
        p_value < 0.025,
    )


def test_true_published_effect_is_rarely_excluded():
    exclusion_count = 0
    for seed in range(60):
        cubes = create_synthetic_cubes(sample_study(seed, 0.05, PUBLISHED_CURVE, seed_count=6))
        exclusion_count += any(test.is_excluded for test in iter_exclusions(cubes, RATE))
    assert exclusion_count <= 7  # the 99% bound at a rate of 5%


def test_exclusion_is_skipped_if_comparison_is_invalid():
    biased = sample_study(0, 0.01)
    biased["cost"][0, :4] = FAILED_COST  # the reference may have lost its worst policies
    for verdicts in (
        compute_verdicts(biased),
        compute_verdicts(sample_study(0, 0.01, seed_count=4)),
        compute_verdicts(sample_study(0, 0.01), levels=(0.3,)),
    ):
        row = verdicts.loc[2]
        assert np.isnan(row["rules_out_poster"]) and "poster" not in row["reason"]
