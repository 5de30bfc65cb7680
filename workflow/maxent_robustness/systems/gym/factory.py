"""Create instances of a user's environment from its name, or from the object passed in Python.

study/cache/dependency_tracker.py looks for this file on the call stack to find the modules that a
simulator imports, so calls that import or construct a user's environment must stay here.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.errors import UserError
from maxent_robustness.plugins import describe_exception, get_signature, import_source
from maxent_robustness.systems.compiled.ode import Ode
from maxent_robustness.systems.gym.attributes import scale_attributes
from maxent_robustness.systems.gym.instance_copy import copy_instance
from maxent_robustness.systems.gymnasium_adapter import Env, disable_time_limits, get_time_limits
lazy from maxent_robustness.config.validation import format_suggestion

_LIMIT_OPTION = "max_episode_steps"
_NO_LIMIT = -1  # as in `gymnasium.make`


@dataclass(frozen=True, eq=False)
class EnvFactory:
    """Creates instances of one user-defined environment. `System.factory` holds it."""

    name: str
    """A Gymnasium id, `module:Name` or `file.py:Name`. Only a label if `source_object` is set."""

    options: Mapping[str, Any]
    """Keyword arguments of the constructor, and `max_episode_steps`."""

    source_object: Any = None
    """The environment instance, class or function that was passed in Python."""

    attribute_factors: tuple[tuple[str, float], ...] = ()
    """The paths of attributes that are scaled in each new instance, with their factors."""

    def create_variant(self, environment: EnvironmentConfig) -> EnvFactory:
        """Return the factory for a `plant` hook's result. It keeps this `source_object`."""
        return replace(
            self,
            name=environment.env,
            options=environment.options,
            attribute_factors=environment.attribute_factors,
        )

    @cached_property
    def spec(self) -> EnvSpec:
        """The registration. It is cached, so editing its file cannot affect a run in progress."""
        if self.source_object is not None:
            return EnvSpec("given", entry_point=self.source_object)
        return _look_up_spec(self.name)

    @property
    def time_limit(self) -> int | None:
        """The option `max_episode_steps`, or else the limit of the registration."""
        limit = self.options.get(_LIMIT_OPTION)
        if limit is None and self.source_object is None:
            return self.spec.max_episode_steps
        return None if limit == _NO_LIMIT else limit

    def load_entry_point(self) -> Any:
        """Import and return the environment's class or function, without calling it."""
        entry_point = self.spec.entry_point
        return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point

    def create_instance(self, *, convert_lists: bool, in_place: bool = False) -> Env:
        """Create an instance. The caller applies `time_limit`.

        `convert_lists` converts options that are lists of numbers to arrays. If `source_object`
        is an instance, `in_place` returns that instance instead of a copy.
        """
        if isinstance(self.source_object, gymnasium.Env):
            env = self.source_object if in_place else copy_instance(self.source_object)
        else:
            env = self._construct(convert_lists)
        if self.options.get(_LIMIT_OPTION) is not None:
            disable_time_limits(env)
        scale_attributes(env, self.attribute_factors)
        return env

    def get_registered_limit(self, env: Env) -> int | None:
        """Return `env.spec.max_episode_steps` as `gymnasium.make` would set it, or None.

        An unregistered environment has no spec, even under a `TimeLimit`.
        """
        if self.options.get(_LIMIT_OPTION) is not None:
            return self.time_limit
        spec = env.unwrapped.spec  # a wrapper's `spec` would deep-copy the constructor's arguments
        if spec is None or spec.id not in gymnasium.registry:
            return self.time_limit
        limits = iter(get_time_limits(env))
        return self.time_limit or next(limits, spec.max_episode_steps)

    def _construct(self, convert_lists: bool) -> Env:
        """Call the entry point, and apply the wrappers of the registration.

        `gymnasium.make` is not used: its parameter `id` collides with an option of that name, its
        wrappers pass `options` to a `reset` that may not accept them, and it is slow.
        """
        spec, options = self.spec, dict(self.options)
        options.pop("disable_env_checker", None)
        try:
            entry_point = self.load_entry_point()
            has_limit = options.get(_LIMIT_OPTION) not in (None, _NO_LIMIT)
            if not (has_limit and _has_limit_parameter(entry_point)):
                options.pop(_LIMIT_OPTION, None)
            defaults = _copy_option(spec.kwargs, convert_lists=False)
            env = entry_point(**defaults | _copy_option(options, convert_lists))
            if isinstance(env, Ode):  # from a function, whose options may set the state size
                env = env.make()
            if not isinstance(env, gymnasium.Env):
                raise UserError(
                    f"env: {self.name} returned a {type(env).__name__}. It must return a "
                    "gymnasium.Env or the result of mr.ode.",
                    code="not-an-environment",
                )
            env.unwrapped.spec = env.unwrapped.spec or spec
            for wrapper in spec.additional_wrappers:
                env = load_env_creator(wrapper.entry_point)(env=env, **(wrapper.kwargs or {}))
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"The environment {self.name} cannot be created: {describe_exception(error)}",
                code="env-creation-failed",
            ) from error
        return env


def _look_up_spec(reference: str) -> EnvSpec:
    """Return the spec of a Gymnasium id, `module:Name` or `file.py:Name`, importing its module."""
    source, _, name = reference.rpartition(":")
    module = import_source(source) if source else None
    if name not in gymnasium.registry and callable(entry_point := getattr(module, name, None)):
        return EnvSpec(name, entry_point=entry_point)
    with suppress(gymnasium.error.Error):
        spec = gymnasium.spec(name)
        if spec.entry_point is None:
            raise UserError(
                f"{name} is registered only as a VectorEnv. Register it with an `entry_point` "
                "that creates a gymnasium.Env.",
                code="vector-env-only",
            )
        return spec
    hint = format_suggestion(name, [*gymnasium.registry, *dir(module)])
    raise UserError(
        f"{source or 'Gymnasium'} neither defines nor registers {name}.{hint}",
        code="unknown-environment",
    )


def _copy_option(value: Any, convert_lists: bool) -> Any:
    """Copy nested dicts, lists and arrays, so that instances share no mutable option."""
    if isinstance(value, dict):
        return {key: _copy_option(item, convert_lists) for key, item in value.items()}
    if isinstance(value, list):
        with suppress(ValueError):  # the list is ragged
            if convert_lists and np.array(value).dtype.kind in "if":
                return np.array(value, float)
        return [_copy_option(item, convert_lists) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def _has_limit_parameter(entry_point: Any) -> bool:
    with suppress(ValueError):  # an extension type may have no signature
        return _LIMIT_OPTION in get_signature(entry_point).parameters
    return False
