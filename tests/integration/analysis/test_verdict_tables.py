"""The contents of verdicts.csv and effects.csv, for synthetic studies with known effects."""

import numpy as np
from maxent_robustness.analysis.effects import create_effects_table
from maxent_robustness.analysis.risk import RATE

from support.simulated import (
    FAILED_COST,
    create_synthetic_cubes,
    sample_clear_effects,
    sample_policy_values,
)
from support.synthetic_results import compute_verdicts


def test_correlation_confounded_by_alpha_is_unresolved():
    values = sample_clear_effects(effect=0, coupling=0)
    for name in ("norm", "rate"):
        values[name] *= 5.0 ** np.arange(5)[:, None]
    row = compute_verdicts(values).loc[4]
    assert row["low"] > 0 and row["verdict"] == "unresolved" and "α alone" in row["reason"]
    assert "also holds within α" in compute_verdicts(sample_clear_effects())["reason"][4]


def test_clear_effects_are_detected_in_both_directions():
    assert set(compute_verdicts(sample_clear_effects())["verdict"]) == {"supported"}
    reversed_effects = compute_verdicts(sample_clear_effects(effect=1.5))
    assert set(reversed_effects["verdict"][[2, 3, 5, 7]]) == {"contradicted"}
    reversed_correlations = compute_verdicts(sample_clear_effects(effect=0, coupling=-3))
    assert set(reversed_correlations["verdict"][[4, 6]]) == {"contradicted"}


def test_rate_near_zero_changes_neither_scale_nor_verdict():
    rows = []
    for rate in (1e-4, -1e-4, 1e-9):
        values = sample_clear_effects()
        values["rate"][0, 0] = rate
        rows.append(compute_verdicts(values).loc[2])
    assert {(row["scale"], row["verdict"]) for row in rows} == {("difference", "supported")}
    assert np.ptp([row["effect"] for row in rows]) < 1e-4


def test_heavier_tail_contradicts_claim_5_at_corrected_confidence():
    values = sample_clear_effects(coupling=0)
    values["tail"][1:] *= 100
    row = compute_verdicts(values).loc[5]
    assert row["verdict"] == "contradicted" and row["low"] > 0
    assert row["confidence"] == 0.975 and "97.5% interval" in row["reason"]


def test_uncontrolled_policies_do_not_count_as_robust():
    values = sample_clear_effects(effect=0)
    values["cost"][3:], values["rate"][3:] = FAILED_COST, 1e-4
    verdicts = compute_verdicts(values)
    assert verdicts["verdict"][[2, 7]].tolist() == ["unresolved", "contradicted"]
    assert "20, left out" in verdicts["reason"][2] and "20, included" in verdicts["reason"][7]
    table = create_effects_table([create_synthetic_cubes(values)]).query(
        "kind == 'effect' and alpha == 0.02"
    )
    rate = table[table["quantity"] == RATE].set_index("policies")
    assert rate["seeds"]["controlled"] == 0 and rate["high"]["all"] < 0


def test_only_surviving_alpha_supports_no_claim():
    values = sample_clear_effects()
    values["cost"][2:] = FAILED_COST
    verdicts = compute_verdicts(values).loc[[2, 3, 5]]
    assert (verdicts["high"] < 0).all() and (verdicts["verdict"] == "unresolved").all()
    assert "with α = 0.001, 10 of 10 policies failed" in verdicts["reason"][2]


def test_early_terminations_under_noise_support_no_claim():
    values = sample_clear_effects(effect=0)
    values["length"] = np.where(np.arange(5)[:, None] > 0, 20, 200) + np.zeros(10, int)
    values["rate"][1:] = -0.8
    verdicts = compute_verdicts(values)
    assert verdicts["verdict"][2] == "unresolved" and "cut short" in verdicts["reason"][2]
    means = create_effects_table([create_synthetic_cubes(values)]).query(
        "kind == 'level' and noise > 0 and alpha > 0"
    )
    assert np.isinf(means[means["quantity"].isin(["cost", RATE])]["effect"]).all()
    assert (means.query("quantity == 'terminated_share'")["effect"] == 1).all()


def test_divergence_is_not_dropped():
    values = sample_clear_effects()
    values["rate"][:2, 3] = np.inf
    row = compute_verdicts(values).loc[2]
    assert row["verdict"] == "unresolved" and "diverged" in row["reason"]


def test_disjoint_seeds_are_compared_unpaired():
    values = sample_clear_effects()
    values["cost"][0, 5:] = values["cost"][1:, :5] = np.nan
    row = compute_verdicts(values).loc[2]
    assert (row["verdict"], row["seeds"]) == ("supported", 5) and "unpaired" in row["reason"]


def test_additional_levels_do_not_change_verdicts():
    expected = compute_verdicts(sample_clear_effects(), levels=[0.1])
    assert compute_verdicts(sample_clear_effects(), levels=[0.1, 0.3, 0.5]).equals(expected)


def test_reason_states_missing_data():
    few_seeds = compute_verdicts(sample_policy_values(np.random.default_rng(0), 4, effect=-5))
    assert set(few_seeds["verdict"]) == {"unresolved"}
    assert few_seeds["reason"].str.contains("Too few seeds").all()
    no_reference = compute_verdicts(sample_clear_effects(), alphas=(1, 2, 3, 4, 5))
    assert no_reference["reason"][[2, 3, 5, 7]].str.contains("no alpha 0").all()
    assert "no noise level" in compute_verdicts(sample_clear_effects(), levels=[])["reason"][1]
