"""Validate a system's spaces, flatten its observations and name their components."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Space, Tuple
from gymnasium.wrappers import FlattenObservation
from numpy.typing import NDArray

from maxent_robustness.arrays import BoolArray
from maxent_robustness.errors import UserError
from maxent_robustness.systems.gymnasium_adapter import Env, iter_layers

MAX_SPACE_SIZE = 20_000

MAX_FINITE_BOUND = 1e30
"""A larger bound counts as infinite. Some environments use the largest float for "unbounded"."""

KeyPath = tuple[str | int, ...]
"""The keys and indices that lead to one leaf of a nested Dict or Tuple space."""


class ObservationLayout:
    """An observation space as a single Box.

    A Box is unchanged. A Dict or Tuple of Boxes is flattened in the order of
    `gymnasium.spaces.flatten`. Any other space raises a UserError that names `system_name`.
    """

    def __init__(self, space: Space[Any], system_name: str) -> None:
        self.leaves: dict[KeyPath, Any] = dict(_iter_leaves(space))
        for path, leaf in self.leaves.items():
            if not isinstance(leaf, Box):
                location = f" at {_format_path(path)}" if path else ""
                raise UserError(
                    f"{system_name} has a {type(leaf).__name__} observation space{location}, "
                    f"{leaf!s:.80}. Sensor noise requires a Box, or a Dict or Tuple of Boxes.",
                    code="unsupported-observation-space",
                )
        _check_size(system_name, "observation", sum(leaf.low.size for leaf in self.leaves.values()))
        self.is_flattened = not isinstance(space, Box)
        self.original_space = space
        self.space: Box = space if isinstance(space, Box) else self._create_flat_space()

    @property
    def names(self) -> list[str]:
        """The component names, such as `speed` and `position[1]`. A plain Box has none."""
        return list(get_component_names(self.original_space))

    def flatten(self, observation: Any) -> NDArray[Any]:
        """Return an observation of the original space as a one-dimensional array."""
        values = [np.ravel(reduce(getitem, path, observation)) for path in self.leaves]
        return np.concatenate(values)

    def _create_flat_space(self) -> Box:
        low = np.concatenate([leaf.low.ravel() for leaf in self.leaves.values()])
        high = np.concatenate([leaf.high.ravel() for leaf in self.leaves.values()])
        return Box(low, high, dtype=low.dtype.type)


def create_component_names(sizes: Mapping[str, int]) -> tuple[str, ...]:
    """Return a name for each component of a flattened observation, from the size of each key."""
    return tuple(
        f"{key}[{index}]" if size > 1 else key
        for key, size in sizes.items()
        for index in range(size)
    )


def get_component_names(space: Space[Any]) -> tuple[str, ...]:
    """Return the component names of a Dict or Tuple of Boxes. Any other space has none."""
    leaves: dict[KeyPath, Any] = dict(_iter_leaves(space))
    if () in leaves or not all(isinstance(leaf, Box) for leaf in leaves.values()):
        return ()
    return create_component_names(
        {_format_path(path): leaf.low.size for path, leaf in leaves.items()}
    )


def get_input_names(env: Env) -> tuple[str, ...]:
    """Return the observation's component names, also through a `FlattenObservation` wrapper."""
    for layer in iter_layers(env):
        if layer.observation_space != env.observation_space:
            break
        if isinstance(layer, FlattenObservation):
            return get_input_names(layer.env)
    return get_component_names(env.observation_space)


def check_action_space(space: Space[Any], system_name: str) -> Box:
    """Return `space`, or raise a UserError unless it is a floating-point Box of a valid size."""
    if not isinstance(space, Box) or space.dtype.kind != "f":
        raise UserError(
            f"{system_name} has a {type(space).__name__} action space, {space!s:.80}. A Gaussian "
            "policy requires a Box with a floating-point dtype.",
            code="unsupported-action-space",
        )
    _check_size(system_name, "action", space.low.size)
    return space


def is_bounded(action_space: Box) -> BoolArray:
    """Return whether both bounds are finite, for each component of `action_space`."""
    return (abs(action_space.low) < MAX_FINITE_BOUND) & (abs(action_space.high) < MAX_FINITE_BOUND)


def _check_size(system_name: str, space_name: str, size: int) -> None:
    if not 0 < size <= MAX_SPACE_SIZE:
        raise UserError(
            f"{system_name} has {size:,} {space_name} components. It must have from 1 to "
            f"{MAX_SPACE_SIZE:,}.",
            code="limit-exceeded",
        )


def _iter_leaves(space: Space[Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Space[Any]]]:
    if isinstance(space, Dict | Tuple):
        children = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
        for key, child in children:
            yield from _iter_leaves(child, (*path, key))
    else:
        yield path, space


def _format_path(path: KeyPath) -> str:
    return ".".join(map(str, path))
