"""Costs, tolerances and each sensor's fraction of the excess risk, under each disturbance."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import TOLERANCE, Cubes
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.cost_curves import draw_cost_curves
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import get_quantity_label, get_system_title

_MAX_SENSORS = 24
_MAX_COLUMNS = 4


@figure(
    20,
    "The cost against each disturbance's level, as the mean over each {axis}'s policies in "
    "control. The baselines face the same disturbance.",
)
def cost_against_level(results: Results) -> Figure | None:
    if not (views := [view for view in _select_views(results, "cost") if view.nonzero_levels]):
        return None
    fig, axes = _create_view_panels(views)
    for view, ax in zip(views, axes, strict=True):
        ax.set_xlabel(f"level of {view.disturbance_label}")
    draw_cost_curves(fig, axes, views, results.systems)
    return fig


@figure(
    21,
    "The level at which each policy loses half of its benefit over no control, or half of its "
    "episodes, with its 95% interval. Higher is more robust.",
)
def tolerance(results: Results) -> Figure | None:
    if not (views := _select_views(results, TOLERANCE)):
        return None
    fig, axes = _create_view_panels(views)
    palette = style.create_palette(results.systems)
    for view, ax in zip(views, axes, strict=True):
        cube = view.robustness
        values, low, high = (cube[TOLERANCE + suffix].values for suffix in ("", "_low", "_high"))
        # An infinite tolerance or bound is drawn at this finite level.
        ceiling = np.fmax(cube["largest_tried"].values, np.where(np.isinf(high), low, high))
        x, is_infinite = style.compute_strip_positions(view, 0.8), np.isinf(values)
        for index, name in enumerate(view.axis.display_names):
            top, mask = np.minimum(high[index], ceiling[index]), is_infinite[index]
            ax.vlines(x[index], low[index], top, palette[name], linewidth=0.8)
            ax.scatter(x[index, mask], ceiling[index, mask], 22, color=palette[name], marker="^")
        style.draw_policies(ax, view, palette, x, np.where(is_infinite, np.nan, values))
        ticks.set_treatment_ticks(ax, view)
        ax.set_ylabel(get_quantity_label(view, TOLERANCE))
        ticks.use_log_scale_if_wide(ax, "y", [np.minimum(values, ceiling)])
    handles = []
    if any(np.isinf(view.robustness[TOLERANCE].values).any() for view in views):
        label = "held at every level"
        handles.append(Line2D([], [], color=style.GREY, marker="^", linestyle="", label=label))
    layout.add_legend(fig, results.systems, handles)
    return fig


@figure(
    22,
    "Each sensor's share of the excess risk at the smallest level: what disturbing it alone costs, "
    "over what disturbing all costs. The shares add up to 1 only while the disturbance is small. "
    "Lines give one policy's standard error, where a share is measured and not predicted.",
)
def sensors(results: Results) -> Figure | None:
    if not (views := _select_views(results, "sensor_share")):
        return None
    fig, axes = _create_view_panels(views)
    palette = style.create_palette(results.systems)
    for view, ax in zip(views, axes, strict=True):
        level = min(view.nonzero_levels, key=abs)
        cube = view.robustness.sel(noise=level)
        fractions = np.array(view.average_displayed(cube["sensor_share"].values))
        if np.isnan(fractions).all():
            layout.draw_placeholder(ax, "no clear risk to share")
            continue
        selected = np.sort(np.argsort(-np.nansum(abs(fractions), axis=0))[:_MAX_SENSORS])
        errors = view.average_displayed(cube["sensor_share_error"].values)
        bar_width = 0.8 / len(fractions)
        for index, name in enumerate(view.axis.display_names):
            ax.bar(
                np.arange(len(selected)) - 0.4 + (index + 0.5) * bar_width,
                np.where(np.isfinite(fractions[index]), fractions[index], np.nan)[selected],
                bar_width,
                color=palette[name],
                yerr=np.nan_to_num(errors[index][selected], posinf=0),
                error_kw={"elinewidth": 0.6, "ecolor": style.GREY},
            )
        names = list(map(str, cube["sensor"].values[selected]))
        ax.set_xticks(range(len(names)), names, rotation=90 if len("".join(names)) > 20 else 0)
        ax.set(xlabel="sensor", ylabel=f"share at {view.disturbance_label} {level:g}")
    layout.add_legend(fig, results.systems, has_crosses=False)
    return fig


def _select_views(results: Results, variable: str) -> list[Cubes]:
    """Return a view of each system under each disturbance whose cube has `variable`."""
    return [
        cubes.select_disturbance(name)
        for cubes in results.systems
        for name, cube in cubes.disturbances.items()
        if variable in cube
    ]


def _create_view_panels(views: list[Cubes]) -> tuple[Figure, list[Axes]]:
    """Return a figure with a titled panel per view. Each system starts a new row."""
    systems = [view.name for view in views]
    column_count = min(max(map(systems.count, systems)), _MAX_COLUMNS)
    panel_indices, next_index = [], 0
    for view_index, system in enumerate(systems):
        if system != systems[view_index - 1]:
            next_index = math.ceil(next_index / column_count) * column_count
        panel_indices.append(next_index)
        next_index += 1
    row_count = math.ceil(next_index / column_count)
    fig, grid = layout.create_panels(row_count, column_count, width=2.9, height=2.3)
    for index in set(range(grid.size)) - set(panel_indices):
        grid.flat[index].remove()
    axes = [grid.flat[index] for index in panel_indices]
    for view, ax in zip(views, axes, strict=True):
        ax.set_title(f"{get_system_title(view)}: {view.disturbance_label}")
    return fig, axes
