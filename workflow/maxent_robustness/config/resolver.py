"""Resolve a parsed config into a study in which every system has every setting."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any, cast

import gymnasium

from maxent_robustness.config.axis import drop_replaced_axis, resolve_axis
from maxent_robustness.config.evaluation import resolve_evaluation, resolve_list_units
from maxent_robustness.config.fields import Real
from maxent_robustness.config.limits import MAX_ARRAY_VALUES, MAX_JOBS, check_limit
from maxent_robustness.config.loader import merge_values
from maxent_robustness.config.overridable import resolve_overridable
from maxent_robustness.config.references import list_extra_measures, make_slug
from maxent_robustness.config.registry import (
    ControlOptions,
    get_system_profile,
    list_system_profiles,
    resolve_env_alias,
)
from maxent_robustness.config.schema import AXES, Config, SharedConfig, StudyConfig, SystemConfig
from maxent_robustness.config.validation import format_suggestion, validate_section
from maxent_robustness.config.writer import to_plain_values
from maxent_robustness.errors import UserError

_SECTIONS = ("training", "evaluation", "measures", "resources", "options", "treatments")
_RESERVED_STUDY_NAMES = ("runs", "systems", "settings", "reference", "readme.md")
"""The entries of results/ that have another use, in lower case."""


def resolve_study(values: Mapping[str, Any]) -> StudyConfig:
    """Validate the merged `values` of a config, and resolve each of its systems."""
    config = validate_section(Config, _drop_empty_sections(values))
    if config.name.lower() in _RESERVED_STUDY_NAMES or config.name.endswith(".tar.gz"):
        raise UserError(
            f"name: results/{config.name} is reserved. Choose a name that does not end in .tar.gz "
            f"and is none of {', '.join(_RESERVED_STUDY_NAMES)}.",
            code="reserved-name",
        )
    config_values = asdict(config)
    shared = {field.name: config_values[field.name] for field in fields(SharedConfig)}
    systems: dict[str, SystemConfig] = {}
    for index, entry in enumerate(config.systems):
        system = resolve_system(entry, shared, f"systems[{index}]")
        if system.name.lower() in systems:
            raise UserError(
                f"systems[{index}].name: {system.name} is repeated. Rename one entry.",
                code="duplicate-name",
            )
        systems[system.name.lower()] = system
    # Each policy has a job per level and per extra measure, one to train and one to measure it.
    job_count = sum(
        _count_policies(system) * (system.evaluation.level_count + len(system.measures.extra) + 2)
        for system in systems.values()
    )
    check_limit("systems x treatments x seeds x evaluation.noise", "jobs", job_count, MAX_JOBS)
    return StudyConfig(config.name, tuple(systems.values()))


def resolve_system(entry: Any, shared: Mapping[str, Any], key_path: str = "") -> SystemConfig:
    """Resolve one `entry` of `systems`, merged over the `shared` settings of the top level.

    `key_path` is the entry's location in error messages, such as "systems[0]".
    """
    entry = {"env": entry} if isinstance(entry, str) else entry
    if not isinstance(entry, Mapping):
        raise UserError(
            f"{key_path or 'system'}: should be a name or a mapping (got {entry!r:.60}).",
            code="invalid-value",
        )
    entry = resolve_overridable(_drop_empty_sections(entry), shared, key_path)
    values = merge_values(drop_replaced_axis(shared, entry), entry)
    system = validate_section(SystemConfig, _expand_shorthands(values), key_path)
    prefix = f"{key_path}." if key_path else ""
    _check_env(system.env, prefix)
    if system.policies and system.evaluation.policy == "last":
        raise UserError(
            f"{prefix}evaluation.policy: last does not apply to the files under `policies`. List "
            "the last.nc files there, and set `evaluation: {policy: best}` for this system.",
            code="conflicting-settings",
        )
    system = replace(system, requested=_record_request(system), own_keys=_list_keys(entry))
    system = _resolve_options_and_starts(system, prefix)
    axis_prefix = prefix if entry.keys() & {*AXES, "training"} else ""
    system = resolve_axis(system, axis_prefix, f"{prefix}training")
    evaluation = resolve_evaluation(system, prefix)
    _check_extra_measures(system.measures.extra, prefix)
    episodes_per_policy = evaluation.level_count * len(evaluation.starts) * evaluation.episodes
    check_limit(
        f"{prefix}evaluation.episodes x noise x policies",
        "episodes",
        episodes_per_policy * _count_policies(system),
        MAX_ARRAY_VALUES,
    )
    return resolve_list_units(replace(system, evaluation=evaluation))


def validate_system_options(
    env: str, values: Mapping[str, Any], prefix: str = ""
) -> ControlOptions:
    """Return `values` as the options of the system `env`, whose profile has an `options_type`.

    `prefix` precedes the keys in error messages.
    """
    options_type = get_system_profile(env).options_type
    assert options_type is not None
    options = validate_section(options_type, dict(values), f"{prefix}options")
    for key in ("start", "target"):
        _check_equilibrium(env, getattr(options, key), f"{prefix}options.{key}")
    return options


def _expand_shorthands(values: Mapping[str, Any]) -> dict[str, Any]:
    """Derive `env` and `name` from each other, and turn each path in `policies` into a mapping."""
    values = dict(values)
    if isinstance(env := values.get("env", values.get("name")), str):
        values["env"] = resolve_env_alias(env)
        values.setdefault("name", make_slug(values["env"]))
    if "policies" in values:
        policies = values["policies"]
        policies = policies if isinstance(policies, list | tuple) else [policies]
        values["policies"] = [
            {"path": policy} if isinstance(policy, str) else policy for policy in policies
        ]
    return values


def _record_request(system: SystemConfig) -> dict[str, Any]:
    """Return the value of `System.requested`, from a system that is not resolved yet."""
    sections = {"training": asdict(system.training), "evaluation": asdict(system.evaluation)}
    if system.treatments and not system.policies:
        treatments = list(map(_sort_keys, system.treatments))
        return to_plain_values({**sections, "treatments": treatments})
    return to_plain_values(sections)


def _sort_keys(treatment: Any) -> Any:
    """Sort the keys with `name` first, so that no file depends on the order in the config."""
    if not isinstance(treatment, Mapping):  # `resolve_axis` rejects it
        return treatment
    keys = sorted(treatment, key=lambda key: (key != "name", str(key)))
    return {key: treatment[key] for key in keys}


def _list_keys(entry: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the entry's keys, and those of its sections as "section.key"."""
    keys: list[str] = []
    for key, value in entry.items():
        is_section = isinstance(value, Mapping) and key not in AXES
        keys += [f"{key}.{name}" for name in value] if is_section else [key]
    return tuple(sorted(keys))


def _drop_empty_sections(values: Mapping[str, Any]) -> dict[str, Any]:
    """Drop sections that are None, as when their lines are commented out, or an empty string."""
    return {
        key: value
        for key, value in values.items()
        if key not in _SECTIONS or not (value is None or (isinstance(value, str) and not value))
    }


def _resolve_options_and_starts(system: SystemConfig, prefix: str) -> SystemConfig:
    """Resolve `evaluation.starts`, and complete the options if the system has a schema for them."""
    profile = get_system_profile(system.env)
    options = dict(sorted(system.options.items()))
    if profile.options_type is None:
        starts = [0]
        if (time_limit := options.get("max_episode_steps")) is not None:
            key_path = f"{prefix}options.max_episode_steps"
            time_limit = validate_section(cast(Any, Real), time_limit, key_path)
            options["max_episode_steps"] = int(time_limit)
    else:
        validated = validate_system_options(system.env, options, prefix)
        for start in system.evaluation.starts:
            _check_equilibrium(system.env, start, f"{prefix}evaluation.starts")
        default_starts = set(range(profile.equilibrium_count)) - {validated.target}
        other_starts = set(system.evaluation.starts or default_starts) - {validated.start}
        options, starts = asdict(validated), [validated.start, *sorted(other_starts)]
    evaluation = replace(system.evaluation, starts=tuple(starts))
    return replace(system, options=options, evaluation=evaluation)


def _check_equilibrium(env: str, index: int, key_path: str) -> None:
    if index >= (count := get_system_profile(env).equilibrium_count):
        raise UserError(
            f"{key_path}: {env} has the equilibria 0 to {count - 1} (got {index}).",
            code="invalid-value",
        )


def _check_env(env: str, prefix: str) -> None:
    """Reject an unknown name. A reference with a colon is checked when it is loaded."""
    known_names = [profile.name for profile in list_system_profiles() if profile.name]
    known_names += gymnasium.registry
    if ":" not in env and env not in known_names:
        raise UserError(
            f"{prefix}env: {env} is neither a built-in system nor a registered Gymnasium id."
            f"{format_suggestion(env, known_names)} Write another package's environment as "
            "module:Id, and your own as file.py:Class.",
            code="unknown-env",
        )


def _check_extra_measures(names: tuple[str, ...], prefix: str) -> None:
    for name in names:
        if ":" not in name and name not in (known_names := list_extra_measures()):
            raise UserError(
                f"{prefix}measures.extra: {name} is unknown. Choose from "
                f"{', '.join(known_names)}, or name your own as file.py:function.",
                code="unknown-measure",
            )


def _count_policies(system: SystemConfig) -> int:
    return len(system.policies) or len(system.overrides_by_label) * len(system.seeds)
