"""Builds the cube of one disturbance. Its level 0 is copied from the robustness cube."""

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from maxent_robustness.analysis.axis import TreatmentAxis
from maxent_robustness.analysis.datasets import EvaluationKey, PolicyKey, add_failures, add_risks
from maxent_robustness.analysis.table_stack import merge_skip_reasons, stack_tables
from maxent_robustness.analysis.tolerance import compute_tolerance
from maxent_robustness.config.schema import DisturbanceEntry
from maxent_robustness.evaluation.costs import PER_EPISODE
from maxent_robustness.storage.table import Table, Variable
from maxent_robustness.systems.termination import TerminationRule

# The robustness cube does not store `diverged`, which follows from an infinite cost.
_STORED_VARIABLES = [name for name in PER_EPISODE if name != "diverged"]


class DisturbanceTables(NamedTuple):
    """The tables of a disturbance's jobs. Only `baselines` must be complete."""

    evaluations: Mapping[EvaluationKey, Table]
    tolerances: Mapping[PolicyKey, Table]
    baselines: Mapping[float, Table]
    """By level."""


def create_disturbance_cube(
    robustness: xr.Dataset,
    entry: DisturbanceEntry,
    planned: Collection[PolicyKey],
    tables: DisturbanceTables,
) -> xr.Dataset:
    """Return the episodes, risks and tolerances under the disturbance that `entry` configures.

    The result has the robustness cube's layout, with the dimension `level` instead of `noise`.
    """
    axis, levels = TreatmentAxis.from_cube(robustness), sorted({0.0, *entry.levels})
    axes: dict[str, Sequence[Any]] = {
        axis.name: axis.labels,
        "seed": robustness["seed"].values.tolist(),
    }
    policy_indices = {
        (label, seed): (treatment_index, seed_index)
        for treatment_index, label in enumerate(axis.labels)
        for seed_index, seed in enumerate(axes["seed"])
    }
    evaluations = {**tables.evaluations, **_extract_nominal_tables(robustness, policy_indices)}
    stacked_evaluations = stack_tables(evaluations, {**axes, "noise": levels})
    cube = stacked_evaluations.to_xarray().transpose(axis.name, "seed", "start", "noise", ...)
    cube.update(_concatenate_baselines(robustness, levels, tables.baselines))
    cube = add_failures(cube, TerminationRule.from_json(robustness.attrs["termination_rule"]))

    # The robustness cube's levels are levels of this disturbance too, if their scales agree.
    is_same_noise = entry.kind == "sensor_noise" and entry.weights is None and not entry.noise_units
    episode_cubes = [robustness, cube] if is_same_noise else [cube]
    tolerances = {
        key: compute_tolerance(tables.tolerances[key], episode_cubes, index)
        for key, index in policy_indices.items()
        if key in tables.tolerances
    }
    stacked_tolerances = stack_tables(tolerances, axes)
    cube.update(stacked_tolerances.to_xarray())
    cube.update(robustness[["controlled", "start", "episode"]])
    if "sensor_share" in cube and "sensor" in robustness.coords:
        cube = cube.assign_coords(sensor=robustness["sensor"])
    cube["diverged_episodes"] = (
        cube["diverged"].sum("episode").assign_attrs(robustness["diverged_episodes"].attrs)
    )

    planned_keys, shape = set(planned), (len(axis), len(axes["seed"]))
    is_missing = np.reshape(
        [
            key in planned_keys and (*key, level) not in evaluations
            for key, level in product(policy_indices, levels)
        ],
        (*shape, len(levels)),
    )
    is_missing[..., levels.index(0)] = robustness["missing"].sel(noise=0)
    if entry.tolerance:  # a missing tolerance search is recorded at level 0
        lacks_search = [key in planned_keys and key not in tolerances for key in policy_indices]
        is_missing[..., levels.index(0)] |= np.reshape(lacks_search, shape)
    cube["missing"] = robustness["missing"].dims, is_missing, robustness["missing"].attrs

    breakdowns = (table.attrs.get("breakdown") for table in tolerances.values())
    cube.attrs = {
        "termination_rule": cube.attrs["termination_rule"],
        "disturbance": entry.name,
        "shown_as": entry.name if entry.name != entry.kind or not entry.option else entry.option,
        "breakdown": next(filter(None, breakdowns), ""),
        "termination": robustness.attrs["termination"],
        "left_out": merge_skip_reasons([stacked_evaluations, stacked_tolerances]),
    }
    cube = add_risks(cube.drop_vars("diverged")).rename(noise="level")
    cube["level"].attrs["long_name"] = f"level of {entry.name}"
    return cube


def _extract_nominal_tables(
    robustness: xr.Dataset, policy_indices: Mapping[PolicyKey, tuple[int, int]]
) -> dict[EvaluationKey, Table]:
    """Return each policy's noise-free episodes, as an evaluation job at level 0 would."""
    nominal = robustness[_STORED_VARIABLES].sel(noise=0, drop=True)
    nominal["diverged"] = nominal["cost"] == np.inf
    return {
        (label, seed, 0.0): Table(
            {
                name: Variable(nominal[name].values[index], long_name, ("start", "episode"))
                for name, long_name in PER_EPISODE.items()
            }
        )
        for (label, seed), index in policy_indices.items()
    }


def _concatenate_baselines(
    robustness: xr.Dataset, levels: list[float], tables: Mapping[float, Table]
) -> xr.Dataset:
    """Return the baselines' episodes at all `levels`. Level 0 comes from `robustness`."""
    variables = {"baseline": Variable(robustness["baseline"].values, "controller", ("baseline",))}
    for name in (f"baseline_{name}" for name in _STORED_VARIABLES):
        nominal = robustness[name].sel(noise=[0])
        arrays = [tables[level][name] if level else nominal.values for level in levels]
        variables[name] = Variable(
            np.concatenate(arrays, axis=2), nominal.long_name, tuple(map(str, nominal.dims))
        )
    return Table(variables).to_xarray()
