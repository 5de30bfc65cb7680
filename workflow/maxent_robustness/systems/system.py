"""`System`: a controlled system, resolved once from its specification.

`config.schema.Environment` is the specification, which enters the digests of results.
`get_system` turns it into the object that creates environments and knows their properties.
"""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

from maxent_robustness.config.registry import SystemProfile, get_system_profile
from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.plugins import load_reference
from maxent_robustness.progress import log
from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.compiled.environments import SystemEnv
from maxent_robustness.systems.compiled.plant import Plant
from maxent_robustness.systems.gym.env_info import EnvInfo
from maxent_robustness.systems.gym.factory import EnvFactory
from maxent_robustness.systems.gym.frame_stack import FrameStack
from maxent_robustness.systems.gym.inspection import inspect_env
from maxent_robustness.systems.gym.isolation import Isolation
from maxent_robustness.systems.gym.processes import create_vector_env
from maxent_robustness.systems.gym.single_env import SingleEnv
from maxent_robustness.systems.gym.vector_env import GymVectorEnv, InProcessVectorEnv
from maxent_robustness.systems.gymnasium_adapter import (
    Env,
)
lazy from maxent_robustness.systems.state_probe import CompiledProbe, EnvProbe, Probe

EnvBatch = Plant | GymVectorEnv
"""A batch of environments. Autoreset is off: the rollout resets each episode with its own seed,
so an episode's initial state never depends on the lengths of earlier episodes."""


@dataclass
class _Resolution:
    """The memoised state of a `System`. It must not refer to its weak key, the specification."""

    factory: EnvFactory
    info: EnvInfo | None = None
    cache: dict[Any, Any] = field(default_factory=dict)
    system_ref: Callable[[], System | None] = lambda: None


_resolutions: weakref.WeakKeyDictionary[EnvironmentConfig, _Resolution] = (
    weakref.WeakKeyDictionary()
)


def get_system(environment: EnvironmentConfig) -> System:
    """Return the `System` of `environment`, memoised for as long as `environment` is alive.

    Environments are compared by identity. This call runs no user code: the first access to
    `System.info`, or to anything that depends on it, inspects the system and raises its errors.
    """
    if (resolution := _resolutions.get(environment)) is None:
        factory = EnvFactory(
            environment.env, environment.options, environment.given, environment.attribute_factors
        )
        resolution = _resolutions[environment] = _Resolution(factory)
    if (system := resolution.system_ref()) is None:
        system = System(environment, resolution)
        resolution.system_ref = weakref.ref(system)
    return system


class System:
    """A built-in system, a user's equations or a Gymnasium environment. See `get_system`.

    Attributes
    ----------
    environment : Environment
        The specification.
    name : str
        The value of the configuration key `env`.
    profile : SystemProfile
        The properties that follow from `name` alone.
    factory : EnvFactory
        The constructor and the registration of a user's system. Built-in systems do not use it.
    cache : dict
        Results that other packages memoise per system. A value that refers to this object or to
        `environment` keeps both alive until the process exits.
    """

    def __init__(self, environment: EnvironmentConfig, resolution: _Resolution) -> None:
        self.environment = environment
        self.name = environment.env
        self.profile: SystemProfile = get_system_profile(environment.env)
        self.factory = resolution.factory
        self.cache = resolution.cache
        self._resolution = resolution

    def __repr__(self) -> str:
        return f"System({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return get_system, (self.environment,)

    @property
    def info(self) -> EnvInfo:
        """Spaces, time limits and isolation. The first access runs a user's system to find them."""
        return self._resolution.info or self._store_info(self._compute_info())

    @property
    def dynamics(self) -> Dynamics | None:
        """The kernels of a compiled system, or None for a system that is stepped from Python."""
        return self.info.dynamics

    @property
    def isolation(self) -> Isolation:
        return self.info.isolation

    @property
    def frame_stack(self) -> FrameStack | None:
        return self.info.frame_stack

    @property
    def observation_space(self) -> Box:
        """The space of one environment. A Dict or Tuple space is flattened."""
        return self.info.observation_layout.space

    @property
    def action_space(self) -> Box:
        return self.info.action_space

    @property
    def sensor_names(self) -> list[str]:
        """The name of each observation component, or an empty list if they have no names."""
        if self.frame_stack:
            return self.frame_stack.component_names
        return (
            list(self.dynamics.sensor_names)
            if self.dynamics
            else self.info.observation_layout.names
        )

    @property
    def action_names(self) -> list[str]:
        """The name of each action component, or an empty list if they have no names."""
        return list(self.dynamics.action_names) if self.dynamics else []

    def create_batch(self, env_count: int, thread_count: int = 1) -> EnvBatch:
        """Create `env_count` environments for a rollout. The caller closes them.

        Gymnasium environments are distributed over `thread_count` processes, or get one process
        each if `isolation` requires it.
        """
        if self.dynamics:
            return Plant(self.dynamics, env_count, self.name)
        return create_vector_env(self.factory, self.info, env_count, thread_count)

    def create_in_process_batch(self, env_count: int) -> EnvBatch:
        """Create a batch in this process, even if `isolation` requires separate processes."""
        if self.dynamics:
            return self.create_batch(env_count)
        return InProcessVectorEnv(self.factory, self.info, env_count)

    def create_env(self) -> Env:
        """Create one isolated Gymnasium environment, with the system's time limit."""
        if self.dynamics:
            return TimeLimit(SystemEnv(self.dynamics), self.dynamics.max_episode_steps)
        return SingleEnv(create_vector_env(self.factory, self.info, 1))

    def create_probe(self) -> Probe:
        """Create a probe, which takes single steps from given states. The caller closes it."""
        if self.dynamics:
            return CompiledProbe(self.dynamics, self.name)
        return EnvProbe(self.factory, self.info)

    def set_isolation(self, isolation: Isolation) -> None:
        """Use `isolation` for all environments that are created from now on.

        A controller's episodes can reveal shared state that the scripted episodes did not reach.
        """
        self._store_info(self.info._replace(isolation=isolation))

    def replace_options(self, options: Mapping[str, Any]) -> System:
        """Return the system whose `environment.options` are `options`. They are not merged."""
        return get_system(replace(self.environment, options=dict(options)))

    def create_builtin_dynamics(self, options: Mapping[str, Any]) -> Dynamics | None:
        """Return the dynamics under valid `options`, or None unless this is a built-in system."""
        profile = self.profile
        if profile.dynamics_factory is None or profile.options_type is None:
            return None
        return load_reference(profile.dynamics_factory)(profile.options_type(**options))

    def _compute_info(self) -> EnvInfo:
        if dynamics := self.create_builtin_dynamics(self.environment.options):
            return EnvInfo.from_dynamics(dynamics, self.name)
        return inspect_env(self.factory)

    def _store_info(self, info: EnvInfo) -> EnvInfo:
        self._resolution.info = info
        if description := info.isolation.description:
            log.info("%s: %s", self.name, description)
        return info
