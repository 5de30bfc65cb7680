"""Map the code that a setting names to `module:name` references and to slugs.

Code is loaded by reference, so that a job imports only what it uses.
"""

import re
from pathlib import Path

from maxent_robustness.config.names import replace_invalid_characters

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_MAX_SLUG_LENGTH = 48


def make_slug(env: str) -> str:
    """Return the last part of an environment's id as a valid name, in its own script."""
    return _trim_slug(replace_invalid_characters(_get_last_part(env), "", "-"))


def make_ascii_slug(env: str) -> str:
    """Return the prefix of an environment's run directories. Stored runs are found by it."""
    return _trim_slug(re.sub(r"[^A-Za-z0-9_]+", "-", _get_last_part(env)))


def _get_last_part(env: str) -> str:
    return re.split("[:/]", env)[-1]


def _trim_slug(text: str) -> str:
    return text.strip("-")[:_MAX_SLUG_LENGTH] or "env"


def _list_modules(directory: str) -> list[str]:
    return sorted(path.stem for path in (_PACKAGE_DIRECTORY / directory).glob("[!_]*.py"))


def list_extra_measures() -> list[str]:
    """Return the built-in values of `measures.extra`, without importing them."""
    return _list_modules("measures/extra")


def list_disturbance_kinds() -> list[str]:
    """Return the built-in values of a disturbance's `kind`, without importing them."""
    return _list_modules("disturbances/kinds")


def get_disturbance_reference(kind: str) -> str:
    """Return `module:Class` for a built-in `kind`, and a user's reference unchanged."""
    module = f"maxent_robustness.disturbances.kinds.{kind}"
    return kind if ":" in kind else f"{module}:{kind.title().replace('_', '')}"


def get_extra_measure_reference(name: str) -> str:
    """Return `module:function` for a built-in extra measure, and a user's reference unchanged."""
    return name if ":" in name else f"maxent_robustness.measures.extra.{name}:{name}"
