"""The arrays and kernels that apply a list's `CompiledDisturbance`s to a batch of environments.

A *stage* is one hook of one entry. Each environment has its own level, state, step and random
samples, so its episodes can start at any time.
"""

from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.config.limits import MAX_EPISODE_STEPS
from maxent_robustness.disturbances.compiled import Channels, CompiledDisturbance
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.numerics.function_pointers import call_address
from maxent_robustness.numerics.jit import entry_kernel, kernel
from maxent_robustness.numerics.random_streams import Stream, create_rng
from maxent_robustness.systems.system import System

# The columns of `StageArrays.table`. COLUMN is a stage's first in `levels` and in `samples`.
ADDRESS, COLUMN, STATE_START, STATE_END = range(4)


class StageArrays(NamedTuple):
    """The arguments of the kernels. From `levels` on, each array has one row per environment."""

    table: NDArray[np.int64]
    """One row per stage, with those of the sensors first."""

    sensor_stage_count: int
    nominal_action: Float64Array
    action_bounds: Float64Array
    levels: Float64Array
    states: Float64Array
    samples: Float64Array
    """Ring buffers of shape (environments, steps, columns), indexed by the episode's step."""

    episode_steps: NDArray[np.int64]
    is_sensed: BoolArray
    """Whether the readings of the current step have been computed."""


class _Stage(NamedTuple):
    list_index: int
    spec: DisturbanceSpec
    factors: Float64Array
    columns: slice
    stream: Stream | None


class CompiledStages:
    """Owns the `arrays`, and samples each episode's levels and random numbers into them.

    `specs` maps indices in the disturbance list to entries. A run takes at most `block_size` steps.
    """

    def __init__(
        self, specs: Mapping[int, DisturbanceSpec], system: System, env_count: int, block_size: int
    ) -> None:
        self._stages: list[_Stage] = []
        table, column, state_size = [], 0, 0
        max_step = system.info.time_limit or MAX_EPISODE_STEPS
        nominal_action = np.zeros(system.action_space.low.size)
        for list_index, spec in sorted(
            specs.items(), key=lambda item: item[1].kind.overrides("actuate")
        ):
            disturbance = cast(CompiledDisturbance, spec.create_instance(system))
            factors = disturbance.get_factors()
            row_count = disturbance.count_state_rows(spec.max_level or spec.level)
            size = len(factors) * min(row_count, max_step + 1)
            table.append([disturbance.get_address(), column, state_size, state_size + size])
            columns = slice(column, column + len(factors))
            self._stages.append(_Stage(list_index, spec, factors, columns, disturbance.stream))
            column, state_size = columns.stop, state_size + size
            if disturbance.hook == "actuate":
                nominal_action = spec.get_nominal_action(system)
        self.rows = {stage.list_index: row for row, stage in enumerate(self._stages)}
        """The row of the table for each index in the disturbance list."""

        self._random_stages = [stage for stage in self._stages if stage.stream]
        self._generators: list[list[np.random.Generator]] = [[] for _ in range(env_count)]
        self._sampled_steps = np.zeros(env_count, np.int64)
        low, high = system.action_space.low.ravel(), system.action_space.high.ravel()
        self.arrays = StageArrays(
            table=np.array(table, np.int64).reshape(-1, STATE_END + 1),
            sensor_stage_count=sum(spec.kind.overrides("sense") for spec in specs.values()),
            nominal_action=np.array(nominal_action, float),
            action_bounds=np.array([low, high], float),
            levels=np.zeros((env_count, column)),
            states=np.zeros((env_count, state_size)),
            samples=np.zeros((env_count, block_size + 1 if self._random_stages else 1, column)),
            episode_steps=np.zeros(env_count, np.int64),
            is_sensed=np.zeros(env_count, bool),
        )

    def start_episode(self, env_index: int, seed: int | None) -> None:
        """Sample the levels of the episode of `seed`. None deactivates the environment."""
        arrays = self.arrays
        arrays.episode_steps[env_index] = self._sampled_steps[env_index] = 0
        arrays.is_sensed[env_index], self._generators[env_index] = False, []
        if seed is None:
            return
        for list_index, spec, factors, columns, stream in self._stages:
            arrays.levels[env_index, columns] = spec.sample_level(seed, list_index) * factors
            if stream:
                self._generators[env_index].append(create_rng(stream, seed, list_index))
        self._fill_samples(env_index)

    def prefetch_samples(self) -> None:
        """Replace the samples that have been used, so that they last for another run."""
        for env_index in range(len(self._generators) if self._random_stages else 0):
            self._fill_samples(env_index)

    def _fill_samples(self, env_index: int) -> None:
        if not (generators := self._generators[env_index]):
            return
        ring = self.arrays.samples[env_index]
        end = self.arrays.episode_steps[env_index] + len(ring)
        rows = np.arange(self._sampled_steps[env_index], end) % len(ring)
        self._sampled_steps[env_index] = end
        for stage, rng in zip(self._random_stages, generators, strict=True):
            is_uniform, shape = (
                stage.stream == Stream.UNIFORM_DISTURBANCES,
                (len(rows), len(stage.factors)),
            )
            samples = rng.random(shape) if is_uniform else rng.standard_normal(shape)
            if stage.spec.is_antithetic:
                samples = 1 - samples if is_uniform else -samples
            ring[rows, stage.columns] = samples


@kernel
def _apply_stage(stages: StageArrays, row: int, env: int, values: Float64Array) -> None:
    address, column, state_start, state_end = stages.table[row]
    step, columns = stages.episode_steps[env], slice(column, column + len(values))
    channels = Channels(
        values,
        stages.levels[env][columns],
        stages.samples[env, step % stages.samples.shape[1]][columns],
        stages.states[env][state_start:state_end],
        stages.nominal_action,
        step,
    )
    call_address(address, (channels,))


@entry_kernel
def apply_sensor_stage(stages: StageArrays, row: int, readings: Float64Array) -> None:
    """Change the readings in place, except in the environments that are already sensed."""
    for env in range(len(readings)):
        if not stages.is_sensed[env]:
            _apply_stage(stages, row, env, readings[env])


@entry_kernel
def apply_actuator_stage(stages: StageArrays, row: int, actions: Float64Array) -> None:
    """Change the actions in place, and clip them to their bounds."""
    for env in range(len(actions)):
        _apply_stage(stages, row, env, actions[env])
        for j in range(actions.shape[1]):
            low, high = stages.action_bounds[0, j], stages.action_bounds[1, j]
            actions[env, j] = min(max(actions[env, j], low), high)


@entry_kernel
def compute_readings(
    stages: StageArrays, observations: Float64Array, readings: Float64Array
) -> None:
    """Apply all sensor stages. If there are none, both arguments are the same array."""
    for env in range(len(readings) if stages.sensor_stage_count else 0):
        for j in range(0 if stages.is_sensed[env] else readings.shape[1]):
            readings[env, j] = observations[env, j]
    for row in range(stages.sensor_stage_count):
        apply_sensor_stage(stages, row, readings)
    for env in range(len(readings)):
        stages.is_sensed[env] = True


@entry_kernel
def compute_applied_actions(
    stages: StageArrays, commands: Float64Array, actions: Float64Array
) -> None:
    """Apply all actuator stages, and finish the step. Without any, the arrays are the same."""
    for env in range(len(actions) if len(stages.table) > stages.sensor_stage_count else 0):
        for j in range(actions.shape[1]):
            actions[env, j] = commands[env, j]
    for row in range(stages.sensor_stage_count, len(stages.table)):
        apply_actuator_stage(stages, row, actions)
    finish_step(stages.episode_steps, stages.is_sensed)


@entry_kernel
def finish_step(episode_steps: NDArray[np.int64], is_sensed: BoolArray) -> None:
    for env in range(len(episode_steps)):
        episode_steps[env] += 1
        is_sensed[env] = False
