"""Forest plots of the effects and the correlations, with their intervals."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from maxent_robustness.analysis.axis import RATE_VS_REFERENCE
from maxent_robustness.analysis.claims import CLAIMS, Contrast
from maxent_robustness.analysis.effects import (
    CORRELATION,
    EFFECT,
    LEVEL,
    get_within_correlation_kind,
)
from maxent_robustness.analysis.estimates import Scale
from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.risk import EPISODE_QUANTITIES, RATE
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import Float64Array
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import get_quantity_label, get_system_title

_LINEAR_RANGE_PERCENT = 100


@figure(
    1,
    "The effect of each {axis} in percent of the first, for policies in control. Rates compare "
    "means, and measures geometric means. Left of zero the quantity falls. The 95% intervals hold "
    "for all of a quantity's rows at once.",
)
def effects(results: Results) -> Figure | None:
    systems = [
        cubes for cubes in results.systems if cubes.axis.has_reference and len(cubes.axis) > 1
    ]
    if not systems:
        return None
    band_height = float(np.clip(0.13 * max(len(cubes.axis) for cubes in systems), 0.45, 2))
    fig, columns = layout.create_wrapped_panels(
        len(systems), max_per_row=2, width=4.6, height=0.6 + 6 * band_height
    )
    for cubes, (ax,) in zip(systems, columns, strict=True):
        ax.set_title(get_system_title(cubes))
        changes = {
            name: percentages
            for name in _list_effect_quantities(cubes)
            if not np.isnan(percentages := _compute_percent_changes(results, cubes, name)).all()
        }
        if changes:
            _draw_forest(ax, cubes, changes, style.create_palette(results.systems))
        else:
            layout.draw_placeholder(ax, "no estimate")
    layout.add_legend(fig, results.systems, has_crosses=False)
    return fig


def _list_effect_quantities(cubes: Cubes) -> list[str]:
    """Return the quantities of the claims about effects, as far as `cubes` has them."""
    available = {*EPISODE_QUANTITIES, *cubes.scalar_measures}
    if not cubes.has_distinct_rates:
        available.remove(RATE_VS_REFERENCE)
    claims = [claim for claim in CLAIMS.values() if claim.contrast is Contrast.EFFECT]
    return [name for claim in claims for name in claim.quantities if name in available]


@np.errstate(invalid="ignore", divide="ignore")
def _compute_percent_changes(results: Results, cubes: Cubes, name: str) -> Float64Array:
    """Return (treatment - 1, 3): each effect and its bounds, in percent of the reference."""
    level = 0 if name == "cost" else cubes.verdict_level
    changes, means = (
        table[table["quantity"] == cubes.axis.get_stored_name(name)]
        for table in (results.select_effects(cubes, kind, level) for kind in (EFFECT, LEVEL))
    )
    if changes.empty:
        return np.full((len(cubes.axis) - 1, 3), np.nan)
    values = changes[["effect", "low", "high"]].to_numpy(float)
    if cubes.get_effect_scale(name) == Scale.LOG_RATIO:
        return 100 * np.where(np.isinf(values), values, np.expm1(values.clip(max=50)))
    reference = abs(means["effect"].iloc[0])
    return 100 * values / (reference if 0 < reference < np.inf else np.nan)


def _draw_forest(
    ax: Axes, cubes: Cubes, changes: dict[str, Float64Array], palette: style.Palette
) -> None:
    """Draw a horizontal band per quantity, with an interval per treatment."""
    colours = [palette[name] for name in cubes.axis.display_names[1:]]
    offsets = np.linspace(-0.5, 0.5, len(colours) + 2)[1:-1]
    for band, percentages in enumerate(changes.values()):
        ax.axhspan(band - 0.5, band + 0.5, color="0.95" if band % 2 else "white", zorder=0)
        value, low, high = np.where(np.isfinite(percentages), percentages, np.nan).T
        ax.hlines(band + offsets, low, high, colours, linewidth=1.4)
        ax.scatter(value, band + offsets, c=colours, s=16, zorder=3)
        for index in np.flatnonzero(np.isinf(percentages[:, 0])):
            ax.text(
                1,
                band + offsets[index],
                "episodes failed",
                ha="right",
                va="center",
                size=7,
                transform=ax.get_yaxis_transform(),
                color=colours[index],
            )
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    conditions = {"cost": " without noise", RATE: f" at noise {cubes.verdict_level:g}"}
    labels = [
        textwrap.fill(get_quantity_label(cubes, name) + conditions.get(name, ""), 20)
        for name in changes
    ]
    ax.set_yticks(range(len(labels)), labels)
    ax.tick_params(axis="y", length=0)
    ax.set(ylim=(len(labels) - 0.5, -0.5), xlabel=f"change from {cubes.axis.reference_name} (%)")
    if max(abs(ax.dataLim.intervalx)) > 3 * _LINEAR_RANGE_PERCENT:
        ax.set_xscale("symlog", linthresh=_LINEAR_RANGE_PERCENT)
        ax.xaxis.set_major_formatter(ticks.format_tick)
        ax.set_xlabel(f"{ax.get_xlabel()},\nlogarithmic beyond ±{_LINEAR_RANGE_PERCENT}")


@figure(
    60,
    "Each measure's rank correlation with the excess risk rate, over the policies in control. The "
    "95% intervals are not corrected for the number of measures.",
)
def correlations(results: Results) -> Figure | None:
    rankings = [
        (cubes, names)
        for cubes in results.systems
        if len(names := results.rank_measures(cubes).index)
    ]
    if not rankings:
        return None
    line_styles: list[style.ArtistStyle] = [
        {"color": "black", "label": "over all policies"},
        {"color": style.GREEN, "label": f"within each {results.axis_symbol}"},
    ]
    height = 0.7 + 0.22 * max(len(names) for _, names in rankings)
    fig, columns = layout.create_wrapped_panels(len(rankings), 2, width=5, height=height)
    for (cubes, names), (ax,) in zip(rankings, columns, strict=True):
        ax.axvline(0, color=style.GREY, linewidth=0.8)
        kinds = CORRELATION, get_within_correlation_kind(cubes.axis)
        for offset, kind, line_style in zip((-0.17, 0.17), kinds, line_styles, strict=True):
            table = results.select_effects(cubes, kind, cubes.verdict_level)
            table, y = table.set_index("quantity").loc[names], np.arange(len(names)) + offset
            ax.hlines(y, table["low"], table["high"], line_style["color"], linewidth=1)
            ax.scatter(table["effect"], y, color=line_style["color"], s=12)
        labels = [get_quantity_label(cubes, name) for name in names]
        ax.set_yticks(range(len(names)), labels, fontsize=8)
        ax.set(xlim=(-1.05, 1.05), ylim=(len(names) - 0.4, -0.6), title=get_system_title(cubes))
        ax.set_xlabel(f"rank correlation at noise {cubes.verdict_level:g}")
    handles = [Line2D([], [], marker="o", markersize=3.5, **options) for options in line_styles]
    fig.legend(handles=handles, loc="outside upper center", ncols=2)
    return fig
