"""The weight of each sensor and actuator, and the standard deviation of noise at level 1."""

import re
from typing import Any

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.schema import RolloutConfig, SensorConfig
from maxent_robustness.errors import UserError, prefix_errors
from maxent_robustness.simulation.sensor_statistics import (
    get_constant_inputs,
    get_dormant_inputs,
    get_spread,
)
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.system import System
lazy from maxent_robustness.config.validation import format_suggestion

_MAX_LISTED_NAMES = 12


def compute_noise_scale(
    simulator: Simulator, settings: RolloutConfig | SensorConfig
) -> Float64Array:
    """Return the standard deviation of the noise on each observation component at level 1."""
    weights = get_sensor_weights(simulator, settings.noise_weights, settings.set_points)
    scale = weights * get_noise_units(simulator, settings.noise_units)
    is_unscaled = (weights > 0) & (scale == 0)
    if is_unscaled.any():  # the next call may run episodes
        is_unscaled &= get_dormant_inputs(simulator)
    if is_unscaled.any():
        index = int(is_unscaled.argmax())
        name = (simulator.system.sensor_names or range(len(scale)))[index]
        raise UserError(
            f"evaluation.noise: sensor {name} changes under some actions but not under random "
            "ones, so its noise cannot be relative to its standard deviation under random actions. "
            "Set `noise` in the sensors' units, with `noise_weights` where the units differ, or "
            "list the sensor under `set_points`.",
            code="no-noise-scale",
        )
    return scale


def get_noise_units(simulator: Simulator, units: str) -> Float64Array:
    """Return the unit of noise of each observation component.

    It is the component's standard deviation under random actions if `units` is "spread", else 1.
    """
    if units != "spread":
        return np.ones(simulator.system.observation_space.low.size)
    std, stack = get_spread(simulator).std, simulator.system.frame_stack
    return stack.broadcast_newest(std) if stack else std


def get_sensor_weights(
    simulator: Simulator,
    weights: Any,
    set_points: tuple[str, ...],
    key: str = "evaluation.noise_weights",
) -> Float64Array:
    """Return one weight per observation component.

    `weights` is one number for all components, a list, or a mapping by name or index whose missing
    entries are 1. The components in `set_points` get 0. So do constant components, unless a list or
    a mapping gives their weight. `key` is the name of the setting in error messages.
    """
    system = simulator.system
    size, names, stack = system.observation_space.low.size, system.sensor_names, system.frame_stack
    with prefix_errors(f"{key}: "):
        if isinstance(weights, dict):
            result = np.where(get_constant_inputs(simulator), 0.0, 1.0)
            for name in sorted(weights, key=len):  # `position[1]` overrides `position`
                result[_find_indices(name, names, size)] = weights[name]
        elif np.ndim(weights) == 0:
            result = np.where(get_constant_inputs(simulator), 0.0, weights)
        elif len(weights) == size:
            result = np.array(weights, float)
        elif stack and len(weights) == len(stack.newest):
            result = np.take(weights, stack.sensor_indices)
        else:
            raise UserError(
                f"there are {len(weights)} weights, for {size} sensors.", code="shape-mismatch"
            )
        if stack:
            stack.check_weights(result)
    with prefix_errors("evaluation.set_points: "):
        for name in set_points:
            indices = _find_indices(name, names, size)
            if stack:  # a set point covers all frames of its sensor
                result[np.isin(stack.sensor_indices, stack.sensor_indices[indices])] = 0
            else:
                result[indices] = 0
    if not result.any():
        raise UserError(
            f"{key}: every weight is 0, or belongs to a set point. At least one other sensor "
            "needs a positive weight.",
            code="no-noisy-sensor",
        )
    return result


def get_actuator_weights(system: System, weights: Any) -> Float64Array:
    """Return one weight per action. `weights` has any form that `get_sensor_weights` takes."""
    result = np.ones(size := system.action_space.low.size)
    with prefix_errors("weights: "):
        if isinstance(weights, dict):
            for name in sorted(weights, key=len):
                result[_find_indices(name, system.action_names, size, "actuator")] = weights[name]
        elif np.ndim(weights) == 0 or len(weights) == size:
            result[:] = weights
        else:
            raise UserError(
                f"there are {len(weights)} weights, for {size} actuators.", code="shape-mismatch"
            )
        if not result.any():
            raise UserError("every weight is 0, so the entry has no effect.", code="invalid-value")
    return result


def _find_indices(key: str, names: list[str], size: int, noun: str = "sensor") -> list[int]:
    """Return the components that `key` selects: by name, by a parent's name, or by index."""
    pattern = rf"{re.escape(key)}([.\[].*)?"
    if indices := [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]:
        return indices
    if key.isdecimal() and int(key) < size:
        return [int(key)]
    choices = f"the indices 0 to {size - 1}"
    if names:
        ellipsis = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
        choices = f"the names {', '.join(names[:_MAX_LISTED_NAMES])}{ellipsis} and {choices}"
    raise UserError(
        f"there is no {noun} {key}.{format_suggestion(key, names)} The {noun}s have {choices}.",
        code="unknown-sensor",
    )
