"""What depends on a run's progress: alpha, the learning rate, validations and snapshots."""

from maxent_robustness.config.algorithms import ALGORITHMS
from maxent_robustness.config.schema import TrainingConfig
from maxent_robustness.training.learner import Alpha


def compute_scheduled_values(settings: TrainingConfig, step: int) -> tuple[Alpha, float]:
    """Return alpha and the learning rate for the batch that starts at environment step `step`.

    The schedules start after SAC's warm-up.
    """
    warm_up_steps = ALGORITHMS[settings.algorithm].count_warm_up_steps(settings)
    progress = max(step - warm_up_steps, 0) / (settings.steps - warm_up_steps)
    alpha, learning_rate = settings.alpha, settings.learning_rate
    if settings.alpha_schedule == "linear":
        alpha *= max(0.0, 1 - progress / settings.alpha_decay_fraction)
    if settings.learning_rate_schedule == "linear":
        learning_rate *= 1 - progress
    return alpha, learning_rate


def select_validation_batches(settings: TrainingConfig, batch_count: int) -> set[int]:
    """Return the indices of the batches after which the policy is validated.

    These are the first, the last, and each that reaches a multiple of `validation_interval`.
    """
    interval = max(settings.validation_interval, settings.batch_size)
    steps = range(interval, batch_count * settings.batch_size, interval)
    return {0, batch_count - 1} | {(step - 1) // settings.batch_size for step in steps}


def select_snapshot_batches(validation_batches: set[int], max_count: int) -> set[int]:
    """Return up to `max_count` evenly spaced elements of `validation_batches`, up to the last."""
    indices = sorted(validation_batches)
    return {indices[(len(indices) - 1) * part // max_count] for part in range(1, max_count + 1)}
