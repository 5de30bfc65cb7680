"""The poster's second and third figure: norm products and the Fisher trace, by treatment."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import Float64Array
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import NORM_LABELS, get_system_title


def _has_measure(results: Results, name: str) -> bool:
    return any(name in cubes.measures for cubes in results.systems)


@figure(
    20,
    "The product of the norms of the network's weight matrices, for four norms, a dot per policy. "
    "Bars are the means of the policies that are in control.",
    lambda results: results.has_several_policies and _has_measure(results, "norm_product"),
)
def norms(results: Results) -> Figure:
    palette = style.create_palette(results.systems)
    fig, grid = layout.create_panels(len(results.systems), len(NORM_LABELS), width=2.4, height=2.3)
    for cubes, row in zip(results.systems, grid, strict=True):
        row[0].set_ylabel(get_system_title(cubes))
        for ax, (norm, label) in zip(row, NORM_LABELS.items(), strict=True):
            ax.set_title(f"{label} product")
            draw_norm_products(ax, cubes, palette, f"norm_product[{norm}]")
    layout.add_legend(fig, results.systems)
    return fig


def draw_norm_products(ax: Axes, cubes: Cubes, palette: style.Palette, measure: str) -> None:
    """Draw each policy's value of the scalar `measure`, and each treatment's mean."""
    if not (products := cubes.scalar_measures.get(measure)):
        layout.draw_placeholder(ax, "not measured")
        return
    style.draw_policies(ax, cubes, palette, style.compute_strip_positions(cubes), products.values)
    for index, values in enumerate(cubes.mask_uncontrolled(products.values)):
        if np.isfinite(values).any():
            colour = palette[cubes.axis.display_names[index]]
            ax.hlines(np.nanmean(values), index - 0.36, index + 0.36, colour)
    ticks.set_treatment_ticks(ax, cubes)
    ticks.use_log_scale_if_wide(ax, "y", [products.values])


@figure(
    30,
    "Density of the Fisher trace over visited states, pooled over the policies that are in control "
    "and smoothed. Marks below the curves are each policy's mean.",
    lambda results: _has_measure(results, "fisher_trace_quantile"),
)
def fisher(results: Results) -> Figure:
    palette = style.create_palette(results.systems)
    fig, columns = layout.create_wrapped_panels(len(results.systems), width=3.8, height=2.8)
    for cubes, (ax,) in zip(results.systems, columns, strict=True):
        draw_fisher_densities(ax, cubes, palette)
    layout.add_legend(fig, results.systems)
    return fig


def draw_fisher_densities(ax: Axes, cubes: Cubes, palette: style.Palette) -> None:
    """Draw each treatment's density of the Fisher trace, and each policy's mean below it."""
    ax.set(title=get_system_title(cubes), xlabel="Fisher trace", ylabel="density per decade")
    if "fisher_trace_quantile" not in cubes.measures:
        layout.draw_placeholder(ax, "not measured")
        return
    quantiles = cubes.measures["fisher_trace_quantile"]
    masses = np.diff(quantiles["quantile"].values)
    log_midpoints = np.log10(quantiles.values[..., 1:] * quantiles.values[..., :-1]) / 2
    is_usable = cubes.controlled & np.isfinite(log_midpoints).all(axis=2)
    peak, opacity = 0.0, 0.2 / max(len(cubes.axis), 2)
    for index, name in enumerate(cubes.axis.display_names):
        if is_usable[index].any():
            samples = log_midpoints[index, is_usable[index]]
            grid, density = _estimate_density(samples, masses, log_midpoints[is_usable])
            ax.plot(10**grid, density, color=palette[name])
            ax.fill_between(10**grid, density, color=palette[name], alpha=opacity, linewidth=0)
            peak = max(peak, density.max())
    means = cubes.scalar_measures["fisher_trace"].values
    rug_y = -(peak or 1) * np.linspace(0.05, 0.22, len(cubes.axis))[:, None]
    style.draw_policies(ax, cubes, palette, means, np.broadcast_to(rug_y, means.shape))
    ax.set_yticks([tick for tick in MaxNLocator(5).tick_values(0, peak or 1) if tick <= peak])
    ticks.use_log_scale_if_wide(ax, "x", [ax.dataLim.intervalx], min_ratio=1)


def _estimate_density(
    samples: Float64Array, masses: Float64Array, all_samples: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return a grid, and the Gaussian kernel density of `samples` (policy, bin) on it.

    `masses` holds each bin's probability. `all_samples` sets the grid and the bandwidth, so that
    these are the same for a whole panel.
    """
    bandwidth = max(0.3 * all_samples.std(), 0.02)
    edges = np.linspace(all_samples.min() - 3 * bandwidth, all_samples.max() + 3 * bandwidth, 301)
    grid = (edges[1:] + edges[:-1]) / 2
    weights = np.broadcast_to(masses / len(samples), samples.shape)
    histogram, _ = np.histogram(samples, edges, weights=weights)
    distances = (grid[:, None] - grid) / bandwidth
    kernels = np.exp(-0.5 * distances**2) / (bandwidth * np.sqrt(2 * np.pi))
    return grid, kernels @ histogram
