"""`DisturbanceSpec`: one entry of the disturbance list that a simulator applies."""

import copy
import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.limits import MAX_DISTURBANCES
from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.disturbances.base import Disturbance
from maxent_robustness.disturbances.compiled import CompiledDisturbance
from maxent_robustness.errors import UserError
from maxent_robustness.numerics.random_streams import Stream, create_rng
from maxent_robustness.plugins import describe_exception, get_signature
from maxent_robustness.systems.nominal_action import get_nominal_action
from maxent_robustness.systems.system import System

_RESERVED_ATTRIBUTES = "level", "step", "weights", "scale", "half_range", "random", "respond"


class DisturbanceOptionError(UserError):
    """An entry's `option` or `options` are invalid at every level."""

    code = "invalid-disturbance-option"


@dataclass(frozen=True, eq=False)
class DisturbanceSpec:
    """A class of disturbance at one level, or with a range of them. It has no state."""

    kind: type[Disturbance]
    level: float
    """0 without a `max_level` disables the entry, which keeps the others' random samples."""

    options: Mapping[str, Any] = field(default_factory=dict)
    """Keywords for the constructor of `kind`."""

    weights: Float64Array | float = 1.0
    scale: Float64Array | float = 1.0
    """Per observation component, or for all. Under a frame stack, the newest frame counts."""

    is_antithetic: bool = False
    """Mirror the random samples. See `EpisodeRng`."""

    max_level: float | None = None
    """If set, each episode gets a level from `level` to this, with uniform probability."""

    actuator_weights: Float64Array | float = 1.0
    nominal_action: Float64Array | None = None
    """The action before the first command. None is that of `get_nominal_action`."""

    @property
    def is_enabled(self) -> bool:
        return bool(self.level) or self.max_level is not None

    def sample_level(self, seed: int, list_index: int) -> float:
        """Return the level in the episode of `seed`, for the entry at `list_index`."""
        if self.max_level is None:
            return self.level
        fraction, width = _sample_fractions(seed)[list_index], self.max_level - self.level
        if self.kind.is_whole:
            return self.level + math.floor(fraction * (width + 1))
        return self.level + fraction * width

    def create_instance(self, system: System, level: float | None = None) -> Disturbance:
        """Return an instance for `system`. The caller sets `random`, `step` and `respond`."""
        disturbance = self._instantiate()
        self._set_level(disturbance, self.level if level is None else level)
        component_count, stack = system.observation_space.low.size, system.frame_stack
        sensor_indices = stack.newest if stack else np.arange(component_count)
        disturbance.weights = np.broadcast_to(self.weights, component_count)[sensor_indices]
        disturbance.scale = np.broadcast_to(self.scale, component_count)[sensor_indices]
        scaling = Scaling.from_spaces(system.observation_space, system.action_space)
        disturbance.half_range = scaling.action_scale.ravel()
        if isinstance(disturbance, CompiledDisturbance) and disturbance.hook == "actuate":
            disturbance.weights = self.actuator_weights * np.ones_like(disturbance.half_range)
        return disturbance

    def get_nominal_action(self, system: System) -> Float64Array:
        if self.nominal_action is None:
            return get_nominal_action(system.action_space).ravel()
        return self.nominal_action.ravel()

    @cached_property
    def _plant_disturbance(self) -> Disturbance:
        return self._instantiate()

    def _set_level(self, disturbance: Disturbance, level: float) -> None:
        disturbance.level = int(level) if self.kind.is_whole else level

    def change_environment(self, nominal: EnvironmentConfig, level: float) -> EnvironmentConfig:
        """Return the plant that the `plant` hook derives from `nominal` at `level`."""
        if not level:
            return nominal
        self._set_level(disturbance := self._plant_disturbance, level)
        try:
            changed = disturbance.plant(replace(nominal, options=copy.deepcopy(nominal.options)))
        except UserError:
            raise
        except Exception as error:
            raise self._create_plant_error(describe_exception(error)) from error
        if not isinstance(changed, type(nominal)):
            cause = f"it returned a {type(changed).__name__}, not the environment"
            raise self._create_plant_error(cause)
        return changed

    def _instantiate(self) -> Disturbance:
        try:
            disturbance = self.kind(**self.options)
        except UserError:
            raise
        except Exception as error:
            parameters = ", ".join(get_signature(self.kind).parameters) or "none"
            raise DisturbanceOptionError(
                f"options: {self.kind.__name__} cannot be created with the options {self.options}. "
                f"Its parameters are: {parameters}. {describe_exception(error)}."
            ) from error
        _check_reserved_attributes(disturbance)
        return disturbance

    def _create_plant_error(self, cause: str) -> UserError:
        return UserError(
            f"{self.kind.__name__} failed in `plant`: {cause}.", code="disturbance-failed"
        )


@lru_cache(maxsize=256)
def _sample_fractions(seed: int) -> list[float]:
    """Return a uniform sample from [0, 1) for each index of a disturbance list."""
    return create_rng(Stream.LEVELS, seed).random(MAX_DISTURBANCES).tolist()


def _check_reserved_attributes(disturbance: Disturbance) -> None:
    """Reject a value that the simulator would overwrite. None and 0 are mere placeholders."""
    for name in _RESERVED_ATTRIBUTES:
        value = getattr(disturbance, name, None)
        if not (value is None or inspect.ismethod(value) or (np.isscalar(value) and value == 0)):
            raise DisturbanceOptionError(
                f"kind: {type(disturbance).__name__} sets its attribute `{name}` to {value!r:.40}, "
                "but the simulator overwrites it. Use a name other than "
                f"{', '.join(_RESERVED_ATTRIBUTES)}.",
                code="reserved-name",
            )
