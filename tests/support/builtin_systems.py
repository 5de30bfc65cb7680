"""Ids of the built-in systems, and helpers for their unit and integration tests."""

import gymnasium
import numpy as np

LORENZ, KS = "maxent_robustness/Lorenz-v0", "maxent_robustness/KuramotoSivashinsky-v0"


def step_from_state(env_id, state, action=None, **options):
    """Return the state after one control step. The default action is zero."""
    env = gymnasium.make(env_id, **options).unwrapped
    env.reset(options={"state": state})
    env.step(np.zeros(env.action_space.shape) if action is None else action)
    return env.state


def compute_gaussians(point_count, centres, std=0.4, length=22):
    """Return the profiles of KS actuators or sensors, as (len(centres), point_count)."""
    grid = np.arange(point_count) * length / point_count
    distances = (grid - centres[:, None] + length / 2) % length - length / 2
    return np.exp(-0.5 * (distances / std) ** 2) / (std * np.sqrt(2 * np.pi))


def create_wave(point_count):
    """Return a smooth periodic state for KS."""
    x = 2 * np.pi * np.arange(point_count) / point_count
    return np.cos(x) + np.sin(2 * x + 1)
