"""The colours, matplotlib settings and policy markers that all figures share."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import Float64Array

type Palette = dict[str, ColorType]
"""The colour of each treatment, by its display name."""

type ArtistStyle = dict[str, Any]
"""Keyword arguments of a matplotlib artist."""

RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "savefig.dpi": 150,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a dollar sign in a user's label is not math markup
    "text.usetex": False,  # also if a matplotlibrc enables LaTeX
}
RED, GREY, GREEN = "#c9282d", "#777777", "#2a8a4a"
UNCONTROLLED_HANDLE = Line2D([], [], color=GREY, marker="x", linestyle="", label="not in control")
INFINITE_HANDLE = Line2D([], [], color=GREY, marker="^", linestyle="", label="infinite risk")

_CATEGORICAL_COLOURS = [
    f"tab:{name}" for name in ["blue", "orange", "purple", "cyan", "brown", "pink", "olive", "red"]
] + ["navy", "gold", "magenta", "teal"]


def create_palette(systems: Sequence[Cubes]) -> Palette:
    """Assign the colours. A reference is black.

    The other values of a swept setting get blues that darken with the value, and the largest red.
    """
    axes = [cubes.axis for cubes in systems]
    palette: Palette = {axis.reference_name: "black" for axis in axes if axis.has_reference}
    for setting in dict.fromkeys(axis.name for axis in axes):
        matching_axes = [axis for axis in axes if axis.name == setting]
        labels = {
            name: label
            for axis in matching_axes
            for name, label in zip(axis.display_names, axis.labels, strict=True)
            if name not in palette
        }
        if matching_axes[0].is_numeric:
            blues = mpl.colormaps["Blues"](np.linspace(0.4, 0.88, max(len(labels) - 1, 2)))
            colours: list[Any] = [*map(tuple, blues[: len(labels) - 1]), RED]
            palette |= zip(sorted(labels, key=labels.__getitem__), colours, strict=False)
        else:
            palette |= zip(labels, cycle(_CATEGORICAL_COLOURS))
    return palette


def draw_policies(
    ax: Axes, cubes: Cubes, palette: Palette, x: Float64Array, y: Float64Array
) -> None:
    """Draw a dot per policy in its treatment's colour, or a cross if it is uncontrolled.

    `y` has the shape (treatment, seed), and `x` is broadcast to it. An infinite `y` is drawn as a
    triangle on the upper edge.
    """
    rgba = mpl.colors.to_rgba_array([palette[name] for name in cubes.axis.display_names])
    colours = np.broadcast_to(rgba[:, None], (*y.shape, 4))
    x = np.broadcast_to(x, y.shape)
    dot: ArtistStyle = {"s": 17, "edgecolors": "white", "linewidths": 0.3}
    cross: ArtistStyle = {"s": 22, "marker": "x"}
    for policies, marker in ((cubes.controlled, dot), (cubes.uncontrolled, cross)):
        if (mask := policies & np.isfinite(x) & np.isfinite(y)).any():
            ax.scatter(x[mask], y[mask], c=colours[mask], zorder=3, **marker)
    if (mask := np.isfinite(x) & np.isposinf(y)).any():
        mark_infinite_values(ax, x[mask], c=colours[mask])
        ax.update_datalim(np.column_stack([x[mask], x[mask]]), updatey=False)
        ax.autoscale(axis="x")


def mark_infinite_values(ax: Axes, x: Float64Array, **colour: Any) -> None:
    """Draw triangles on the upper edge. `add_legend` recognises them by their disabled clipping."""
    transform = ax.get_xaxis_transform()
    ax.scatter(x, np.ones(len(x)), s=22, marker="^", transform=transform, clip_on=False, **colour)


def compute_strip_positions(cubes: Cubes, width: float = 0.5) -> Float64Array:
    """Return x (treatment, seed): the treatment's index, with its seeds offset within `width`."""
    offsets = np.linspace(-width / 2, width / 2, cubes.controlled.shape[1] + 2)[1:-1]
    return np.arange(len(cubes.axis))[:, None] + offsets * ~cubes.is_single[:, None]


def compute_group_offsets(cubes: Cubes) -> Float64Array:
    """Return x offsets (treatment, seed) that fit all policies side by side around one tick."""
    return 0.7 * ((compute_strip_positions(cubes) + 0.5) / len(cubes.axis) - 0.5)
