"""The nominal action: that of the zero-action baseline, and of an actuator without a command."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box

from maxent_robustness.arrays import Float64Array
from maxent_robustness.errors import UserError
from maxent_robustness.systems.spaces import is_bounded


def get_nominal_action(action_space: Box, values: Sequence[float] = ()) -> Float64Array:
    """Return `values`, the setting `evaluation.nominal_action`, in the shape of the space.

    The default is 0 where the bounds allow it, and else their midpoint or the one finite bound.
    """
    if values:
        return _check_nominal_action(values, action_space)
    low, high = action_space.low.astype(float), action_space.high.astype(float)
    action = np.array(np.clip(0.0, low, high))
    use_midpoint = (action != 0) & is_bounded(action_space)
    action[use_midpoint] = (low[use_midpoint] + high[use_midpoint]) / 2
    return action


def _check_nominal_action(values: Sequence[float], action_space: Box) -> Float64Array:
    if len(values) != action_space.low.size:
        raise UserError(
            f"evaluation.nominal_action: it has {len(values)} values, but the system has "
            f"{action_space.low.size} actions.",
            code="shape-mismatch",
        )
    action = np.reshape(values, action_space.shape)
    rounded = action.astype(action_space.dtype)
    if ((rounded < action_space.low) | (rounded > action_space.high)).any():
        raise UserError(
            f"evaluation.nominal_action: {list(values)} is outside the action bounds, which are "
            f"{action_space.low} to {action_space.high}.",
            code="invalid-value",
        )
    return action
