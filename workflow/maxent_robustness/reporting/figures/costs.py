"""Absolute costs beside the baselines, since a poor controller can have a low rate."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.risk import compute_mean_cost
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import Float64Array
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import get_system_title

_REGULATOR_LINE: style.ArtistStyle = {"color": style.GREEN, "label": "linear-quadratic"}
_REGULATOR_MARKER = {**_REGULATOR_LINE, "marker": "*", "markersize": 10, "linestyle": ""}


@figure(
    50,
    "Cost without noise against cost under noise, a dot per policy. Lower left is better on both. "
    "Each title gives the cost without control.",
)
def cost_tradeoff(results: Results) -> Figure | None:
    if not results.has_several_policies:
        return None
    palette = style.create_palette(results.systems)
    fig, columns = layout.create_wrapped_panels(len(results.systems), width=3.7, height=3.1)
    for cubes, (ax,) in zip(results.systems, columns, strict=True):
        level = cubes.verdict_level
        nominal, noisy = cubes.get_values("cost", 0), cubes.get_values("cost", level)
        zero_action, *nominal_regulator = _compute_baseline_costs(cubes, 0)
        _, *noisy_regulator = _compute_baseline_costs(cubes, level)
        style.draw_policies(ax, cubes, palette, nominal, noisy)
        ax.plot(nominal_regulator, noisy_regulator, **_REGULATOR_MARKER)
        ax.set_title(f"{get_system_title(cubes)} (no control: {zero_action:.5g})")
        ax.set(xlabel="cost J without noise", ylabel=f"cost J at noise {level:g}")
        ticks.use_log_scale_if_wide(ax, "x", [nominal, nominal_regulator])
        ticks.use_log_scale_if_wide(ax, "y", [noisy, noisy_regulator])
    handles = _create_regulator_handles(results.systems, _REGULATOR_MARKER)
    layout.add_legend(fig, results.systems, handles)
    return fig


@figure(
    100,
    "Noise-free cost from each start equilibrium, a dot per policy. Only the first was trained on.",
)
def starts(results: Results) -> Figure | None:
    if not (systems := [cubes for cubes in results.systems if len(cubes.starts) > 1]):
        return None
    palette = style.create_palette(results.systems)
    column_count = max(len(cubes.starts) for cubes in systems)
    fig, grid = layout.create_panels(len(systems), column_count, width=2.9, height=2.4)
    for cubes, row in zip(systems, grid, strict=True):
        row[0].set_ylabel(f"{get_system_title(cubes)}\ncost J without noise")
        for ax in row[len(cubes.starts) :]:
            ax.remove()
        for start_index, start in enumerate(cubes.starts):
            ax, costs = row[start_index], cubes.get_values("cost", 0, start_index)
            zero_action, *regulator_costs = _compute_baseline_costs(cubes, 0, start_index)
            style.draw_policies(ax, cubes, palette, style.compute_strip_positions(cubes), costs)
            for cost in filter(np.isfinite, regulator_costs):
                ax.axhline(cost, **_REGULATOR_LINE)
            role = "unseen" if start_index else "trained on"
            ax.set_title(f"equilibrium {start}, {role}\nno control: {zero_action:.5g}")
            ticks.set_treatment_ticks(ax, cubes)
            ticks.use_log_scale_if_wide(ax, "y", [costs, regulator_costs])
    layout.add_legend(fig, results.systems, _create_regulator_handles(systems, _REGULATOR_LINE))
    return fig


def _compute_baseline_costs(cubes: Cubes, level: float, start_index: int = 0) -> Float64Array:
    """Return the cost J of the zero-action baseline, then of the regulator if there is one."""
    costs = compute_mean_cost(cubes.robustness["baseline_cost"])
    return costs.isel(start=start_index).sel(noise=level).values


def _create_regulator_handles(systems: list[Cubes], line_style: style.ArtistStyle) -> list[Line2D]:
    return [Line2D([], [], **line_style)] if any(cubes.has_regulator for cubes in systems) else []
