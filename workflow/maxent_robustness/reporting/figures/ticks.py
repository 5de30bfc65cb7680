"""Scales, ticks and labels of a panel's axes."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from numpy.typing import ArrayLike

from maxent_robustness.analysis.summaries import Cubes

_FINE_LOG_TICKS = 1, 1.5, 2, 3, 5, 7
# The ticks within a decade, for data whose maximum over minimum is below the given ratio. Labels
# along x need more space.
_LOG_TICKS: dict[str, list[tuple[int, tuple[float, ...]]]] = {
    "x": [(5, _FINE_LOG_TICKS), (60, (1, 2, 5)), (200, (1, 3))],
    "y": [(12, _FINE_LOG_TICKS), (300, (1, 2, 5))],
}


def set_treatment_ticks(ax: Axes, cubes: Cubes) -> None:
    """Label x = 0, 1, ... with the treatments, rotating the labels if they would overlap."""
    labels = cubes.axis.tick_labels
    max_length = max(map(len, labels))
    is_crowded, rotation = len(labels) * max_length > 18, 0
    if is_crowded:
        rotation = 90 if len(labels) > 7 else 40
    ax.set_xticks(range(len(labels)), labels, rotation=rotation)
    if is_crowded and ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
        fig: Any = ax.figure
        fig.set_figheight(fig.get_figheight() + 0.05 * max(max_length - 6, 0))
    ax.set(
        xlim=(-0.6, len(labels) - 0.4), xlabel=cubes.axis.symbol if cubes.axis.is_numeric else ""
    )


def set_level_ticks(ax: Axes, levels: list[float]) -> None:
    """Label x = 0, 1, ... with `levels`."""
    ax.set_xticks(range(len(levels)), [f"{level:g}" for level in levels])


def use_log_scale_if_wide(
    ax: Axes, direction: Literal["x", "y"], arrays: Iterable[ArrayLike], min_ratio: float = 12
) -> None:
    """Use a log scale if the finite values are positive and span more than `min_ratio`."""
    values = np.concatenate([np.ravel(array) for array in arrays])
    values = values[np.isfinite(values)]
    if not (len(values) and 0 < min_ratio * values.min() < values.max()):
        return
    set_scale, axis = (ax.set_xscale, ax.xaxis) if direction == "x" else (ax.set_yscale, ax.yaxis)
    set_scale("log")
    for max_ratio, multiples in _LOG_TICKS[direction]:
        if values.max() / values.min() < max_ratio:
            axis.set_major_locator(LogLocator(subs=multiples, numticks=99))
            break
    axis.set_major_formatter(FuncFormatter(format_tick))
    axis.set_minor_formatter(NullFormatter())


def format_tick(value: float, _position: float | None = None) -> str:
    """Abbreviate `value` with k, M or G. The signature is that of a matplotlib formatter."""
    for factor, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if factor <= abs(value) < 1e12:
            return f"{value / factor:g}{suffix}"
    return f"{value:g}"


def get_noise_axis_label(cubes: Cubes) -> str:
    is_relative = cubes.settings["evaluation"]["noise_units"] == "spread"
    return f"sensor noise level ({'share of the spread' if is_relative else 'sensor units'})"
