"""Measures the rate of false verdicts and the coverage of intervals, in synthetic studies.

`PYTHONPATH=tests python -m support.error_rates` prints the tables in docs/statistics.md.
The tests run fewer trials.
"""

import sys
from collections import Counter

import numpy as np
from maxent_robustness.analysis.axis import RATE_VS_REFERENCE
from maxent_robustness.analysis.claims import CLAIMS
from maxent_robustness.analysis.estimates import Scale
from maxent_robustness.analysis.outcomes import Verdict
from maxent_robustness.analysis.predictors import find_best_predictor
from maxent_robustness.analysis.statistics import estimate_effect, estimate_mean
from maxent_robustness.analysis.verdicts import evaluate_claim

from support.simulated import (
    ALPHAS,
    FAILED_COST,
    create_episode_cubes,
    create_synthetic_cubes,
    sample_policy_values,
)

BEST_PREDICTOR = "best predictor"
EFFECT_CLAIMS, CORRELATION_CLAIMS = (2, 3, 5, 7), (4, 6, BEST_PREDICTOR)
EPISODE_COUNT, MEASURE_COUNT = 20, 18
DESIGNS = "paired", "unpaired", "single controller", "negative costs"


def simulate_no_effect(rng, values):
    return values


def simulate_harmless_noise(rng, values):
    return {**values, "rate": 0.1 * np.log(values["rate"])}


def simulate_trend_in_alpha(rng, values):
    trend = np.exp(0.3 * np.arange(len(ALPHAS)))[:, None]
    return {name: array if name == "cost" else array * trend for name, array in values.items()}


def simulate_effect_on_tail_only(rng, values):
    values["tail"][1:] *= 0.3
    return values


def simulate_random_failures(rng, values):
    return _mark_uncontrolled(values, rng.random(values["cost"].shape) < 0.15)


def simulate_failures_of_least_robust(rng, values):
    """Fail policies only at alpha > 0, so that the remaining ones appear more robust."""
    return _mark_uncontrolled(values, (values["rate"] > 1.3) & (np.array(ALPHAS) > 0)[:, None])


def simulate_outliers(rng, values):
    for name in ("rate", "norm", "fisher", "tail"):
        values[name] *= rng.choice([1e-9, 1, 30], values[name].shape, p=[0.02, 0.95, 0.03])
    return values


def simulate_unpaired_seeds(rng, values):
    """Give the reference seeds that no other treatment has."""
    seed_count = values["cost"].shape[1]
    others = sample_policy_values(rng, seed_count)
    values = {name: np.hstack([array, others.get(name, array)]) for name, array in values.items()}
    values["cost"][0, seed_count:] = values["cost"][1:, :seed_count] = np.nan
    return values


def _mark_uncontrolled(values, mask):
    values["cost"][mask], values["rate"][mask] = FAILED_COST, 1e-3
    return values


NULL_CLAIMS_BY_SCENARIO = {
    simulate_harmless_noise: (1,),
    simulate_no_effect: EFFECT_CLAIMS + CORRELATION_CLAIMS,
    simulate_trend_in_alpha: (7, *CORRELATION_CLAIMS),
    simulate_effect_on_tail_only: EFFECT_CLAIMS,
    simulate_random_failures: EFFECT_CLAIMS + CORRELATION_CLAIMS,
    simulate_failures_of_least_robust: (2, 3, 5, *CORRELATION_CLAIMS),
    simulate_outliers: EFFECT_CLAIMS + CORRELATION_CLAIMS,
    simulate_unpaired_seeds: EFFECT_CLAIMS + CORRELATION_CLAIMS,
}
"""The claims for which any verdict other than "unresolved" is false."""


def measure_false_verdict_rates(scenario, seed_count, trial_count, seed=1):
    """Return the fraction of trials with a false verdict, for each null claim of `scenario`."""
    rng, false_counts = np.random.default_rng(seed), Counter()
    for _ in range(trial_count):
        values = sample_policy_values(rng, seed_count)
        # With four norms, the trace and its tail, there are as many measures as in a real study.
        values |= {
            f"measure {i}": sample_policy_values(rng, seed_count)["norm"]
            for i in range(MEASURE_COUNT - 6)
        }
        values = scenario(rng, values)
        # An episode has one error for all policies, one per alpha, and one per policy.
        shapes = (1, 1), (len(ALPHAS), 1), values["cost"].shape
        errors = sum(rng.normal(0, 0.15, (*shape, EPISODE_COUNT)) for shape in shapes)
        cubes = create_synthetic_cubes({**values, "episode_errors": errors})
        for claim in NULL_CLAIMS_BY_SCENARIO[scenario]:
            if claim == BEST_PREDICTOR:
                false_counts[claim] += find_best_predictor(cubes) is not None
            else:
                outcome = evaluate_claim(cubes, CLAIMS[claim])
                false_counts[claim] += outcome.verdict is not Verdict.UNRESOLVED
    return {claim: count / trial_count for claim, count in false_counts.items()}


def measure_coverage(design, seed_count, trial_count, seed=1):
    """Return how often the 95% intervals of the rate against the reference hold the true value.

    The reference costs 100 without noise and 150 under it. The treatment costs 400 under it.
    """
    rng, hit_counts = np.random.default_rng(seed), Counter()
    is_single = design == "single controller"
    offset = -200 if design == "negative costs" else 0
    expected = {"reference": 0.5, "treatment": 3.0, "effect": 2.5}
    for _ in range(trial_count):
        shape = 2, 2 * seed_count, 1
        policy_errors = rng.normal(0, 0.1, shape[1:]) + rng.normal(0, 0.1, shape)
        noise_errors = rng.normal(0, 0.05, shape)
        if is_single:
            policy_errors[1] = noise_errors[1] = 0
        factors = (1 + policy_errors) * rng.normal(1, 0.1, EPISODE_COUNT)
        nominal = 100 * factors + offset
        noisy = np.reshape([150, 400], (2, 1, 1)) * factors * (1 + noise_errors) + offset
        is_present = np.tile(np.arange(2 * seed_count) < seed_count, (2, 1))
        if design == "unpaired":
            is_present[1] = ~is_present[0]
        elif is_single:
            is_present[1] = np.arange(2 * seed_count) == seed_count
        nominal[~is_present] = noisy[~is_present] = np.nan
        rates = create_episode_cubes(nominal, noisy).get_policy_values(RATE_VS_REFERENCE, 0.1)
        estimates = {
            "reference": estimate_mean(rates.select(0)),
            "treatment": estimate_mean(rates.select(1), is_single=is_single),
            "effect": estimate_effect(
                rates.select([1]), rates.select(0), Scale.DIFFERENCE, is_treated_single=is_single
            ),
        }
        for name, estimate in estimates.items():
            hit_counts[name] += estimate.low <= expected[name] <= estimate.high
    return {name: count / trial_count for name, count in hit_counts.items()}


def print_table_row(label, results, columns):
    """Print a Markdown row whose cells hold one percentage for each of `results`."""
    cells = (
        " / ".join(f"{100 * rates[column]:.1f}" for rates in results if column in rates)
        for column in columns
    )
    print("|", " | ".join([label, *cells]), "|", flush=True)


def main():
    trial_count, seed_counts = int(sys.argv[1]) if sys.argv[1:] else 2000, (5, 10)
    for scenario in NULL_CLAIMS_BY_SCENARIO:
        results = [measure_false_verdict_rates(scenario, n, trial_count) for n in seed_counts]
        label = scenario.__name__.removeprefix("simulate_").replace("_", " ")
        print_table_row(label, results, [*CLAIMS, BEST_PREDICTOR])
    for design in DESIGNS:
        results = [measure_coverage(design, n, trial_count) for n in seed_counts]
        print_table_row(design, results, results[0])


if __name__ == "__main__":
    main()
