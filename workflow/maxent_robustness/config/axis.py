"""Resolve a system's axis: `alphas`, a `sweep` of one setting, or named `treatments`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

from maxent_robustness.config.algorithms import ALGORITHMS, STANDARD_DEFAULTS
from maxent_robustness.config.fields import AUTO
from maxent_robustness.config.schema import (
    AXES,
    BASELINES,
    Sweep,
    SystemConfig,
    TrainingConfig,
    Treatment,
    is_external_treatment,
)
from maxent_robustness.config.training import (
    apply_training_defaults,
    check_exclusive_keys,
    resolve_training,
)
from maxent_robustness.config.validation import format_suggestion, validate_section
from maxent_robustness.errors import UserError

type OverrideResolver = Callable[[Mapping[str, Any], str], dict[str, Any]]
"""`_resolve_overrides` for one system. It takes the overrides and their key path."""

_REQUIRED_TREATMENT_KEYS = {
    "normalisation": "path",
    "options": "controller",
    "depends_on": "controller",
}


def drop_replaced_axis(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` without its axis, if `overrides` set another key of `AXES`."""
    kept_axes = {key for key in AXES if overrides.get(key) is not None} or AXES
    return {key: value for key, value in base.items() if key not in AXES or key in kept_axes}


def resolve_axis(system: SystemConfig, prefix: str, training_path: str) -> SystemConfig:
    """Return `system` with its axis and its shared `training` resolved and checked.

    Error messages put `prefix` before an axis key, and name `training` by `training_path`.
    """
    if system.sweep and system.treatments:
        raise UserError(
            f"{prefix}sweep: cannot be combined with `treatments`. Remove one of them.",
            code="conflicting-settings",
        )
    shared = system.training
    resolve_overrides = partial(_resolve_overrides, system.env, shared, training_path)
    if system.treatments and not system.policies:
        system = replace(
            system,
            treatments=_resolve_treatments(system, resolve_overrides, prefix),
            training=apply_training_defaults(system.env, shared),
        )
        algorithm_names = {training.algorithm for training in system.trainings.values()}
        check_exclusive_keys(shared, algorithm_names or ALGORITHMS, training_path)
        return system
    swept_key = system.sweep.setting.removeprefix("training.") if system.sweep else "alpha"
    if swept_key == "alpha" and not system.policies:
        if shared.alpha:
            raise UserError(
                f"{prefix}training.alpha: this study sweeps alpha. List its values under `alphas`, "
                f"or set `treatments: [{{name: mine, alpha: {shared.alpha}}}]`.",
                code="conflicting-settings",
            )
        shared = replace(shared, alpha=0.0)
    system = replace(system, training=resolve_training(system.env, shared, training_path))
    if system.policies or not system.sweep:
        return replace(system, sweep=None, treatments=())
    sweep = _resolve_sweep(system.sweep, resolve_overrides, f"{prefix}sweep")
    if sweep.setting != "alpha":
        return replace(system, sweep=sweep)
    return replace(system, sweep=None, alphas=tuple(sorted(sweep.values)))


def _resolve_overrides(
    env: str, shared: TrainingConfig, shared_path: str, overrides: Mapping[str, Any], key_path: str
) -> dict[str, Any]:
    """Return the validated `overrides`, and every other setting whose default they change."""
    key_path = key_path if overrides else shared_path
    values = asdict(resolve_training(env, _apply_overrides(shared, overrides, key_path), key_path))
    shared_values = asdict(apply_training_defaults(env, shared))
    return {
        key: values[key]
        for key in sorted(values)
        if key in overrides or values[key] != shared_values[key]
    }


def _apply_overrides(
    shared: TrainingConfig, overrides: Mapping[str, Any], key_path: str
) -> TrainingConfig:
    """Return a treatment's settings. It inherits no shared key that applies only to others."""
    training = validate_section(TrainingConfig, {**asdict(shared), **overrides}, key_path)
    inapplicable_keys = {
        key
        for name, algorithm in ALGORITHMS.items()
        if name != training.algorithm
        for key in algorithm.exclusive_keys
    }
    if overrides.get("alpha", AUTO) != AUTO:
        inapplicable_keys.add("target_entropy")
    defaults = {key: getattr(TrainingConfig, key) for key in inapplicable_keys - overrides.keys()}
    return replace(training, **defaults)


def _resolve_sweep(sweep: Sweep, resolve_overrides: OverrideResolver, key_path: str) -> Sweep:
    """Return the sweep with validated, distinct values. Infinity labels the value None."""
    setting = sweep.setting.removeprefix("training.")
    if setting not in (numeric_keys := _list_numeric_keys()):
        raise UserError(
            f"{key_path}.setting: {setting} is not a numeric key of `training`."
            f"{format_suggestion(setting, numeric_keys)} To vary other keys, use `treatments`.",
            code="invalid-value",
        )
    values = [
        resolve_overrides({setting: value}, f"{key_path}.values[{index}]")[setting]
        for index, value in enumerate(sweep.values)
    ]
    if any(isinstance(value, str) for value in values):
        raise UserError(
            f"{key_path}.values: should be numbers (got {values!r:.60}).", code="invalid-value"
        )
    labels = (math.inf if value is None else value for value in values)
    return Sweep(setting, tuple(dict.fromkeys(labels)))


def _list_numeric_keys() -> list[str]:
    defaults = {key.name: key.default for key in fields(TrainingConfig)}
    defaults |= STANDARD_DEFAULTS | ALGORITHMS[TrainingConfig.algorithm].defaults
    keys = [key for key, default in defaults.items() if type(default) in (int, float)]
    # The defaults of these are "auto" or None.
    return [*keys, "validation_discount", "max_norm_product", "target_entropy", "runaway_factor"]


def _resolve_treatments(
    system: SystemConfig, resolve_overrides: OverrideResolver, prefix: str
) -> tuple[dict[str, Any], ...]:
    resolved: dict[str, dict[str, Any]] = {}
    for index, entry in enumerate(system.treatments):
        key_path = f"{prefix}treatments[{index}]"
        if not isinstance(entry, Mapping):
            raise UserError(
                f"{key_path}: should be a mapping, as in {{name: wide, hidden: [256]}} "
                f"(got {entry!r:.60}).",
                code="invalid-value",
            )
        values = {key.name: entry[key.name] for key in fields(Treatment) if key.name in entry}
        treatment = validate_section(Treatment, values, key_path)
        overrides = {key: value for key, value in entry.items() if key not in values}
        if treatment.name in resolved:
            raise UserError(
                f"{key_path}.name: {treatment.name} is repeated. Rename one entry.",
                code="duplicate-name",
            )
        if treatment.name in BASELINES:
            raise UserError(
                f"{key_path}.name: {treatment.name} is the name of a baseline. Choose another.",
                code="reserved-name",
            )
        if system_keys := overrides.keys() & {key.name for key in fields(SystemConfig)}:
            raise UserError(
                f"{key_path}.{min(system_keys)}: a treatment takes only the keys of `training`. "
                "To vary this key, add another entry to `systems`.",
                code="unknown-key",
            )
        settings = {key: value for key, value in asdict(treatment).items() if value}
        _check_treatment_keys(settings, overrides, key_path)
        if not is_external_treatment(settings):
            settings |= resolve_overrides(overrides, key_path)
        resolved[treatment.name] = settings
    return tuple(resolved.values())


def _check_treatment_keys(
    settings: Mapping[str, Any], overrides: Mapping[str, Any], key_path: str
) -> None:
    """Check the keys of `Treatment` in `settings` against each other and against `overrides`."""
    if is_external_treatment(settings) and overrides:
        raise UserError(
            f"{key_path}.{min(overrides)}: a treatment with a `path` or a `controller` is not "
            "trained, so it takes no key of `training`.",
            code="conflicting-settings",
        )
    if "path" in settings and "controller" in settings:
        raise UserError(
            f"{key_path}: set either `path` or `controller`, not both.", code="conflicting-settings"
        )
    for key, required_key in _REQUIRED_TREATMENT_KEYS.items():
        if key in settings and required_key not in settings:
            raise UserError(
                f"{key_path}.{key}: applies only to a treatment with a `{required_key}`.",
                code="unsupported-setting",
            )
    if "controller" in settings and ":" not in settings["controller"]:
        raise UserError(
            f"{key_path}.controller: should be file.py:Name (got {settings['controller']!r:.60}). "
            "For a policy's file, use `path`.",
            code="invalid-value",
        )
