"""Convert the entries of a config to `DisturbanceSpec`s for one system, and check their levels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.references import get_disturbance_reference
from maxent_robustness.config.schema import (
    AppliedDisturbance,
    DisturbanceConfig,
    EpisodeConfig,
    SensorConfig,
)
from maxent_robustness.disturbances.base import Disturbance
from maxent_robustness.disturbances.compiled import CompiledDisturbance
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.errors import UserError, prefix_errors
from maxent_robustness.plugins import load_reference
from maxent_robustness.simulation.noise_scale import (
    get_actuator_weights,
    get_noise_units,
    get_sensor_weights,
)
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.nominal_action import get_nominal_action


def load_kind(config: DisturbanceConfig) -> type[Disturbance]:
    """Return the class that the entry's `kind` names."""
    kind = config.kind
    if isinstance(kind, str):
        with prefix_errors("kind: "):
            kind = load_reference(get_disturbance_reference(kind))
    if not (isinstance(kind, type) and issubclass(kind, Disturbance)):
        raise UserError(
            f"kind: {config.kind} must be a subclass of mr.Disturbance.", code="not-a-disturbance"
        )
    if not kind.overrides("sense", "actuate", "plant"):
        raise UserError(
            f"kind: {kind.__name__} must override `sense`, `actuate` or `plant`.",
            code="not-a-disturbance",
        )
    return kind


def check_entry(config: DisturbanceConfig, levels: Iterable[float], key: str, name: str) -> None:
    """Check what can be checked without the system. `key` is the one that holds the `levels`."""
    kind = load_kind(config)
    for level in levels:
        if not kind.least <= level <= kind.most or (kind.is_whole and level % 1):
            value_type = "integers" if kind.is_whole else "levels"
            upper_bound = f"to {kind.most:g}" if kind.most < math.inf else "up"
            raise UserError(
                f"{key}: {name} takes {value_type} from {kind.least:g} {upper_bound} "
                f"(got {level:g}).",
                code="invalid-level",
            )
    if config.weights is not None and not kind.overrides("sense", "actuate"):
        raise UserError(
            f"weights: {name} acts on neither sensors nor actuators. Remove this setting.",
            code="not-a-sensor-disturbance",
        )


def check_list(entries: Sequence[AppliedDisturbance], key_path: str) -> None:
    """Apply `check_entry` to each entry of the list at `key_path`."""
    for index, entry in enumerate(entries):
        with prefix_errors(f"{key_path}[{index}]."):
            check_entry(entry, entry.bounds, "level", getattr(entry.kind, "__name__", entry.kind))


def check_weighted_levels(spec: DisturbanceSpec, levels: Iterable[float], key: str) -> None:
    """Raise a UserError if a level is invalid for some sensor or actuator after its weight."""
    kind = spec.kind
    if not kind.overrides("sense", "actuate"):
        return
    for level in levels:
        weighted = np.ravel(
            level * (spec.weights if kind.overrides("sense") else spec.actuator_weights)
        )
        if weighted.max() > kind.most or (kind.is_whole and (weighted % 1).any()):
            raise UserError(
                f"{key}: {level:g} times the weights gives {np.unique(weighted)}, which are not "
                f"valid levels of {kind.__name__}. Set `weights` in this entry.",
                code="invalid-level",
            )


def create_spec(
    config: DisturbanceConfig, simulator: Simulator, settings: EpisodeConfig | SensorConfig
) -> DisturbanceSpec:
    """Return the entry at level 0, with its weights and units for the simulator's system."""
    kind, system = load_kind(config), simulator.system
    sensor_weights = config.weights if kind.overrides("sense") else None
    if sensor_weights is None:
        weights = get_sensor_weights(simulator, settings.noise_weights, settings.set_points)
    else:
        weights = get_sensor_weights(simulator, sensor_weights, settings.set_points, "weights")
    actuator_weights: Float64Array | float = 1.0
    if config.weights is not None and sensor_weights is None:
        actuator_weights = get_actuator_weights(system, config.weights)
        if not (issubclass(kind, CompiledDisturbance) or np.isin(actuator_weights, (0, 1)).all()):
            raise UserError(
                f"weights: for {kind.__name__} they only select actuators, so each must be 0 or 1 "
                f"(got {actuator_weights}).",
                code="invalid-value",
            )
    # `noise_weights` are magnitudes in the sensors' units. For a probability or a delay, they
    # only select the sensors.
    is_unitless = kind.is_whole or kind.most < math.inf
    return DisturbanceSpec(
        kind,
        0.0,
        config.options | ({"option": config.option} if config.option else {}),
        weights=np.sign(weights) if is_unitless and sensor_weights is None else weights,
        scale=weights * get_noise_units(simulator, config.noise_units or settings.noise_units),
        actuator_weights=actuator_weights,
        nominal_action=get_nominal_action(system.action_space, settings.nominal_action),
    )


def create_list(
    entries: Sequence[AppliedDisturbance],
    simulator: Simulator,
    settings: EpisodeConfig | SensorConfig,
    key_path: str,
) -> list[DisturbanceSpec]:
    """Return the simulator's disturbance list for the entries at `key_path`."""
    check_list(entries, key_path)
    specs = []
    for index, entry in enumerate(entries):
        low, high = entry.bounds
        with prefix_errors(f"{key_path}[{index}]."):
            spec = create_spec(entry, simulator, settings)
            check_weighted_levels(spec, (low, min(low + 1, high), high), "level")
        specs.append(replace(spec, level=low, max_level=high if high > low else None))
    return specs
