"""Compiled systems as Gymnasium environments, single and natively vectorised.

The reward is the negative cost of the state after the step. An episode terminates if the reward is
not finite. `reset` accepts the options `state` (in physical units) and `start` (the index of an
equilibrium).
"""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.errors import UserError
from maxent_robustness.plugins import load_reference
from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.compiled.plant import INACTIVE, Plant
from maxent_robustness.systems.gymnasium_adapter import (
    Env,
    add_env_info,
    iter_layers,
)
lazy from maxent_robustness.config.resolver import validate_system_options

Info = dict[str, Any]

# These change neither observations, actions nor rewards.
_TRANSPARENT_WRAPPERS = {TimeLimit, OrderEnforcing, PassiveEnvChecker}


def pop_render_mode(options: Info) -> None:
    """Remove `render_mode` from `options`, and raise a TypeError unless it is None."""
    if options.pop("render_mode", None) is not None:
        # Stable-Baselines3 always requests rendering, and retries without it after a TypeError.
        raise TypeError("Compiled systems do not render. Plot env.unwrapped.state.")


def _resolve_dynamics(system: str | Dynamics, options: Info) -> Dynamics:
    """Return `system`, or the dynamics of the built-in system of that name with `options`."""
    if isinstance(system, Dynamics):
        return system
    pop_render_mode(options)
    if (dynamics_factory := get_system_profile(system).dynamics_factory) is None:
        raise UserError(f"system: {system!r} is not a built-in system.", code="unknown-environment")
    return load_reference(dynamics_factory)(validate_system_options(system, options))


def _create_shape_error(actions: Any, shape: tuple[int, ...]) -> UserError:
    return UserError(
        f"actions: expected shape {shape} (got {np.shape(actions)}).", code="invalid-action-shape"
    )


def _validate_and_step(
    plant: Plant, actions: Any, shape: tuple[int, ...]
) -> tuple[Float64Array, Float64Array, BoolArray, BoolArray, Info]:
    if np.shape(actions) != shape and np.shape(np.atleast_2d(actions)) != (1, *shape):
        raise _create_shape_error(actions, shape)
    if plant.arrays.elapsed_steps[0] == INACTIVE:
        raise gymnasium.error.ResetNeeded("Call reset before step.")
    return plant.step(actions)


class SystemEnv(gymnasium.Env[Any, Any]):
    """A single environment without a time limit, which `gymnasium.make` adds."""

    def __init__(self, system: str | Dynamics, **options: Any) -> None:
        self.dynamics = _resolve_dynamics(system, options)
        self.observation_space, self.action_space = self.dynamics.spaces
        self.equilibria = self.dynamics.equilibria
        self._plant = Plant(self.dynamics, 1)

    @property
    def state(self) -> Float64Array:
        return self._plant.arrays.states[0].copy()

    @state.setter
    def state(self, state: Float64Array) -> None:
        self._plant.set_states(0, state)
        self._plant.arrays.elapsed_steps.clip(0, out=self._plant.arrays.elapsed_steps)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        if options and "state" in options:
            self.state, self._plant.arrays.elapsed_steps[0] = options["state"], 0
            self._plant.start_process_noise(0, self.np_random)
        else:
            self._plant.start_episode(0, self.np_random, (options or {}).get("start"))
        return self._plant.read_observations()[0].astype(self.dynamics.dtype), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        shape = self.dynamics.action_low.shape
        observations, rewards, terminated, _, info = _validate_and_step(self._plant, action, shape)
        observation = observations[0].astype(self.dynamics.dtype)
        return observation, rewards.item(), terminated.item(), False, info


class SystemVectorEnv(VectorEnv[Any, Any, Any]):
    """Steps all environments in one kernel call. It matches `SyncVectorEnv` in every mode."""

    def __init__(
        self,
        system: str | Dynamics,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        dynamics = _resolve_dynamics(system, options)
        self.num_envs = num_envs
        self.max_episode_steps = max_episode_steps or dynamics.max_episode_steps
        self._plant = Plant(replace(dynamics, max_episode_steps=self.max_episode_steps), num_envs)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = dynamics.spaces
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.equilibria, self._dtype = dynamics.equilibria, dynamics.dtype
        self._rngs: dict[int, np.random.Generator] = {}
        self._autoreset_mask: BoolArray | None = None

    @property
    def state(self) -> Float64Array:
        return self._plant.arrays.states.copy()

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        options = options or {}
        mask = options.get("reset_mask", np.ones(self.num_envs, bool))
        if seed is not None:
            seeds = range(seed, seed + self.num_envs) if np.ndim(seed) == 0 else seed
            for env_index in np.flatnonzero(mask).tolist():
                if seeds[env_index] is not None:
                    self._rngs[env_index] = np.random.default_rng(seeds[env_index])
        if self._autoreset_mask is not None:
            self._autoreset_mask &= ~mask
        return self._start_episodes(mask, options), {}

    def _start_episodes(self, mask: BoolArray, options: Info) -> Any:
        if "state" in options:
            self._plant.set_states(mask, options["state"])
            self._plant.arrays.elapsed_steps[mask] = 0
        for env_index in np.flatnonzero(mask).tolist():
            if env_index not in self._rngs:
                self._rngs[env_index] = np.random.default_rng()
            if "state" in options:
                self._plant.start_process_noise(env_index, self._rngs[env_index])
            else:
                self._plant.start_episode(env_index, self._rngs[env_index], options.get("start"))
        return self._plant.read_observations().astype(self._dtype)

    def step(self, actions: Any) -> tuple[Any, Float64Array, BoolArray, BoolArray, Info]:
        plant = self._plant
        if np.shape(actions) != (shape := plant.arrays.actions.shape):
            raise _create_shape_error(actions, shape)
        if self._autoreset_mask is None:
            observations = _validate_and_step(plant, actions, shape)[0].astype(self._dtype)
        else:  # do not step those environments: their equations may be undefined past the end
            plant.arrays.elapsed_steps[self._autoreset_mask] = INACTIVE
            plant.step(actions)
            observations = self._start_episodes(self._autoreset_mask, {})
            self._autoreset_mask = None
        arrays = plant.arrays
        rewards = arrays.rewards.copy()
        info: Info = {}
        terminated, truncated = arrays.terminated.copy(), arrays.truncated.copy()
        if np.count_nonzero(has_ended := terminated | truncated):
            if self.autoreset_mode == AutoresetMode.NEXT_STEP:
                self._autoreset_mask = has_ended
            elif self.autoreset_mode == AutoresetMode.SAME_STEP:
                for env_index in np.flatnonzero(has_ended).tolist():
                    final_info = {"final_obs": observations[env_index], "final_info": {}}
                    info = add_env_info(self, info, final_info, env_index)
                observations = self._start_episodes(has_ended, {})
        return observations, rewards, terminated, truncated, info


def get_equation_adaptations(env: Env) -> tuple[str, ...]:
    """Return `Dynamics.adaptations` of the equations under any wrappers."""
    return env.unwrapped.dynamics.adaptations if isinstance(env.unwrapped, SystemEnv) else ()


def get_unmodified_dynamics(env: Env) -> Dynamics | None:
    """Return the dynamics of an `mr.ode` environment whose wrappers are all transparent.

    Return None for any other environment, including that of a built-in system.
    """
    *wrappers, unwrapped = iter_layers(env)
    if type(unwrapped) is not SystemEnv or not set(map(type, wrappers)) <= _TRANSPARENT_WRAPPERS:
        return None
    return None if unwrapped.dynamics.sample_near_equilibrium else unwrapped.dynamics
