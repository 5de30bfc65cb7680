"""The poster's first figure: the excess risk rate per episode, by noise level and treatment."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import boxplot_stats
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from maxent_robustness.analysis.axis import RATE_VS_REFERENCE
from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import Float64Array
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import get_quantity_label, get_system_title

_MEAN_MARKER: style.ArtistStyle = {
    "marker": "D",
    "markersize": 3.5,
    "markerfacecolor": "white",
    "markeredgecolor": "black",
}
MEAN_HANDLE = Line2D([], [], linestyle="", label="mean", **_MEAN_MARKER)
_GROUP_WIDTH = 0.84


@figure(
    10,
    "Excess risk rate per test episode, pooled over the policies that are in control. At 1 the "
    "cost has doubled. Boxes span the quartiles and whiskers the 5th to 95th percentile. A second "
    "row appears where the rate against the first {axis} differs.",
    lambda results: any(cubes.nonzero_levels for cubes in results.systems),
)
def excess_risk(results: Results) -> Figure:
    systems, palette = results.systems, style.create_palette(results.systems)
    box_count = max(len(cubes.axis) * len(cubes.nonzero_levels) for cubes in systems)
    width = float(np.clip(1 + 0.15 * box_count, 3.6, 12))
    fig, columns = layout.create_wrapped_panels(
        len(systems),
        max_per_row=3 if width < 5 else 2,
        panels_per_item=2 if any(cubes.has_distinct_rates for cubes in systems) else 1,
        width=width,
    )
    for cubes, column in zip(systems, columns, strict=True):
        panel_count = 2 if cubes.has_distinct_rates else 1
        for ax in column[panel_count:]:
            ax.remove()
        axes = column[:panel_count]
        axes[-1].set_xlabel(ticks.get_noise_axis_label(cubes))
        for ax, (name, rates) in zip(axes, compute_episode_rates(cubes).items(), strict=False):
            label = textwrap.fill(get_quantity_label(cubes, name), 24)
            ax.set(title=get_system_title(cubes), ylabel=label)
            if np.isnan(rates).all():
                layout.draw_placeholder(ax, "not defined here")
            else:
                draw_rate_boxes(ax, cubes, palette, rates)
    layout.add_legend(fig, systems, [MEAN_HANDLE])
    return fig


def compute_episode_rates(cubes: Cubes, start_index: int = 0) -> dict[str, Float64Array]:
    """Return both rates (treatment, seed, noise, episode). Their episode means are the cube's."""
    by_level = [
        cubes.get_risk_estimates(start_index, level).means for level in cubes.nonzero_levels
    ]
    return {
        name: np.stack([means[name].episodes for means in by_level], 2) if by_level else np.empty(0)
        for name in (RATE, RATE_VS_REFERENCE)
    }


def compute_box_offsets(cubes: Cubes) -> Float64Array:
    """Return the x offset of each treatment's box from its noise level's tick."""
    count = len(cubes.axis)
    return _GROUP_WIDTH / count * (np.arange(count) - (count - 1) / 2)


def draw_rate_boxes(ax: Axes, cubes: Cubes, palette: style.Palette, rates: Float64Array) -> None:
    """Draw a box of `rates` (treatment, seed, noise, episode) per treatment and noise level."""
    spacing, offsets = _GROUP_WIDTH / len(cubes.axis), compute_box_offsets(cubes)
    for level_index in range(rates.shape[2]):
        means = np.where(cubes.uncontrolled, rates[:, :, level_index].mean(axis=2), np.nan)
        style.draw_policies(ax, cubes, palette, level_index + offsets[:, None], means)
        for index, name in enumerate(cubes.axis.display_names):
            values = rates[index, cubes.controlled[index], level_index].ravel()
            x = level_index + offsets[index]
            # A box of only the finite rates would understate the risk.
            if failure_count := np.isinf(values).sum():
                _label_failures(ax, x, failure_count)
            elif np.isfinite(values).any():
                ax.bxp(
                    boxplot_stats(values[np.isfinite(values)], whis=(5, 95)),
                    [x],
                    widths=min(0.8 * spacing, 0.3),
                    patch_artist=True,
                    showfliers=False,
                    showmeans=True,
                    manage_ticks=False,
                    boxprops={"facecolor": palette[name], "linewidth": 0},
                    whiskerprops={"color": palette[name]},
                    capprops={"color": palette[name]},
                    medianprops={"color": "white", "linewidth": 0.8},
                    meanprops=_MEAN_MARKER,
                )
    ticks.set_level_ticks(ax, cubes.nonzero_levels)
    ax.set_xlim(-0.5, rates.shape[2] - 0.5)


def _label_failures(ax: Axes, x: float, failure_count: int) -> None:
    text, transform = f"{failure_count} episodes failed", ax.get_xaxis_transform()
    ax.text(
        x, 1, text, transform=transform, rotation=90, ha="center", va="top", size=7, color=style.RED
    )
