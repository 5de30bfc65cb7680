"""JSON serialization and digests of dataclasses, such as job specifications."""

import hashlib
import json
from dataclasses import MISSING, field, fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.config.schema import EnvironmentConfig


def exclude_from_digest() -> Any:
    """Return a dataclass field that is excluded from digests.

    Use it for a value that the result's path already contains, such as a seed, or that affects no
    result, such as the location of a file.
    """
    return field(metadata={"unnamed": True})


def to_json(value: Any) -> str:
    """Serialize `value`, with dataclasses as objects and other unknown types as strings.

    Keys are not sorted, since an environment may depend on the order of its nested options.
    """
    return json.dumps(value, default=_encode_object)


def _encode_object(value: object) -> dict[str, Any] | str:
    if is_dataclass(value):
        return {key.name: getattr(value, key.name) for key in fields(value)}
    return str(value)


def from_json(value_type: Any, data: Any) -> Any:
    """Convert parsed JSON to `value_type`. Every field is required, even one with a default."""
    arguments = get_args(value_type)
    if get_origin(value_type) is UnionType:
        return None if data is None else from_json(arguments[0], data)
    if get_origin(value_type) is tuple:
        return tuple(from_json(arguments[0], item) for item in data)
    if get_origin(value_type) is dict:
        return {key: from_json(arguments[1], item) for key, item in data.items()}
    if isinstance(value_type, type) and is_dataclass(value_type):
        hints = get_type_hints(value_type)
        return value_type(
            **{key.name: from_json(hints[key.name], data[key.name]) for key in fields(value_type)}
        )
    return data


def select_digest_fields(value: Any) -> Any:
    """Return the part of `value` that enters its digest, as dicts and lists.

    This omits the `unnamed` fields, and the fields that have their neutral value.
    """
    if isinstance(value, tuple | list):
        return [select_digest_fields(item) for item in value]
    if isinstance(value, EnvironmentConfig) and (
        schema := get_system_profile(value.env).options_type
    ):
        return {"env": value.env, "options": select_digest_fields(schema(**value.options))}
    if not is_dataclass(value):
        return value
    items = ((key, getattr(value, key.name)) for key in fields(value))
    return {
        key.name: select_digest_fields(item)
        for key, item in items
        if "unnamed" not in key.metadata and item != key.metadata.get("neutral", MISSING)
    }


def compute_digest(value: Any) -> str:
    """Return 12 hexadecimal digits of the SHA-256 of `value` as JSON."""
    # Changing the constant 1 would change the path of every existing result.
    return hashlib.sha256(to_json([1, value]).encode()).hexdigest()[:12]
