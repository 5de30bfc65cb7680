"""The effect of each treatment on the excess risk rate, split into its two causes."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from maxent_robustness.analysis.rate_split import split_treatment_effects
from maxent_robustness.analysis.results import Results
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import get_system_title

_NOISY_STYLE: style.ArtistStyle = {"color": "#0072b2", "label": "through the cost under noise"}
_NOMINAL_STYLE: style.ArtistStyle = {"color": "#e69f00", "label": "through the cost without noise"}
_TOTAL_STYLE: style.ArtistStyle = {
    "color": "black",
    "marker": "D",
    "markersize": 4,
    "linestyle": "",
}
_BAR_WIDTH = 0.28


@figure(
    2,
    "The change of the excess risk rate from the first {axis}, and its two causes. Only a lower "
    "cost under noise makes a controller better under noise; a higher cost without noise lowers "
    "the rate too. The 95% intervals hold for all bars of one colour at once.",
)
def rate_causes(results: Results) -> Figure | None:
    systems = [
        (cubes, splits)
        for cubes in results.systems
        if cubes.verdict_level and (splits := split_treatment_effects(cubes, cubes.verdict_level))
    ]
    if not systems:
        return None
    width = float(np.clip(0.5 * max(len(cubes.axis) for cubes, _ in systems), 4, 10))
    fig, columns = layout.create_wrapped_panels(len(systems), 2, width=width, height=2.7)
    for (cubes, splits), (ax,) in zip(systems, columns, strict=True):
        for index, split in splits.items():
            x = index + _BAR_WIDTH * np.array([-1, 0, 1])
            estimates = split.noisy.contribution, split.nominal.contribution, split.rate_change
            values, low, high = np.array([item.value_and_bounds for item in estimates]).T
            colours = [_NOISY_STYLE["color"], _NOMINAL_STYLE["color"]]
            ax.bar(x[:2], values[:2], _BAR_WIDTH, color=colours)
            ax.plot(x[2], values[2], **_TOTAL_STYLE)
            ax.vlines(x, low, high, "black", linewidth=0.9)
        ax.axhline(0, color=style.GREY, linewidth=0.7)
        ticks.set_treatment_ticks(ax, cubes)
        ax.set_title(f"{get_system_title(cubes)}, noise {cubes.verdict_level:g}")
        ax.set(xlim=(0.4, len(cubes.axis) - 0.4), ylabel="change of the rate")
    handles = [
        Patch(**_NOISY_STYLE),
        Patch(**_NOMINAL_STYLE),
        Line2D([], [], label="total", **_TOTAL_STYLE),
    ]
    fig.legend(handles=handles, loc="outside upper center", ncols=3, columnspacing=1, fontsize=8)
    return fig
