"""Entries of `systems` with `overridable: true`, whose settings yield to those of the top level.

Any other entry's settings take precedence over the top level. The entries of the bundled
config.yaml are overridable, so that `training: {steps: 1000}` in an overlay has an effect.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from maxent_robustness.config.schema import AXES, SharedConfig, is_external_treatment
from maxent_robustness.errors import UserError

OVERRIDABLE = "overridable"
_SECTIONS = "training", "evaluation", "measures", "resources"


def drop_overridden_settings(entry: Any, top_level: Mapping[str, Any]) -> Any:
    """Return an overridable `entry` without the keys of its sections that `top_level` sets.

    Any other value is returned unchanged. Neither argument has been validated.
    """
    if not isinstance(entry, Mapping) or entry.get(OVERRIDABLE) is not True:
        return entry
    result = dict(entry)
    for section in _SECTIONS:
        settings, overrides = entry.get(section), top_level.get(section)
        if isinstance(settings, Mapping) and isinstance(overrides, Mapping):
            result[section] = {key: settings[key] for key in settings if key not in overrides}
    return result


def resolve_overridable(
    entry: Mapping[str, Any], shared: Mapping[str, Any], key_path: str
) -> dict[str, Any]:
    """Return `entry` without the key `overridable`, and without the settings that yield.

    These are the keys that differ from their defaults in `shared`, the validated top level.
    """
    is_overridable = entry.get(OVERRIDABLE, False)
    if not isinstance(is_overridable, bool):
        raise UserError(
            f"{key_path or 'system'}.{OVERRIDABLE}: should be true or false "
            f"(got {is_overridable!r:.60}).",
            code="invalid-value",
        )
    result = dict(entry)
    if is_overridable:
        changed = _select_changed_settings(shared)
        result = _restrict_training(drop_overridden_settings(entry, changed), entry, shared)
    result.pop(OVERRIDABLE, None)
    return result


def _select_changed_settings(shared: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    defaults = asdict(SharedConfig())
    return {
        section: {key: value for key, value in values.items() if value != defaults[section][key]}
        for section in _SECTIONS
        if (values := shared.get(section))
    }


def _restrict_training(
    entry: dict[str, Any], original: Mapping[str, Any], shared: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `entry` with its `training` applied only to the algorithm that it was written for.

    `original` is the entry before any of its settings were dropped. If treatments use several
    algorithms, the settings move into those treatments that use the entry's algorithm.
    """
    if not isinstance(training := entry.get("training"), Mapping):
        return entry
    entry_algorithm = _get_algorithm(original["training"], SharedConfig.training.algorithm)
    changed_training = _select_changed_settings(shared).get("training", {})
    base_algorithm = _get_algorithm(changed_training, entry_algorithm)
    treatments = (entry if entry.keys() & set(AXES) else shared).get("treatments")
    treatments = treatments if isinstance(treatments, list | tuple) else ()
    algorithms = [
        _get_algorithm(treatment, base_algorithm)
        if isinstance(treatment, Mapping) and not is_external_treatment(treatment)
        else None
        for treatment in treatments
    ]
    if {base_algorithm, *algorithms} <= {entry_algorithm, None}:
        return entry
    result = {key: value for key, value in entry.items() if key != "training"}
    if base_algorithm == entry_algorithm:
        result["training"] = {"algorithm": entry_algorithm}
    if entry_algorithm in algorithms:
        result["treatments"] = [
            {**training, **treatment} if algorithm == entry_algorithm else treatment
            for treatment, algorithm in zip(treatments, algorithms, strict=True)
        ]
    return result


def _get_algorithm(settings: Mapping[str, Any], default: str) -> str:
    return str(settings.get("algorithm", default)).lower()
