"""The typed results of testing a claim. `reporting.text.verdicts` turns them into sentences."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from maxent_robustness.analysis.estimates import Estimate
from maxent_robustness.analysis.exclusion import Exclusion
from maxent_robustness.analysis.rate_split import RateSplit


class Verdict(StrEnum):
    """The values of the column `verdict` in verdicts.csv."""

    SUPPORTED = "supported"
    CONTRADICTED = "contradicted"
    UNRESOLVED = "unresolved"


class MissingData(Enum):
    """What a study lacks to test a claim."""

    REFERENCE = auto()
    TREATMENT = auto()
    SEEDS = auto()
    """All treatments are single controllers, so there is no correlation."""

    NOISE_LEVEL = auto()
    DISTURBANCE_OF_TREATMENT = auto()
    """The disturbance does not apply to one side of the comparison."""

    MEASURE = auto()
    MEASURE_OF_TREATMENT = auto()
    """The measure does not apply to a single controller in the comparison."""


@dataclass(frozen=True)
class Untestable:
    """The outcome of a claim for which no estimate can be made."""

    missing: MissingData
    treatment_index: int = 0
    """The treatment that lacks the data, where `missing` is about one."""

    measure: str = ""
    skip_reason: str = ""
    """The stored reason why the disturbance does not apply."""

    verdict: Verdict = Verdict.UNRESOLVED


class Evidence(Enum):
    """What the intervals of a claim rest on."""

    SEEDS = auto()
    EPISODES = auto()
    """Only the test episodes, so the verdict is about these single controllers alone."""

    TOO_FEW_SEEDS = auto()
    INCONCLUSIVE_SINGLES = auto()
    """Single controllers without an interval over episodes. More seeds would not help."""


@dataclass(frozen=True)
class UnevenFailures:
    """A treatment that appears better has many more uncontrolled policies than the other side."""

    treatment_index: int
    uncontrolled_count: int
    policy_count: int


@dataclass(frozen=True)
class SensitiveToFailures:
    """The verdict changes if uncontrolled policies get the worst observed value."""


@dataclass(frozen=True)
class EqualCostEffect:
    """The effect on the rate among the policies whose nominal cost matches the reference's."""

    estimate: Estimate
    matched_count: int
    controlled_count: int
    """Like `matched_count`, this counts only the treated policies."""


@dataclass(frozen=True)
class Outcome:
    """A verdict, with the estimates and the checks that led to it."""

    verdict: Verdict
    estimates: dict[str, Estimate]
    """By the claim's quantities."""

    decisive_estimate: Estimate
    """The estimate that contradicts the claim, or else the first one."""

    evidence: Evidence
    has_conflicting_intervals: bool
    """Whether the claim is unresolved because the intervals have different signs."""

    within_correlation: Estimate | None
    """The correlation within treatments, which must confirm the pooled one."""

    uncontrolled_count: int
    """The number of uncontrolled policies in the treatments that the claim is about."""

    survivor_bias: UnevenFailures | SensitiveToFailures | None
    """Why the exclusion of uncontrolled policies left the claim unresolved, if it did."""

    rate_split: RateSplit | None
    """The two causes of an effect on the rate."""

    published_product: Estimate | None
    """The contrast of a norm product with the factor `log_std`. It decides no verdict."""

    equal_cost: EqualCostEffect | None
    exclusions: list[Exclusion]

    @property
    def excludes_published_effect(self) -> bool:
        return bool(self.exclusions) and all(test.is_excluded for test in self.exclusions)

    @property
    def seed_count(self) -> int:
        return min(estimate.seeds for estimate in self.estimates.values())
