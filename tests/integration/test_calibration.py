"""The scripts in calibration/, and the replication that uses their results."""

import sys
from dataclasses import replace

import maxent_robustness as mr
import numpy as np
import pandas as pd
import pytest
from maxent_robustness.config.loader import read_config
from maxent_robustness.config.resolver import resolve_study
from scipy import stats

from support.helpers import ROOT, create_random_policy

sys.path.append(str(ROOT / "calibration"))

import explain
import power
from fit import KL_RISE, PRODUCTS, RATES, summarise_trials
from search import FIRST_SEED, read_candidates
from trial import run_trial

PUBLISHED_KL_RISE = KL_RISE.values["KL rise"]


def create_trial(rate_factor=1.0, late_kl=PUBLISHED_KL_RISE):
    """Return a trial with the thesis's values, and its rates multiplied by `rate_factor`."""
    rates = rate_factor * np.reshape(list(RATES.values.values()), (3, 3))
    return {
        "costs": 50 * (1 + np.pad(rates, ((0, 0), (1, 0)))),
        "products": list(PRODUCTS.values.values()),
        "fisher_trace": 1.0,
        "kl": [0, 0, 0, late_kl],
    }


def test_misfit_is_in_units_of_each_targets_limit():
    exact = summarise_trials([create_trial()])
    assert (exact["targets met"], exact["misfit"]) == (14, pytest.approx(0, abs=0.01))
    row = summarise_trials([create_trial(rate_factor=1.35**2, late_kl=PUBLISHED_KL_RISE / 8)])
    assert row["targets met"] == 4
    assert row["misfit"] == pytest.approx(np.sqrt((9 * 2**2 + 3**2) / 14), abs=0.01)


def test_trial_has_every_metric_of_the_table():
    entry, _ = read_candidates()[0]
    entry = entry | {"training": entry["training"] | {"steps": 4096}}
    row = summarise_trials([run_trial(entry, 0), run_trial(entry, 1)])
    assert np.isfinite(list(row.values())).all() and row["seeds"] == 2


def test_power_matches_simulated_t_tests():
    reference, treated = np.random.default_rng(0).normal([[[1]], [[0.6]]], 0.3, (2, 20_000, 10))
    rejected = stats.ttest_rel(treated, reference, axis=1).pvalue < power.ERROR_RATE
    assert power.compute_power(0.4, 0.3, 10) == pytest.approx(rejected.mean(), abs=0.01)


def test_one_of_four_groups_is_below_the_reference_in_four_of_five_draws():
    population = power.create_log_normal_population((0.4, 0.8))
    np.testing.assert_allclose(np.quantile(population, [0.25, 0.75]), [0.4, 0.8], rtol=1e-3)
    assert power.estimate_dip_probability(population, 0) == pytest.approx(0.8, abs=0.005)


def test_replication_uses_the_best_searched_setting_and_enough_new_seeds():
    table = pd.read_csv(ROOT / "results/reference/search/ks.csv")
    assert table["seeds"].sum() == sum(seed_count for _, seed_count in read_candidates())
    best = table[table["seeds"] >= 3].sort_values("misfit").iloc[0]
    _, system = resolve_study(read_config([ROOT / "config.yaml"])).systems
    searched = best[best.index.isin(system.options)].to_dict()
    assert system.options == system.options | read_candidates()[0][0]["options"] | searched
    assert len(system.seeds) >= power.count_required_seeds(power.read_search_std())
    assert max(system.seeds) < FIRST_SEED


def test_longer_run_passes_through_the_policy_of_the_replication():
    entry = explain.read_lorenz_entry()
    entry["training"] |= {"steps": 16_384, "validation_interval": 2048}
    snapshots = explain.train_snapshots(entry, 0.02, seed=3)
    (actual,) = (policy for policy in snapshots if policy.step == 16_384)
    expected = mr.train(entry, alpha=0.02, seed=3)
    np.testing.assert_array_equal(actual.parameters, expected.parameters)


def test_comparisons_exchange_only_sigma_or_only_the_step():
    runs = [
        [
            replace(create_random_policy([3, 3], seed=lag), step=step, log_std=[lag - step] * 3)
            for step in range(9)
        ]
        for lag in (0, 2)
    ]
    pairs = explain.select_pairs(runs, steps=4)
    plain, treated = pairs["as published"]
    for name, weights, stds in (("equal sigma", treated, plain), ("sigma alone", plain, treated)):
        np.testing.assert_array_equal(pairs[name][1].parameters, weights.parameters)
        np.testing.assert_array_equal(pairs[name][1].log_std, stds.log_std)
    assert pairs["trained to equal sigma"][1].step == 6
    assert [policy.step for policy in pairs["2 times the steps"]] == [8, 8]


def test_cost_comparison_gives_percentages_of_the_reference():
    costs = np.reshape([[100, 300], [125, 300]], (2, 1, 2, 1)) * np.ones((2, 5, 2, 3))
    row = explain.compare_costs(costs)
    changes = [row[f"{name} change %"] for name in ("rate", "cost under noise", "noise-free cost")]
    assert (row["rate"], changes) == (2, pytest.approx([-30, 0, 25]))
