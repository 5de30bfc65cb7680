"""Access to Gymnasium's wrapper chain, and the only use of its private interfaces.

tests/unit/systems/test_gymnasium_adapter.py checks these functions against the installed release.
"""

import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

Env = gymnasium.Env[Any, Any]


def iter_layers(env: Env) -> Iterator[Env]:
    """Yield the wrappers of `env`, outermost first, and then the unwrapped environment."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def get_time_limits(env: Env) -> list[int]:
    """Return the limit of each `TimeLimit` wrapper of `env`, outermost first."""
    return [layer._max_episode_steps for layer in iter_layers(env) if isinstance(layer, TimeLimit)]


def disable_time_limits(env: Env) -> None:
    """Prevent every `TimeLimit` wrapper of `env` from truncating an episode."""
    for layer in iter_layers(env):
        if isinstance(layer, TimeLimit):
            layer._max_episode_steps = sys.maxsize


def add_env_info(
    envs: VectorEnv[Any, Any, Any],
    batch_info: dict[str, Any],
    env_info: dict[str, Any],
    env_index: int,
) -> dict[str, Any]:
    """Add one environment's `env_info` to `batch_info`, in Gymnasium's format, and return that."""
    return envs._add_info(batch_info, env_info, env_index)
