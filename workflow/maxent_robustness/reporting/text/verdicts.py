"""States each claim and explains its outcome, as the rows of verdicts.csv."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from maxent_robustness.analysis.axis import RATE_VS_REFERENCE, TreatmentAxis
from maxent_robustness.analysis.claims import (
    CLAIMS,
    Claim,
    Contrast,
    expand_claim,
    has_named_singles,
)
from maxent_robustness.analysis.equal_cost import EQUAL_COST_TOLERANCE
from maxent_robustness.analysis.estimates import MIN_SEED_COUNT, Estimate, Pairing, Scale
from maxent_robustness.analysis.exclusion import PUBLISHED_PRODUCT, Exclusion
from maxent_robustness.analysis.outcomes import (
    EqualCostEffect,
    Evidence,
    MissingData,
    Outcome,
    SensitiveToFailures,
    UnevenFailures,
    Untestable,
)
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.analysis.verdicts import (
    evaluate_claim,
    get_claim_values,
    uses_uncontrolled_policies,
)
from maxent_robustness.reporting.numbers import format_estimate
from maxent_robustness.reporting.text.labels import get_quantity_label
from maxent_robustness.reporting.text.rate_split import describe_rate_causes

_STATEMENTS = {
    1: "Sensor noise raises the cost",
    2: "{treatment} lowers the excess risk rate",
    3: "{treatment} lowers the spectral norm product",
    4: "A low spectral norm product goes with a low excess risk rate",
    5: "{treatment} lowers the Fisher trace and thins its tail",
    6: "A low Fisher trace goes with a low excess risk rate",
    7: "{treatment} ends at a lower noise-free cost",
}
_COLUMNS = [
    "system",
    "claim",
    "effect",
    "low",
    "high",
    "verdict",
    "scale",
    "seeds",
    "statement",
    "reason",
    "confidence",
    "pairing",
    "treatment",
    "rules_out_poster",
]


def create_verdicts_table(systems: list[Cubes]) -> pd.DataFrame:
    """Test every claim on every system, and return the contents of verdicts.csv."""
    rows = [
        row
        for cubes in systems
        for claim in CLAIMS.values()
        for row in iter_verdict_rows(cubes, claim)
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def iter_verdict_rows(cubes: Cubes, claim: Claim) -> Iterator[dict[str, Any]]:
    """Test each instance of `claim`, and yield its row. A row omits the columns that are empty."""
    for instance in expand_claim(cubes, claim):
        outcome = evaluate_claim(cubes, instance)
        row: dict[str, Any] = {
            "system": cubes.name,
            "claim": claim.number,
            "statement": _format_statement(cubes, instance),
            "verdict": outcome.verdict.value,
        }
        if instance.treatment_index is not None:
            row["treatment"] = cubes.axis.tick_labels[instance.treatment_index]
        if isinstance(outcome, Untestable):
            row |= {"seeds": 0, "reason": _describe_missing_data(cubes, outcome)}
        else:
            row |= outcome.decisive_estimate._asdict()
            row["reason"] = " ".join(filter(None, _iter_reasons(cubes, instance, outcome)))
            if outcome.exclusions:
                row["rules_out_poster"] = outcome.excludes_published_effect
        yield row


def _format_statement(cubes: Cubes, claim: Claim) -> str:
    statement, is_level = _STATEMENTS[claim.number], claim.contrast is Contrast.LEVEL
    if claim.treatment_index is None:
        if is_level and has_named_singles(cubes):
            return f"{statement} of the trained policies"
        return statement.format(treatment="An entropy bonus")
    name = cubes.axis.display_names[claim.treatment_index]
    if is_level:
        return f"{statement} of {name}"
    return f"{statement.format(treatment=name)}, against {cubes.axis.reference_name}"


def _describe_missing_data(cubes: Cubes, outcome: Untestable) -> str:
    treatment = cubes.axis.display_names[outcome.treatment_index]
    match outcome.missing:
        case MissingData.REFERENCE:
            return "There is no alpha 0 to compare with."
        case MissingData.TREATMENT:
            return "There is no alpha above 0."
        case MissingData.SEEDS:
            return "A correlation needs several seeds of each treatment."
        case MissingData.NOISE_LEVEL:
            return "There is no noise level above 0."
        case MissingData.DISTURBANCE_OF_TREATMENT:
            return f"It does not apply to {treatment}: {outcome.skip_reason}."
        case MissingData.MEASURE:
            return f"No policy has the measure {outcome.measure}."
        case MissingData.MEASURE_OF_TREATMENT:
            label = get_quantity_label(cubes, outcome.measure)
            return f"The {label} does not apply to {treatment}."


def _iter_reasons(cubes: Cubes, claim: Claim, outcome: Outcome) -> Iterator[str]:
    """Yield the sentences of the column `reason`. Some may be empty."""
    if outcome.evidence is Evidence.TOO_FEW_SEEDS:
        yield f"Too few seeds: {outcome.seed_count} usable, and a verdict needs {MIN_SEED_COUNT}."
    for quantity, estimate in outcome.estimates.items():
        yield _describe_estimate(cubes, quantity, estimate)
    if outcome.has_conflicting_intervals:
        yield "The two intervals do not agree."
    if outcome.rate_split:
        yield describe_rate_causes(cubes, outcome.rate_split)
    if outcome.evidence is Evidence.EPISODES:
        yield "This holds for these very controllers, not for the way they were made."
    if within := outcome.within_correlation:
        yield _describe_within_correlation(outcome.decisive_estimate, within, cubes.axis.symbol)
    if outcome.uncontrolled_count:
        handling = "included" if uses_uncontrolled_policies(claim) else "left out"
        yield f"Policies not in control: {outcome.uncontrolled_count}, {handling}."
    if bias := outcome.survivor_bias:
        yield f"Failing is not robustness: {_describe_survivor_bias(bias, cubes.axis)}."
    if outcome.equal_cost:
        yield _describe_equal_cost_effect(outcome.equal_cost, cubes.axis)
    if outcome.published_product:
        yield _describe_estimate(cubes, PUBLISHED_PRODUCT, outcome.published_product)
    yield from _describe_exclusions(outcome.exclusions, cubes.axis)


def _describe_estimate(cubes: Cubes, quantity: str, estimate: Estimate) -> str:
    at_level = f" at {cubes.disturbance_label} {cubes.verdict_level:g}"
    condition = {"cost": " without noise", RATE: at_level, RATE_VS_REFERENCE: at_level}.get(
        quantity, ""
    )
    label = get_quantity_label(cubes, quantity) + condition
    is_mean = estimate.scale == Scale.MEAN
    if is_mean and estimate.pairing != Pairing.BY_EPISODE and len(cubes.training_settings) > 1:
        label += f", averaged over every {cubes.axis.symbol},"
    if np.isinf(estimate.effect):
        return f"The {label} is infinite for a policy whose episodes diverged or were cut short."
    if np.isnan(estimate.effect):
        return f"The {label} gives no estimate." if estimate.seeds >= MIN_SEED_COUNT else ""
    value = format_estimate(estimate)
    if is_mean and quantity == RATE and cubes.has_positive_costs:
        return f"The {label} is {value}, which means {1 + estimate.effect:.3g} times the cost."
    if is_mean:
        return f"The {label} is {value}."
    if estimate.scale == Scale.CORRELATION:
        return f"The {label} has a rank correlation with the excess risk rate{at_level} of {value}."
    if estimate.scale == Scale.DIFFERENCE:
        reference_mean = np.nanmean(get_claim_values(cubes, quantity).values[0])
        return f"The {label} changes by {value} from {reference_mean:.3g}."
    return f"The {label} changes by {value}."


def _describe_within_correlation(pooled: Estimate, within: Estimate, symbol: str) -> str:
    if np.isnan(within.effect):
        return f"There are too few policies to say whether a link holds within {symbol}."
    value = format_estimate(within)
    if not pooled.sign:
        return f"Within {symbol} it is {value}."
    if within.sign == pooled.sign:
        return f"The link also holds within {symbol}, at {value}."
    return f"Within {symbol} it is {value}, so the link may come from {symbol} alone."


def _describe_survivor_bias(bias: UnevenFailures | SensitiveToFailures, axis: TreatmentAxis) -> str:
    if isinstance(bias, SensitiveToFailures):
        return "the effect is not clear once failed policies count as the worst that was seen"
    treatment = axis.display_names[bias.treatment_index]
    return f"with {treatment}, {bias.uncontrolled_count} of {bias.policy_count} policies failed"


def _describe_equal_cost_effect(effect: EqualCostEffect, axis: TreatmentAxis) -> str:
    selection = (
        f"{effect.matched_count} of these {effect.controlled_count} policies are within "
        f"{EQUAL_COST_TOLERANCE:.0%} of the noise-free cost of {axis.reference_name}"
    )
    if effect.estimate.seeds < MIN_SEED_COUNT:
        return f"Too few to compare at equal cost: {selection}."
    change = format_estimate(effect.estimate)
    return f"At equal cost the excess risk rate changes by {change}: {selection}."


def _describe_exclusions(exclusions: list[Exclusion], axis: TreatmentAxis) -> Iterator[str]:
    """Yield a sentence on the published effects that are excluded, and one on the others."""
    excluded: list[str] = []
    not_excluded: list[str] = []
    for exclusion in exclusions:
        index = exclusion.treatment_index
        scope = "on average" if index is None else f"at {axis.display_names[index]}"
        phrases = excluded if exclusion.is_excluded else not_excluded
        phrases.append(f"{exclusion.published_change:+.0%} {scope}")
    if excluded:
        yield f"This rules out the poster's {', and its '.join(excluded)}."
    if not_excluded:
        yield f"This does not rule out the poster's {', or its '.join(not_excluded)}."
