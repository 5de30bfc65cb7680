"""Builds a system's robustness, measures and training cubes from the tables of its jobs."""

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from maxent_robustness.analysis.axis import TreatmentAxis
from maxent_robustness.analysis.control import is_controlled
from maxent_robustness.analysis.failure_rates import estimate_failure_rate
from maxent_robustness.analysis.risk import RISKS, TERMINATION_STATISTICS, estimate_risks
from maxent_robustness.analysis.table_stack import create_coordinate, stack_tables
from maxent_robustness.arrays import BoolArray
from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.config.schema import SystemConfig
from maxent_robustness.evaluation.terminations import EpisodeSample
from maxent_robustness.storage.table import Table, Variable
from maxent_robustness.systems.termination import Outcomes, TerminationRule

PolicyKey = tuple[Any, int]
"""A treatment's label, and a seed."""

EvaluationKey = tuple[Any, int, float]
"""A treatment's label, a seed, and a disturbance level."""

_TRAJECTORY_VARIABLES = ("trajectory", "component", "sensor_trajectory", "shown_sensor")


def create_robustness_cube(
    system: SystemConfig,
    planned: Collection[PolicyKey],
    evaluations: Mapping[EvaluationKey, Table],
    baselines: Table,
) -> xr.Dataset:
    """Return the episodes (treatment, seed, start, noise, episode) and all derived quantities.

    `planned` lists every policy of the study, including those that `evaluations` lacks. The first
    of the `baselines` is the zero-action baseline.
    """
    settings, axes = system.evaluation, _get_policy_axes(system, planned)
    cube = _stack_evaluations(system, axes, evaluations, baselines)
    noise_std = cube["noise"] * cube["noise_scale"]
    cube["noise_std"] = noise_std.drop_attrs(deep=False).assign_attrs(
        long_name="standard deviation of the noise, in the sensor's own unit"
    )
    cube = add_failures(
        cube, TerminationRule.from_json(baselines.attrs.get("termination_rule", "{}"))
    )

    controlled = is_controlled(
        EpisodeSample.from_cube(cube, 0, 0.0),
        EpisodeSample.from_zero_action_baseline(cube, 0),
        settings,
        min_cost=get_system_profile(system.env).conventions.min_cost,
        headroom=float(baselines["headroom"]),
    )
    planned_keys = set(planned)
    is_planned = np.reshape(
        [key in planned_keys for key in product(*axes.values())], controlled.shape
    )
    is_missing = is_planned[..., None] & np.isnan(cube["cost"].values).any(axis=(2, 4))
    dims = tuple(map(str, cube["cost"].dims))
    derived = {
        "controlled": Variable(
            controlled, "without noise, it saves enough on no control", dims[:2]
        ),
        "diverged_episodes": Variable(
            cube["diverged"].values.sum(axis=-1), "episodes that diverged", dims[:4]
        ),
        "missing": Variable(
            is_missing,
            "the study asks for this evaluation, but it did not finish",
            (*dims[:2], "noise"),
        ),
    }
    cube.update(Table(derived).to_xarray())
    isolation = max((table.attrs.get("isolation", "") for table in evaluations.values()), key=len)
    cube = cube.drop_vars("diverged").assign_attrs(termination=settings.termination)
    return add_risks(cube).assign_attrs(
        left_out=baselines.attrs["left_out"],
        verdict_noise=settings.verdict_noise,
        isolation=isolation,
    )


def add_failures(cube: xr.Dataset, rule: TerminationRule) -> xr.Dataset:
    """Classify the episodes of the policies and the baselines, and store the `rule`."""
    rule = rule.update_horizon(cube["baseline_length"]).detect_horizon(Outcomes.from_cube(cube))
    variables: dict[str, Variable] = {}
    for prefix in ("", "baseline_"):
        cost, failed = cube[f"{prefix}cost"], rule.find_failures(Outcomes.from_cube(cube, prefix))
        variables[f"{prefix}failed"] = Variable(
            failed, "the episode diverged or terminated in a failure", tuple(map(str, cost.dims))
        )
        variables |= tabulate_failure_rate(failed, cost, prefix)
    return cube.assign(Table(variables).to_xarray()).assign_attrs(termination_rule=rule.to_json())


def tabulate_failure_rate(
    failed: BoolArray, cost: xr.DataArray, prefix: str
) -> dict[str, Variable]:
    """Return the rate of `failed` and its bound. They are missing where `cost` is."""
    rate, high = np.where(cost.isnull().any("episode"), np.nan, estimate_failure_rate(failed))
    dims = tuple(map(str, cost.dims[:-1]))
    return {
        f"{prefix}failure_rate": Variable(rate, "fraction of the episodes that failed", dims),
        f"{prefix}failure_rate_high": Variable(
            high, "one-sided 95% upper bound of the failure rate", dims
        ),
    }


def add_risks(cube: xr.Dataset) -> xr.Dataset:
    """Add the risks, their errors and the termination statistics. `cube` needs `controlled`."""
    dims, shape = tuple(map(str, cube["cost"].dims[:4])), cube["cost"].shape[:4]
    quantities, axis = RISKS | TERMINATION_STATISTICS, TreatmentAxis.from_cube(cube)
    stored_names = {name: axis.get_stored_name(name) for name in quantities}
    long_names = {stored_names[name]: long_name for name, long_name in quantities.items()}
    for name in map(stored_names.__getitem__, RISKS):
        long_names[f"{name}_error"] = f"standard error of {name} over episodes"
    variables = {name: Variable(np.empty(shape), text, dims) for name, text in long_names.items()}
    variables["cut_short"] = Variable(
        np.empty(shape, bool), "noise ends episodes early, and that lowers the cost", dims
    )
    for start_index, level_index in np.ndindex(shape[2:]):
        means, is_cut_short = estimate_risks(cube, start_index, cube["noise"].values[level_index])
        arrays: dict[str, np.ndarray] = {"cut_short": is_cut_short}
        arrays |= {stored_names[name]: means[name].value for name in quantities}
        arrays |= {f"{stored_names[name]}_error": means[name].error for name in RISKS}
        for name, values in arrays.items():
            variables[name].values[..., start_index, level_index] = values
    return cube.assign(Table(variables).to_xarray())


def create_measures_cube(
    system: SystemConfig, planned: Collection[PolicyKey], measures: Mapping[PolicyKey, Table]
) -> xr.Dataset:
    """Return the policies' measures (treatment, seed, ...) and the rate that they predict."""
    table = stack_tables(measures, _get_policy_axes(system, planned))
    table.variables["noise"] = create_coordinate("noise", system.evaluation.levels)
    cube = table.to_xarray()
    if "noise_sensitivity" in cube:
        predicted = (cube["noise_sensitivity"] * cube["noise"] ** 2).drop_attrs(deep=False)
        cube["predicted_excess_risk_rate"] = predicted.assign_attrs(
            long_name="predicted excess risk rate"
        )
    return cube


def create_training_cube(
    system: SystemConfig, planned: Collection[PolicyKey], histories: Mapping[PolicyKey, Table]
) -> xr.Dataset:
    """Return the policies' learning curves (treatment, seed, step)."""
    # A curve cannot have the name of the swept setting, which is a dimension.
    new_names = {system.axis: f"{system.axis}_applied"}
    tables = {
        key: Table({new_names.get(name, name): curve for name, curve in history.variables.items()})
        for key, history in histories.items()
    }
    return stack_tables(tables, _get_policy_axes(system, planned)).to_xarray()


def _get_policy_axes(
    system: SystemConfig, planned: Collection[PolicyKey]
) -> dict[str, Sequence[Any]]:
    return {
        system.axis: list(system.overrides_by_label),
        "seed": sorted({seed for _, seed in planned}),
    }


def _stack_evaluations(
    system: SystemConfig,
    policy_axes: dict[str, Sequence[Any]],
    evaluations: Mapping[EvaluationKey, Table],
    baselines: Table,
) -> xr.Dataset:
    """Return the variables that the evaluation and baseline jobs stored, in one dataset."""
    settings = system.evaluation
    axes = {**policy_axes, "noise": settings.levels}
    episode_tables = {key: _select_episode_variables(table) for key, table in evaluations.items()}
    cube = stack_tables(episode_tables, axes).to_xarray()
    cube = cube.transpose(system.axis, "seed", "start", "noise", "episode")

    shared_variables = {
        **baselines.variables,
        "start": create_coordinate("start", settings.starts),
        "episode": Variable(np.arange(settings.episodes), "test episode", ("episode",)),
        **_select_variables(next(iter(evaluations.values())), ("noise_scale", "sensor")).variables,
    }
    constant_sensor_tables = {
        key: _select_variables(table, ("still", "spared_cost"))
        for key, table in evaluations.items()
    }
    cube.update(Table(shared_variables).to_xarray())
    cube.update(_stack_trajectories(system, evaluations).to_xarray())
    cube.update(stack_tables(constant_sensor_tables, axes).to_xarray())
    return cube


def _stack_trajectories(system: SystemConfig, evaluations: Mapping[EvaluationKey, Table]) -> Table:
    """Return one episode of each treatment's lowest seed, at noise 0 and at `verdict_noise`."""
    levels = sorted({0.0, system.evaluation.verdict_noise})
    lowest_seeds: dict[Any, int] = {}
    tables = {
        (label, level): _select_variables(table, _TRAJECTORY_VARIABLES)
        for (label, seed, level), table in sorted(evaluations.items())
        if level in levels and lowest_seeds.setdefault(label, seed) == seed
    }
    return stack_tables(
        tables, {system.axis: list(system.overrides_by_label), "trajectory_noise": levels}
    )


def _select_variables(table: Table, names: Sequence[str]) -> Table:
    return Table({name: table.variables[name] for name in names if name in table.variables})


def _select_episode_variables(table: Table) -> Table:
    names = [name for name, variable in table.variables.items() if "episode" in variable.dims]
    return _select_variables(table, names)
