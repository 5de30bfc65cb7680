"""Resolve and check the section `training`. Each algorithm adds its own checks."""

from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

from maxent_robustness.config.algorithms import ALGORITHMS, STANDARD_DEFAULTS
from maxent_robustness.config.disturbances import SENSOR_NOISE, resolve_list
from maxent_robustness.config.fields import AUTO, replace_auto
from maxent_robustness.config.limits import MAX_ARRAY_VALUES, check_limit, count_history_filters
from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.config.schema import AIDS_OFF, REMEDIES, TrainingConfig
from maxent_robustness.errors import UserError

_MAX_VALIDATIONS = 100_000


def apply_training_defaults(env: str, training: TrainingConfig) -> TrainingConfig:
    """Replace each "auto" by the default of the algorithm, or else by that of the system `env`.

    With `adapt_to_system`, the `measured_keys` stay "auto" for `training.aids.resolve_aids`.
    """
    profile, algorithm = get_system_profile(env), ALGORITHMS[training.algorithm]
    learner = training.learner if ":" in training.learner else training.learner.lower()
    adapts = profile.conventions.adapts_training and learner == "native"
    training = replace_auto(training, adapt_to_system=adapts)
    defaults = {
        **STANDARD_DEFAULTS,
        "normalise_observations": profile.conventions.normalises or training.history > 1,
        "asymmetric_critic": learner == "native" and _hides_state(training),
        "normalise_rewards": profile.conventions.normalises,
        "bootstrap_timeouts": profile.conventions.bootstraps,
        "validation_discount": profile.conventions.validation_discount,
        **algorithm.defaults,
        **(algorithm.published_study_defaults if profile.has_published_study else {}),
    }
    if training.adapt_to_system:
        defaults |= dict.fromkeys(algorithm.measured_keys, AUTO)
    return replace(
        replace_auto(training, **defaults),
        alpha=algorithm.defaults["alpha"] if training.alpha is None else training.alpha,
        learner=learner,
    )


def _hides_state(training: TrainingConfig) -> bool:
    """Return whether a critic would lack more than white noise hides, with the actor's inputs."""
    is_plain_noise = all(
        entry.kind == SENSOR_NOISE and not isinstance(entry.level, tuple)
        for entry in training.disturbances
    )
    return training.history > 1 or bool(training.action_change_penalty) or not is_plain_noise


def resolve_training(env: str, training: TrainingConfig, key_path: str) -> TrainingConfig:
    """Return `training` with its defaults, or raise a UserError for a key below `key_path`."""
    disturbances = resolve_list(training.disturbances, f"{key_path}.disturbances")
    training = apply_training_defaults(env, replace(training, disturbances=disturbances))
    check_exclusive_keys(training, {training.algorithm}, key_path)
    _check_consistency(training, key_path)
    ALGORITHMS[training.algorithm].check_settings(training, key_path)
    _check_sizes(training, key_path)
    return training


def check_exclusive_keys(
    training: TrainingConfig, algorithm_names: Collection[str], key_path: str
) -> None:
    """Raise a UserError if a key is set that none of the named algorithms reads."""
    for owner in ALGORITHMS.keys() - algorithm_names:
        for key in ALGORITHMS[owner].exclusive_keys:
            default = getattr(TrainingConfig, key)
            if (value := getattr(training, key)) not in (default, STANDARD_DEFAULTS.get(key)):
                raise UserError(
                    f"{key_path}.{key}: belongs to `algorithm: {owner}`, but the algorithm is "
                    f"{min(algorithm_names)} (got {value}). Remove it, or change `algorithm`.",
                    code="unsupported-setting",
                )


def check_training_spaces(
    training: TrainingConfig, component_count: int, action_count: int, has_bounded_actions: bool
) -> None:
    """Raise a UserError if `training` cannot train on a system with these spaces.

    `component_count` is the size of an observation plus that of an action.
    """
    algorithm = ALGORITHMS[training.algorithm]
    input_count = component_count * count_history_filters(training.history)
    algorithm.check_spaces(training, input_count, action_count, has_bounded_actions)


def _check_consistency(training: TrainingConfig, key_path: str) -> None:
    algorithm = ALGORITHMS[training.algorithm]
    if training.learner not in algorithm.learners and ":" not in training.learner:
        raise UserError(
            f"{key_path}.learner: should be {', '.join(algorithm.learners)} or file.py:Class "
            f"(got {training.learner!r}).",
            code="invalid-value",
        )
    for key in (*REMEDIES, "history", "asymmetric_critic", "adapt_to_system", *AIDS_OFF):
        value = getattr(training, key)
        is_set = value > 1 if key == "history" else value
        if is_set and training.learner != "native":
            shown = f"{len(value)} entries" if isinstance(value, tuple) else value
            raise UserError(
                f"{key_path}.{key}: only the native learner supports it, but the learner is "
                f"{training.learner} (got {shown}). Remove it, or set `learner: native`.",
                code="unsupported-setting",
            )
    if training.weight_decay * training.learning_rate >= 1:
        raise UserError(
            f"{key_path}.weight_decay: its product with `learning_rate` should be below 1 "
            f"(got {training.weight_decay:g} x {training.learning_rate:g}).",
            code="conflicting-settings",
        )
    if training.alpha == AUTO and not algorithm.can_tune_alpha:
        names = " or ".join(name for name, other in ALGORITHMS.items() if other.can_tune_alpha)
        raise UserError(
            f"{key_path}.alpha: only `algorithm: {names}` supports auto, but the algorithm is "
            f"{training.algorithm}. Set `alpha` to a number.",
            code="unsupported-setting",
        )


def _check_sizes(training: TrainingConfig, key_path: str) -> None:
    check_limit(
        f"{key_path}.environments x rollout_steps x epochs",
        "samples",
        training.batch_size * training.epochs,
        MAX_ARRAY_VALUES,
    )
    weight_count = sum(inputs * outputs for inputs, outputs in pairwise(training.hidden))
    check_limit(
        f"{key_path}.hidden x snapshots",
        "stored weights",
        weight_count * (training.snapshots + 8),
        MAX_ARRAY_VALUES,
    )
    check_limit(
        f"{key_path}.steps / validation_interval",
        "validations",
        training.steps // max(training.validation_interval, training.batch_size),
        _MAX_VALIDATIONS,
    )
