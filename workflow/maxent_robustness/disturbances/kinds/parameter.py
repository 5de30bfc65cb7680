"""Multiplies one of the plant's options or attributes by 1 + level."""

import copy
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from typing import Any

import gymnasium
import numpy as np

from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.disturbances.base import Disturbance
from maxent_robustness.disturbances.spec import DisturbanceOptionError
from maxent_robustness.plugins import get_signature
from maxent_robustness.systems.compiled.ode import Ode
from maxent_robustness.systems.gym.attributes import find_attribute, parse_path
from maxent_robustness.systems.gym.generators import SharedGenerators
from maxent_robustness.systems.gym.vector_env import close_quietly
from maxent_robustness.systems.system import System, get_system
lazy from maxent_robustness.config.resolver import validate_system_options
lazy from maxent_robustness.config.validation import format_suggestion

_INTEGER_OPTIONS = "max_episode_steps", "substeps"


class Parameter(Disturbance):
    """The first call of `plant` looks `option` up. One instance then serves many episodes."""

    least, typical, farthest = -1.0, 0.25, 10.0

    def __init__(self, option: str = "") -> None:
        if not option:
            raise DisturbanceOptionError(
                "option: `parameter` needs the name of the plant's option that it shifts."
            )
        self.option = option
        self._defaults: dict[str, Any] | None = None
        """The option that holds the value, with its default. It is empty for an attribute."""

        self._is_built_in = False

    def plant(self, environment: EnvironmentConfig) -> EnvironmentConfig:
        if self._defaults is None:
            system = get_system(environment)
            self._is_built_in = system.profile.options_type is not None
            self._defaults = self._find_option(system)
        if not self._defaults:
            factors = *environment.attribute_factors, (self.option, 1 + self.level)
            return replace(environment, attribute_factors=factors)
        ((name, default),) = self._defaults.items()
        value = environment.options.get(name, default)
        if isinstance(value, float):  # the usual case, which may occur in every training episode
            changed = {name: value * (1 + self.level)}
        elif attribute := find_attribute(changed := {name: copy.deepcopy(value)}, self.option):
            attribute.multiply(1 + self.level)
        options = environment.options | changed
        if self._is_built_in:
            options = asdict(validate_system_options(environment.env, options))
        return replace(environment, options=options)

    def _find_option(self, system: System) -> dict[str, Any]:
        defaults = _get_default_options(system)
        options = {
            name: value
            for name, value in (defaults | system.environment.options).items()
            if name not in _INTEGER_OPTIONS and (isinstance(value, float) or not self._is_built_in)
        }
        name = self.option if self.option in options else parse_path(self.option)[0][0]
        if name in options and (attribute := find_attribute({name: options[name]}, self.option)):
            # An earlier entry may have changed the value, in this call only.
            selected, value = {name: defaults.get(name)}, attribute.value
        else:
            selected, value = {}, None if system.dynamics else self._read_attribute(system)
        if value is None:
            names = [name for name in options if find_attribute(options, name)]
            raise DisturbanceOptionError(
                f"option: {self.option} is not a real-valued option or attribute of {system.name}"
                f"{', or its index is out of range' if self.option.endswith(']') else ''}."
                f"{format_suggestion(self.option, names)} Its options are "
                f"{', '.join(names) or 'none'}. If the constructor's signature does not show the "
                "default, set the value under the system's `options`."
            )
        if not np.any(value):
            raise DisturbanceOptionError(
                f"option: `{self.option}` is 0, so a relative shift has no effect."
                + (" Set a nonzero value under the system's `options`." if selected else "")
            )
        return selected

    def _read_attribute(self, system: System) -> Any:
        """Return the attribute's value or None, after checking that a change of it would last."""
        with SharedGenerators(), ExitStack() as stack:
            envs = [
                system.factory.create_instance(convert_lists=system.info.convert_lists)
                for _ in range(2)
            ]
            for env in envs:
                stack.callback(close_quietly, env)
            attribute, other = (find_attribute(env.unwrapped, self.option) for env in envs)
            if attribute is None or other is None:
                return None
            if attribute.owner is other.owner:
                raise DisturbanceOptionError(
                    f"option: all instances of {system.name} share the object that holds "
                    f"{self.option}. Create that object in `__init__`."
                )
            value = np.copy(attribute.value)
            try:
                attribute.multiply(0.5)
            except AttributeError, TypeError:
                raise DisturbanceOptionError(f"option: {self.option} is read-only.") from None
            changed = np.copy(attribute.value)
            envs[0].reset(seed=0)
            attribute = find_attribute(envs[0].unwrapped, self.option)
            if attribute is None or not np.array_equal(attribute.value, changed):
                raise DisturbanceOptionError(
                    f"option: `reset` overwrites {self.option}, so a shift has no effect. Make it "
                    "a keyword of the constructor."
                )
            return value


def _get_default_options(system: System) -> dict[str, Any]:
    """Return the values that the plant receives where its `options` set none."""
    if system.profile.options_type or isinstance(system.environment.given, gymnasium.Env):
        return {}
    values: dict[str, Any] = {}
    if isinstance(constructor := system.factory.load_entry_point(), Ode):
        values |= {name: constructor.default_options[name] for name in constructor.option_names}
    with suppress(ValueError):  # an extension type may have no signature
        values |= {name: p.default for name, p in get_signature(constructor).parameters.items()}
    return values | system.factory.spec.kwargs
