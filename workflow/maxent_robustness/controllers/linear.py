"""Linear and constant policies: networks without a hidden layer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.systems.nominal_action import get_nominal_action
from maxent_robustness.systems.system import System


def create_linear_policy(gain: Float64Array, offset: Float64Array, scaling: Scaling) -> Policy:
    """Return the policy with outputs = gain @ inputs + offset and a standard deviation of 1.

    `scaling` maps observations to inputs, and outputs to actions.
    """
    layer = gain.astype(np.float32), offset.astype(np.float32)
    return Policy([layer], "tanh", np.zeros(len(gain), np.float32), scaling)


def create_constant_policy(scaling: Scaling) -> Policy:
    """Return the policy whose mean action is always `scaling.action_centre`, clipped."""
    gain = np.zeros((scaling.action_low.size, scaling.observation_mean.size))
    return create_linear_policy(gain, np.zeros(len(gain)), scaling)


def create_fixed_action_policy(scaling: Scaling, action: Float64Array) -> Policy:
    """Return the deterministic policy that always takes `action`, clipped to the bounds."""
    return replace(create_constant_policy(replace(scaling, action_centre=action)), log_std=None)


def create_nominal_policy(system: System, nominal_action: Sequence[float] = ()) -> Policy:
    """Return the policy that holds the nominal action. `nominal_action` is that setting."""
    scaling = Scaling.from_spaces(system.observation_space, system.action_space)
    return create_fixed_action_policy(
        scaling, get_nominal_action(system.action_space, nominal_action)
    )
