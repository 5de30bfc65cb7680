"""Applies the `plant` hooks of a disturbance list, to all episodes alike or to each anew."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, product
from typing import override

import numpy as np

from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.disturbances.spec import DisturbanceOptionError, DisturbanceSpec
from maxent_robustness.errors import UserError
from maxent_robustness.systems.checks import check_environment
from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.compiled.ode import Ode
from maxent_robustness.systems.compiled.plant import Plant
from maxent_robustness.systems.compiled.step_doubling import get_substeps, replace_substeps
from maxent_robustness.systems.system import EnvBatch, System, get_system

type PlantSpecs = Mapping[int, DisturbanceSpec]
"""The entries that have a `plant` hook, by their index in the disturbance list."""

_MAX_CORNER_COUNT = 8


class InvalidPlantError(UserError):
    """The `plant` hooks give no usable plant at these levels."""

    code = "invalid-plant"


def select_plant_specs(disturbances: Sequence[DisturbanceSpec]) -> PlantSpecs:
    return {
        list_index: spec
        for list_index, spec in enumerate(disturbances)
        if spec.is_enabled and spec.kind.overrides("plant")
    }


def change_system(nominal: System, specs: PlantSpecs, starts: tuple[int, ...]) -> System:
    """Return the system under the hooks. It must have the equilibria with the indices `starts`."""
    if any(spec.max_level is not None for spec in specs.values()):
        return RandomisedSystem(nominal, specs, starts)
    return _create_checked_system(nominal, specs, [spec.level for spec in specs.values()], starts)


def _apply_hooks(nominal: System, specs: PlantSpecs, levels: Sequence[float]) -> EnvironmentConfig:
    environment = nominal.environment
    for spec, level in zip(specs.values(), levels, strict=True):
        environment = spec.change_environment(environment, level)
    return environment


def _create_checked_system(
    nominal: System, specs: PlantSpecs, levels: Sequence[float], starts: tuple[int, ...]
) -> System:
    """Apply the hooks in order, and check that the result can replace `nominal`."""
    try:
        system = get_system(_apply_hooks(nominal, specs, levels))
        if system.environment is nominal.environment:
            return nominal
        if system.dynamics and system.dynamics.equilibria:
            check_environment(system.environment, starts)
    except DisturbanceOptionError:
        raise
    except UserError as error:
        raise InvalidPlantError(str(error)) from error.__cause__
    has_same_sensors = system.observation_space.shape == nominal.observation_space.shape
    if not has_same_sensors or system.action_space != nominal.action_space:
        raise InvalidPlantError(
            f"the changed plant has observations {system.observation_space.shape} and actions "
            f"{system.action_space}, but they must stay {nominal.observation_space.shape} and "
            f"{nominal.action_space}."
        )
    return system


class RandomisedSystem(System):
    """A system whose batches give each episode the plant for that episode's levels.

    Inspecting or compiling a plant takes far longer than an episode. So all plants are run as the
    nominal one is, with its kernels, and with the substeps that the corners of the ranges need.
    """

    def __init__(self, nominal: System, specs: PlantSpecs, starts: tuple[int, ...]) -> None:
        super().__init__(nominal.environment, nominal._resolution)
        self._nominal, self._specs, self._dynamics = nominal, specs, nominal.dynamics
        if dynamics := nominal.dynamics:
            # Training, its validation and the checks all need this, and each corner takes a while.
            entries = [
                (spec.kind, spec.level, spec.max_level, repr(spec.options))
                for spec in specs.values()
            ]
            key = RandomisedSystem, starts, tuple(entries)
            if key not in nominal.cache:
                nominal.cache[key] = max(
                    _count_substeps(
                        dynamics, _create_checked_system(nominal, specs, levels, starts)
                    )
                    for levels in _iter_corners(specs)
                )
            if dynamics.has_adjustable_substeps and nominal.cache[key] > get_substeps(dynamics):
                self._dynamics = replace_substeps(dynamics, nominal.cache[key])

    @property
    @override
    def dynamics(self) -> Dynamics | None:
        return self._dynamics

    @override
    def create_batch(self, env_count: int, thread_count: int = 1) -> EnvBatch:
        return self._randomise_batch(super().create_batch(env_count, thread_count))

    @override
    def create_in_process_batch(self, env_count: int) -> EnvBatch:
        return self._randomise_batch(super().create_in_process_batch(env_count))

    def _randomise_batch(self, envs: EnvBatch) -> EnvBatch:
        if isinstance(envs, Plant):
            return Plant(envs.dynamics, envs.num_envs, self.name, (), self._sample_dynamics)
        envs.sample_variant = self._sample_environment
        return envs

    def _sample_environment(self, seed: int) -> EnvironmentConfig:
        levels = [spec.sample_level(seed, list_index) for list_index, spec in self._specs.items()]
        return _apply_hooks(self._nominal, self._specs, levels)

    @cached_property
    def _ode(self) -> Ode | None:
        entry_point = None if self.profile.options_type else self.factory.load_entry_point()
        return entry_point if isinstance(entry_point, Ode) else None

    def _sample_dynamics(self, seed: int) -> Dynamics:
        environment, shared = self._sample_environment(seed), self._dynamics
        assert shared is not None
        if self._ode:
            return self._ode.create_variant(shared, environment.options)
        dynamics = (
            self.create_builtin_dynamics(environment.options) or get_system(environment).dynamics
        )
        assert dynamics is not None
        if shared.has_adjustable_substeps:
            return replace_substeps(dynamics, get_substeps(shared))
        return dynamics


def _iter_corners(specs: PlantSpecs) -> Iterator[Sequence[float]]:
    """Yield the levels at all corners of the ranges, or at a fixed sample of many."""
    ends = [
        (spec.level,) if spec.max_level is None else (spec.level, spec.max_level)
        for spec in specs.values()
    ]
    corners = list(islice(product(*ends), _MAX_CORNER_COUNT + 1))
    if len(corners) <= _MAX_CORNER_COUNT:
        yield from corners
        return
    # Opposite corners come in pairs, so each entry reaches both of its ends.
    for sides in np.random.default_rng(0).integers(2, size=(_MAX_CORNER_COUNT // 2, len(ends))):
        yield [levels[-side] for levels, side in zip(ends, sides, strict=True)]
        yield [levels[side - 1] for levels, side in zip(ends, sides, strict=True)]


def _count_substeps(nominal: Dynamics, corner: System) -> int:
    """Return the substeps that `corner` needs, after checking that the nominal kernels serve it."""
    if not (corner.dynamics and _has_same_kernels(nominal, corner.dynamics)):
        raise InvalidPlantError(
            "the option is compiled into the equations, so it cannot have a range of levels. "
            "Declare it under `parameters` of mr.ode, and read it from `p`."
        )
    return get_substeps(corner.dynamics) if nominal.has_adjustable_substeps else 1


def _has_same_kernels(nominal: Dynamics, changed: Dynamics) -> bool:
    sizes = [
        (dynamics.state_size, dynamics.max_episode_steps, len(dynamics.create_constants()))
        for dynamics in (nominal, changed)
    ]
    if nominal.get_addresses and changed.get_addresses:
        return sizes[0] == sizes[1] and nominal.get_addresses() == changed.get_addresses()
    return sizes[0] == sizes[1]
