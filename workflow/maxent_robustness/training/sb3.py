"""An adapter that runs a Stable-Baselines3 algorithm as a `Learner`."""

import io
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from maxent_robustness.config.schema import EnvironmentConfig, TrainingConfig
from maxent_robustness.controllers.importers.sb3_import import NO_NORMALISATION, import_zip
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.errors import DivergenceError, UserError
from maxent_robustness.numerics.random_streams import sample_first_training_seed
from maxent_robustness.plugins import load_reference
from maxent_robustness.training.learner import Learner


class _MatchNativeLearner(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Presents an environment to Stable-Baselines3 as the native learners see it.

    Actions are flat and in the network's units, and rewards are divided by `reward_scale`. Unless
    `bootstrap_timeouts` is set, a truncation is also reported as a termination.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], bootstrap_timeouts: bool) -> None:
        super().__init__(env)
        self.bootstrap_timeouts, self.reward_scale = bootstrap_timeouts, 1.0
        spaces: Any = self.env.observation_space, self.env.action_space
        scaling = Scaling.from_spaces(*spaces)
        self.scaling = scaling
        # Stable-Baselines3 requires finite bounds and divides by their difference, so infinite
        # bounds are clipped, and a constant action gets [-1, 1].
        has_range = scaling.action_low < scaling.action_high
        bounds = [
            np.where(has_range, (bound - scaling.action_centre) / scaling.action_scale, default)
            for bound, default in ((scaling.action_low, -1), (scaling.action_high, 1))
        ]
        low, high = np.clip(bounds, -1e30, 1e30).astype(np.float32)
        self.action_space = gymnasium.spaces.Box(low.ravel(), high.ravel())

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        scaling = self.scaling
        action = action.reshape(scaling.action_low.shape)
        action = scaling.action_centre + scaling.action_scale * action
        action = np.asarray(np.clip(action, scaling.action_low, scaling.action_high))
        observation, reward, terminated, truncated, info = self.env.step(
            action.astype(self.env.action_space.dtype)
        )
        if not (np.isfinite(float(reward)) and np.isfinite(observation).all()):
            raise DivergenceError("an observation or a reward is not finite")
        terminated = terminated or (truncated and not self.bootstrap_timeouts)
        return observation, float(reward) / self.reward_scale, terminated, truncated, info


class StableBaselinesLearner(Learner):
    """Base class of the adapters for Stable-Baselines3's PPO and SAC.

    Stable-Baselines3 can save its state only as a pickle, which checkpoints do not accept. So the
    adapters define no `state`, and an interrupted run starts from the beginning.

    Parameters
    ----------
    environment, settings, seed
        As for `Learner`.
    base_algorithm : type
        The class to run, unless `settings.learner` names a user's subclass of it.
    normalise_rewards : bool
        Whether `VecNormalize` divides rewards by the running standard deviation of the return.
    policy_kwargs, **algorithm_kwargs
        Passed to the algorithm's constructor, with the settings that PPO and SAC share.
    """

    def __init__(
        self,
        environment: EnvironmentConfig,
        settings: TrainingConfig,
        seed: int,
        base_algorithm: type[PPO | SAC],
        *,
        normalise_rewards: bool,
        policy_kwargs: dict[str, Any],
        **algorithm_kwargs: Any,
    ) -> None:
        super().__init__(environment, settings, seed)
        torch.set_num_threads(1)  # rounding depends on the thread count
        bootstrap_timeouts = bool(settings.bootstrap_timeouts)
        vector_env = DummyVecEnv(
            [lambda: _MatchNativeLearner(self.make_env(), bootstrap_timeouts)]
            * settings.environments
        )
        self.scaling: Scaling = vector_env.get_attr("scaling")[0]
        self.envs = VecNormalize(
            vector_env,
            norm_obs=bool(settings.normalise_observations),
            norm_reward=normalise_rewards,
            gamma=settings.discount,
        )
        algorithm: Any = (
            base_algorithm if settings.learner == "sb3" else load_reference(settings.learner)
        )
        if not (isinstance(algorithm, type) and issubclass(algorithm, base_algorithm)):
            raise UserError(
                f"training.learner: got {settings.learner}. With `algorithm: {settings.algorithm}` "
                f"it must be a subclass of mr.Learner or of stable_baselines3."
                f"{base_algorithm.__name__}.",
                code="invalid-learner-class",
            )
        activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[settings.activation]
        self.model: Any = algorithm(
            "MlpPolicy",
            self.envs,
            batch_size=settings.minibatch_size,
            gamma=settings.discount,
            policy_kwargs={
                "net_arch": list(settings.hidden),
                "activation_fn": activation,
                "optimizer_kwargs": {"eps": settings.adam_epsilon},
                **policy_kwargs,
            },
            seed=seed,
            device="cpu",
            **algorithm_kwargs,
        )
        self.model.set_logger(Logger(None, []))
        self.envs.seed(sample_first_training_seed(seed))

    def train_batch(self, learning_rate: float, logger_keys: Mapping[str, str]) -> dict[str, float]:
        """Collect and learn from one batch, and return its statistics.

        `logger_keys` maps the name of each statistic to its key in Stable-Baselines3's logger.
        """
        self.model.lr_schedule = lambda _: learning_rate
        try:
            self.model.learn(self.settings.batch_size, reset_num_timesteps=False, log_interval=None)
        except ValueError:  # torch's distributions raise this for NaN parameters
            self._check_weights_are_finite()
            raise
        self._check_weights_are_finite()
        logged_values = self.model.logger.name_to_value
        return {name: float(logged_values.get(key, np.nan)) for name, key in logger_keys.items()}

    def _check_weights_are_finite(self) -> None:
        if not all(weights.isfinite().all() for weights in self.model.policy.parameters()):
            raise DivergenceError("a weight is not finite")

    def policy(self) -> Policy:
        """Return the model's policy, converted by the importer that also reads users' zip files."""
        archive, scaling, envs = io.BytesIO(), self.scaling, self.envs
        self.model.save(archive, exclude=["lr_schedule"])
        if envs.norm_obs:
            moments: Any = envs.obs_rms
            scaling = replace(
                scaling,
                observation_mean=moments.mean.copy(),
                observation_std=np.sqrt(moments.var + envs.epsilon),
                observation_clip=envs.clip_obs,
            )
        return replace(import_zip(archive, NO_NORMALISATION), scaling=scaling)

    def close(self) -> None:
        self.envs.close()
