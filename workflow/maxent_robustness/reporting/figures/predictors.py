"""Measures against the excess risk rate that they should predict."""

import textwrap

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import get_quantity_label, get_system_title

_CLAIMED_MEASURES = ("norm_product[2]", "fisher_trace")
_COLUMN_COUNT = 4


@figure(
    70,
    "The excess risk rate against the two measures of the claims, then against the others that "
    "follow it most closely, a dot per policy. ρ is the rank correlation over those in control.",
)
def measures_against_risk(results: Results) -> Figure | None:
    rankings = [
        (cubes, correlations)
        for cubes in results.systems
        if len(correlations := results.rank_measures(cubes)["effect"])
    ]
    if not rankings:
        return None
    palette = style.create_palette(results.systems)
    fig, grid = layout.create_panels(
        len(rankings), _COLUMN_COUNT, width=2.4, height=2.3, sharey="row"
    )
    for (cubes, correlations), row in zip(rankings, grid, strict=True):
        level = cubes.verdict_level
        rates = cubes.get_values(RATE, level)
        candidates = dict.fromkeys([*_CLAIMED_MEASURES, *correlations.index])
        names = [name for name in candidates if name in correlations]
        row[0].set_ylabel(f"{get_system_title(cubes)}\nexcess risk rate at noise {level:g}")
        for ax, name in zip(row, names, strict=False):
            values = cubes.scalar_measures[name].values
            style.draw_policies(ax, cubes, palette, values, rates)
            label = textwrap.fill(get_quantity_label(cubes, name), 30)
            ax.set(xlabel=label, title=f"ρ = {correlations[name]:+.2f}")
            ax.xaxis.set_major_locator(MaxNLocator(4))
            ax.xaxis.set_major_formatter(ticks.format_tick)
            ticks.use_log_scale_if_wide(ax, "x", [values], min_ratio=60)
        ticks.use_log_scale_if_wide(row[0], "y", [rates])
        for ax in row[len(names) :]:
            ax.remove()
    layout.add_legend(fig, results.systems)
    return fig


@figure(
    80,
    "The measured excess risk rate over the one predicted from noise-free trajectories, a dot per "
    "policy in control. The band marks an error of ±10%.",
)
def prediction(results: Results) -> Figure | None:
    name = "predicted_excess_risk_rate"
    systems = [
        cubes for cubes in results.systems if cubes.nonzero_levels and name in cubes.measures
    ]
    if not systems:
        return None
    palette = style.create_palette(results.systems)
    width = max(3.7, 0.6 * max(len(cubes.nonzero_levels) for cubes in systems))
    fig, columns = layout.create_wrapped_panels(len(systems), width=min(width, 8), height=2.8)
    for cubes, (ax,) in zip(systems, columns, strict=True):
        offsets = style.compute_group_offsets(cubes)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = [
                cubes.mask_uncontrolled(cubes.get_values(RATE, level))
                / cubes.measures[name].sel(noise=level).values
                for level in cubes.nonzero_levels
            ]
        ax.axhspan(0.9, 1.1, color=style.GREEN, alpha=0.15, linewidth=0)
        for level_index, level_ratios in enumerate(ratios):
            style.draw_policies(ax, cubes, palette, level_index + offsets, level_ratios)
        ticks.set_level_ticks(ax, cubes.nonzero_levels)
        ax.set(
            title=get_system_title(cubes),
            xlabel=ticks.get_noise_axis_label(cubes),
            ylabel="measured / predicted",
        )
        ticks.use_log_scale_if_wide(ax, "y", ratios)
    layout.add_legend(fig, results.systems)
    return fig
