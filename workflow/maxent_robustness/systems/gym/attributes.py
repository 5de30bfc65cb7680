"""Scale a numeric attribute of an environment's instance, such as `model.body_mass[2]`."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from maxent_robustness.errors import UserError
from maxent_robustness.systems.gymnasium_adapter import Env

_PATH_PATTERN = re.compile(r"((?!__)\w+(?:\.(?!__)\w+)*)(?:\[(\d+(?:, ?\d+)*)\])?")
_SEARCHED_PREFIXES = (), ("model",), ("model", "opt")
"""A path may omit these, so that `gravity` is enough for MuJoCo."""


class Attribute(NamedTuple):
    """An attribute or a key `name` of `owner`. `indices` select part of an array, or all of it."""

    owner: Any
    name: str
    indices: tuple[int, ...]

    @property
    def value(self) -> Any:
        return np.asarray(_get_child(self.owner, self.name))[self.indices]

    def multiply(self, factor: float) -> None:
        """Assign a new value, since the old array may be shared with other instances."""
        value = scale_value(_get_child(self.owner, self.name), self.indices, factor)
        if isinstance(self.owner, Mapping):
            self.owner[self.name] = value  # type: ignore[index]
        else:
            setattr(self.owner, self.name, value)


def parse_path(path: str) -> tuple[list[str], tuple[int, ...]]:
    """Return the names and the index of `a.b[1]`. Any other text is one name."""
    if not (match := _PATH_PATTERN.fullmatch(path)):
        return [path], ()
    return match[1].split("."), tuple(map(int, match[2].split(","))) if match[2] else ()


def find_attribute(root: Any, path: str) -> Attribute | None:
    """Return the real number or array at `path` below `root`, or None if there is none."""
    is_key = isinstance(root, Mapping) and path in root
    (*parents, name), index = ([path], ()) if is_key else parse_path(path)
    for prefix in _SEARCHED_PREFIXES:
        with suppress(AttributeError, LookupError, ValueError):  # the last for a ragged list
            owner = root
            for parent in (*prefix, *parents):
                owner = _get_child(owner, parent)
            if np.asarray((attribute := Attribute(owner, name, index)).value).dtype.kind in "if":
                return attribute
    return None


def scale_value(value: Any, index: tuple[int, ...], factor: float) -> Any:
    """Return a copy of a number, list or array, with the part at `index` times `factor`."""
    is_array = isinstance(value, np.ndarray)
    scaled = np.array(value, value.dtype if is_array and value.dtype.kind == "f" else float)
    scaled[index] *= factor
    return scaled if is_array else scaled.tolist()


def scale_attributes(env: Env, factors: tuple[tuple[str, float], ...]) -> None:
    """Multiply the attribute of `env.unwrapped` at each path by its factor."""
    for path, factor in factors:
        attribute = find_attribute(env.unwrapped, path)
        try:
            if attribute is None:
                raise AttributeError("the environment has no such number")
            attribute.multiply(factor)
        except (AttributeError, TypeError) as error:
            raise UserError(
                f"The attribute {path} cannot be changed: {error}.",
                code="invalid-disturbance-option",
            ) from None
    mujoco: Any = sys.modules.get("mujoco")
    model, data = (getattr(env.unwrapped, name, None) for name in ("model", "data"))
    if factors and mujoco and isinstance(model, mujoco.MjModel):
        mujoco.mj_setConst(model, data)  # derived constants, such as the mass of each subtree


def _get_child(owner: Any, name: str) -> Any:
    return owner[name] if isinstance(owner, Mapping) else getattr(owner, name)
