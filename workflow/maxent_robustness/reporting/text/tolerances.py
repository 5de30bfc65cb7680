"""Describes the tolerances under a system's disturbances."""

import numpy as np

from maxent_robustness.analysis.effects import estimate_tolerance
from maxent_robustness.analysis.summaries import TOLERANCE, Cubes


def select_tolerance_views(cubes: Cubes) -> list[Cubes]:
    """Return a view for each disturbance whose cube has tolerances."""
    names = [name for name, cube in cubes.disturbances.items() if TOLERANCE in cube]
    return [cubes.select_disturbance(name) for name in names]


def format_tolerance(view: Cubes, treatment_index: int) -> str:
    """Return a treatment's tolerance and its interval, such as "0.21 (0.18 to 0.25) up"."""
    value, low, high = estimate_tolerance(view, treatment_index, view.displayed).value_and_bounds
    if np.isnan(value):
        return "–"
    if np.isinf(value):
        return f"over {low:.3g}"
    text = f"{value:.3g}"
    if not np.isnan(low):
        text += f" ({low:.3g} to {high:.3g})" if np.isfinite(high) else f" ({low:.3g} or more)"
    if "tolerance_sign" in view.robustness:
        all_signs = view.robustness["tolerance_sign"].values[treatment_index]
        signs = set(all_signs[view.displayed[treatment_index]]) & {1, -1}
        if len(signs) > 1:
            text += " either way"
        else:
            text += " up" if signs == {1} else " down"
    return text


def describe_highest_tolerances(cubes: Cubes) -> str:
    """Name the most tolerant treatment under each disturbance, or return an empty string."""
    clauses = []
    for view in select_tolerance_views(cubes):
        indices = range(len(view.axis))
        values = [estimate_tolerance(view, index, view.controlled).effect for index in indices]
        if not np.isnan(values).all():
            best = int(np.nanargmax(values))
            tolerance, treatment = format_tolerance(view, best), view.axis.display_names[best]
            clauses.append(f"{view.disturbance_label} {tolerance}, with {treatment}")
    if not clauses:
        return ""
    return f"Half of the benefit over no control lasts, at best, up to {'; '.join(clauses)}."


def describe_reference_tolerances(cubes: Cubes) -> str:
    """List the first treatment's tolerances, or return an empty string."""
    if not (views := select_tolerance_views(cubes)):
        return ""
    listing = "; ".join(f"{view.disturbance_label} {format_tolerance(view, 0)}" for view in views)
    return f"Tolerances of {cubes.axis.display_names[0]}: {listing}."
