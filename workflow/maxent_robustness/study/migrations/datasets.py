"""Add the variables that today's analysis reads to the results and cubes of earlier releases."""

import numpy as np
import xarray as xr

from maxent_robustness.analysis.datasets import add_failures, add_risks
from maxent_robustness.evaluation.costs import PER_EPISODE
from maxent_robustness.storage.table import Table, Variable
from maxent_robustness.systems.termination import TerminationRule

_NEW_BASELINE_VARIABLES = ("undiscounted_cost", "final_cost", "length", "terminated", "completed")


def upgrade_evaluation(table: Table) -> Table:
    """Return an evaluation result with any termination variables that it lacks.

    Results without them are reused only for built-in systems, which terminate only by diverging.
    """
    diverged = table.variables["diverged"]
    defaults = {
        "terminated": diverged.values,
        "completed": np.zeros_like(diverged.values),
        "final_cost": np.full(diverged.values.shape, np.nan),
    }
    variables = {
        name: Variable(values, PER_EPISODE[name], diverged.dims)
        for name, values in defaults.items()
    }
    return Table(variables | table.variables, table.attrs)


def upgrade_baselines(table: Table) -> Table:
    """Return a baselines result with NaN for each variable that it lacks."""
    cost = table.variables["baseline_cost"]
    nan_values = np.full(cost.values.shape, np.nan)
    variables = {"headroom": Variable(np.nan, "headroom")} | {
        f"baseline_{name}": Variable(nan_values, PER_EPISODE[name], cost.dims)
        for name in _NEW_BASELINE_VARIABLES
    }
    return Table(variables | table.variables, table.attrs)


def upgrade_cube(robustness: xr.Dataset) -> xr.Dataset:
    """Return a robustness cube of any release with today's variables."""
    if "terminated" not in robustness:
        return add_risks(upgrade_failures(_add_terminations(robustness)))
    return upgrade_failures(robustness)


def upgrade_failures(cube: xr.Dataset) -> xr.Dataset:
    """Return `cube` with the variable `failed`, which releases 0.1 and 0.2 did not store.

    They also stored no reference episodes, so under `termination: auto` any positive final reward
    counts as the bonus for reaching a goal.
    """
    if "failed" in cube:
        return cube
    termination = cube.attrs.get("termination", "auto")
    rule = TerminationRule(
        always_succeeds=termination == "success",
        bonus_cost=0.0 if termination == "auto" else -np.inf,
    )
    return add_failures(cube, rule)


def _add_terminations(robustness: xr.Dataset) -> xr.Dataset:
    """Infer the terminations of release 0.1: each episode shorter than the longest terminated."""
    length = robustness["length"]
    inferred = {
        "terminated": length < length.max(),
        "final_cost": robustness["undiscounted_cost"] / length,
    }
    cube = robustness.assign(
        {name: array.assign_attrs(long_name=PER_EPISODE[name]) for name, array in inferred.items()}
    )
    for name in _NEW_BASELINE_VARIABLES:
        cube[f"baseline_{name}"] = xr.full_like(robustness["baseline_cost"], float("nan"))
    verdict_noise = float(robustness["trajectory_noise"].max())
    return cube.assign_attrs(verdict_noise=verdict_noise, isolation="")
