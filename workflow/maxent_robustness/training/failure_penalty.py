"""A penalty for failed training episodes, so that a policy cannot lower its cost by failing."""

import math
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.simulation.termination import get_termination_rule
from maxent_robustness.systems.termination import Outcomes, sum_discounts


class FailurePenalty:
    """Tracks the current episode of `env_count` environments, and penalises those that fail.

    Attributes
    ----------
    costs, lengths : array of shape (env_count,)
        Undiscounted cost and step count of each environment's current episode.
    max_lengths : array of shape (env_count,)
        Step count of each environment's longest finished episode.
    totals : array of shape (3, env_count)
        The buffer that a checkpoint stores. The three arrays above are views of its rows.
    """

    def __init__(self, environment: EnvironmentConfig, discount: float, env_count: int) -> None:
        self._environment, self._discount = environment, discount
        self.totals = np.zeros((3, env_count))
        self.costs, self.lengths, self.max_lengths = self.totals

    def reset_episodes(self) -> None:
        """Start a new episode in every environment. `max_lengths` is kept."""
        self.costs[:] = self.lengths[:] = 0

    def apply(self, rewards: Float64Array, ended: BoolArray, terminated: BoolArray) -> None:
        """Subtract each failed episode's penalty from its last reward, in place.

        All arguments have the shape (steps, environments), and continue those of the previous
        call. `ended` marks the last step of every episode, and `terminated` the ends that are
        not truncations.
        """
        cumulative_costs = -rewards.cumsum(axis=0)
        terminations = []
        for step, env_index in np.argwhere(ended).tolist():
            length = self.lengths[env_index] + step + 1
            if terminated[step, env_index]:
                cost = self.costs[env_index] + cumulative_costs[step, env_index]
                terminations.append((step, env_index, cost, length))
            self.max_lengths[env_index] = max(self.max_lengths[env_index], length)
            # The negative offsets cancel the steps of this batch that precede the next episode.
            self.costs[env_index] = -cumulative_costs[step, env_index]
            self.lengths[env_index] = -step - 1
        self.costs += cumulative_costs[-1]
        self.lengths += len(rewards)
        if terminations:
            steps, env_indices, episode_costs, episode_lengths = map(
                np.array, zip(*terminations, strict=True)
            )
            index = steps, env_indices
            outcomes = Outcomes(episode_costs, -rewards[index], episode_lengths, terminated[index])
            rewards[index] -= self._compute_penalties(outcomes)

    def _compute_penalties(self, outcomes: Outcomes) -> Float64Array:
        """Return the discounted cost of the steps that each episode skipped, or 0 for a success.

        The critic can bootstrap past the time limit, so a failure skips infinitely many steps.
        With a discount of 1 that sum diverges, and the horizon is used instead.
        """
        observed_lengths = [self.lengths, self.max_lengths]
        rule = get_termination_rule(self._environment).update_horizon(observed_lengths)
        step_count = rule.horizon if self._discount == 1 else math.inf
        return rule.compute_charge(outcomes, sum_discounts(self._discount, step_count))


class PenalizeFailure(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Applies `FailurePenalty` to one Gymnasium environment, for learners that step their own."""

    def __init__(
        self, env: gymnasium.Env[Any, Any], environment: EnvironmentConfig, discount: float
    ) -> None:
        super().__init__(env)
        self._penalty = FailurePenalty(environment, discount, 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._penalty.reset_episodes()
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        rewards = np.full((1, 1), reward, float)
        ended, is_early = terminated or truncated, terminated and not truncated
        self._penalty.apply(rewards, np.full((1, 1), ended), np.full((1, 1), is_early))
        return observation, rewards.item(), terminated, truncated, info
