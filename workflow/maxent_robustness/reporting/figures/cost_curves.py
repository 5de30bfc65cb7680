"""The cost against the level of the noise, or of another disturbance, beside the baselines."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.risk import compute_mean_cost
from maxent_robustness.analysis.statistics import estimate_mean
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import get_system_title

_BASELINE_STYLES: list[style.ArtistStyle] = [
    {"color": style.GREY, "linestyle": "--", "label": "no control"},
    {"color": style.GREEN, "linestyle": "--", "label": "linear-quadratic"},
]


@figure(
    0,
    "The cost J as the sensor noise grows; lower is better. Each solid line is one {axis}, with "
    "95% intervals. Policies that fail even without noise are left out, unless all of them do. "
    "Dashed lines are the baselines.",
)
def cost_against_noise(results: Results) -> Figure:
    fig, columns = layout.create_wrapped_panels(len(results.systems), width=3.8, height=3.1)
    axes = [ax for (ax,) in columns]
    for cubes, ax in zip(results.systems, axes, strict=True):
        ax.set(title=get_system_title(cubes), xlabel=ticks.get_noise_axis_label(cubes))
    draw_cost_curves(fig, axes, results.systems, results.systems)
    return fig


def draw_cost_curves(
    fig: Figure, axes: Sequence[Axes], views: Sequence[Cubes], systems: Sequence[Cubes]
) -> None:
    """Draw each of `views` in its panel. `systems` determine the colours and the legend."""
    palette = style.create_palette(systems)
    for cubes, ax in zip(views, axes, strict=True):
        _draw_panel(ax, cubes, palette)
    baseline_count = max(view.robustness.sizes["baseline"] for view in views)
    handles = [Line2D([], [], **line_style) for line_style in _BASELINE_STYLES[:baseline_count]]
    layout.add_legend(fig, systems, handles, has_crosses=False)


def _draw_panel(ax: Axes, cubes: Cubes, palette: style.Palette) -> None:
    levels = cubes.robustness["noise"].values
    # (treatment, mean or bound, level)
    curves = np.array([_estimate_costs(cubes, level) for level in levels]).transpose(1, 2, 0)
    baselines = compute_mean_cost(cubes.robustness["baseline_cost"]).isel(start=0).values
    for cost, line_style in zip(baselines, _BASELINE_STYLES, strict=False):
        ax.plot(levels, cost, **line_style)
    for name, (cost, low, high) in zip(cubes.axis.display_names, curves, strict=True):
        ax.plot(levels, cost, marker="o", markersize=3, color=palette[name])
        if np.isinf(cost).any():
            style.mark_infinite_values(ax, levels[np.isinf(cost)], color=palette[name])
        segments = np.stack([[levels, low], [levels, high]]).transpose(2, 0, 1)
        bars = LineCollection(list(segments), colors=palette[name], linewidths=0.8)
        ax.add_collection(bars, autolim=False)
        # An interval from two seeds can be far larger than the means, so it must not set the range.
        with np.errstate(invalid="ignore"):
            narrow_segments = segments[high - cost < 0.8 * abs(cost)]
        ax.update_datalim(narrow_segments.reshape(-1, 2))
        ax.autoscale_view()
    ax.update_datalim(np.column_stack([levels, levels]), updatey=False)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=not (levels % 1).any()))
    ax.set_ylabel("cost J")
    ticks.use_log_scale_if_wide(ax, "y", [curves[:, 0], baselines], min_ratio=4)


def _estimate_costs(cubes: Cubes, level: float) -> list[tuple[float, float, float]]:
    """Return each treatment's mean cost, and the bounds of its interval."""
    costs = cubes.get_policy_values("cost", level).mask(cubes.displayed)
    return [
        estimate_mean(costs.select(index), is_single=is_single).value_and_bounds
        for index, is_single in enumerate(cubes.is_single)
    ]
