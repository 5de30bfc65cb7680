"""The four figures of the first author's thesis, each with its published values."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter
from matplotlib.typing import ColorType
lazy from scipy.ndimage import gaussian_filter1d

from maxent_robustness.analysis.exclusion import get_published_results
from maxent_robustness.analysis.poster import (
    ALPHAS,
    NOISE_LEVELS,
    NORMS,
    PRODUCT_MEASURE,
    PublishedResults,
)
from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import Float64Array
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.complexity import draw_fisher_densities, draw_norm_products
from maxent_robustness.reporting.figures.excess_risk import (
    MEAN_HANDLE,
    compute_box_offsets,
    compute_episode_rates,
    draw_rate_boxes,
)
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import NORM_LABELS, get_system_title

type Comparison = tuple[Cubes, PublishedResults]

_PUBLISHED_COLOUR = "#e69f00"
_PUBLISHED_MARKER: style.ArtistStyle = {
    "marker": "_",
    "markersize": 11,
    "markeredgewidth": 2,
    "color": _PUBLISHED_COLOUR,
    "linestyle": "",
    "zorder": 4,
}
_PUBLISHED_RANGE: style.ArtistStyle = {"color": _PUBLISHED_COLOUR, "alpha": 0.3, "linewidth": 0}
_KL_SMOOTHING_FRACTION = 0.01
"""The standard deviation of the Gaussian filter on a KL curve, as a fraction of its length."""


def _list_comparisons(results: Results) -> list[Comparison]:
    """Return the published sweeps with sampled actions, without which the values don't match."""
    return [
        (cubes, published)
        for cubes in results.systems
        if (published := get_published_results(cubes))
        and cubes.settings["evaluation"]["actions"] == "sampled"
    ]


def _match_alphas(cubes: Cubes) -> list[tuple[int, int]]:
    """Return the index in the study and the index in `ALPHAS` of each α that both have."""
    labels = cubes.axis.labels
    return [(labels.index(alpha), index) for index, alpha in enumerate(ALPHAS) if alpha in labels]


@figure(
    6,
    "Figure 4.1 of the thesis: the excess risk rate per test episode, from each equilibrium. Boxes "
    "span this study's quartiles, and whiskers its 5th to 95th percentile.",
)
def thesis_rates(results: Results) -> Figure | None:
    comparisons = [item for item in _list_comparisons(results) if item[0].nonzero_levels]
    if not comparisons:
        return None
    systems = [cubes for cubes, _ in comparisons]
    palette = style.create_palette(systems)
    fig, grid = layout.create_panels(len(systems), max(len(cubes.starts) for cubes in systems))
    for (cubes, published), row in zip(comparisons, grid, strict=True):
        row[0].set_ylabel(f"{get_system_title(cubes)}\nexcess risk rate")
        for ax, start in zip(row, sorted(cubes.starts), strict=False):
            ax.set(title=f"from equilibrium {start}", xlabel="sensor noise level")
            rates = compute_episode_rates(cubes, cubes.starts.index(start))[RATE]
            draw_rate_boxes(ax, cubes, palette, rates)
            for level, means in zip(NOISE_LEVELS, published.rates.get(start, ()), strict=False):
                if level in cubes.nonzero_levels:
                    x = cubes.nonzero_levels.index(level) + compute_box_offsets(cubes)
                    for index, published_index in _match_alphas(cubes):
                        ax.plot(x[index], means[published_index], **_PUBLISHED_MARKER)
        for ax in row[len(cubes.starts) :]:
            ax.remove()
    published_handle = Line2D([], [], label="thesis's mean", **_PUBLISHED_MARKER)
    layout.add_legend(fig, systems, [MEAN_HANDLE, published_handle])
    return fig


@figure(
    7,
    "Figure 4.2 of the thesis: the norm products, a dot per policy. Ours include the norm of log σ "
    "as a factor, which the thesis's definition does not. Lines are the means.",
)
def thesis_norms(results: Results) -> Figure | None:
    comparisons = [
        item for item in _list_comparisons(results) if PRODUCT_MEASURE in item[0].measures
    ]
    if not comparisons:
        return None
    systems = [cubes for cubes, _ in comparisons]
    palette = style.create_palette(systems)
    fig, grid = layout.create_panels(len(systems), len(NORMS), width=2.4, height=2.45)
    for (cubes, published), row in zip(comparisons, grid, strict=True):
        row[0].set_ylabel(get_system_title(cubes))
        for ax, norm, quartiles in zip(row, NORMS, published.product_quartiles, strict=True):
            ax.set_title(f"{NORM_LABELS[norm]} product\nwith log σ")
            for index, published_index in _match_alphas(cubes):
                edges = index - 0.4, index + 0.4
                ax.fill_between(edges, *quartiles[published_index], **_PUBLISHED_RANGE)
            draw_norm_products(ax, cubes, palette, f"{PRODUCT_MEASURE}[{norm}]")
    layout.add_legend(fig, systems, [Patch(label="thesis's quartiles", **_PUBLISHED_RANGE)])
    return fig


@figure(
    8,
    "Figure 4.3 of the thesis: the density of the Fisher trace over visited states. Marks below "
    "the curves are each policy's mean.",
)
def thesis_fisher(results: Results) -> Figure | None:
    if not (comparisons := _list_comparisons(results)):
        return None
    systems = [cubes for cubes, _ in comparisons]
    palette = style.create_palette(systems)
    fig, columns = layout.create_wrapped_panels(len(systems), width=4.2, height=2.8)
    for (cubes, published), (ax,) in zip(comparisons, columns, strict=True):
        ax.axvspan(*published.fisher_range, **_PUBLISHED_RANGE | {"alpha": 0.15})
        draw_fisher_densities(ax, cubes, palette)
    layout.add_legend(fig, systems, [Patch(label="thesis's range", **_PUBLISHED_RANGE)])
    return fig


@figure(
    9,
    "Figure 4.4 of the thesis: the KL divergence between the policy before and after an update. "
    "This study's curves are means over seeds, and are smoothed over about 2% of the steps.",
)
def thesis_kl(results: Results) -> Figure | None:
    comparisons = [
        item for item in _list_comparisons(results) if "approximate_kl" in item[0].training
    ]
    if not comparisons:
        return None
    systems = [cubes for cubes, _ in comparisons]
    palette = style.create_palette(systems)
    fig, columns = layout.create_wrapped_panels(len(systems), width=4.2, height=2.8)
    for (cubes, published), (ax,) in zip(comparisons, columns, strict=True):
        ax.set(title=get_system_title(cubes), xlabel="environment steps", ylabel="KL divergence")
        curves = cubes.average_displayed(cubes.training["approximate_kl"].values)
        for name, alpha, curve in zip(
            cubes.axis.display_names, cubes.axis.labels, curves, strict=True
        ):
            _draw_smoothed_curve(ax, cubes.training["step"].values, curve, palette[name])
            if alpha in published.kl_curves:
                steps = 1e6 * np.array(published.kl_steps)
                ax.plot(steps, published.kl_curves[alpha], "--", color=palette[name])
        ax.xaxis.set_major_formatter(FuncFormatter(ticks.format_tick))
    published_handle = Line2D([], [], color=style.GREY, linestyle="--", label="thesis")
    layout.add_legend(fig, systems, [published_handle], has_crosses=False)
    return fig


def _draw_smoothed_curve(
    ax: Axes, steps: Float64Array, curve: Float64Array, colour: ColorType
) -> None:
    if (is_finite := np.isfinite(curve)).any():
        std = _KL_SMOOTHING_FRACTION * is_finite.sum()
        ax.plot(steps[is_finite], gaussian_filter1d(curve[is_finite], std), color=colour)
