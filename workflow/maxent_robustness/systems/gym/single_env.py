"""A vector environment of size one, presented as a plain Gymnasium environment."""

from typing import Any

import gymnasium

from maxent_robustness.numerics.seeds import TRAINING_SEED_OFFSET
from maxent_robustness.systems.gym.vector_env import GymVectorEnv


class SingleEnv(gymnasium.Env[Any, Any]):
    """One isolated environment. `reset` without a seed derives one from the last seed passed."""

    def __init__(self, envs: GymVectorEnv) -> None:
        self.envs = envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(TRAINING_SEED_OFFSET, 2 * TRAINING_SEED_OFFSET))
        observations, _ = self.envs.reset(seed=[seed])
        return observations[0].copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, _ = self.envs.step(action[None])
        return observations[0].copy(), rewards.item(), terminated.item(), truncated.item(), {}

    def close(self) -> None:
        self.envs.close()
