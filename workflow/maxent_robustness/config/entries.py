"""Resolve a system that the Python API receives: an entry of `systems`, an env or its factory."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import gymnasium

from maxent_robustness.config.resolver import resolve_system
from maxent_robustness.config.schema import EnvironmentConfig, SystemConfig
from maxent_robustness.errors import UserError

SystemLike = str | Mapping[str, Any] | gymnasium.Env[Any, Any] | Callable[..., Any]


def resolve_system_like(
    entry: SystemLike,
    section: str = "evaluation",
    settings: Mapping[str, Any] | None = None,
    **overrides: Any,
) -> tuple[SystemConfig, EnvironmentConfig]:
    """Return the resolved system, and its environment settings with any Python object in them.

    `settings` are merged into the entry's `section`, and `overrides` replace its top-level keys.
    The entry's own `sweep` and `treatments` are ignored.
    """
    values: dict[str, Any] = dict(entry) if isinstance(entry, Mapping) else {"env": entry}
    env_object = values.get("env")
    if isinstance(env_object, gymnasium.Env):
        values["env"] = f"python:{type(env_object.unwrapped).__name__}"
        if unusable_keys := (values.get("options") or {}).keys() - {"max_episode_steps"}:
            raise UserError(
                f"options.{min(unusable_keys)}: an existing environment takes only the option "
                "max_episode_steps. For others, pass its class or a function that creates it.",
                code="unsupported-setting",
            )
    elif callable(env_object):
        values["env"] = f"python:{getattr(env_object, '__name__', type(env_object).__name__)}"
    elif hasattr(env_object, "step"):
        raise UserError(
            f"env: a {type(env_object).__name__} is not a gymnasium.Env. "
            "Pass a single environment.",
            code="invalid-value",
        )
    else:
        env_object = None
    values[section] = {**(values.get(section) or {}), **(settings or {})}
    system = resolve_system({**values, "sweep": None, "treatments": (), **overrides}, {})
    return system, replace(system.environment, given=env_object)
