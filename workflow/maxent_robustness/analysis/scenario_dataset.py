"""Builds the cube of `evaluation.scenario`."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from maxent_robustness.analysis.axis import TreatmentAxis
from maxent_robustness.analysis.datasets import PolicyKey, tabulate_failure_rate
from maxent_robustness.analysis.table_stack import merge_skip_reasons, stack_tables
from maxent_robustness.storage.table import Table, Variable

_BASELINE_PREFIX = "baseline_"


def create_scenario_cube(
    robustness: xr.Dataset, policies: Mapping[PolicyKey, Table], baselines: Table
) -> xr.Dataset:
    """Return the episodes (treatment, seed, start, episode) and their statistics.

    A policy that `policies` lacks, or to which the scenario does not apply, has missing values.
    """
    axis = TreatmentAxis.from_cube(robustness)
    axes = {axis.name: axis.labels, "seed": robustness["seed"].values.tolist()}
    stacked = stack_tables(policies, axes)
    shape = len(axis), robustness.sizes["seed"]
    for name, variable in baselines.variables.items():
        own_name = name.removeprefix(_BASELINE_PREFIX)
        if own_name != name and own_name not in stacked.variables:  # no policy has results
            gap = False if variable.values.dtype == bool else np.nan
            values = np.full(shape + variable.values.shape[1:], gap)
            stacked.variables[own_name] = Variable(values, own_name, (*axes, *variable.dims[1:]))
    cube = Table(stacked.variables | baselines.variables).to_xarray()
    cube.update(robustness[["start", "episode"]])
    for prefix in ("", _BASELINE_PREFIX):
        rates = tabulate_failure_rate(cube[f"{prefix}failed"].values, cube[f"{prefix}cost"], prefix)
        cube.update(Table(rates).to_xarray())
    cube.attrs = {"left_out": merge_skip_reasons([stacked, baselines])}
    return cube
