"""The split of an effect on the rate into the cost under noise and the noise-free cost."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.analysis.conclusion import Conclusion, Finding, draw_conclusion
from maxent_robustness.analysis.rate_split import split_rate_effect

from support.simulated import (
    ALPHAS,
    FAILED_COST,
    create_synthetic_cubes,
    sample_policy_values,
)

TREATED = slice(1, 2)


def create_cubes(nominal, noisy, alphas=(0, 0.02)):
    """Return the cubes for the mean costs (alpha, seed) without noise and under it."""
    values = sample_policy_values(np.random.default_rng(0), nominal.shape[1], alphas)
    values |= {"cost": nominal, "rate": noisy / nominal - 1}
    return create_synthetic_cubes(values, alphas)


def sample_costs(means, seed=0, seed_count=10, relative_std=0.02):
    errors = np.random.default_rng(seed).normal(1, relative_std, (len(means), seed_count))
    return np.array(means, float)[:, None] * errors


@pytest.mark.parametrize(
    ("nominal", "noisy", "expected"),
    [(100, 200, (-1, 0)), (150, 300, (0, -1)), (125, 250, (-0.5, -0.5)), (50, 400, (1, 4))],
)
def test_contributions_match_closed_form(nominal, noisy, expected):
    """The reference costs 100 without noise and 300 under it."""
    costs = (sample_costs(means, relative_std=0) for means in ([100, nominal], [300, noisy]))
    split = split_rate_effect(create_cubes(*costs), TREATED, 0.1)
    actual = split.noisy.contribution.effect, split.nominal.contribution.effect
    assert actual == pytest.approx(expected, abs=1e-12)
    assert np.exp(split.noisy.cost_change.effect) == pytest.approx(noisy / 300)
    assert np.exp(split.nominal.cost_change.effect) == pytest.approx(nominal / 100)


@given(seed=st.integers(0, 1000), failed=st.lists(st.integers(0, 15), max_size=6))
def test_contributions_add_up_to_rate_change_even_if_policies_fail(seed, failed):
    nominal = sample_costs([100, 120], seed, 8, 0.1)
    nominal.flat[failed] = FAILED_COST
    cubes = create_cubes(nominal, nominal * sample_costs([3, 2], seed + 1, 8, 0.2))
    split = split_rate_effect(cubes, TREATED, 0.1)
    total = split.noisy.contribution.effect + split.nominal.contribution.effect
    assert total == pytest.approx(split.rate_change.effect)


def test_interval_of_noise_free_contribution_covers_true_value():
    """The cost under noise triples, so that the error of the reference's mean cost matters."""
    expected, trial_count, hit_count = 900 / 120 - 900 / 100, 150, 0
    for seed in range(trial_count):
        nominal = sample_costs([100, 120], 2 * seed, relative_std=0.05)
        cubes = create_cubes(nominal, sample_costs([300, 900], 2 * seed + 1, relative_std=0.05))
        estimate = split_rate_effect(cubes, TREATED, 0.1).nominal.contribution
        hit_count += estimate.low <= expected <= estimate.high
    assert hit_count >= 136  # the 1% quantile at a coverage of 95%


def test_infinite_rate_has_no_split():
    noisy = sample_costs([300, 300])
    noisy[1, 0] = np.inf
    assert split_rate_effect(create_cubes(sample_costs([100, 100]), noisy), TREATED, 0.1) is None


@pytest.mark.parametrize(
    ("nominal", "noisy", "expected"),
    [
        (100, 240, Finding.MORE_ROBUST),
        (110, 240, Finding.MORE_ROBUST),
        (100, 360, Finding.LESS_ROBUST),
        (120, 300, Finding.DENOMINATOR_EFFECT),
        (200, 400, Finding.DENOMINATOR_EFFECT),
        (80, 300, Finding.UNRESOLVED),
        (100, 300, Finding.UNRESOLVED),
    ],
)
def test_controller_is_more_robust_only_if_cost_under_noise_falls(nominal, noisy, expected):
    cubes = create_cubes(sample_costs([100, nominal]), sample_costs([300, noisy], seed=1))
    has_higher_noisy_cost = noisy > 300 and expected is not Finding.LESS_ROBUST
    assert draw_conclusion(cubes) == Conclusion(expected, (), has_higher_noisy_cost)


def test_lower_negative_cost_is_not_reported_as_a_higher_noise_free_cost():
    cubes = create_cubes(sample_costs([-10, -40]), sample_costs([30, 30], seed=1))
    split = split_rate_effect(cubes, TREATED, 0.1)
    assert split.rate_change.sign == split.nominal.contribution.sign == -1
    assert not split.is_denominator_effect


def test_conclusion_names_the_only_alpha_with_an_effect():
    nominal = sample_costs([100, 97, 97, 97, 112])
    cubes = create_cubes(nominal, sample_costs([300] * 5, seed=1), ALPHAS)
    assert draw_conclusion(cubes) == Conclusion(Finding.DENOMINATOR_EFFECT, (4,))


def test_four_seeds_give_no_conclusion():
    costs = sample_costs([100, 200], seed_count=4), sample_costs([300, 300], 1, seed_count=4)
    assert draw_conclusion(create_cubes(*costs)).finding is Finding.UNRESOLVED
