"""One step of a policy for callers outside the simulator, with the state as a value."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.mlp_actor import MlpActor
from maxent_robustness.controllers.mlp_policy import MlpPolicy
from maxent_robustness.errors import UserError


def compute_mean_actions(policy: MlpPolicy, observations: ArrayLike) -> Float64Array:
    """Return the clipped mean action for one observation, or for a batch with any leading axes."""
    rows, batch_shape = policy.flatten_observations(observations)
    actions = MlpActor.from_policy(policy).compute_mean_actions(rows)
    return actions.reshape(batch_shape + policy.scaling.action_low.shape)


def step_policy(policy: MlpPolicy, observations: ArrayLike, state: Any) -> tuple[Float64Array, Any]:
    """Return the mean actions and the next state. `state` does not change.

    An observation that is not finite gets the nominal action, and is not recorded. If only the
    network's output is not finite, the nominal action is recorded in its place.
    """
    rows, batch_shape = policy.flatten_observations(observations)
    inputs, memory = rows, policy.memory
    if memory:
        if np.shape(state) != (shape := (*batch_shape, memory.window_size)):
            raise UserError(
                f"state: expected the shape {shape} of `policy.create_state` for these "
                f"observations (got {np.shape(state)}).",
                code="shape-mismatch",
            )
        windows = np.reshape(state, (len(rows), -1)).astype(float)
        inputs = memory.compute_inputs(rows, windows.copy())
    actions = MlpActor.from_policy(policy).compute_mean_actions(inputs)
    is_valid = np.isfinite(rows).all(axis=1)
    if not (is_usable := is_valid & np.isfinite(actions).all(axis=1)).all():
        actions[~is_usable] = policy.nominal_action
    if memory:
        next_windows = memory.compute_next_windows(rows, actions, windows)
        state = np.where(is_valid[:, None], next_windows, windows).reshape(shape)
    return actions.reshape(batch_shape + policy.scaling.action_low.shape), state
