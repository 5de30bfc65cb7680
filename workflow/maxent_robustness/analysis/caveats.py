"""Finds the conditions that qualify every figure and verdict of a system."""

from dataclasses import dataclass

import numpy as np

from maxent_robustness.analysis.constant_sensors import (
    ConstantSensorRisk,
    find_constant_sensor_risk,
)
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import BoolArray


@dataclass(frozen=True)
class Caveats:
    """The limitations of a system's results. Masks have the shape (treatment, seed)."""

    incomplete: BoolArray
    """The policies with a planned evaluation that did not finish."""

    uncontrolled: BoolArray
    failed_training: dict[str, BoolArray]
    """The policies whose training failed, by the description of its likely cause."""

    has_assumed_failures: bool
    """Whether `termination: auto` classified a termination with a finite cost as a failure."""

    diverged_episode_count: int
    cut_short: BoolArray
    """The policies whose cost falls because the disturbance terminates their episodes early."""

    without_rate: BoolArray
    """The policies whose nominal cost is too close to zero to divide by."""

    without_benefit: BoolArray
    """The controlled policies that save nothing over a zero-action baseline of finite cost."""

    search_exception: str
    """The stored description of an exception that bounds a tolerance, or an empty string."""

    missing_disturbances: list[str]
    constant_sensor_risk: ConstantSensorRisk | None


def find_caveats(cubes: Cubes) -> Caveats:
    """Return the caveats of a system, or of a view from `Cubes.select_disturbance`."""
    cube = cubes.robustness
    is_view = "disturbance" in cube.attrs
    has_assumed_failures = (
        cube.attrs.get("termination") == "auto"
        and not is_view
        and bool((cube["failed"] & np.isfinite(cube["cost"])).any())
    )
    has_finite_baseline = np.isfinite(cube["baseline_cost"].values[0, 0, 0]).all()
    lacks_benefit = np.isnan(cubes.get_values("benefit_lost", 0))
    return Caveats(
        incomplete=cube["missing"].any("noise").values,
        uncontrolled=cubes.uncontrolled,
        failed_training=_group_failed_runs(cubes),
        has_assumed_failures=has_assumed_failures,
        diverged_episode_count=int(cube["diverged_episodes"].sum()),
        cut_short=cube["cut_short"].any(["start", "noise"]).values,
        without_rate=np.isfinite(cubes.get_values("cost", 0)) & np.isnan(cubes.get_values(RATE, 0)),
        without_benefit=cubes.controlled & lacks_benefit & has_finite_baseline,
        search_exception=cube.attrs.get("breakdown", ""),
        missing_disturbances=[] if is_view else _list_missing_disturbances(cubes),
        constant_sensor_risk=find_constant_sensor_risk(cube),
    )


def _list_missing_disturbances(cubes: Cubes) -> list[str]:
    """Return the names of the configured disturbances that have no cube, as in a partial study."""
    settings = cubes.settings["evaluation"]
    names = [entry["name"] for entry in settings.get("disturbances", ())]
    missing = [name for name in names if name not in cubes.disturbances]
    if settings.get("scenario") and cubes.scenario is None:
        missing.append("the scenario")
    return missing


def _group_failed_runs(cubes: Cubes) -> dict[str, BoolArray]:
    """Runs with the same type of cause share the description of the first."""
    causes_by_code: dict[str, str] = {}
    masks: dict[str, BoolArray] = {}
    for run in cubes.run_records:
        if diagnosis := run.get("diagnosis"):
            cause = causes_by_code.setdefault(diagnosis["code"], diagnosis["cause"])
            mask = masks.setdefault(cause, np.zeros_like(cubes.uncontrolled))
            mask[run["treatment_index"]] |= cubes.robustness["seed"].values == run["seed"]
    return masks
