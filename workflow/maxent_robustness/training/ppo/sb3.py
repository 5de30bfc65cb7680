"""Stable-Baselines3's PPO as a learner."""

import numpy as np
from stable_baselines3 import PPO

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.schema import EnvironmentConfig, TrainingConfig
from maxent_robustness.training.learner import Alpha
from maxent_robustness.training.ppo.learner import CURVES
from maxent_robustness.training.sb3 import StableBaselinesLearner

_LOGGER_KEYS = {
    "policy_loss": "train/policy_gradient_loss",
    "value_loss": "train/value_loss",
    "approximate_kl": "train/approx_kl",
    "clip_fraction": "train/clip_fraction",
}


class StableBaselinesPPO(StableBaselinesLearner):
    """The learner for `algorithm: ppo` with `learner: sb3`. It ignores `threads` and `noise`."""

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
            PPO,
            normalise_rewards=bool(settings.normalise_rewards),
            policy_kwargs={"log_std_init": settings.initial_log_std},
            n_steps=settings.rollout_steps,
            n_epochs=settings.epochs,
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_range,
            vf_coef=settings.value_coefficient,
            max_grad_norm=settings.max_gradient_norm,
        )

    def iterate(self, index: int, alpha: Alpha, learning_rate: float) -> dict[str, float]:
        envs = self.envs
        self.model.ent_coef = alpha
        statistics = self.train_batch(learning_rate, _LOGGER_KEYS)
        reward_scale = np.sqrt(envs.ret_rms.var + envs.epsilon) if envs.norm_reward else 1.0
        advantage_std = float(self.model.rollout_buffer.advantages.std() * reward_scale)
        return {**statistics, "advantage_std": advantage_std}
