"""The one loop that steps an actor and a batch of environments, in training and in evaluation."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.controllers.actor import Signals
from maxent_robustness.controllers.mlp_actor import ActorArrays, compute_actions
from maxent_robustness.numerics.jit import entry_kernel
from maxent_robustness.numerics.numba_runtime import NO_ALLOCATION_OPTIONS
from maxent_robustness.simulation.compiled_stages import (
    StageArrays,
    compute_applied_actions,
    compute_readings,
)
from maxent_robustness.systems.compiled.plant import Plant, PlantArrays, step_plant
from maxent_robustness.systems.system import EnvBatch

# The status of an episode after a step. COMPLETED is a termination at the time limit, or one that
# the environment reported as a success. RUNAWAY is a step whose cost exceeds `Rollout.max_cost`.
RUNNING, TRUNCATED, COMPLETED, TERMINATED, DIVERGED, RUNAWAY = range(6)

EpisodeEndHandler = Callable[[int, BoolArray], bool]
"""Receives a step and the mask of the episodes that it ended, whose final observations are in
`observations[step + 1]`. It must reset those environments, or return True to stop the run."""


class LoopArrays(NamedTuple):
    """A compiled controller with its compiled disturbances."""

    actor: ActorArrays
    stages: StageArrays


class _PlantBuffers(NamedTuple):
    """The rollout's buffers on the plant's side of the disturbances."""

    observations: Float64Array
    actions: Float64Array
    states: Float64Array
    rewards: Float64Array
    statuses: NDArray[np.int8]


class Rollout:
    """Buffers of shape (steps, environments, ...), and the loop that fills them.

    The caller calls `allocate_signals`, fills `sensor_noise` and `action_noise`, and calls `run`.
    `observations` are the true ones, and `actions` those that the plant receives. `Signals`
    describes the controller's buffers, whose observations and actions are called `readings` and
    `commands` here.
    """

    def __init__(self, envs: EnvBatch, step_count: int, *, records_states: bool = False) -> None:
        self.envs, shape = envs, (step_count, envs.num_envs)
        observation_space: Any = envs.single_observation_space
        action_space: Any = envs.single_action_space
        self.observations = np.zeros((step_count + 1, envs.num_envs, observation_space.low.size))
        self.outputs = np.zeros((*shape, action_space.low.size), np.float32)
        self.action_noise = np.zeros_like(self.outputs)
        self.actions = np.zeros(self.outputs.shape)
        self.rewards = np.zeros(shape)
        self.statuses = np.zeros(shape, np.int8)
        """The episode's status after each step: RUNNING, TRUNCATED and so on."""

        state_size = envs.dynamics.state_size if records_states and isinstance(envs, Plant) else 0
        self.states = np.zeros((step_count + 1, envs.num_envs, state_size))
        """The states of a compiled system. It has no columns unless they are recorded."""

        self.max_cost = math.inf
        """A step that costs more ends its episode. Only training sets a limit."""

        # Views in the shapes of the spaces, for environments that are stepped from Python.
        self.shaped_observations = self.observations.reshape(
            step_count + 1, envs.num_envs, *observation_space.shape
        )
        self.shaped_actions = self.actions.reshape(*shape, *action_space.shape)
        self.action_dtype = action_space.dtype
        self._buffers = _PlantBuffers(
            self.observations, self.actions, self.states, self.rewards, self.statuses
        )

    def allocate_signals(
        self, feature_count: int | None, *, has_own_readings: bool, has_own_commands: bool
    ) -> None:
        """Create the controller's buffers. One that would only be a copy is the same array."""
        self.readings = np.zeros_like(self.observations) if has_own_readings else self.observations
        self.features = self.readings
        if feature_count:
            self.features = np.zeros((*self.observations.shape[:2], feature_count))
        self.commands = np.zeros_like(self.actions) if has_own_commands else self.actions
        self.inputs = np.zeros(self.features[1:].shape, np.float32)
        self.sensor_noise = np.zeros(self.inputs.shape, np.float32)
        self.signals = Signals(
            self.readings,
            self.features,
            self.sensor_noise,
            self.action_noise,
            self.inputs,
            self.outputs,
            self.commands,
        )

    def reset(
        self, step: int, mask: BoolArray, seeds: Sequence[int | None], **options: Any
    ) -> None:
        """Start new episodes where `mask` is set, with their first observations in row `step`.

        `seeds` has one entry per environment. None deactivates an environment: its later results
        are meaningless.
        """
        options["reset_mask"] = mask
        self.shaped_observations[step] = self.envs.reset(seed=list(seeds), options=options)[0]
        self.record_states(step)

    def record_states(self, step: int) -> None:
        if self.states.size and isinstance(self.envs, Plant):
            self.states[step] = self.envs.arrays.states

    def run(
        self,
        act: Callable[[int], None],
        loop_arrays: LoopArrays | None,
        handle_episode_end: EpisodeEndHandler,
    ) -> int:
        """Fill the buffers, and return the number of steps taken.

        `act` fills one step's `actions`. `loop_arrays` lets machine code do the same.
        """
        # The same function runs as machine code if both sides are compiled, and else as Python.
        loop: Any = _run_until_episode_end
        envs: Any = self.envs
        if isinstance(envs, Plant) and envs.is_compiled and loop_arrays:
            arguments: Any = envs.arrays, loop_arrays
        else:
            loop, arguments = loop.py_func, (self, act)
        step_count = 0
        while step_count < len(self.rewards):
            step_count, succeeded = loop(
                step_count, *arguments, self.signals, self._buffers, self.max_cost
            )
            if not succeeded:
                self._repeat_failed_step(envs, step_count - 1)
            has_ended = self.statuses[step_count - 1] != RUNNING
            if has_ended.any() and handle_episode_end(step_count - 1, has_ended):
                break
        return step_count

    def _repeat_failed_step(self, plant: Plant, step: int) -> None:
        """Repeat in Python a step that failed in machine code, which cannot raise exceptions."""
        plant.repeat_failed_step()
        arrays = plant.arrays
        self.observations[step + 1] = arrays.observations
        self.record_states(step + 1)
        outcome = arrays.rewards, arrays.terminated, arrays.truncated
        _record_step(step, *outcome, self.max_cost, self.observations, self.rewards, self.statuses)

    def copy_last_observations(self) -> None:
        """Make the last observations, readings and states the first ones of the next run."""
        for buffer in (self.observations, self.readings, self.states):
            buffer[0] = buffer[-1]


@entry_kernel
def _run_until_episode_end(
    first_step: int,
    envs: PlantArrays | Rollout,
    controller: LoopArrays | Callable[[int], None],
    signals: Signals,
    buffers: _PlantBuffers,
    max_cost: float,
) -> tuple[int, bool]:
    """Return the number of steps taken so far, and whether the last one succeeded."""
    observations, _, _, rewards, statuses = buffers
    for step in range(first_step, len(rewards)):
        _step_controller(controller, step, signals, buffers)
        succeeded, new_rewards, terminated, truncated = _step_envs(envs, step, buffers)
        if not succeeded:
            return step + 1, False
        if _record_step(
            step, new_rewards, terminated, truncated, max_cost, observations, rewards, statuses
        ):
            return step + 1, True
    return len(rewards), True


def _step_controller(controller: Any, step: int, signals: Signals, buffers: _PlantBuffers) -> None:
    """Fill row `step` of the actions. In Python, `controller` is the function that does so."""
    controller(step)


@overload(_step_controller, jit_options=NO_ALLOCATION_OPTIONS)
def _overload_step_controller(
    controller: Any, step: int, signals: Signals, buffers: _PlantBuffers
) -> Any:
    def step_compiled_controller(
        controller: Any, step: int, signals: Signals, buffers: _PlantBuffers
    ) -> None:
        has_stages = len(controller.stages.table) > 0
        if has_stages:
            compute_readings(
                controller.stages, buffers.observations[step], signals.observations[step]
            )
        compute_actions(step, signals, controller.actor)
        if has_stages:
            compute_applied_actions(controller.stages, signals.actions[step], buffers.actions[step])

    return step_compiled_controller


def _step_envs(envs: Any, step: int, buffers: _PlantBuffers) -> Any:
    """Apply row `step` of `actions`, and store the next observations.

    Returns (succeeded, rewards, terminated, truncated). In Python, `envs` is the `Rollout`.
    """
    outcome = envs.envs.step(envs.shaped_actions[step].astype(envs.action_dtype))
    envs.shaped_observations[step + 1] = outcome[0]
    envs.record_states(step + 1)
    return True, *outcome[1:4]


@overload(_step_envs, jit_options=NO_ALLOCATION_OPTIONS)
def _overload_step_envs(envs: Any, step: int, buffers: _PlantBuffers) -> Any:
    def step_compiled_envs(envs: Any, step: int, buffers: _PlantBuffers) -> Any:
        observations, actions, states, _, _ = buffers
        for env in range(actions.shape[1]):
            for j in range(actions.shape[2]):
                action = actions[step, env, j]
                envs.actions[env, j] = np.float32(action) if envs.is_float32 else action
        succeeded = step_plant(envs)
        for env in range(observations.shape[1]):
            for j in range(observations.shape[2]):
                observations[step + 1, env, j] = envs.observations[env, j]
            for j in range(states.shape[2]):
                states[step + 1, env, j] = envs.states[env, j]
        return succeeded, envs.rewards, envs.terminated, envs.truncated

    return step_compiled_envs


@entry_kernel
def _record_step(
    step: int,
    new_rewards: Float64Array,
    terminated: BoolArray,
    truncated: BoolArray,
    max_cost: float,
    observations: Float64Array,
    rewards: Float64Array,
    statuses: NDArray[np.int8],
) -> bool:
    """Store the rewards and statuses of one step, and return whether any episode ended."""
    any_ended = False
    for env in range(len(new_rewards)):
        rewards[step, env] = new_rewards[env]
        is_finite = math.isfinite(new_rewards[env])
        for j in range(observations.shape[2]):
            is_finite &= math.isfinite(observations[step + 1, env, j])
        if terminated[env]:
            status = COMPLETED if truncated[env] else TERMINATED
        elif -new_rewards[env] > max_cost:
            status = RUNAWAY
        else:
            status = TRUNCATED if truncated[env] else RUNNING
        statuses[step, env] = status if is_finite else DIVERGED
        any_ended |= statuses[step, env] != RUNNING
    return any_ended
