"""Describes a system's caveats, as clauses without a final full stop."""

import numpy as np
import xarray as xr

from maxent_robustness.analysis.axis import TreatmentAxis
from maxent_robustness.analysis.caveats import find_caveats
from maxent_robustness.analysis.constant_sensors import (
    ConstantSensorRisk,
    find_constant_sensor_risk,
)
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import BoolArray

ASSUMED_FAILURE_NOTE = (
    "terminations with no evidence of a goal count as failures (if all are goals, set "
    "`termination: success`; if some are, give those a bonus or `is_success`)"
)
_MAX_LISTED_POLICIES = 4
_MAX_LISTED_SENSORS = 6


def describe_caveats(cubes: Cubes) -> list[str]:
    """Return the notes that qualify every figure and verdict of the system."""
    caveats, notes = find_caveats(cubes), []

    def add_policy_note(mask: BoolArray, predicate: str) -> None:
        if mask.any():
            notes.append(f"{_format_policies(cubes, mask)} {predicate}")

    add_policy_note(caveats.incomplete, "missing or not fully evaluated")
    add_policy_note(caveats.uncontrolled, "not in control without noise")
    for cause, mask in caveats.failed_training.items():
        add_policy_note(mask, f"failed in training (likely cause: {cause})")
    if caveats.has_assumed_failures:
        notes.append(ASSUMED_FAILURE_NOTE)
    if count := caveats.diverged_episode_count:
        notes.append(f"{count} test episodes diverged, and count as infinite cost")
    add_policy_note(
        caveats.cut_short,
        f"cut short by {cubes.disturbance_label}: episodes end early, which lowers their cost, "
        "so the risk counts as infinite",
    )
    add_policy_note(caveats.without_rate, "without a rate, as J is too near zero")
    add_policy_note(
        caveats.without_benefit,
        "without a share of benefit lost, as no control ends early and so costs less",
    )
    if caveats.search_exception:
        notes.append(
            f"a tolerance is the level at which an exception was raised. {caveats.search_exception}"
        )
    if caveats.missing_disturbances:
        notes.append(f"the results under {', '.join(caveats.missing_disturbances)} are missing")
    if caveats.constant_sensor_risk:
        notes.append(_format_constant_sensor_risk(caveats.constant_sensor_risk, cubes.axis))
    return notes


def describe_disturbance_caveats(cubes: Cubes) -> list[str]:
    """Return the caveats and skip reasons of all disturbances that sensor noise does not share."""
    shared_notes, notes = describe_caveats(cubes), []
    for view in map(cubes.select_disturbance, cubes.disturbances):
        label = view.disturbance_label
        notes += [f"{label}: {note}" for note in describe_caveats(view) if note not in shared_notes]
        notes += [
            f"{label}: {name} is left out where {reason}"
            for name, reason in view.skip_reasons.items()
            if name not in cubes.skip_reasons
        ]
    return notes


def describe_constant_sensor_risk(robustness: xr.Dataset) -> str:
    """Return a note if constant sensors cause most of an excess risk, or else an empty string."""
    if (risk := find_constant_sensor_risk(robustness)) is None:
        return ""
    return _format_constant_sensor_risk(risk, TreatmentAxis.from_cube(robustness))


def _format_constant_sensor_risk(risk: ConstantSensorRisk, axis: TreatmentAxis) -> str:
    treatments = ", ".join(axis.display_names[index] for index in risk.treatment_indices)
    subject = f"excess risk of {treatments}" if len(axis) > 1 else "excess risk"
    return (
        f"sensors that never varied ({_join_truncated(risk.sensor_names, _MAX_LISTED_SENSORS)}) "
        f"cause {risk.fraction:.0%} of the {subject} at noise {risk.level:g}. If they are exact "
        "in practice, list them under `set_points`"
    )


def _format_policies(cubes: Cubes, mask: BoolArray) -> str:
    """Return text such as "2 policies (α = 0 seed 1, α = 0 seed 4)"."""
    names = [cubes.format_policy_name(*index) for index in np.argwhere(mask)]
    noun = "policy" if len(names) == 1 else "policies"
    return f"{len(names)} {noun} ({_join_truncated(names, _MAX_LISTED_POLICIES)})"


def _join_truncated(names: list[str], max_count: int) -> str:
    return ", ".join(names if len(names) <= max_count else [*names[:max_count], "..."])
