"""Applies the `sense` and `actuate` hooks of a disturbance list, in its order."""

from collections.abc import Mapping, Sequence

import numpy as np

from maxent_robustness.arrays import BoolArray, Float64Array, IntArray
from maxent_robustness.controllers.actor import Actor
from maxent_robustness.disturbances.compiled import CompiledDisturbance
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.errors import UserError
from maxent_robustness.simulation.compiled_stages import (
    CompiledStages,
    apply_actuator_stage,
    apply_sensor_stage,
    compute_applied_actions,
    compute_readings,
    finish_step,
)
from maxent_robustness.simulation.python_stage import PythonStage
from maxent_robustness.systems.gym.frame_stack import ErrorHistory
from maxent_robustness.systems.system import System


class DisturbanceChain:
    """The disturbances of a batch of environments, whose episodes may start at any step.

    `specs` maps indices in the disturbance list to entries. Under a frame stack, a disturbance
    receives only each sensor's newest reading.
    """

    def __init__(
        self,
        specs: Mapping[int, DisturbanceSpec],
        system: System,
        actor: Actor,
        env_count: int,
        block_size: int,
    ) -> None:
        self._actor = actor
        compiled_specs = {
            list_index: spec
            for list_index, spec in specs.items()
            if issubclass(spec.kind, CompiledDisturbance)
        }
        self.compiled = CompiledStages(compiled_specs, system, env_count, block_size)
        self._python_stages = {
            list_index: PythonStage(spec, list_index, system, self._compute_response)
            for list_index, spec in specs.items()
            if list_index not in compiled_specs
        }
        self.sensor_entries, self.actuator_entries = (
            [list_index for list_index, spec in specs.items() if spec.kind.overrides(hook)]
            for hook in ("sense", "actuate")
        )
        self.is_empty = not specs
        stack = system.frame_stack if self.sensor_entries else None
        self.frame_errors = ErrorHistory(stack, env_count) if stack else None
        self.is_compiled = not (self._python_stages or stack)
        """Whether the kernels of `compiled_stages` do all the work."""

        self._observations = np.zeros((env_count, 0))

    def reset(self, mask: BoolArray, seeds: Sequence[int | None]) -> None:
        """Start the episodes of `seeds` where `mask` is set. None deactivates an environment."""
        if self.is_empty:
            return
        new_seeds = {}
        for env_index in np.flatnonzero(mask).tolist():
            self.compiled.start_episode(env_index, seed := seeds[env_index])
            if seed is not None:
                new_seeds[env_index] = seed
        for stage in self._python_stages.values():
            stage.reset(mask, new_seeds)

    def sense(self, observations: Float64Array, readings: Float64Array) -> None:
        """Fill `readings` for the environments that do not have those of their step yet."""
        arrays, history = self.compiled.arrays, self.frame_errors
        if not self.sensor_entries:
            return
        if self.is_compiled:
            return compute_readings(arrays, observations, readings)
        self._observations, is_new = observations, ~arrays.is_sensed
        true_values = observations[:, history.stack.newest] if history else observations
        values = true_values.copy()
        for list_index in self.sensor_entries:
            if stage := self._python_stages.get(list_index):
                stage.apply_hook("sense", values, arrays.episode_steps, arrays.is_sensed)
            else:
                apply_sensor_stage(arrays, self.compiled.rows[list_index], values)
        if history:
            errors = history.append(values - true_values, arrays.episode_steps == 0, is_new)
            values = observations + errors
        readings[is_new], arrays.is_sensed[:] = values[is_new], True

    def actuate(self, commands: Float64Array, actions: Float64Array) -> None:
        """Fill `actions` from the controller's `commands`, and finish the step."""
        arrays = self.compiled.arrays
        if self.is_compiled and self.actuator_entries:
            return compute_applied_actions(arrays, commands, actions)
        actions[:] = commands
        for list_index in self.actuator_entries:
            if stage := self._python_stages.get(list_index):
                stage.apply_hook(
                    "actuate", actions, arrays.episode_steps, np.zeros(len(actions), bool)
                )
                actions.clip(*arrays.action_bounds, out=actions)
            else:
                apply_actuator_stage(arrays, self.compiled.rows[list_index], actions)
        finish_step(arrays.episode_steps, arrays.is_sensed)

    def check_independence(self) -> None:
        """Raise a UserError if a disturbance couples episodes."""
        for stage in self._python_stages.values():
            stage.check_independence()

    def _compute_response(self, env_indices: IntArray, readings: Float64Array) -> Float64Array:
        """Return the controller's actions for readings (..., sensors) in place of this step's."""
        observations, history = readings, self.frame_errors
        if (history or self._actor.feature_count) and len(readings) != len(env_indices):
            raise UserError(
                "under a frame stack or for a policy with memory, `respond` takes (episodes, "
                f"sensors) or (episodes, candidates, sensors), not the shape {readings.shape}",
                code="shape-mismatch",
            )
        if history:
            true = self._observations[env_indices, None]
            candidates = readings.reshape(len(readings), -1, readings.shape[-1])
            errors = candidates - true[..., history.stack.newest]
            is_first = self.compiled.arrays.episode_steps[env_indices] == 0
            observations = true + history.compute_next_errors(errors, is_first, env_indices)
        rows = observations.reshape(-1, observations.shape[-1])
        return self._actor.compute_response(rows, env_indices).reshape(*readings.shape[:-1], -1)
