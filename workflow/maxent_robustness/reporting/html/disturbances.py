"""The template variables for a system's part of the section "Other disturbances"."""

from collections.abc import Iterator
from typing import Any

from maxent_robustness.analysis.claims import ROBUSTNESS_CLAIM
from maxent_robustness.analysis.predictors import find_best_predictor
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.numbers import format_estimate
from maxent_robustness.reporting.tables.tolerances import create_tolerance_table
from maxent_robustness.reporting.text.caveats import describe_disturbance_caveats
from maxent_robustness.reporting.text.glossary import list_disturbance_definitions
from maxent_robustness.reporting.text.labels import get_quantity_label
from maxent_robustness.reporting.text.verdicts import iter_verdict_rows


def create_disturbance_context(cubes: Cubes) -> dict[str, Any]:
    return {
        "definitions": list_disturbance_definitions(cubes),
        "tolerances": create_tolerance_table(cubes),
        "verdicts": list(_iter_verdicts(cubes)) if len(cubes.axis) > 1 else [],
        "notes": describe_disturbance_caveats(cubes),
    }


def _iter_verdicts(cubes: Cubes) -> Iterator[dict[str, Any]]:
    """Yield the robustness claim's rows at each level. A level's first row has its best measure."""
    for name in cubes.disturbances:
        for level in cubes.select_disturbance(name).nonzero_levels:
            view = cubes.select_disturbance(name, level)
            for index, row in enumerate(iter_verdict_rows(view, ROBUSTNESS_CLAIM)):
                yield {
                    **row,
                    "condition": f"{view.disturbance_label} {level:g}",
                    "measure": "" if index else _format_best_predictor(view),
                }


def _format_best_predictor(view: Cubes) -> str:
    if not (best := find_best_predictor(view)):
        return "none clearly"
    return f"{get_quantity_label(view, best.measure)}: {format_estimate(best.correlation)}"
