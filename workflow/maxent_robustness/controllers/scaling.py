"""The affine maps and clipping between an environment's units and a network's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, DTypeLike, NDArray

from maxent_robustness.arrays import Float64Array
from maxent_robustness.errors import UserError
from maxent_robustness.systems.spaces import is_bounded


class InvalidPolicyError(UserError):
    """A policy's arrays are not finite, or do not fit together."""

    code = "invalid-policy"


def to_array(values: Any, dtype: DTypeLike, name: str) -> NDArray[Any]:
    """Convert the policy's attribute `name` to an array, or raise an InvalidPolicyError."""
    try:
        return np.asarray(values, dtype)
    except TypeError, ValueError:
        raise InvalidPolicyError(
            f"The policy's {name} must be an array of numbers (got {values!r:.40})."
        ) from None


@dataclass(frozen=True, eq=False)
class Scaling:
    """The fixed maps around a network.

        input  = clip((observation - observation_mean) / observation_std, ±observation_clip)
        action = clip(action_centre + action_scale * output, action_low, action_high)

    Each array has the shape of its space.
    """

    observation_mean: Float64Array
    observation_std: Float64Array
    observation_clip: float
    action_centre: Float64Array
    action_scale: Float64Array
    action_low: Float64Array
    action_high: Float64Array

    def __post_init__(self) -> None:
        for name, values in list(vars(self).items()):
            object.__setattr__(self, name, to_array(values, np.float64, name))
        if np.ndim(self.observation_clip) or not self.observation_clip > 0:
            raise InvalidPolicyError(
                "The policy's observation_clip must be one positive number "
                f"(got {self.observation_clip})."
            )
        object.__setattr__(self, "observation_clip", float(self.observation_clip))
        observation_arrays = self.observation_mean, self.observation_std
        action_arrays = self.action_centre, self.action_scale, self.action_low, self.action_high
        for space, arrays in (("observation", observation_arrays), ("action", action_arrays)):
            if len(shapes := {array.shape for array in arrays}) > 1:
                raise InvalidPolicyError(
                    f"The policy's {space} scaling arrays must have one shape (got {shapes})."
                )
        for name in ("observation_mean", "observation_std", "action_centre", "action_scale"):
            if not np.isfinite(values := getattr(self, name)).all():
                raise InvalidPolicyError(f"The policy's {name} must be finite (got {values}).")
        if not (self.observation_std > 0).all():
            raise InvalidPolicyError(
                f"The policy's observation_std must be positive (got {self.observation_std})."
            )
        if not (self.action_low <= self.action_high).all():
            raise InvalidPolicyError(
                f"The policy's action_low ({self.action_low}) must not exceed its action_high "
                f"({self.action_high})."
            )

    @classmethod
    def create_identity(
        cls, observation_shape: tuple[int, ...], low: ArrayLike, high: ArrayLike
    ) -> Scaling:
        """Return the scaling that only clips actions to [`low`, `high`]."""
        low, high = np.asarray(low, float), np.asarray(high, float)
        return cls(
            observation_mean=np.zeros(observation_shape),
            observation_std=np.ones(observation_shape),
            observation_clip=np.inf,
            action_centre=np.zeros(low.shape),
            action_scale=np.ones(low.shape),
            action_low=low,
            action_high=high,
        )

    @classmethod
    def from_spaces(cls, observation_space: Box, action_space: Box) -> Scaling:
        """Return the scaling that maps outputs in [-1, 1] onto each bounded action's range.

        Any other action has the scale 1, and is centred on its allowed value nearest to 0.
        """
        scaling = cls.create_identity(observation_space.shape, action_space.low, action_space.high)
        low, high = scaling.action_low, scaling.action_high
        has_range = is_bounded(action_space) & (low < high)
        scaling.action_centre[...] = np.clip(0, low, high)
        scaling.action_centre[has_range] = (high[has_range] + low[has_range]) / 2
        scaling.action_scale[has_range] = (high[has_range] - low[has_range]) / 2
        return scaling
