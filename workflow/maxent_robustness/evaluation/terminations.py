"""Episodes as arrays, and the effect of early terminations on their costs."""

from typing import Any, NamedTuple

import numpy as np
lazy import xarray as xr

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.systems.termination import Outcomes, TerminationRule

_MAX_HIDDEN_FRACTION = 0.05
"""Early terminations may hide this fraction of the excess risk without invalidating the rate."""

_MIN_STANDARD_ERRORS = 3.5
"""Every policy is tested at every level, so a false positive must be very rare."""


class EpisodeSample(NamedTuple):
    """Arrays (..., episode) from one start at one level."""

    cost: Float64Array
    undiscounted_cost: Float64Array
    final_cost: Float64Array
    length: Any
    terminated: BoolArray
    failed: BoolArray

    @classmethod
    def from_cube(cls, cube: xr.Dataset, start_index: int, level: float) -> EpisodeSample:
        """Select the policies' episodes."""
        index = ..., start_index, cube["noise"].values.tolist().index(level), slice(None)
        return cls(*(cube[name].values[index] for name in cls._fields))

    @classmethod
    def from_zero_action_baseline(
        cls, cube: xr.Dataset, start_index: int, level: float = 0.0
    ) -> EpisodeSample:
        """Select the episodes of the zero-action baseline."""
        return cls.from_baseline(cube, 0, start_index, level)

    @classmethod
    def from_baseline(
        cls, cube: xr.Dataset, baseline_index: int, start_index: int, level: float
    ) -> EpisodeSample:
        index = baseline_index, start_index, cube["noise"].values.tolist().index(level)
        return cls(*(cube[f"baseline_{name}"].values[index] for name in cls._fields))

    @classmethod
    def from_episodes(cls, episodes: Any, rule: TerminationRule) -> EpisodeSample:
        """Convert a simulator's `Episodes`. `rule` decides which terminations are failures."""
        outcomes = Outcomes.from_episodes(episodes)
        failed = rule.update_horizon(outcomes.length).find_failures(outcomes)
        return cls(episodes.cost, *outcomes._replace(terminated=episodes.terminated), failed)

    def select(self, index: Any) -> EpisodeSample:
        return EpisodeSample._make(np.asarray(values)[index] for values in self)

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.undiscounted_cost, self.final_cost, self.length, self.failed)

    @property
    def succeeded(self) -> BoolArray:
        """The episodes that terminated at a goal or at the horizon."""
        return (self.terminated > 0) & ~self.failed

    @property
    def step_cost(self) -> Float64Array:
        return self.outcomes.step_cost


def compute_standard_error(values: Float64Array) -> Float64Array:
    """Return the standard error of the mean over the last axis. It is NaN for one value."""
    count = values.shape[-1]
    squares = ((values - values.mean(axis=-1, keepdims=True)) ** 2).sum(axis=-1)
    return np.sqrt(squares / (count * (count - 1) or np.nan))


def is_significantly_positive(values: Float64Array) -> BoolArray:
    """Return whether the mean exceeds two standard errors, or is positive with no value below 0."""
    mean = values.mean(axis=-1)
    return (mean > 0) & ((values >= 0).all(axis=-1) | (mean > 2 * compute_standard_error(values)))


@np.errstate(invalid="ignore")
def compute_charged_costs(sample: EpisodeSample, nominal: EpisodeSample) -> Float64Array:
    """Return the costs, plus what each failure saved by ending before its nominal episode."""
    return sample.cost + _compute_termination_savings(sample, nominal)


def _compute_termination_savings(sample: EpisodeSample, paired: EpisodeSample) -> Float64Array:
    """Return what each episode saved by ending before its paired episode. It is 0 for a success.

    The skipped steps are charged at the episode's mean step cost, and the penalty of its last step
    is subtracted. The result is at least the difference between the two episodes' costs.
    """
    step_cost = np.where(sample.length > 1, sample.step_cost, paired.step_cost)
    skipped_steps = np.maximum(paired.length - sample.length, 0)
    horizon_cost = np.where(
        paired.terminated, 0, np.maximum(paired.final_cost - paired.step_cost, 0)
    )
    penalty = np.maximum(sample.final_cost - step_cost, 0)
    savings = np.maximum(step_cost, 0) * skipped_steps + horizon_cost - penalty
    savings = np.fmax(savings, paired.undiscounted_cost - sample.undiscounted_cost)
    return np.where((skipped_steps > 0) & (savings > 0) & ~sample.succeeded, savings, 0)


def is_biased_by_terminations(noisy: EpisodeSample, nominal: EpisodeSample) -> BoolArray:
    """Return whether noise lowers the cost by ending episodes early, which would bias the rate."""
    savings = _compute_termination_savings(noisy, nominal) - _compute_termination_savings(
        nominal, noisy
    )
    excess = (noisy.undiscounted_cost - nominal.undiscounted_cost).mean(axis=-1)
    # If lengths vary without noise too, as in reaching a goal, some episodes are shorter by chance.
    lengths_vary = (savings < 0).any(axis=-1) | (np.ptp(nominal.length, axis=-1) > 0)
    threshold = _MIN_STANDARD_ERRORS * np.nan_to_num(compute_standard_error(savings))
    threshold = np.where(lengths_vary, threshold, 0)
    return savings.mean(axis=-1) > np.maximum(threshold, _MAX_HIDDEN_FRACTION * excess)
