"""Stable-Baselines3's SAC as a learner, with the native one's reward scale and update counts."""

import numpy as np
import torch
from stable_baselines3 import SAC

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.algorithms import ALGORITHMS
from maxent_robustness.config.fields import AUTO
from maxent_robustness.config.schema import EnvironmentConfig, TrainingConfig
from maxent_robustness.training.learner import Alpha
from maxent_robustness.training.sac import hyperparameters
from maxent_robustness.training.sac.learner import CURVES
from maxent_robustness.training.sb3 import StableBaselinesLearner

_LOGGER_KEYS = {
    "policy_loss": "train/actor_loss",
    "value_loss": "train/critic_loss",
    "alpha_applied": "train/ent_coef",
}


class StableBaselinesSAC(StableBaselinesLearner):
    """The learner for `algorithm: sac` with `learner: sb3`. It ignores `threads` and `noise`."""

    curves = CURVES

    def __init__(
        self,
        environment: EnvironmentConfig,
        settings: TrainingConfig,
        seed: int,
        threads: int = 1,
        noise: Float64Array | float = 0.0,
    ) -> None:
        super().__init__(
            environment,
            settings,
            seed,
            SAC,
            normalise_rewards=False,
            policy_kwargs={},
            buffer_size=hyperparameters.get_replay_capacity(settings),
            learning_starts=ALGORITHMS[settings.algorithm].count_warm_up_steps(settings),
            train_freq=settings.rollout_steps,
            tau=settings.target_smoothing,
            ent_coef=f"auto_{hyperparameters.INITIAL_ALPHA}" if settings.alpha == AUTO else 0.0,
            target_entropy=settings.target_entropy,
        )
        self.model.actor.log_std.bias.data += settings.initial_log_std
        self.reward_scale = 1.0

    def iterate(self, index: int, alpha: Alpha, learning_rate: float) -> dict[str, float]:
        settings, model, replay = self.settings, self.model, self.model.replay_buffer
        if index == settings.warm_up_batches:
            rewards = replay.rewards[: replay.size()].astype(float)
            self.reward_scale = hyperparameters.compute_initial_reward_scale(
                settings, np.mean(rewards**2)
            )
            replay.rewards /= self.reward_scale
            self.envs.set_attr("reward_scale", self.reward_scale)
        if alpha != AUTO:
            model.ent_coef_tensor = torch.tensor(float(alpha) / self.reward_scale)
        model.gradient_steps = hyperparameters.count_updates(settings, index)
        statistics = self.train_batch(learning_rate, _LOGGER_KEYS)
        statistics["alpha_applied"] *= self.reward_scale
        return {
            **statistics,
            **self._compute_action_statistics(),
            "reward_scale": self.reward_scale,
        }

    @torch.no_grad()
    def _compute_action_statistics(self) -> dict[str, float]:
        """Return `entropy` and `action_std` on a minibatch. Stable-Baselines3 logs neither."""
        actor = self.model.actor
        minibatch = self.model.replay_buffer.sample(self.settings.minibatch_size, self.envs)
        observations = minibatch.observations
        log_std = (
            actor.get_action_dist_params(observations)[1].mean()
            + np.log(self.scaling.action_scale).mean()
        )
        return {
            "entropy": -float(actor.action_log_prob(observations)[1].mean()),
            "action_std": float(log_std.exp()),
        }
