"""A batch of environments of a compiled system: their arrays, and the kernels that step them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.errors import SimulatorError, UserError
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.function_pointers import call_address
from maxent_robustness.numerics.jit import entry_kernel, kernel
from maxent_robustness.plugins import describe_exception
from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.compiled.process_noise import (
    NO_NOISE,
    fill_increments,
    sample_noise_key,
)

INACTIVE = -1
"""The `elapsed_steps` of an environment that has no episode."""


class PlantArrays(NamedTuple):
    """The arguments of the kernels. From `states` on, each array has one row per environment."""

    advance_address: int
    read_address: int
    max_episode_steps: int
    is_float32: bool
    """Whether observations and actions are rounded to float32."""
    noise_substeps: float
    constants: Float64Array
    """One row for the whole batch, or one per environment if their plants differ."""
    action_bounds: Float64Array
    """The lower bounds in row 0, and the upper bounds in row 1."""
    states: Float64Array
    previous_states: Float64Array
    actions: Float64Array
    elapsed_steps: NDArray[np.int64]
    observations: Float64Array
    rewards: Float64Array
    terminated: BoolArray
    truncated: BoolArray
    noise_keys: NDArray[np.uint64]
    increments: Float64Array


_BATCHED_FIELDS = PlantArrays._fields[PlantArrays._fields.index("states") :]


@kernel
def _select_group(plant: PlantArrays, row: int) -> tuple[slice, Any]:
    """Return the environments that share `row` of the constants, and their kernels' inputs."""
    size = len(plant.states) // len(plant.constants)
    envs = slice(row * size, (row + 1) * size)
    inputs = plant.states[envs], plant.actions[envs], plant.elapsed_steps[envs]
    return envs, (*inputs, plant.constants[row])


@entry_kernel
def read_plant(plant: PlantArrays) -> bool:
    """Compute the outputs. Return False if the system's code raised or failed a run-time guard."""
    for env_index in range(len(plant.elapsed_steps)):
        plant.rewards[env_index], plant.terminated[env_index] = 0, False
    for row in range(len(plant.constants)):
        envs, inputs = _select_group(plant, row)
        outputs = plant.observations[envs], plant.rewards[envs], plant.terminated[envs]
        if not call_address(plant.read_address, (*inputs, *outputs)):
            return False
    _finish_read(plant)
    return True


@entry_kernel
def _finish_read(plant: PlantArrays) -> None:
    """Round the observations, zero the unused outputs, and set both end-of-episode flags."""
    for env_index in range(len(plant.elapsed_steps)):
        if plant.elapsed_steps[env_index] <= 0:
            plant.rewards[env_index], plant.terminated[env_index] = 0, False
        for j in range(plant.observations.shape[1]):
            if plant.elapsed_steps[env_index] == INACTIVE:
                plant.observations[env_index, j] = 0
            elif plant.is_float32:
                plant.observations[env_index, j] = np.float32(plant.observations[env_index, j])
        plant.terminated[env_index] |= not math.isfinite(plant.rewards[env_index])
        plant.truncated[env_index] = plant.elapsed_steps[env_index] >= plant.max_episode_steps


@entry_kernel
def _begin_step(plant: PlantArrays) -> None:
    """Clip the actions, sample the process noise, and save the states for `_undo_step`."""
    for env_index in range(len(plant.elapsed_steps)):
        for j in range(plant.actions.shape[1]):
            low, high = plant.action_bounds[0, j], plant.action_bounds[1, j]
            action = plant.actions[env_index, j]
            plant.actions[env_index, j] = high if action > high else low if action < low else action
        for j in range(plant.states.shape[1]):
            plant.previous_states[env_index, j] = plant.states[env_index, j]
        step = plant.elapsed_steps[env_index]
        if plant.noise_substeps and step != INACTIVE:
            key, increments = plant.noise_keys[env_index], plant.increments[env_index]
            fill_increments(key, step, plant.noise_substeps, increments)


@entry_kernel
def step_plant(plant: PlantArrays) -> bool:
    """Clip `plant.actions`, take one step and compute the outputs. Return as `read_plant` does."""
    _begin_step(plant)
    has_advanced = True
    for row in range(len(plant.constants)):
        envs, inputs = _select_group(plant, row)
        has_advanced &= call_address(plant.advance_address, (*inputs, plant.increments[envs]))
    for env_index in range(len(plant.elapsed_steps)):
        plant.elapsed_steps[env_index] += plant.elapsed_steps[env_index] != INACTIVE
    return has_advanced and read_plant(plant)


def _undo_step(plant: PlantArrays) -> None:
    plant.states[:] = plant.previous_states
    plant.elapsed_steps[plant.elapsed_steps != INACTIVE] -= 1


class Plant:
    """A batch with the interface of a vector environment. Every step overwrites its outputs."""

    def __init__(
        self,
        dynamics: Dynamics,
        env_count: int,
        name: str = "The system",
        diverges_on: tuple[type[Exception], ...] = (),
        sample_variant: Callable[[int], Dynamics] | None = None,
    ) -> None:
        """An exception of a type in `diverges_on` sets its environment's state to NaN instead.

        `sample_variant` maps a seed to its episode's plant, which has the kernels of `dynamics`.
        """
        self.sample_variant = sample_variant
        self.dynamics, self.num_envs, self.name = dynamics, env_count, name
        self.is_compiled, self._diverges_on = dynamics.get_addresses is not None, diverges_on
        self.single_observation_space, self.single_action_space = dynamics.spaces
        self.seeds: list[int | None] = [None] * env_count
        states = np.zeros((env_count, dynamics.state_size))
        advance_address, read_address = self._get_addresses()
        constants = dynamics.create_constants()
        rows = simd.allocate_aligned_zeros(
            (env_count if sample_variant else 1, len(constants)), np.float64
        )
        rows[:] = constants
        self.arrays = PlantArrays(
            advance_address=advance_address,
            read_address=read_address,
            max_episode_steps=dynamics.max_episode_steps,
            is_float32=dynamics.dtype == np.float32,
            noise_substeps=float(dynamics.noise_substeps),
            constants=rows,
            action_bounds=np.array([dynamics.action_low, dynamics.action_high], float),
            states=states,
            previous_states=states.copy(),
            actions=np.zeros((env_count, len(dynamics.action_low))),
            elapsed_steps=np.full(env_count, INACTIVE, np.int64),
            observations=np.zeros((env_count, dynamics.observation_size)),
            rewards=np.zeros(env_count),
            terminated=np.zeros(env_count, bool),
            truncated=np.zeros(env_count, bool),
            noise_keys=np.full(env_count, NO_NOISE, np.uint64),
            increments=np.zeros(
                (env_count, math.ceil(dynamics.noise_substeps), dynamics.state_size)
            ),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        advance, read = self._get_addresses()  # addresses are only valid in their process
        self.arrays = self.arrays._replace(advance_address=advance, read_address=read)

    def _get_addresses(self) -> tuple[int, int]:
        return self.dynamics.get_addresses() if self.dynamics.get_addresses else (0, 0)

    def start_episode(
        self, env_index: int, rng: np.random.Generator, equilibrium: int | None = None
    ) -> None:
        """Sample an initial state. `equilibrium` selects the start of a built-in system."""
        dynamics = self.dynamics
        if self.sample_variant and (seed := self.seeds[env_index]) is not None:
            dynamics = self.sample_variant(seed)
            self.arrays.constants[env_index] = dynamics.create_constants()
        self.start_process_noise(env_index, rng)
        try:
            if equilibrium is None or dynamics.sample_near_equilibrium is None:
                state = dynamics.sample_initial_state(rng)
            else:
                state = dynamics.sample_near_equilibrium(equilibrium, rng)
        except UserError:
            raise
        except Exception as error:
            raise self._create_error(env_index, "the start", error) from error
        self.arrays.states[env_index], self.arrays.elapsed_steps[env_index] = state, 0

    def start_process_noise(self, env_index: int, rng: np.random.Generator) -> None:
        """Give an episode its noise. Until then, its environment follows the drift alone."""
        if self.dynamics.noise_substeps:
            self.arrays.noise_keys[env_index] = sample_noise_key(rng)

    def set_states(self, selection: int | BoolArray, state: ArrayLike) -> None:
        """Assign to the selected environments. `state` is one state, or one per environment."""
        states = self.arrays.states
        if np.shape(state) not in (states.shape, states.shape[1:]):
            raise UserError(
                f"state: expected shape {states.shape[1:]} (got {np.shape(state)}).",
                code="invalid-state-shape",
            )
        states[selection] = np.broadcast_to(state, states.shape)[selection]

    def read_observations(self) -> Float64Array:
        """Recompute all outputs from the current states, and return the observations."""
        if not (self.is_compiled and read_plant(self.arrays)):
            self._run_each_env(advances=False)
        return self.arrays.observations

    def reset(self, *, seed: Any, options: dict[str, Any]) -> tuple[Float64Array, dict[str, Any]]:
        """Reset the environments in `options["reset_mask"]`, each with its element of `seed`.

        An environment whose seed is None becomes inactive.
        """
        for env_index in np.flatnonzero(options["reset_mask"]).tolist():
            self.seeds[env_index] = seed[env_index]
            if seed[env_index] is None:
                self.arrays.elapsed_steps[env_index] = INACTIVE
            else:
                self.start_episode(
                    env_index, np.random.default_rng(seed[env_index]), options.get("start")
                )
        return self.read_observations(), {}

    def step(
        self, actions: Any
    ) -> tuple[Float64Array, Float64Array, BoolArray, BoolArray, dict[str, Any]]:
        arrays = self.arrays
        arrays.actions[:] = actions
        if not self.is_compiled:
            _begin_step(arrays)
            self._run_each_env(advances=True)
        elif not step_plant(arrays):
            self.repeat_failed_step()
        return arrays.observations, arrays.rewards, arrays.terminated, arrays.truncated, {}

    def close(self) -> None:
        """Do nothing, since a compiled system holds no external resource."""

    def repeat_failed_step(self) -> None:
        """Repeat a step for which `step_plant` returned False. Python completes it, or raises."""
        _undo_step(self.arrays)
        self._run_each_env(advances=True)

    def _run_each_env(self, *, advances: bool) -> None:
        """Read each environment separately, after a step if `advances`.

        Only those whose machine code fails run in Python, so no result depends on the batch.
        """
        if not self.is_compiled:
            indices = np.flatnonzero(self.arrays.elapsed_steps != INACTIVE).tolist()
        else:
            indices = [i for i in range(self.num_envs) if not self._try_compiled(i, advances)]
        with np.errstate(all="ignore"):
            for index in indices:
                self._run_in_python(index, advances)
        _finish_read(self.arrays)

    def _try_compiled(self, index: int, advances: bool) -> bool:
        view = self._get_env_view(index)
        succeeded = step_plant(view) if advances else read_plant(view)
        if advances and not succeeded:
            _undo_step(view)
        return succeeded

    def _run_in_python(self, index: int, advances: bool) -> None:
        view, (advance, read) = self._get_env_view(index), self.dynamics.python_kernels
        inputs = view.states, view.actions, view.elapsed_steps, view.constants[0]
        step_number = view.elapsed_steps[0] + advances
        view.rewards[0], view.terminated[0] = 0, False
        try:
            if advances:
                advance(*inputs, view.increments)
                view.elapsed_steps[0] = step_number
            read(*inputs, view.observations, view.rewards, view.terminated)
        except self._diverges_on:
            view.elapsed_steps[0] = step_number
            view.states[0] = view.observations[0] = view.rewards[0] = math.nan
        except Exception as error:
            location = f"step {step_number}" if step_number else "the start"
            raise self._create_error(index, location, error) from error

    def _get_env_view(self, index: int) -> PlantArrays:
        """Return a batch of size one that shares memory with environment `index`."""
        view = {name: getattr(self.arrays, name)[index : index + 1] for name in _BATCHED_FIELDS}
        row = index if self.sample_variant else 0
        return self.arrays._replace(constants=self.arrays.constants[row : row + 1], **view)

    def _create_error(self, env_index: int, location: str, error: Exception) -> SimulatorError:
        episode = "" if self.seeds[env_index] is None else f" of episode {self.seeds[env_index]}"
        simulator_error = SimulatorError(
            f"{self.name} failed at {location}{episode}: {describe_exception(error)}."
        )
        simulator_error.__cause__ = error
        return simulator_error
