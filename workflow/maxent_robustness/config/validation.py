"""Validate a section with pydantic, and translate its errors into messages that name the key."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from maxent_robustness.config.schema import (
    AppliedDisturbance,
    AuditedPolicy,
    DisturbanceEntry,
    Requirements,
    Sweep,
)
from maxent_robustness.errors import UserError

_MAX_REPORTED_PROBLEMS = 5
_UNKNOWN_KEY, _MISSING_KEY = "unexpected_keyword_argument", "missing"
_ERROR_CODES = {_UNKNOWN_KEY: "unknown-key", _MISSING_KEY: "missing-key"}
_RESOLVER_FIELDS = "requested", "own_keys"
_KEYS_BY_SB3_ARGUMENT = {
    "ent_coef": "alpha",
    "total_timesteps": "steps",
    "n_steps": "rollout_steps",
    "train_freq": "rollout_steps",
    "batch_size": "minibatch_size",
    "gamma": "discount",
    "net_arch": "hidden",
    "buffer_size": "replay_size",
    "learning_starts": "warm_up_steps",
    "gradient_steps": "updates_per_step",
    "tau": "target_smoothing",
}


def validate_section[Settings](
    section: type[Settings], values: Any, key_path: str = ""
) -> Settings:
    """Return `values` as an instance of `section`, which is at `key_path` in the config.

    Otherwise raise a UserError with one line per invalid key, and the code of the first.
    """
    try:
        return _get_adapter(section).validate_python(values)  # type: ignore[arg-type]
    except ValidationError as error:
        problems = error.errors()
        # pydantic also reports a list with invalid items as too short, which would mislead.
        problems = [problem for problem in problems if problem["type"] != "too_short"] or problems
        lines = [
            _describe_problem(section, problem, key_path)
            for problem in problems[:_MAX_REPORTED_PROBLEMS]
        ]
        raise UserError("\n".join(lines), code=_get_error_code(problems[0])) from None


def format_suggestion(word: str, choices: Sequence[str], min_similarity: float = 0.6) -> str:
    """Return " Did you mean ...?" with the choice most similar to `word`, or "" if none is close.

    Only the part of a choice after its last dot is compared, in any letter case.
    """
    by_last_part = {choice.rpartition(".")[2].lower(): choice for choice in reversed(choices)}
    matches = get_close_matches(word.lower(), by_last_part, n=1, cutoff=min_similarity)
    return f" Did you mean {by_last_part[matches[0]]}?" if matches else ""


@cache
def _get_adapter(section: Any) -> TypeAdapter[Any]:
    return TypeAdapter(section)


def _get_error_code(problem: ErrorDetails) -> str:
    if isinstance(cause := problem.get("ctx", {}).get("error"), UserError):
        return cause.code
    return _ERROR_CODES.get(problem["type"], "invalid-value")


def _describe_problem(section: Any, problem: ErrorDetails, key_path: str) -> str:
    location = problem["loc"]
    key_path += "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in location)
    key_path = key_path.lstrip(".")
    if problem["type"] == _UNKNOWN_KEY:
        return f"{key_path}: unknown key.{_describe_valid_keys(section, location)}"
    if problem["type"] == _MISSING_KEY:
        return f"{key_path}: is required."
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    message = message.replace("Tuple should", "should").replace(" after validation", "")
    if problem["type"] == "dataclass_type":
        message = "should hold indented `key: value` lines"
    return f"{key_path}: {message} (got {problem['input']!r:.60})."


def _describe_valid_keys(section: Any, location: Sequence[int | str]) -> str:
    """Suggest the key that was meant by the unknown one at `location`, or list the valid ones."""
    key = str(location[-1])
    sibling_keys = _list_keys(_get_nested_section(section, location[:-1]))
    nested_keys = [
        f"{field.name}.{name}" for field in fields(section) for name in _list_keys(field.default)
    ]
    return (
        format_suggestion(_KEYS_BY_SB3_ARGUMENT.get(key, key), sibling_keys, min_similarity=0.9)
        or format_suggestion(key, [*sibling_keys, *nested_keys])
        or f" The keys here are {', '.join(sibling_keys)}."
    )


def _list_keys(section: Any) -> list[str]:
    """Return the keys that a user can set in `section`. Anything but a dataclass has none."""
    names = [field.name for field in fields(section)] if is_dataclass(section) else []
    return [name for name in names if name not in _RESOLVER_FIELDS]


def _get_nested_section(section: Any, location: Sequence[Any]) -> Any:
    """Return the dataclass, or its default instance, that is at `location` within `section`."""
    if not location:
        return section
    if "scenario" in location or "disturbances" in location:
        is_sweep = "evaluation" in location and "scenario" not in location
        return DisturbanceEntry if is_sweep else AppliedDisturbance
    if location[-1] == "requirements":
        return Requirements
    sections_without_default = {"policies": AuditedPolicy, "sweep": Sweep}
    return sections_without_default.get(location[0]) or getattr(section, location[0])
