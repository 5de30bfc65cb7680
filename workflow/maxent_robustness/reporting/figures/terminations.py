"""Terminations and episode lengths, which the cost alone can hide."""

import numpy as np
from matplotlib.figure import Figure

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import BASELINE_VARIABLES
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import get_quantity_label, get_system_title


@figure(
    15,
    "The cost, the share of episodes that terminate, and their length, a dot per policy. The "
    "dashed line is no control.",
)
def endings(results: Results) -> Figure | None:
    if not (systems := [cubes for cubes in results.systems if cubes.has_early_terminations]):
        return None
    palette = style.create_palette(results.systems)
    fig, grid = layout.create_panels(len(systems), len(BASELINE_VARIABLES))
    for cubes, row in zip(systems, grid, strict=True):
        row[0].set_ylabel(get_system_title(cubes))
        levels, offsets = [0.0, *cubes.nonzero_levels], style.compute_group_offsets(cubes)
        for ax, (name, baseline_variable) in zip(row, BASELINE_VARIABLES.items(), strict=True):
            zero_action_mean = cubes.robustness[baseline_variable].values[0, 0, 0].mean()
            if np.isfinite(zero_action_mean):
                ax.axhline(zero_action_mean, color=style.GREY, linestyle="--", linewidth=0.8)
            for level_index, level in enumerate(levels):
                values = cubes.get_values(name, level)
                style.draw_policies(ax, cubes, palette, level_index + offsets, values)
            ticks.set_level_ticks(ax, levels)
            ax.set(
                title=get_quantity_label(cubes, name),
                xlabel=ticks.get_noise_axis_label(cubes),
                xlim=(-0.5, len(levels) - 0.5),
            )
        row[1].set_ylim(-0.05, 1.05)
        row[2].set_ylim(bottom=0)
    layout.add_legend(fig, results.systems)
    return fig
