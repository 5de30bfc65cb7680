"""The table of each treatment's costs and risks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from maxent_robustness.analysis.axis import RATE_VS_REFERENCE
from maxent_robustness.analysis.effects import LEVEL
from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.risk import RATE, RISKS, TERMINATION_STATISTICS
from maxent_robustness.analysis.summaries import BASELINE_VARIABLES, Cubes
from maxent_robustness.reporting.numbers import format_number, format_with_error
from maxent_robustness.reporting.tables.alignment import align_columns
from maxent_robustness.reporting.text.labels import get_quantity_label, get_system_title


class _Column(NamedTuple):
    quantity: str
    level: float


def create_cost_table(results: Results, cubes: Cubes, *, brief: bool = False) -> list[list[str]]:
    """Return the headings, then a row for each treatment and each baseline.

    `brief` keeps only the cost and the rate, so that the table fits a printed page.
    """
    level, quantities = cubes.verdict_level, ["cost"]
    if cubes.has_early_terminations and not brief:
        quantities += TERMINATION_STATISTICS
    columns = [_Column(name, each) for name in quantities for each in sorted({0.0, level})]
    if level:
        columns += [
            _Column(name, level)
            for name in ([RATE] if brief else RISKS)
            if name != RATE_VS_REFERENCE or cubes.has_distinct_rates
        ]
    return [
        ["", "In control", *(_format_heading(cubes, column) for column in columns)],
        *_iter_treatment_rows(results, cubes, columns),
        *_iter_baseline_rows(cubes, columns),
    ]


def format_cost_caption(cubes: Cubes) -> str:
    return (
        f"{get_system_title(cubes)} at sensor noise {cubes.verdict_level:g}: means over the "
        "policies in control, or over all where none is, ± half of the 95% interval."
    )


def render_text_tables(results: Results) -> str:
    """Return the brief cost table of each system as plain text, under its caption."""
    tables = []
    for cubes in results.systems:
        lines = align_columns(create_cost_table(results, cubes, brief=True))
        tables.append("\n".join([format_cost_caption(cubes), *lines]))
    return "\n\n".join(tables)


def _format_heading(cubes: Cubes, column: _Column) -> str:
    label = get_quantity_label(cubes, column.quantity)
    if column.quantity not in RISKS:
        label += " under noise" if column.level else " without noise"
    return label[0].upper() + label[1:]


def _iter_treatment_rows(
    results: Results, cubes: Cubes, columns: list[_Column]
) -> Iterator[list[str]]:
    """Yield means over the controlled policies. If there is none, all but the risks use all."""
    axis = cubes.axis
    for name, label, controlled, uncontrolled in zip(
        axis.display_names, axis.tick_labels, cubes.controlled, cubes.uncontrolled, strict=True
    ):
        row = [name, f"{controlled.sum()} of {controlled.sum() + uncontrolled.sum()}"]
        for quantity, level in columns:
            policies = "controlled" if controlled.any() or quantity in RISKS else "all"
            table = results.select_effects(cubes, LEVEL, level, policies)
            table = table[
                (table["quantity"] == axis.get_stored_name(quantity))
                & (table["treatment"] == label)
            ]
            mean = high = np.nan
            if len(table):
                mean, high = table[["effect", "high"]].to_numpy(float)[0]
            row.append(format_with_error(mean, high - mean))
        yield row


def _iter_baseline_rows(cubes: Cubes, columns: list[_Column]) -> Iterator[list[str]]:
    for baseline in cubes.robustness["baseline"].values.tolist():
        episodes = cubes.robustness.sel(baseline=baseline).isel(start=0)
        cells = (
            format_number(episodes[BASELINE_VARIABLES[quantity]].sel(noise=level).values.mean())
            if quantity in BASELINE_VARIABLES
            else ""
            for quantity, level in columns
        )
        yield [baseline, "", *cells]
