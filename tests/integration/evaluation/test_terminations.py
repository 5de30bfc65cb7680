"""Risks on environments whose episodes terminate early, or whose reward has an offset."""

import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.analysis.risk import RISKS

from support.errors import assert_error
from support.helpers import create_env_entry, create_proportional_policy, resolve_test_system

FAILURE_OPTIONS = {"wage": -1, "weight": 5, "edge": 0.3}


def evaluate_gain(
    gain, name="Beam", noise=(), episodes=16, steps=100, termination="auto", **options
):
    entry = create_env_entry(name, max_episode_steps=steps, **options)
    result = mr.evaluate(
        create_proportional_policy(gain, bound=4),
        entry,
        noise=noise,
        episodes=episodes,
        termination=termination,
    )
    return result.isel(start=0, noise=-1)


def test_late_failure_is_not_discounted():
    result = evaluate_gain(-1, noise=0.09, steps=1000, wage=1, edge=0.3)
    lost_fraction = 1 - result["length"].mean() / 1000
    assert result["excess_risk_rate"] == pytest.approx(lost_fraction) and lost_fraction > 0.2
    assert result["terminated_share"] == (result["length"] < 1000).mean()
    assert result["episode_length"] == result["length"].mean() and not result["cut_short"]


def test_validation_cost_is_discounted_only_for_built_in_systems():
    policy = mr.train(create_env_entry("Beam", wage=1, max_episode_steps=300), steps=1)
    assert policy.history["cost"] == -300 and policy.history["episode_length"] == 300
    lorenz = resolve_test_system("lorenz")
    assert lorenz.training.discount == lorenz.evaluation.discount == 0.99


@pytest.mark.parametrize(
    ("noise", "options"),
    [
        (0.2, FAILURE_OPTIONS),
        (0.1, FAILURE_OPTIONS),  # only some episodes fail
        (0.1, {**FAILURE_OPTIONS, "wage": 0}),  # the cost still rises, but by less than it should
        (0.2, {**FAILURE_OPTIONS, "penalty": 20}),  # below the cost of the skipped steps
    ],
)
def test_failure_that_saves_cost_makes_the_risks_infinite(noise, options):
    result = evaluate_gain(-1, noise=noise, episodes=64, **options)
    assert result["controlled"] and result["cut_short"] and result["terminated_share"] > 0
    assert all(result[name] == np.inf for name in RISKS if name in result)
    assert np.isfinite(result["cost"]).all()


def test_penalised_failure_keeps_a_finite_rate():
    result = evaluate_gain(-1, noise=0.2, **FAILURE_OPTIONS, penalty=1000)
    assert result["terminated_share"] == 1 and 8 < result["excess_risk_rate"] < 11


@pytest.mark.parametrize(
    "options",
    [
        {"weight": 1, "termination": "success"},
        {"wage": -1, "penalty": -50},
        {"wage": -1, "termination": "success"},
        {"wage": -1, "penalty": 0.01, "termination": "success"},
    ],
)
def test_termination_at_a_goal_is_not_a_failure(options):
    result = evaluate_gain(-0.1, "Errand", noise=0.02, episodes=64, **options)
    assert result["controlled"] and result["terminated_share"] == 1 and result["failure_rate"] == 0
    assert abs(result["excess_risk_rate"]) < 0.1


def test_policy_that_fails_without_noise_is_not_controlled():
    assert not evaluate_gain(0.05, **FAILURE_OPTIONS)["controlled"]
    assert not evaluate_gain(2, **FAILURE_OPTIONS)["controlled"]
    unstable = {"growth": 1.01, "wage": 1, "edge": 0.3, "penalty": 1}
    assert not evaluate_gain(-0.006, **unstable)["controlled"]  # it fails, but after the baseline
    assert evaluate_gain(-0.009, **unstable)["controlled"]


def test_avoiding_the_baselines_failure_is_controlled_despite_a_step_cost():
    assert evaluate_gain(-1.1, growth=1.1, **FAILURE_OPTIONS)["controlled"]
    assert evaluate_gain(-1.1, growth=1.1, wage=-1, edge=0.3, termination="failure")["controlled"]


@pytest.mark.parametrize("offset", [-1e4, -1, -0.5, 0, 1e4])
def test_controlled_and_benefit_lost_ignore_a_reward_offset(offset):
    options = {"growth": 1.04, "wage": 1, "upright": 1, "start": 0.05, "episodes": 4}
    optimal, zero_gain, low_gain, wrong_sign = (
        evaluate_gain(gain, noise=1.2, offset=offset, **options) for gain in (-0.5, 0, -0.0003, 0.5)
    )
    assert optimal["controlled"]
    assert not (zero_gain["controlled"] or low_gain["controlled"] or wrong_sign["controlled"])
    noisy, baseline = optimal["cost"].mean(), optimal["baseline_cost"].mean()
    best = -100 * (1 + offset)
    assert optimal["benefit_lost"] == pytest.approx((noisy - best) / (baseline - best))
    assert np.isnan(zero_gain["benefit_lost"])


def test_optimal_policy_is_controlled_despite_a_small_saving():
    """Deadbeat control is optimal, and saves a quarter of the cost."""
    assert evaluate_gain(-0.5, growth=0.5, gusts=1, weight=1)["controlled"]


def test_failure_that_skips_a_terminal_cost_makes_the_rate_infinite():
    result = evaluate_gain(-1, "Batch", noise=0.2, edge=0.3)
    assert result["controlled"] and result["cut_short"] and result["excess_risk_rate"] == np.inf


def test_slower_divergence_is_not_controlled():
    assert not evaluate_gain(-0.003, growth=1.03, weight=1, start=0.01)["controlled"]
    assert evaluate_gain(-0.1, growth=1.03, weight=1, start=0.01)["controlled"]


def test_termination_setting_resolves_an_ambiguous_reward():
    """With the same cost at every step, the costs do not distinguish a failure from a goal."""
    assert not evaluate_gain(2, wage=-1, edge=0.3, termination="failure")["controlled"]
    low_gain_settings = {"gain": -0.02, "name": "Errand", "noise": 1, "episodes": 64, "wage": -1}
    with assert_error("ambiguous-termination") as raised:
        evaluate_gain(**low_gain_settings)
    assert str(raised.value).startswith("evaluation.termination: ")
    assert -1 < evaluate_gain(**low_gain_settings, termination="success")["excess_risk_rate"] < 0
