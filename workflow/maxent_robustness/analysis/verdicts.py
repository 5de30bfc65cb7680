"""The decision rules that give each claim a verdict. docs/statistics.md explains them."""

import numpy as np

from maxent_robustness.analysis.claims import SPECTRAL_PRODUCT, Claim, Contrast, has_named_singles
from maxent_robustness.analysis.equal_cost import estimate_rate_effect, select_equal_cost_policies
from maxent_robustness.analysis.estimates import MIN_SEED_COUNT, Estimate, Pairing, PolicyValues
from maxent_robustness.analysis.exclusion import (
    PUBLISHED_PRODUCT,
    get_published_results,
    iter_exclusions,
)
from maxent_robustness.analysis.outcomes import (
    EqualCostEffect,
    Evidence,
    MissingData,
    Outcome,
    SensitiveToFailures,
    UnevenFailures,
    Untestable,
    Verdict,
)
from maxent_robustness.analysis.predictors import estimate_rate_correlation
from maxent_robustness.analysis.rate_split import split_rate_effect
from maxent_robustness.analysis.risk import EPISODE_QUANTITIES, RATE
from maxent_robustness.analysis.statistics import estimate_effect, estimate_mean
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import BoolArray

# A side cannot win if its fraction of uncontrolled policies exceeds the other side's by more.
_MAX_EXCESS_UNCONTROLLED_FRACTION = 0.2
# The key in a disturbance cube's `left_out` attribute that stands for the disturbance itself.
_SKIPPED_DISTURBANCE_KEY = "the disturbance"


def evaluate_claim(cubes: Cubes, claim: Claim) -> Outcome | Untestable:
    """Test one instance of a claim, as `expand_claim` yields it, at `cubes.verdict_level`."""
    if untestable := _find_missing_data(cubes, claim):
        return untestable
    estimates = [
        _estimate_contrast(cubes, claim, name, get_claim_values(cubes, name))
        for name in claim.quantities
    ]
    verdict, decisive_estimate = _determine_verdict(claim, estimates)
    signs = {estimate.sign for estimate in estimates}
    has_conflicting_intervals = verdict is Verdict.UNRESOLVED and len(signs) > 1

    evidence, within_correlation = _classify_evidence(cubes, estimates), None
    if evidence in (Evidence.TOO_FEW_SEEDS, Evidence.INCONCLUSIVE_SINGLES):
        verdict, decisive_estimate = Verdict.UNRESOLVED, estimates[0]
    elif claim.contrast is Contrast.CORRELATION and len(cubes.axis) > 1:
        within_correlation = estimate_rate_correlation(
            cubes, claim.quantities[0], within_treatment=True
        )
        if within_correlation.sign != decisive_estimate.sign:
            verdict = Verdict.UNRESOLVED

    uncontrolled_count = _count_uncontrolled(cubes, claim)
    published_product = _estimate_published_product(cubes, claim)
    survivor_bias, rate_split, equal_cost, exclusions = None, None, None, []
    if claim.contrast is Contrast.EFFECT:
        has_excluded_policies = uncontrolled_count > 0 and not uses_uncontrolled_policies(claim)
        if has_excluded_policies and verdict is not Verdict.UNRESOLVED:
            survivor_bias = _find_survivor_bias(cubes, claim, verdict)
        seed_count = min(estimate.seeds for estimate in estimates)
        if RATE in claim.quantities:
            comparison_count = _count_effect_instances(cubes, claim)
            rate_split = split_rate_effect(
                cubes, claim.treated_slice, cubes.verdict_level, comparison_count
            )
        if RATE in claim.quantities and seed_count >= MIN_SEED_COUNT:
            equal_cost = _estimate_equal_cost_effect(cubes, claim)
        # A reference that lost its worst policies would hide the published effect.
        if not _find_uneven_failures(cubes, claim, Verdict.CONTRADICTED):
            quantity = PUBLISHED_PRODUCT if published_product else claim.quantities[0]
            exclusions = list(iter_exclusions(cubes, quantity))
    return Outcome(
        verdict=Verdict.UNRESOLVED if survivor_bias else verdict,
        estimates=dict(zip(claim.quantities, estimates, strict=True)),
        decisive_estimate=decisive_estimate,
        evidence=evidence,
        has_conflicting_intervals=has_conflicting_intervals,
        within_correlation=within_correlation,
        uncontrolled_count=uncontrolled_count,
        survivor_bias=survivor_bias,
        rate_split=rate_split,
        published_product=published_product,
        equal_cost=equal_cost,
        exclusions=exclusions,
    )


def uses_uncontrolled_policies(claim: Claim) -> bool:
    """Return whether `claim` is about the nominal cost, where a failure to control must count."""
    return "cost" in claim.quantities


def get_claim_values(cubes: Cubes, quantity: str) -> PolicyValues:
    """Return all policies' nominal costs, or the controlled ones' values at the verdict level."""
    if quantity == "cost":
        return cubes.get_policy_values(quantity, 0)
    return cubes.get_policy_values(quantity, cubes.verdict_level).mask(cubes.controlled)


def _find_missing_data(cubes: Cubes, claim: Claim) -> Untestable | None:
    is_correlation = claim.contrast is Contrast.CORRELATION
    if claim.contrast is Contrast.EFFECT and not cubes.axis.has_reference:
        return Untestable(MissingData.REFERENCE)
    if claim.contrast is Contrast.EFFECT and len(cubes.axis) == 1:
        return Untestable(MissingData.TREATMENT)
    if is_correlation and cubes.is_single.all():
        return Untestable(MissingData.SEEDS)
    if (is_correlation or RATE in claim.quantities) and not cubes.verdict_level:
        return Untestable(MissingData.NOISE_LEVEL)
    compared_indices = (0, claim.treatment_index or 0)
    if reason := cubes.skip_reasons.get(_SKIPPED_DISTURBANCE_KEY):
        for index in compared_indices:
            if np.isnan(cubes.get_values("cost", cubes.verdict_level)[index]).all():
                return Untestable(MissingData.DISTURBANCE_OF_TREATMENT, index, skip_reason=reason)
    for name in claim.quantities:
        if name in EPISODE_QUANTITIES:
            continue
        if name not in cubes.scalar_measures:
            return Untestable(MissingData.MEASURE, measure=name)
        for index in compared_indices if claim.treatment_index is not None else ():
            if cubes.is_single[index] and np.isnan(cubes.scalar_measures[name].values[index]).all():
                return Untestable(MissingData.MEASURE_OF_TREATMENT, index, measure=name)
    return None


def _estimate_contrast(cubes: Cubes, claim: Claim, quantity: str, sample: PolicyValues) -> Estimate:
    """Return the claim's contrast of `sample`, which holds the policies' values of `quantity`."""
    if claim.contrast is Contrast.CORRELATION:
        return estimate_rate_correlation(cubes, quantity)
    is_single = cubes.is_single & has_named_singles(cubes)
    if claim.contrast is Contrast.LEVEL:
        if claim.treatment_index is None:
            return estimate_mean(sample.select(~is_single).average_treatments())
        single_count = int(is_single.sum())
        return estimate_mean(sample.select(claim.treatment_index), single_count, is_single=True)
    # Separate assertions share the error rate, and so do treatments with a verdict each.
    assertion_count = len(claim.quantities) if claim.has_separate_assertions else 1
    return estimate_effect(
        sample.select(claim.treated_slice),
        sample.select(0),
        cubes.get_effect_scale(quantity),
        assertion_count * _count_effect_instances(cubes, claim),
        is_treated_single=bool(is_single[claim.treated_slice].all()),
        is_reference_single=bool(is_single[0]),
    )


def _estimate_published_product(cubes: Cubes, claim: Claim) -> Estimate | None:
    """Repeat a claim about the norm product with the measure that matches the published values."""
    is_comparable = get_published_results(cubes) and PUBLISHED_PRODUCT in cubes.scalar_measures
    if not is_comparable or claim.quantities != (SPECTRAL_PRODUCT,):
        return None
    sample = get_claim_values(cubes, PUBLISHED_PRODUCT)
    return _estimate_contrast(cubes, claim, PUBLISHED_PRODUCT, sample)


def _count_effect_instances(cubes: Cubes, claim: Claim) -> int:
    return 1 if claim.treatment_index is None else len(cubes.axis) - 1


def _determine_verdict(claim: Claim, estimates: list[Estimate]) -> tuple[Verdict, Estimate]:
    """Return the verdict from the intervals' signs alone, and the estimate to report with it."""
    claimed_sign = -1 if claim.contrast is Contrast.EFFECT else 1
    supports = [estimate.sign == claimed_sign for estimate in estimates]
    contradicts = [estimate.sign == -claimed_sign for estimate in estimates]
    if all(supports):
        return Verdict.SUPPORTED, estimates[0]
    if any(contradicts) if claim.has_separate_assertions else all(contradicts):
        return Verdict.CONTRADICTED, estimates[contradicts.index(True)]
    return Verdict.UNRESOLVED, estimates[0]


def _classify_evidence(cubes: Cubes, estimates: list[Estimate]) -> Evidence:
    if all(estimate.pairing == Pairing.BY_EPISODE for estimate in estimates):
        return Evidence.EPISODES
    if cubes.is_single.all() and has_named_singles(cubes):
        return Evidence.INCONCLUSIVE_SINGLES
    if min(estimate.seeds for estimate in estimates) < MIN_SEED_COUNT:
        return Evidence.TOO_FEW_SEEDS
    return Evidence.SEEDS


def _count_uncontrolled(cubes: Cubes, claim: Claim) -> int:
    """Count the uncontrolled policies of the treatments that `claim` uses."""
    is_used = np.zeros(len(cubes.axis), bool)
    is_used[claim.treated_slice] = True
    if claim.treatment_index is None or claim.contrast is Contrast.EFFECT:
        is_used[0] = True
    return int(cubes.uncontrolled[is_used].sum())


def _get_side_masks(cubes: Cubes, claim: Claim, verdict: Verdict) -> tuple[BoolArray, BoolArray]:
    """Return masks (treatment,) of the side that `verdict` favours, and of the other side."""
    indices = np.arange(len(cubes.axis))
    treated, reference = np.isin(indices, indices[claim.treated_slice]), indices == 0
    return (treated, reference) if verdict is Verdict.SUPPORTED else (reference, treated)


def _find_uneven_failures(cubes: Cubes, claim: Claim, verdict: Verdict) -> UnevenFailures | None:
    """Return the first treatment favoured by `verdict` that has too many uncontrolled policies."""
    is_favoured, is_other = _get_side_masks(cubes, claim, verdict)
    uncontrolled_counts = cubes.uncontrolled.sum(axis=1)
    policy_counts = (cubes.uncontrolled | cubes.controlled).sum(axis=1)
    other_count = int(policy_counts[is_other].sum())
    other_fraction = uncontrolled_counts[is_other].sum() / max(other_count, 1)
    for index in np.flatnonzero(is_favoured & (policy_counts > 0)).tolist():
        excess = uncontrolled_counts[index] / policy_counts[index] - other_fraction
        if round(excess, 9) > _MAX_EXCESS_UNCONTROLLED_FRACTION:
            return UnevenFailures(index, int(uncontrolled_counts[index]), int(policy_counts[index]))
    return None


def _find_survivor_bias(
    cubes: Cubes, claim: Claim, verdict: Verdict
) -> UnevenFailures | SensitiveToFailures | None:
    """Check whether the favoured side may only appear better because its worst policies failed."""
    if uneven_failures := _find_uneven_failures(cubes, claim, verdict):
        return uneven_failures
    is_favoured, _ = _get_side_masks(cubes, claim, verdict)
    is_imputed = cubes.uncontrolled & is_favoured[:, None]
    estimates = []
    for name in claim.quantities:
        sample = get_claim_values(cubes, name)
        worst_case = sample.mask(~is_imputed, np.nanmax(sample.values))
        estimates.append(_estimate_contrast(cubes, claim, name, worst_case))
    worst_case_verdict, _ = _determine_verdict(claim, estimates)
    return None if worst_case_verdict is verdict else SensitiveToFailures()


def _estimate_equal_cost_effect(cubes: Cubes, claim: Claim) -> EqualCostEffect | None:
    if (mask := select_equal_cost_policies(cubes)) is None:
        return None
    treated, comparison_count = claim.treated_slice, _count_effect_instances(cubes, claim)
    return EqualCostEffect(
        estimate=estimate_rate_effect(cubes, mask, treated, cubes.verdict_level, comparison_count),
        matched_count=int(mask[treated].sum()),
        controlled_count=int(cubes.controlled[treated].sum()),
    )
