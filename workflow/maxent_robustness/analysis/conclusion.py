"""The answer of an entropy sweep to the question whether the bonus makes a controller robust."""

from enum import Enum, auto
from typing import NamedTuple

from maxent_robustness.analysis.claims import ROBUSTNESS_CLAIM
from maxent_robustness.analysis.estimates import MIN_SEED_COUNT
from maxent_robustness.analysis.outcomes import Outcome, Verdict
from maxent_robustness.analysis.rate_split import split_treatment_effects
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.analysis.verdicts import evaluate_claim


class Finding(Enum):
    MORE_ROBUST = auto()
    """The rate and the cost under noise both clearly fall."""

    LESS_ROBUST = auto()
    """The rate and the cost under noise both clearly rise."""

    DENOMINATOR_EFFECT = auto()
    """The rate clearly falls through a higher noise-free cost, and not through the other cost."""

    UNRESOLVED = auto()


class Conclusion(NamedTuple):
    finding: Finding
    treatment_indices: tuple[int, ...] = ()
    """The values of α that the finding is about. Empty if it is about their mean."""

    has_higher_noisy_cost: bool = False
    """Whether the cost under noise clearly rises, although the rate does not."""


def is_published_gain_excluded(cubes: Cubes) -> bool:
    """Return whether an entropy sweep rules out the published decrease of the rate."""
    outcome = evaluate_claim(cubes, ROBUSTNESS_CLAIM)
    return isinstance(outcome, Outcome) and outcome.excludes_published_effect


def draw_conclusion(cubes: Cubes) -> Conclusion:
    """Return the conclusion of an entropy sweep at `cubes.verdict_level`."""
    outcome = evaluate_claim(cubes, ROBUSTNESS_CLAIM)
    if outcome.verdict is Verdict.SUPPORTED:
        return Conclusion(Finding.MORE_ROBUST)
    if outcome.verdict is Verdict.CONTRADICTED:
        return Conclusion(Finding.LESS_ROBUST)
    if not isinstance(outcome, Outcome) or outcome.seed_count < MIN_SEED_COUNT:
        return Conclusion(Finding.UNRESOLVED)
    pooled = outcome.rate_split
    has_higher_cost = pooled is not None and pooled.noisy.contribution.sign > 0
    if pooled and pooled.is_denominator_effect:
        return Conclusion(Finding.DENOMINATOR_EFFECT, (), has_higher_cost)
    indices = tuple(
        index
        for index, split in split_treatment_effects(cubes, cubes.verdict_level).items()
        if split.is_denominator_effect and split.rate_change.seeds >= MIN_SEED_COUNT
    )
    finding = Finding.DENOMINATOR_EFFECT if indices else Finding.UNRESOLVED
    return Conclusion(finding, indices, has_higher_cost)
