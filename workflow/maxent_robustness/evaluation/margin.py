"""The failure criterion of a disturbance level, and the tolerance that measured margins imply."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import stdtrit

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.evaluation.terminations import (
    EpisodeSample,
    compute_charged_costs,
    compute_standard_error,
    is_significantly_positive,
)

MEAN, LOW, HIGH = range(3)
"""The indices in a margin: its estimate, and the ends of its confidence interval."""

Margins = Mapping[float, Float64Array]
"""Maps levels to margins. A level fails if its margin is not positive."""

_CONFIDENCE = 0.95


class Criterion:
    """A level fails if half of the controller's benefit is lost, or half of the episodes fail.

    The benefit is the cost that the controller saves over the zero-action baseline. `nominal` and
    `baseline` are their undisturbed episodes. `is_applicable` is false if the controller fails
    without a disturbance, or if it has no significant benefit and the baseline does not fail.
    """

    def __init__(self, nominal: EpisodeSample, baseline: EpisodeSample) -> None:
        self.nominal = nominal
        degrees_of_freedom = max(len(nominal.cost) - 1, 1)
        quantile = float(stdtrit(degrees_of_freedom, (1 + _CONFIDENCE) / 2))
        self._quantiles = quantile * np.array([0, -1, 1])
        with np.errstate(invalid="ignore"):
            self._benefit = compute_charged_costs(baseline, nominal) - nominal.cost
            self._has_benefit = bool(
                np.isfinite(self._benefit).all() and is_significantly_positive(self._benefit)
            )
        nominal_fails, baseline_fails = (
            self._find_failures(sample).mean() >= 0.5 for sample in (nominal, baseline)
        )
        self.is_applicable = not nominal_fails and (self._has_benefit or baseline_fails)

    def needs_baseline(self, disturbed: EpisodeSample) -> bool:
        """Return whether the margin depends on the baseline's episodes at the same level."""
        return self._has_benefit and not np.isinf(disturbed.cost).any()

    def compute_margin(self, disturbed: EpisodeSample, baseline: EpisodeSample) -> Float64Array:
        """Return the smaller of two fractions, minus 0.5, with its confidence interval.

        They are the fraction of episodes that do not fail, and the fraction of the nominal benefit
        that remains. The second is omitted without a nominal benefit, or if `baseline` diverges.
        With a nominal benefit, the margin is -inf if an episode of `disturbed` diverges.
        """
        survival = self._compute_interval(0.5 - self._find_failures(disturbed).astype(float))
        if not self._has_benefit:
            return survival
        if np.isinf(disturbed.cost).any():
            return np.full(3, -np.inf)
        if np.isinf(baseline.cost).any():
            return survival
        baseline_cost, cost = (
            compute_charged_costs(sample, self.nominal) for sample in (baseline, disturbed)
        )
        retained = (baseline_cost - cost - self._benefit / 2) / self._benefit.mean()
        return np.minimum(survival, self._compute_interval(retained))

    @np.errstate(invalid="ignore", over="ignore")
    def _compute_interval(self, values: Float64Array) -> Float64Array:
        return values.mean() + self._quantiles * np.nan_to_num(compute_standard_error(values))

    def _find_failures(self, sample: EpisodeSample) -> BoolArray:
        """Return a mask of the episodes that fail, or miss a goal that is reached nominally."""
        return sample.failed | (self.nominal.succeeded & ~(sample.terminated > 0))


def find_bracket(margins: Margins, sign: int, index: int) -> tuple[float, float]:
    """Return the magnitudes on both sides of the first failure among the levels of one sign.

    The first is 0 if no smaller level was tried, and the second is infinite if none failed.
    """
    margin_by_magnitude = {
        abs(level): margin[index] for level, margin in margins.items() if level * sign > 0
    }
    failed = min(
        (magnitude for magnitude, margin in margin_by_magnitude.items() if margin <= 0),
        default=math.inf,
    )
    return max(
        (magnitude for magnitude in margin_by_magnitude if magnitude < failed), default=0.0
    ), failed


def locate_crossing(margins: Margins, sign: int, index: int, is_integer: bool) -> float:
    """Return the magnitude at which the margin's component `index` first reaches zero.

    MEAN is interpolated linearly within its bracket where possible. LOW takes the lower end of its
    bracket and HIGH the upper end, so the interval covers the gaps between the levels tried.
    """
    passed, failed = find_bracket(margins, sign, index)
    if failed == math.inf or index == HIGH:
        return failed
    if index == LOW:
        return passed + 1 if is_integer else passed
    if is_integer or not passed:
        return failed
    passed_margin, failed_margin = (
        margins[sign * magnitude][MEAN] for magnitude in (passed, failed)
    )
    if not np.isfinite(passed_margin - failed_margin):
        return failed
    return min(passed + (failed - passed) * passed_margin / (passed_margin - failed_margin), failed)
