"""The table of each treatment's tolerances."""

from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.text.tolerances import format_tolerance, select_tolerance_views


def create_tolerance_table(cubes: Cubes) -> list[list[str]]:
    """Return the headings, then a row per treatment, or no rows if no tolerance was searched."""
    if not (views := select_tolerance_views(cubes)):
        return []
    rows = [["tolerance", *(view.disturbance_label for view in views)]]
    for index, name in enumerate(cubes.axis.display_names):
        rows.append([name, *(format_tolerance(view, index) for view in views)])
    return rows
