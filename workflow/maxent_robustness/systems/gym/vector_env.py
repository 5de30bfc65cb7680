"""Instances of a user's environment in this process, as a vector environment without autoreset.

Gymnasium's `SyncVectorEnv` is not used because it reads the observations after all instances have
stepped, by which time instances that share an output buffer have overwritten each other's.

study/cache/dependency_tracker.py looks for this file on the call stack to find the modules that a
simulator imports, so calls that reset or step a user's environment must stay here.
"""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.errors import SimulatorError, UserError
from maxent_robustness.plugins import describe_exception, warnings_as_errors_sources
from maxent_robustness.systems.gym.env_info import EnvInfo
from maxent_robustness.systems.gym.factory import EnvFactory
from maxent_robustness.systems.gym.generators import SharedGenerators, seed_instance_generators
from maxent_robustness.systems.gym.mujoco_monitor import MujocoMonitor
from maxent_robustness.systems.gymnasium_adapter import Env

# Each episode gets a new instance if creating one takes less than this many seconds plus this
# fraction of the previous episode's duration.
_NEGLIGIBLE_SECONDS, _NEGLIGIBLE_FRACTION = 3e-5, 0.1

BatchStep = tuple[Float64Array, Float64Array, BoolArray, BoolArray, dict[str, Any]]
"""Gymnasium's (observations, rewards, terminated, truncated, info)."""


class GymVectorEnv(VectorEnv[Any, Any, Any]):
    """The base class of vector environments over a user's Gymnasium environment.

    `reset` takes one seed per environment. An environment whose seed is None becomes inactive and
    is not stepped. `reset` and `step` reuse one array of observations.
    """

    def __init__(self, info: EnvInfo, env_count: int) -> None:
        self.num_envs = env_count
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        self.single_observation_space = info.observation_layout.space
        self.single_action_space = info.action_space
        self.observation_space = batch_space(self.single_observation_space, env_count)
        self.action_space = batch_space(self.single_action_space, env_count)
        self.observations = np.zeros(self.observation_space.shape or ())
        self.sample_variant: Callable[[int], EnvironmentConfig] | None = None
        """Maps a seed to its episode's plant, if the plants differ."""

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        raise NotImplementedError

    def get_reset_mask(self, options: dict[str, Any] | None) -> BoolArray:
        return (options or {}).get("reset_mask", np.ones(self.num_envs, bool))


class EnvSlot:
    """One element of a batch: the current instance and its episode. `reset` creates instances."""

    def __init__(self, factory: EnvFactory, info: EnvInfo, batch_size: int) -> None:
        self.factory, self.info, self._batch_size = factory, info, batch_size
        self._episode_start_time = 0.0
        self.env: Any = None
        self.seed: int | None = None
        self.elapsed_steps = 0
        self.generator_states: list[Any] = []
        self._flatten = (
            info.observation_layout.flatten if info.observation_layout.is_flattened else None
        )
        self._observation_shape = info.observation_layout.space.shape

    def reset(
        self, seed: int, generators: SharedGenerators, variant: EnvironmentConfig | None = None
    ) -> Any:
        """Start the episode of `seed`, on `variant` if given, and return its first observation."""
        isolation = self.info.isolation
        self.seed, self.elapsed_steps = seed, 0
        # No replay proves that `reset` clears all state, so replace the instance if that is fast.
        episode_seconds = (time.perf_counter() - self._episode_start_time) / self._batch_size
        time_budget = _NEGLIGIBLE_SECONDS + _NEGLIGIBLE_FRACTION * episode_seconds
        if variant or isolation.instance_per_episode or self.info.creation_seconds < time_budget:
            self.close()
        self._episode_start_time = time.perf_counter()
        if self.env is None:
            generators.seed(seed)  # the constructor may also sample random numbers
            factory = self.factory.create_variant(variant) if variant else self.factory
            self.env = factory.create_instance(
                convert_lists=self.info.convert_lists, in_place=isolation.process_per_episode
            )
        generators.seed(seed)
        if isolation.seeds_instance_generators:
            seed_instance_generators(self.env, seed)
        try:
            result = self.env.reset(seed=seed)
            if not (isinstance(result, tuple) and len(result) == 2):
                raise UserError(
                    f"`reset` must return (observation, info), not {result!r:.60}",
                    code="invalid-reset-result",
                )
            self._mujoco_monitor = MujocoMonitor(self.env)  # `reset` may replace the MjData
            return self._convert_observation(result[0])
        except (Exception, SystemExit) as error:
            raise self._create_error(error, "the start") from error

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """Return (observation, reward, terminated, truncated). Both flags mean a success."""
        self.elapsed_steps += 1
        self._mujoco_monitor.clear_warnings()
        try:
            if len(result := self.env.step(action)) != 5:
                raise UserError(
                    "`step` must return (observation, reward, terminated, truncated, info), "
                    f"not {len(result)} values",
                    code="invalid-step-result",
                )
            observation, reward, terminated, truncated, step_info = result
            if terminated:  # both flags together mark a completed episode
                truncated = isinstance(step_info, Mapping) and step_info.get("is_success")
            if self._mujoco_monitor.has_diverged():
                return np.full(self._observation_shape, math.nan), math.nan, True, False
            return (
                self._convert_observation(observation),
                reward if isinstance(reward, float) else float(np.asarray(reward).item()),
                bool(terminated),
                bool(truncated) or self.elapsed_steps == self.info.time_limit,
            )
        except (Exception, SystemExit) as error:
            raise self._create_error(error, f"step {self.elapsed_steps}") from error

    def close(self) -> None:
        env: Env | None = self.env
        self.env = None
        # Closing the fork of a user's instance could release a resource that the original still
        # uses, such as a solver.
        if env is not None and env is not self.factory.source_object:
            close_quietly(env)

    def _convert_observation(self, observation: Any) -> Any:
        values = self._flatten(observation) if self._flatten else np.asarray(observation)
        if values.shape != self._observation_shape:
            if values.size != self.info.observation_layout.space.low.size:
                raise UserError(
                    f"the observation has shape {values.shape}, but `observation_space` has shape "
                    f"{self._observation_shape}",
                    code="invalid-observation-shape",
                )
            return values.reshape(self._observation_shape)
        return values

    def _create_error(self, cause: BaseException, location: str) -> SimulatorError:
        """Wrap `cause` with its step and seed. The code of a `UserError` is kept."""
        prefix = f"{self.factory.name} failed at {location} of episode {self.seed}"
        if isinstance(cause, UserError):
            return SimulatorError(f"{prefix}: {cause}.", code=cause.code)
        return SimulatorError(f"{prefix}: {describe_exception(cause)}.")


def close_quietly(env: Env) -> None:
    """Close `env` and ignore any exception, which cannot affect its finished episodes."""
    with suppress(Exception):
        env.close()


class InProcessVectorEnv(GymVectorEnv):
    """Steps its instances in sequence, each with its own states of the shared generators."""

    def __init__(self, factory: EnvFactory, info: EnvInfo, env_count: int) -> None:
        super().__init__(info, env_count)
        self.slots = [EnvSlot(factory, info, env_count) for _ in range(env_count)]
        self._generators = SharedGenerators(info.isolation.generators)
        self._raises_warnings = factory.name.rpartition(":")[0] in warnings_as_errors_sources

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        with self._generators as generators:
            for index in np.flatnonzero(self.get_reset_mask(options)).tolist():
                slot = self.slots[index]
                if seed[index] is None:
                    slot.seed, self.observations[index] = None, 0
                else:
                    variant = self.sample_variant(seed[index]) if self.sample_variant else None
                    self.observations[index] = slot.reset(seed[index], generators, variant)
                    slot.generator_states = generators.get_states()
        return self.observations, {}

    def step(self, actions: Any) -> BatchStep:
        if not (self._generators.named_generators or self._raises_warnings):
            return self._step_slots(actions)
        with self._generators, warnings.catch_warnings():
            # Its module turned warnings into errors, so it may rely on catching an overflow.
            if self._raises_warnings:
                warnings.simplefilter("error", RuntimeWarning)
            return self._step_slots(actions, self._generators)

    def close_extras(self, **kwargs: Any) -> None:
        for slot in self.slots:
            slot.close()

    def _step_slots(self, actions: Any, generators: SharedGenerators | None = None) -> BatchStep:
        observations, rewards = self.observations, np.zeros(self.num_envs)
        terminated, truncated = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        for i, slot in enumerate(self.slots):
            if slot.seed is None:
                continue
            if generators:
                generators.restore_states(slot.generator_states)
            observations[i], rewards[i], terminated[i], truncated[i] = slot.step(actions[i])
            if generators:
                slot.generator_states = generators.get_states()
        return observations, rewards, terminated, truncated, {}
