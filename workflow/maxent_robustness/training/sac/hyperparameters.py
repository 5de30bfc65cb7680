"""Values that SAC derives from its settings, for the native and Stable-Baselines3 learners.

`alpha` is in the environment's units of reward. The networks see both the rewards and alpha
divided by the reward scale, which does not change the optimal policy.
"""

import math

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.fields import AUTO
from maxent_robustness.config.schema import TrainingConfig

INITIAL_ALPHA = 0.1
"""The initial value of a tuned alpha, in units of the scaled reward."""

_MIN_REWARD_SCALE = 1e-30
_MAX_SCALED_REWARD = 100


def compute_initial_reward_scale(settings: TrainingConfig, mean_square_reward: float) -> float:
    """Return the root mean square of the warm-up's rewards.

    The scale is 1 if that is almost 0, or if `normalise_rewards` is off.
    """
    rms_reward = math.sqrt(mean_square_reward)
    return rms_reward if settings.normalise_rewards and rms_reward > _MIN_REWARD_SCALE else 1.0


def update_reward_scale(settings: TrainingConfig, scale: float, rewards: Float64Array) -> float:
    """Return `scale`, increased if a scaled reward would exceed `_MAX_SCALED_REWARD` in magnitude.

    A goal that the warm-up never reached can give rewards that are orders of magnitude larger.
    """
    min_scale = float(abs(rewards).max()) / _MAX_SCALED_REWARD
    return 2 * min_scale if settings.normalise_rewards and min_scale > scale else scale


def get_target_entropy(settings: TrainingConfig, action_size: int) -> float:
    """Return `settings.target_entropy`, where `auto` means minus the number of actions."""
    return float(-action_size if settings.target_entropy == AUTO else settings.target_entropy)


def get_replay_capacity(settings: TrainingConfig) -> int:
    """Return `settings.replay_size`, limited to the transitions that the run can collect."""
    return min(settings.replay_size, settings.steps + settings.batch_size)


def count_updates(settings: TrainingConfig, batch_index: int) -> int:
    """Return the number of gradient updates after batch `batch_index`.

    The warm-up has none. Fractions of an update carry over to the next batch.
    """
    trained_batches = batch_index - settings.warm_up_batches
    updates_per_batch = settings.updates_per_step * settings.batch_size
    if trained_batches < 0:
        return 0
    return int((trained_batches + 1) * updates_per_batch) - int(trained_batches * updates_per_batch)
