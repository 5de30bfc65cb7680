"""The question that a study asks, and its answer, in terms that need no definitions.

A function that has nothing to report returns an empty string.
"""

import numpy as np
import pandas as pd

from maxent_robustness.analysis.claims import ROBUSTNESS_CLAIM
from maxent_robustness.analysis.conclusion import Finding, draw_conclusion
from maxent_robustness.analysis.estimates import MIN_SEED_COUNT, Estimate
from maxent_robustness.analysis.predictors import find_best_predictor
from maxent_robustness.analysis.rate_split import RateSplit, split_treatment_effects
from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.statistics import estimate_mean
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.numbers import (
    format_estimate,
    format_failure_rate,
    format_number,
    format_with_interval,
)
from maxent_robustness.reporting.text.labels import (
    get_quantity_label,
    join_names,
    join_with_and,
    quote_treatment,
)
from maxent_robustness.reporting.text.ranking import RankingRow, get_ranking_rows
from maxent_robustness.reporting.text.rate_split import describe_cost_pair
from maxent_robustness.reporting.text.scenario import format_condition, format_opening

_ENTROPY_ANSWERS = {
    Finding.MORE_ROBUST: "An entropy bonus made the controller more robust to sensor noise.",
    Finding.LESS_ROBUST: "An entropy bonus made the controller less robust to sensor noise.",
    Finding.DENOMINATOR_EFFECT: (
        "An entropy bonus made noise cost less in proportion, by raising the cost without noise."
    ),
    Finding.UNRESOLVED: (
        "This study cannot say that an entropy bonus changes robustness to sensor noise."
    ),
}
_MAX_RATE_CHANGES = 2
_RATE_CHANGES_BY_SIGN = {-1: "clearly less", 1: "clearly more", 0: "neither clearly less nor more"}
_COST_CHANGES_BY_SIGN = {-1: "clearly lower", 1: "clearly higher", 0: "not clearly different"}


def is_entropy_sweep(cubes: Cubes) -> bool:
    return cubes.axis.is_entropy and len(cubes.axis) > 1


def select_robustness_verdicts(results: Results, cubes: Cubes) -> pd.DataFrame:
    """Return the system's rows of verdicts.csv on whether a treatment lowers the rate."""
    verdicts = results.select_verdicts(cubes)
    return verdicts[verdicts["claim"] == ROBUSTNESS_CLAIM.number]


def format_question(results: Results) -> str:
    """Return the report's title."""
    systems, axis = results.systems, results.systems[0].axis
    if all(cubes.scenario is not None for cubes in systems):
        return "Which controller does best in the scenario?"
    if all(map(is_entropy_sweep, systems)):
        return "Does an entropy bonus make a controller robust to sensor noise?"
    if all(len(cubes.axis) == 1 for cubes in systems):
        is_named = len(systems) == 1 and not axis.is_numeric
        subject = axis.display_names[0] if is_named else "the controller"
        return f"How robust is {subject} to sensor noise?"
    if all(cubes.is_given.all() for cubes in systems):
        return "Which of these controllers does best under sensor noise?"
    if axis.is_numeric and results.axis_symbol == axis.symbol:
        return f"Which value of {axis.name} does best under sensor noise?"
    return "What makes a controller do well under sensor noise?"


def format_answer(results: Results, cubes: Cubes) -> str:
    """Answer the report's title for one system."""
    if cubes.scenario is not None:
        return _describe_best_treatment(results, cubes)
    if not cubes.verdict_level:
        return "This study has no noise level above 0."
    if not cubes.controlled.any():
        return "No policy controls this system, even without noise, so none can be called robust."
    if len(cubes.axis) == 1:
        levels = dict.fromkeys([cubes.verdict_level, max(cubes.nonzero_levels)])
        return " ".join(describe_noise_effect(cubes, level) for level in levels)
    if not is_entropy_sweep(cubes):
        return _describe_best_treatment(results, cubes)
    row = select_robustness_verdicts(results, cubes).iloc[0]
    finding, indices, has_higher_noisy_cost = draw_conclusion(cubes)
    text = _ENTROPY_ANSWERS[finding]
    if indices:
        alphas = join_with_and([cubes.axis.tick_labels[index] for index in indices])
        text = f"At a weight of {alphas}, {text[0].lower()}{text[1:]}"
    if has_higher_noisy_cost:
        text += " Averaged over its sizes, the bonus clearly raised the cost under noise."
    elif finding is Finding.DENOMINATOR_EFFECT:
        text += " It did not clearly lower the cost under noise."
    if row["rules_out_poster"] == 1:  # NaN if the poster has no comparable value
        text += " At these settings the study rules out a gain as large as the published one."
    return text


def describe_cost_changes(results: Results, cubes: Cubes) -> str:
    """Group the treatments by how their cost under noise differs from the reference's."""
    rows = _get_treatment_rows(results, cubes)
    if cubes.scenario is None and (is_entropy_sweep(cubes) or not cubes.verdict_level):
        return ""
    if len(rows) < 2 or not _has_enough_seeds(cubes, rows):
        return ""
    # The cost of an unreliable treatment is not comparable, and the ranking names those.
    reference_label = cubes.axis.tick_labels[0]
    others = [row for row in rows if row["treatment"] != reference_label and row["reliable"]]
    clauses = []
    for sign, phrase in _COST_CHANGES_BY_SIGN.items():
        if names := [row["name"] for row in others if _get_change_sign(row) == sign]:
            clauses.append(f"{phrase} with {join_names(names)}")
    if not clauses:
        return ""
    subject = f"the cost {format_condition(cubes)}"
    return f"Against {quote_treatment(cubes, 0)}, {subject} is {'; '.join(clauses)}."


def describe_noise_effect(cubes: Cubes, level: float) -> str:
    """State how noise of `level` changes the cost of the first treatment."""
    if not (level and cubes.controlled[0].any()):
        return ""
    nominal_cost = _estimate_reference_cost(cubes, 0).effect
    noisy = _estimate_reference_cost(cubes, level)
    opening = f"With {quote_treatment(cubes, 0)}, sensor" if len(cubes.axis) > 1 else "Sensor"
    subject = f"{opening} noise of {level:g}"
    nominal_text = format_number(nominal_cost)
    if not np.isfinite(noisy.effect):
        return f"{subject} makes episodes fail. Without it the cost is {nominal_text}."
    noisy_text = format_with_interval(*noisy.value_and_bounds)
    if nominal_cost > 0 and (ratio := f"{noisy.effect / nominal_cost:.3g}") != "1":
        noisy_text += f", which is {ratio} times as much"
    return f"{subject} takes the cost from {nominal_text} to {noisy_text}."


def describe_rate_changes(cubes: Cubes) -> list[str]:
    """Describe the largest effects on the rate that are significant, or have a cause that is.

    The verdict of an entropy sweep has only the mean over α, and effects.csv has all effects.
    """
    if not cubes.verdict_level:
        return []
    splits = {
        index: split
        for index, split in split_treatment_effects(cubes, cubes.verdict_level).items()
        if split.has_significant_part
        and (split.rate_change.seeds >= MIN_SEED_COUNT or cubes.is_single[[0, index]].all())
    }
    largest = sorted(splits, key=lambda index: -abs(splits[index].rate_change.effect))
    return [
        _describe_rate_change(cubes, index, splits[index])
        for index in sorted(largest[:_MAX_RATE_CHANGES])
    ]


def _describe_rate_change(cubes: Cubes, index: int, split: RateSplit) -> str:
    cause = ", because the cost without noise is higher" if split.is_denominator_effect else ""
    return (
        f"From {quote_treatment(cubes, 0)} to {quote_treatment(cubes, index)}, noise costs "
        f"{_RATE_CHANGES_BY_SIGN[split.rate_change.sign]} in proportion{cause}. "
        f"{describe_cost_pair(cubes, split)}"
    )


def describe_best_predictor(cubes: Cubes) -> str:
    """Name the measure that best predicts the rate, or state why there is none."""
    count = len(cubes.scalar_measures)
    if cubes.is_single.all():
        return ""
    if not count:
        return "No policy has been measured."
    if cubes.controlled.any(axis=0).sum() < MIN_SEED_COUNT:
        return "There are too few seeds to say which measure predicts the excess risk rate."
    if not (best := find_best_predictor(cubes)):
        return (
            f"None of the {count} measures clearly rises with the excess risk rate both over all "
            f"policies and within each {cubes.axis.symbol}, by intervals that hold for all {count} "
            "at once."
        )
    return (
        f"Of {count} measures, the {get_quantity_label(cubes, best.measure)} follows the excess "
        f"risk rate most closely: a rank correlation of {format_estimate(best.correlation)}, by "
        f"intervals that hold for all {count} at once."
    )


def _describe_best_treatment(results: Results, cubes: Cubes) -> str:
    """Name the treatment with the lowest cost in the ranking. A poor one can have a low rate."""
    rows = _get_treatment_rows(results, cubes)
    if not rows or not (np.isfinite(rows[0]["cost"]) and rows[0]["reliable"]):
        return f"{format_opening(cubes)}, all have episodes that fail."
    best, *others = rows
    text = (
        f"Of those compared, {best['name']} does best {format_condition(cubes, with_level=True)}, "
        f"at a mean cost of {format_number(best['cost'])}."
    )
    if not others and cubes.scenario is not None:
        return f"In the scenario, {best['name']} has a mean cost of {format_number(best['cost'])}."
    if not _has_enough_seeds(cubes, rows):
        return f"{text} There are too few seeds to be sure of the order."
    reference = next((row for row in others if row["treatment"] == cubes.axis.tick_labels[0]), None)
    if reference is None:
        return text
    if not reference["reliable"]:
        rate = format_failure_rate(reference["failure_rate"], reference["failure_rate_high"])
        return f"{text} The failure rate of {reference['name']} is {rate}."
    adverb = "clearly" if _get_change_sign(best) < 0 else "not clearly"
    cost = format_number(reference["cost"])
    return f"{text} That is {adverb} below that of {reference['name']}: {cost}."


def _get_treatment_rows(results: Results, cubes: Cubes) -> list[RankingRow]:
    """Return the ranking's rows of the treatments that have a cost."""
    labels = set(cubes.axis.tick_labels)
    rows = get_ranking_rows(results, cubes)
    return [row for row in rows if row["treatment"] in labels and not np.isnan(row["cost"])]


def _has_enough_seeds(cubes: Cubes, rows: list[RankingRow]) -> bool:
    is_single = dict(zip(cubes.axis.tick_labels, cubes.is_single, strict=True))
    return all(row["policies"] >= MIN_SEED_COUNT or is_single[row["treatment"]] for row in rows)


def _get_change_sign(row: RankingRow) -> int:
    """Return the sign of the cost change from the reference, or 0 if it is not significant."""
    if np.isinf(row["change"]):
        return int(np.sign(row["change"]))
    return int(row["change_low"] > 0) - int(row["change_high"] < 0)


def _estimate_reference_cost(cubes: Cubes, level: float) -> Estimate:
    costs = cubes.get_policy_values("cost", level).mask(cubes.controlled).select(0)
    return estimate_mean(costs, is_single=cubes.is_single[0])
