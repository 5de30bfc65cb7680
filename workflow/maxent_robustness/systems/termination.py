"""Classify terminated episodes as failures or successes, and charge failures for skipped steps."""

import json
import math
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import xarray as xr

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.errors import UserError

# A bonus lowers the last step's cost by at least this multiple of the mean step cost.
_BONUS_FACTOR = 2
# The number of distinct costs at one episode length that shows that length to be a horizon.
_MIN_HORIZON_EPISODES = 3


class AmbiguousTerminationError(UserError):
    """The costs do not show whether an early termination is a failure or a success."""

    code = "ambiguous-termination"

    def __init__(self, *_: object) -> None:
        super().__init__(
            "evaluation.termination: episodes terminate early at a low or constant cost, with no "
            "bonus, so a termination could be a failure or a goal. Set it to `failure` or "
            '`success` (with `audit`, use --termination), or return info["is_success"] at a goal.'
        )


class Outcomes(NamedTuple):
    """How episodes ended. All arrays have one shape, with an element per episode."""

    undiscounted_cost: Float64Array
    final_cost: Float64Array
    length: NDArray[Any]
    terminated: BoolArray
    """False for episodes that reported `is_success`, which no rule counts as failures."""

    @classmethod
    def from_episodes(cls, episodes: Any) -> Self:
        terminated = episodes.terminated & ~episodes.completed
        return cls(episodes.undiscounted_cost, episodes.final_cost, episodes.length, terminated)

    @classmethod
    def from_cube(cls, cube: xr.Dataset, prefix: str = "") -> Self:
        """Read the outcomes from `cube`. `prefix` is "baseline_" for those of the baselines.

        The variable `completed` is optional, since release 0.2 did not store it.
        """
        outcomes = cls(*(cube[prefix + name].values for name in cls._fields))
        completed = np.asarray(cube.get(f"{prefix}completed", False)) > 0
        return outcomes._replace(terminated=(outcomes.terminated > 0) & ~completed)

    @property
    @np.errstate(invalid="ignore")
    def step_cost(self) -> Float64Array:
        """The mean cost of the steps before the last, which may carry a penalty or a bonus."""
        mean = (self.undiscounted_cost - self.final_cost) / np.maximum(self.length - 1, 1)
        return np.where(self.length > 1, mean, self.final_cost)


@dataclass(frozen=True)
class TerminationRule:
    """Decides which terminations are failures, and what they cost.

    With the default thresholds, every termination before `horizon` is a failure. Datasets store
    the rule as JSON, so the field names are part of the file format.
    """

    horizon: int = 0
    """The length of a complete episode. A termination at this step is not a failure."""

    time_limit: int | None = None
    max_length: int = 0
    """The maximum length of all episodes observed so far."""

    always_succeeds: bool = False
    """Whether every termination is a success."""

    bonus_cost: float = -math.inf
    """A last step counts as paying a bonus only if its cost is below this."""

    ambiguous_cost: float = -math.inf
    """A termination with no bonus is ambiguous if its last step costs at most this."""

    failure_step_cost: float = 0.0
    """The minimum charge for each step that a failure skips."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def update_horizon(self, lengths: ArrayLike) -> Self:
        """Return the rule, with a later horizon if one of `lengths` exceeds the current one."""
        max_length = max(int(np.nan_to_num(lengths).max(initial=0)), self.max_length)
        horizon = (
            self.horizon if max_length <= self.horizon else max(self.time_limit or 0, max_length)
        )
        return replace(self, horizon=horizon, max_length=max_length)

    def detect_horizon(self, outcomes: Outcomes) -> Self:
        """Apply `update_horizon`, and detect a horizon that the environment enforces itself.

        That is the maximum episode length, if most episodes of a run terminate at it although their
        costs differ. The last axis of `outcomes` indexes the episodes of a run.
        """
        rule = self.update_horizon(outcomes.length)
        is_longest = outcomes.terminated & (outcomes.length == rule.max_length)
        is_typical = is_longest & (is_longest.mean(axis=-1, keepdims=True) > 0.5)
        if len(np.unique(outcomes.undiscounted_cost[is_typical])) >= _MIN_HORIZON_EPISODES:
            return replace(rule, horizon=rule.max_length)
        return rule

    @np.errstate(invalid="ignore")
    def find_goals(self, outcomes: Outcomes) -> BoolArray:
        """Return a mask of the episodes whose last step pays a bonus: a jump from earlier costs."""
        step_cost = np.where(outcomes.length > 1, outcomes.step_cost, 0)
        has_jump = step_cost - outcomes.final_cost >= _BONUS_FACTOR * abs(step_cost)
        return (has_jump & (outcomes.final_cost < self.bonus_cost)) | self.always_succeeds

    def find_failures(self, outcomes: Outcomes) -> BoolArray:
        """Return a mask of the episodes that diverged, or terminated early without a success."""
        is_early = outcomes.terminated & (outcomes.length != self.horizon)
        failed = is_early & ~self.find_goals(outcomes)
        if (failed & (outcomes.final_cost <= self.ambiguous_cost)).any():
            raise AmbiguousTerminationError
        return failed | np.isposinf(outcomes.undiscounted_cost)

    @np.errstate(invalid="ignore")
    def compute_charge(self, outcomes: Outcomes, skipped_steps: ArrayLike) -> Float64Array:
        """Return the cost of each failure's `skipped_steps`, less any penalty in its last step."""
        earlier_cost = np.where(outcomes.length > 1, outcomes.step_cost, 0)
        step_cost = np.maximum(earlier_cost, max(self.failure_step_cost, 0))
        penalty = np.maximum(outcomes.final_cost - step_cost, 0)
        charge = step_cost * skipped_steps - penalty
        return np.where(self.find_failures(outcomes) & (charge > 0), charge, 0)

    def compute_charge_to_horizon(self, outcomes: Outcomes, discount: float) -> Float64Array:
        """Return the addition to each discounted cost that removes any benefit from failing."""
        skipped_steps = sum_discounts(discount, np.maximum(self.horizon - outcomes.length, 0))
        return discount ** (outcomes.length - 1) * self.compute_charge(outcomes, skipped_steps)


def sum_discounts(discount: float, step_count: Any) -> Any:
    """Return discount + discount² + ... + discount^step_count."""
    if discount == 1:
        return step_count
    return discount * (1 - discount**step_count) / (1 - discount)
