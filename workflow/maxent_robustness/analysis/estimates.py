"""The inputs and outputs of the statistics: values per policy, and estimates with intervals."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import BoolArray, Float64Array

ERROR_RATE = 0.05
"""The probability that any interval of a family of comparisons misses its true value."""

MIN_SEED_COUNT = 5
"""The number of seeds that a verdict needs."""

type TreatmentIndex = int | slice | list[int] | BoolArray | None


class Scale(StrEnum):
    """What an estimate's numbers are. The values appear in the CSV files."""

    MEAN = "mean"
    GEOMETRIC_MEAN = "geometric mean"
    DIFFERENCE = "difference"
    LOG_RATIO = "log ratio"
    CORRELATION = "correlation"


class Pairing(StrEnum):
    """How an estimate's samples were matched. The values appear in the CSV files."""

    NONE = ""
    PAIRED = "paired"
    UNPAIRED = "unpaired"
    BY_EPISODE = "episodes"
    """The estimate is about single controllers, so it has no error over seeds."""


class Estimate(NamedTuple):
    """A point estimate with its confidence interval. The fields are columns of the CSV files."""

    effect: float
    low: float
    """NaN, like `high`, if no interval can be computed."""

    high: float
    seeds: int
    """The number of seeds that the estimate uses."""

    scale: Scale
    confidence: float
    """The confidence level of this interval alone, after any Bonferroni correction."""

    pairing: Pairing = Pairing.NONE

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval lies on that side of zero, and otherwise 0."""
        return int(self.low > 0) - int(self.high < 0)

    @property
    def value_and_bounds(self) -> tuple[float, float, float]:
        return self.effect, self.low, self.high


class Denominator(NamedTuple):
    """A mean over seeds that divides every policy's value: numerator / |mean| - `sign`."""

    deviations: Float64Array
    """(seed,): each seed's relative deviation from the mean, or NaN if it is not in the mean."""

    sign: float
    """The sign of the mean."""

    def propagate_deviations(self, estimate: float, *, is_difference: bool) -> Float64Array:
        """Return each seed's first-order effect on `estimate`, by the delta method."""
        return -(estimate if is_difference else estimate + self.sign) * self.deviations


class PolicyValues(NamedTuple):
    """One value per policy, with the errors that the policies have in common."""

    values: Float64Array
    """(..., seed). NaN marks a policy that is missing or excluded."""

    influence: Float64Array
    """(..., seed, episode): each test episode's contribution to the value. It may be empty."""

    denominator: Denominator | None = None
    """Its error is common to all policies, so their variance over seeds does not include it."""

    @classmethod
    def from_exact(cls, values: Float64Array) -> PolicyValues:
        """Wrap `values` of shape (..., seed) that do not depend on the test episodes."""
        return cls(values, np.zeros((*values.shape, 0)))

    def select(self, index: TreatmentIndex) -> PolicyValues:
        """Index the first axis."""
        return self._replace(values=self.values[index], influence=self.influence[index])

    def mask(self, is_included: BoolArray, fill_value: float = np.nan) -> PolicyValues:
        """Replace the value of each policy outside `is_included` by the exact `fill_value`."""
        values = np.where(is_included, self.values, fill_value)
        influence = np.where(np.asarray(is_included)[..., None], self.influence, 0)
        return self._replace(values=values, influence=influence)

    def multiply(self, factor: float) -> PolicyValues:
        return self._replace(values=factor * self.values, influence=factor * self.influence)

    def average_treatments(self) -> PolicyValues:
        """Reduce (treatment, seed) to (seed,), over the treatments in which a seed has a value."""
        is_present = ~np.isnan(self.values)
        values, influence, _ = self.mask(is_present, 0)
        counts = np.where(is_present.any(axis=0), is_present.sum(axis=0), np.nan)
        with np.errstate(invalid="ignore"):
            means = np.where(np.isposinf(values).any(axis=0), np.inf, values.sum(axis=0) / counts)
            return self._replace(values=means, influence=influence.sum(axis=0) / counts[:, None])
