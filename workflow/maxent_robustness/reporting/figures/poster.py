"""The poster's values beside the study's."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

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
from maxent_robustness.analysis.statistics import estimate_mean
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import Float64Array
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import NORM_LABELS, get_system_title

_STUDY_STYLE: style.ArtistStyle = {
    "color": "black",
    "marker": "o",
    "markersize": 4,
    "label": "this study",
}
_POSTER_STYLE: style.ArtistStyle = {
    "color": style.RED,
    "marker": "s",
    "markersize": 4.5,
    "markerfacecolor": "white",
    "linestyle": "--",
    "label": "published, read off the figures",
}


@figure(
    5,
    "The poster's means beside this study's, which are over the policies in control and have 95% "
    "intervals. The last column has the four norm products without an entropy bonus. "
    "Where a title says so, ours include the norm of log σ as a factor.",
)
def poster(results: Results) -> Figure | None:
    comparisons = [
        (cubes, published)
        for cubes in results.systems
        if (published := get_published_results(cubes))
    ]
    if not comparisons:
        return None
    fig, grid = layout.create_panels(
        len(comparisons), len(NOISE_LEVELS) + 2, width=2.15, height=2.3
    )
    for (cubes, published), row in zip(comparisons, grid, strict=True):
        row[0].set_ylabel(get_system_title(cubes))
        published_rates = published.get_rates(cubes.starts[0])
        for ax, level, rates in zip(row, NOISE_LEVELS, published_rates, strict=False):
            ax.set_title(f"excess risk rate,\nnoise {level:g}")
            _draw_against_alpha(ax, cubes, RATE, level, rates)
        # Stored cubes can predate the measure that matches the published products.
        has_factor = PRODUCT_MEASURE in cubes.measures
        measure, suffix = (PRODUCT_MEASURE, " with log σ") if has_factor else ("norm_product", "")
        row[-2].set_title(f"spectral norm\nproduct{suffix}")
        _draw_against_alpha(row[-2], cubes, f"{measure}[2]", 0, published.spectral_products)
        row[-1].set_title(f"norm products\nat α = 0{suffix}")
        _draw_norm_products(row[-1], cubes, measure, published)
    handles = [Line2D([], [], **_STUDY_STYLE), Line2D([], [], **_POSTER_STYLE)]
    fig.legend(handles=handles, loc="outside upper center", ncols=2)
    return fig


def _estimate_means(cubes: Cubes, name: str, level: float) -> Float64Array:
    """Return (treatment, 3): each mean and its bounds, with NaN for any that is not finite."""
    if level not in (0, *cubes.nonzero_levels) or name not in (RATE, *cubes.scalar_measures):
        return np.full((len(cubes.axis), 3), np.nan)
    sample = cubes.get_policy_values(name, level).mask(cubes.controlled)
    values = np.array(
        [estimate_mean(sample.select(index)).value_and_bounds for index in range(len(cubes.axis))]
    )
    return np.where(np.isfinite(values), values, np.nan)


def _draw_against_alpha(
    ax: Axes, cubes: Cubes, name: str, level: float, published_values: tuple[float, ...]
) -> None:
    alphas = sorted({*ALPHAS, *cubes.axis.labels})
    ax.plot([alphas.index(alpha) for alpha in ALPHAS], published_values, **_POSTER_STYLE)
    x = [alphas.index(alpha) for alpha in cubes.axis.labels]
    means, low, high = _estimate_means(cubes, name, level).T
    ax.plot(x, means, **_STUDY_STYLE)
    ax.vlines(x, low, high, "black")
    ax.set_xticks(range(len(alphas)), [f"{alpha:g}" for alpha in alphas], rotation=40)
    ax.set(xlabel="α", ylim=(min(ax.get_ylim()[0], 0), 1.1 * ax.get_ylim()[1]))


def _draw_norm_products(ax: Axes, cubes: Cubes, measure: str, published: PublishedResults) -> None:
    estimates = [_estimate_means(cubes, f"{measure}[{norm}]", 0)[0] for norm in NORMS]
    means, low, high = np.array(estimates).T
    x = range(len(NORMS))
    for values, line_style in ((published.products, _POSTER_STYLE), (means, _STUDY_STYLE)):
        ax.plot(x, values, **line_style)[0].set_linestyle("")
    ax.vlines(x, low, high, "black")
    ax.set_xticks(x, [NORM_LABELS[norm].removesuffix(" norm") for norm in NORMS], rotation=40)
    ax.set_xlim(-0.5, len(NORMS) - 0.5)
    ticks.use_log_scale_if_wide(ax, "y", [means, published.products], min_ratio=1)
