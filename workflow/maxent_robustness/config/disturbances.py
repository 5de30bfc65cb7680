"""Resolve the entries of the lists of disturbances. Each kind checks its own levels later."""

import re
from dataclasses import replace

from maxent_robustness.config.references import list_disturbance_kinds, make_slug
from maxent_robustness.config.schema import (
    CUBES,
    SCENARIO,
    AppliedDisturbance,
    DisturbanceEntry,
    EvaluationConfig,
)
from maxent_robustness.errors import UserError
lazy from maxent_robustness.config.validation import format_suggestion

SENSOR_NOISE = "sensor_noise"
NOMINAL_ACTION_KINDS = "action_delay", "actuator_lag", "rate_limit"
"""The kinds whose effect depends on `evaluation.nominal_action`."""


def resolve_disturbances(evaluation: EvaluationConfig, prefix: str) -> tuple[DisturbanceEntry, ...]:
    """Return each entry with its canonical kind, a unique name and its nonzero levels.

    `evaluation.noise` must be resolved already. `prefix` precedes the keys in error messages.
    """
    entries: dict[str, DisturbanceEntry] = {}
    reserved_names = (*CUBES, SCENARIO) if evaluation.scenario else CUBES
    for index, entry in enumerate(evaluation.disturbances):
        key_path = f"{prefix}evaluation.disturbances[{index}]"
        kind = _resolve_kind(entry.kind, key_path)
        name = entry.name or _get_slug(kind)
        if name.lower() in (*entries, *reserved_names):
            raise UserError(
                f"{key_path}.name: {name} is taken by another cube. Give this entry a `name` that "
                f"differs from those of the other entries and from {', '.join(reserved_names)}.",
                code="reserved-name" if name.lower() in reserved_names else "duplicate-name",
            )
        is_sensor_noise = kind == SENSOR_NOISE
        default_levels = evaluation.noise if is_sensor_noise else ()
        levels = tuple(level for level in entry.levels or default_levels if level)
        if not levels and (entry.sensor_shares or not entry.tolerance):
            cause = "sensor_shares: true" if entry.sensor_shares else "tolerance: false"
            raise UserError(
                f"{key_path}.levels: should hold a nonzero level, since the entry has `{cause}` "
                f"(got {list(entry.levels)}).",
                code="invalid-value",
            )
        entries[name.lower()] = replace(
            entry,
            kind=kind,
            name=name,
            levels=levels,
            sensor_shares=is_sensor_noise if entry.sensor_shares is None else entry.sensor_shares,
        )
    return tuple(entries.values())


def resolve_list(
    entries: tuple[AppliedDisturbance, ...], key_path: str
) -> tuple[AppliedDisturbance, ...]:
    """Return the entries of the list at `key_path`, with their canonical kinds."""
    return tuple(
        replace(entry, kind=_resolve_kind(entry.kind, f"{key_path}[{index}]"))
        for index, entry in enumerate(entries)
    )


def resolve_scenario(
    entries: tuple[AppliedDisturbance, ...], key_path: str
) -> tuple[AppliedDisturbance, ...]:
    """Apply `resolve_list`, and name each entry. A repeated default name gets a number."""
    named: dict[str, AppliedDisturbance] = {}
    for index, entry in enumerate(resolve_list(entries, key_path)):
        name = entry.name or (make_slug(entry.option) if entry.option else _get_slug(entry.kind))
        if name in named and not entry.name:
            name = f"{name}-{index}"
        if name in named:
            raise UserError(
                f"{key_path}[{index}].name: {name} is repeated. Rename one entry.",
                code="duplicate-name",
            )
        named[name] = replace(entry, name=name)
    return tuple(named.values())


def _get_slug(kind: str | type) -> str:
    return make_slug(kind if isinstance(kind, str) else kind.__name__)


def _resolve_kind(kind: object, key_path: str) -> str | type:
    """Return a user's class or its reference unchanged, and a built-in kind's canonical name."""
    if isinstance(kind, type) or (isinstance(kind, str) and ":" in kind):
        return kind
    if not isinstance(kind, str):
        raise UserError(
            f"{key_path}.kind: should be a name or a class, with its keywords as `options` "
            f"(got {kind!r:.60}).",
            code="invalid-value",
        )
    name, known_kinds = re.sub("[ -]", "_", kind.lower()), list_disturbance_kinds()
    if name not in known_kinds:
        raise UserError(
            f"{key_path}.kind: {kind:.60} is unknown.{format_suggestion(name, known_kinds)} "
            f"Choose from {', '.join(known_kinds)}, or name your own as file.py:Class.",
            code="unknown-disturbance",
        )
    return name
