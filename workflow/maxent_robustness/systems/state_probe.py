"""Single steps from given states, for linearising a system. `System.create_probe` creates a probe.

Every compiled system can be probed. A Gymnasium environment can be probed if its
`env.unwrapped.state` is a floating-point array that can be read and assigned.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from maxent_robustness.arrays import Float64Array
from maxent_robustness.errors import NotApplicable, SimulatorError
from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.compiled.environments import SystemEnv
from maxent_robustness.systems.compiled.plant import Plant
from maxent_robustness.systems.gym.env_info import EnvInfo
from maxent_robustness.systems.gym.factory import EnvFactory
from maxent_robustness.systems.gym.single_env import SingleEnv
from maxent_robustness.systems.gym.vector_env import InProcessVectorEnv

_NO_STATE_MESSAGE = (
    "the environment has no array `env.unwrapped.state` that can be read and assigned. Keep all "
    "that a step depends on in one NumPy array of floats of that name, or give it such a property"
)


class ProbeResult(NamedTuple):
    """Arrays whose leading axes are those of the probe's inputs."""

    states: Float64Array
    observations: Float64Array
    costs: Float64Array


class Probe(ABC):
    """Steps a system from given states. It raises `NotApplicable` where that is impossible."""

    env: Any

    @property
    @abstractmethod
    def resolution(self) -> float:
        """The machine epsilon of the state or of the observation, whichever is larger."""

    def close(self) -> None:
        self.env.close()

    def replay(self, seed: int, actions: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Run the episode of `seed`, and return the state before each action and its cost."""
        space, states, costs = self.env.action_space, [], []
        self.env.reset(seed=seed)
        for action in actions:
            states.append(self._get_state())
            _, reward, *_ = self.env.step(action.reshape(space.shape).astype(space.dtype))
            costs.append(-reward)
        return np.array(states), np.array(costs)

    def step(
        self, states: Float64Array, actions: Float64Array, elapsed_steps: ArrayLike = 0
    ) -> ProbeResult:
        """Take one step from each of `states` (..., state) under `actions` (..., action).

        `elapsed_steps` sets the time of a compiled system. A Gymnasium environment ignores it, and
        must keep any time that it depends on in its state.
        """
        batch_shape = states.shape[:-1]
        outputs = self._step_batch(
            states.reshape(-1, states.shape[-1]),
            actions.reshape(-1, actions.shape[-1]),
            elapsed_steps,
        )
        next_states, observations, rewards = map(np.array, outputs)
        return ProbeResult(
            next_states.reshape(states.shape),
            observations.astype(float).reshape(*batch_shape, -1),
            -rewards.reshape(batch_shape),
        )

    @abstractmethod
    def _get_state(self) -> Float64Array: ...

    @abstractmethod
    def _step_batch(
        self, states: Float64Array, actions: Float64Array, elapsed_steps: ArrayLike
    ) -> tuple[ArrayLike, ...]:
        """Return the next states, the observations and the rewards, for two-dimensional inputs."""


class CompiledProbe(Probe):
    """Probes a compiled system, with one kernel call per batch."""

    def __init__(self, dynamics: Dynamics, name: str) -> None:
        self.dynamics, self.name, self.env = dynamics, name, SystemEnv(dynamics)
        self._plants_by_size: dict[int, Plant] = {}

    @property
    def resolution(self) -> float:
        return float(np.finfo(self.dynamics.dtype).eps)

    def read(self, states: Float64Array, actions: Float64Array) -> ProbeResult:
        """Return the observation and cost at each state, as if its action had just led to it."""
        with self._load_states(states, elapsed_steps=1) as plant:
            plant.arrays.actions[:] = actions
            return ProbeResult(states, plant.read_observations().copy(), -plant.arrays.rewards)

    def _get_state(self) -> Float64Array:
        return self.env.state

    def _step_batch(
        self, states: Float64Array, actions: Float64Array, elapsed_steps: ArrayLike
    ) -> tuple[ArrayLike, ...]:
        with self._load_states(states, elapsed_steps) as plant:
            observations, rewards, *_ = plant.step(actions)
            return plant.arrays.states, observations, rewards

    @contextmanager
    def _load_states(self, states: Float64Array, elapsed_steps: ArrayLike) -> Iterator[Plant]:
        """Yield a batch in `states`, and convert its `SimulatorError` to `NotApplicable`."""
        if len(states) not in self._plants_by_size:
            self._plants_by_size[len(states)] = Plant(self.dynamics, len(states), self.name)
        plant = self._plants_by_size[len(states)]
        plant.arrays.states[:], plant.arrays.elapsed_steps[:] = states, elapsed_steps
        try:
            yield plant
        except SimulatorError as error:
            raise NotApplicable(
                f"a step from a perturbed state raised {error.__cause__!r}. Define the equations "
                "in a neighbourhood of the states that episodes reach",
                code="perturbed-step-failed",
            ) from None


class EnvProbe(Probe):
    """Probes a Gymnasium environment by assigning to `env.unwrapped.state`, one state at a time."""

    def __init__(self, factory: EnvFactory, info: EnvInfo) -> None:
        if not info.isolation.is_repeatable:
            raise NotApplicable(
                "the seed does not determine the environment's episodes. Sample random numbers "
                "only from `self.np_random`",
                code="not-repeatable",
            )
        if info.isolation.process_per_episode:
            raise NotApplicable(
                "each episode requires a separate process. Keep the environment's state in its "
                "instance, and set `env` to its class or to a function that creates it",
                code="requires-process-per-episode",
            )
        # A single instance has no other to interfere with, so it can run in this process.
        self._envs = InProcessVectorEnv(factory, info, 1)
        self.env = SingleEnv(self._envs)
        # Rounded actions add noise to second differences, so use the action space's dtype only
        # after the environment has rejected float64.
        self._action_dtype = np.dtype(float)
        self._needs_reset = True

    @property
    def resolution(self) -> float:
        dtypes = self._unwrapped.state.dtype, self.env.observation_space.dtype
        return max(float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind == "f")

    def replay(self, seed: int, actions: Float64Array) -> tuple[Float64Array, Float64Array]:
        self._needs_reset = True
        return super().replay(seed, actions)

    @property
    def _unwrapped(self) -> Any:
        return self._envs.slots[0].env.unwrapped

    def _step_batch(
        self, states: Float64Array, actions: Float64Array, elapsed_steps: ArrayLike
    ) -> tuple[ArrayLike, ...]:
        return tuple(zip(*map(self._step_from_state, states, actions, strict=True), strict=True))

    def _step_from_state(self, state: Float64Array, action: Float64Array) -> tuple[Any, Any, float]:
        if self._needs_reset:
            self.env.reset(seed=0)
        try:
            self._unwrapped.state = state.reshape(np.shape(self._unwrapped.state)).copy()
        except AttributeError:
            raise NotApplicable(_NO_STATE_MESSAGE, code="state-not-accessible") from None
        space = self.env.action_space
        try:
            result = self.env.step(action.reshape(space.shape).astype(self._action_dtype))
        except SimulatorError as error:
            if self._action_dtype == space.dtype:
                raise NotApplicable(
                    f"a step from a perturbed state raised {error.__cause__!r}. `step` must accept "
                    "any `env.unwrapped.state` near the states that episodes reach",
                    code="perturbed-step-failed",
                ) from None
            self._action_dtype, self._needs_reset = space.dtype, True
            return self._step_from_state(state, action)
        observation, reward, terminated, truncated, _ = result
        self._needs_reset = terminated or truncated
        return self._get_state(), np.array(observation), reward

    def _get_state(self) -> Float64Array:
        state = getattr(self._unwrapped, "state", None)
        if not isinstance(state, np.ndarray) or state.dtype.kind != "f":
            raise NotApplicable(_NO_STATE_MESSAGE, code="state-not-accessible")
        return state.astype(float).ravel()
