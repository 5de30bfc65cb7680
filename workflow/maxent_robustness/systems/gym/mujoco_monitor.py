"""Detect the instabilities from which MuJoCo recovers silently.

On a NaN or huge value, MuJoCo counts a warning and continues from the model's initial state, or
with zero controls. The environment's observations stay finite.
"""

import sys
from typing import Any

from maxent_robustness.systems.gym.instance_copy import find_referenced_objects
from maxent_robustness.systems.gymnasium_adapter import (
    Env,
    iter_layers,
)


class MujocoMonitor:
    """Monitors each `MjData` that an environment holds, or that its classes or modules define."""

    def __init__(self, env: Env) -> None:
        self._data: list[Any] = []
        self._warning_counts: list[Any] = []
        mujoco: Any = sys.modules.get("mujoco")  # imported by the environment, if it uses MuJoCo
        if not hasattr(mujoco, "MjData"):
            return
        candidates = find_referenced_objects(env)
        for layer in iter_layers(env):
            candidates += vars(type(layer)).values()
            candidates += getattr(type(layer).step, "__globals__", {}).values()
        self._data = [item for item in candidates if issubclass(type(item), mujoco.MjData)]
        # The warnings for bad positions, velocities, accelerations and controls are consecutive.
        first, last = int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL)
        self._warning_counts = [data.warning.number[first : last + 1] for data in self._data]

    def clear_warnings(self) -> None:
        """Zero the counts before a step, since a second automatic reset would not change them."""
        for counts in self._warning_counts:
            counts.fill(0)

    def has_diverged(self) -> bool:
        """Return whether MuJoCo has found an invalid value since `clear_warnings`."""
        return any(counts.any() for counts in self._warning_counts)
