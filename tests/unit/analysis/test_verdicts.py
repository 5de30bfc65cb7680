"""The typed outcomes of the decision rules."""

import numpy as np
from maxent_robustness.analysis.claims import CLAIMS
from maxent_robustness.analysis.outcomes import (
    Evidence,
    MissingData,
    UnevenFailures,
    Untestable,
    Verdict,
)
from maxent_robustness.analysis.predictors import find_best_predictor
from maxent_robustness.analysis.verdicts import evaluate_claim

from support.simulated import (
    FAILED_COST,
    create_synthetic_cubes,
    sample_clear_effects,
    sample_policy_values,
)


def test_five_perfectly_ordered_policies_give_no_best_predictor():
    values = {name: np.arange(1.0, 6)[None] for name in ("rate", "norm", "fisher", "tail", "cost")}
    assert find_best_predictor(create_synthetic_cubes(values, alphas=[0])) is None
    assert find_best_predictor(create_synthetic_cubes(sample_clear_effects())).correlation.low > 0


def test_higher_nominal_cost_does_not_count_as_robustness():
    values = sample_clear_effects(effect=-0.5)
    values["cost"][1:] *= 3
    outcome = evaluate_claim(create_synthetic_cubes(values), CLAIMS[2])
    assert outcome.decisive_estimate.high < 0 and outcome.verdict is Verdict.UNRESOLVED
    assert outcome.has_conflicting_intervals


def test_one_uncontrolled_policy_does_not_hide_clear_effect():
    values = sample_clear_effects()
    values["cost"][2, 0] = FAILED_COST
    outcome = evaluate_claim(create_synthetic_cubes(values), CLAIMS[2])
    assert (outcome.verdict, outcome.uncontrolled_count) == (Verdict.SUPPORTED, 1)


def test_outcome_identifies_treatment_with_uneven_failures():
    values = sample_clear_effects()
    values["cost"][2, :4] = FAILED_COST
    outcome = evaluate_claim(create_synthetic_cubes(values), CLAIMS[2])
    assert outcome.verdict is Verdict.UNRESOLVED
    assert outcome.survivor_bias == UnevenFailures(2, uncontrolled_count=4, policy_count=10)


def test_outcome_identifies_insufficient_data():
    cubes = create_synthetic_cubes(
        sample_policy_values(np.random.default_rng(0), 2, (1, 2)), (1, 2)
    )
    assert evaluate_claim(cubes, CLAIMS[1]).evidence is Evidence.TOO_FEW_SEEDS
    assert evaluate_claim(cubes, CLAIMS[2]) == Untestable(MissingData.REFERENCE)
