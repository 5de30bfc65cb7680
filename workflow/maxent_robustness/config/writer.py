"""Write a resolved study as a config that resolves to the same study."""

import copy
import json
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import yaml

from maxent_robustness.config.fields import AUTO, convert_array
from maxent_robustness.config.schema import AXES, SharedConfig, SystemConfig
from maxent_robustness.config.yaml_scalars import ConfigDumper


def to_plain_values(value: Any) -> Any:
    """Return `value` as JSON would read it back. Arrays become lists, and other objects strings."""
    return json.loads(json.dumps(value, default=_encode_object))


def _encode_object(value: Any) -> Any:
    converted = convert_array(value)
    return str(value) if converted is value else converted


def to_config_entry(system: SystemConfig) -> dict[str, Any]:
    """Return `system` as an entry of `systems`, with plain values and only the axis in use."""
    axis_key = "treatments" if system.treatments else "sweep" if system.sweep else "alphas"
    values = to_plain_values(asdict(system))
    return {key: value for key, value in values.items() if key == axis_key or key not in AXES}


def format_config(name: str, entries: Sequence[dict[str, Any]]) -> str:
    """Return the YAML config of the study `name`, whose `entries` come from `to_config_entry`.

    Each "auto" is written as requested, so that systems and treatments that are added later get
    their own defaults. Inherited values appear once at the top level, where one edit extends the
    entire study.
    """
    systems = copy.deepcopy(list(entries))
    for entry in systems:
        entry |= entry.pop("requested", {})
        for key in ("starts", "nominal_action"):
            entry["evaluation"][key] = entry["evaluation"].get(key) or AUTO
    explicit_keys = [entry.pop("own_keys", ()) for entry in systems]
    shared = _extract_shared(systems, [field.name for field in fields(SharedConfig)], explicit_keys)
    nonempty_entries = [
        {"name": entry["name"]}
        | {key: value for key, value in entry.items() if value not in ({}, [])}
        for entry in systems
    ]
    config = {"name": name, **shared, "systems": nonempty_entries}
    return yaml.dump(config, Dumper=_CompactDumper, sort_keys=False, allow_unicode=True)


def _extract_shared(
    entries: list[dict[str, Any]],
    keys: list[str],
    explicit_keys: list[Sequence[str]],
    prefix: str = "",
) -> dict[str, Any]:
    """Remove the inherited values of `keys` from the `entries`, and return them.

    `explicit_keys` has the keys that each entry set itself. Within a section, `prefix` is its name
    and a dot.
    """
    shared = {}
    for key in keys:
        if len(values := [entry[key] for entry in entries if key in entry]) < len(entries):
            continue
        if isinstance(values[0], dict) and not prefix and key not in AXES:
            shared[key] = _extract_shared(values, list(values[0]), explicit_keys, f"{key}.")
            continue
        inheriting = [
            entry
            for entry, entry_keys in zip(entries, explicit_keys, strict=True)
            if prefix + key not in entry_keys
        ]
        if inheriting and all(entry[key] == inheriting[0][key] for entry in inheriting):
            shared[key] = inheriting[0][key]
            for entry in inheriting:
                del entry[key]
    return shared


class _CompactDumper(ConfigDumper):
    """Writes a list without mappings in flow style, and repeats values instead of aliasing them."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        has_mappings = any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=not has_mappings)

    def represent_mapping_without_null_name(self, data: dict[str, Any]) -> yaml.MappingNode:
        """The parser keeps the spelling of a `name`, so it would read null as that text."""
        is_entry = "kind" in data and data.get("name", "") is None
        return self.represent_dict(
            {key: data[key] for key in data if key != "name"} if is_entry else data
        )


_CompactDumper.add_representer(dict, _CompactDumper.represent_mapping_without_null_name)
_CompactDumper.add_representer(list, _CompactDumper.represent_list)
