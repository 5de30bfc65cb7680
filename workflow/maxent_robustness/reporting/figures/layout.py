"""Creates a figure's panels, and adds its legend, panel letters and footnotes."""

import math
import textwrap
from collections.abc import Container, Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.figures import style

_PLACEHOLDER_LABEL = "<empty>"


def create_panels(
    row_count: int, column_count: int, width: float = 3.3, height: float = 2.5, **options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its array of axes (row, column).

    `width` and `height` are per panel, in inches. `options` are passed to `Figure.subplots`.
    """
    size = max(column_count * width, 5.0), row_count * height + 0.6
    fig = Figure(size, layout="constrained")
    return fig, fig.subplots(row_count, column_count, squeeze=False, **options)


def create_wrapped_panels(
    item_count: int, max_per_row: int = 3, panels_per_item: int = 1, **size: float
) -> tuple[Figure, list[np.ndarray]]:
    """Return a figure and a column of `panels_per_item` axes for each item, wrapped into rows."""
    block_count = math.ceil(item_count / max_per_row)
    column_count = math.ceil(item_count / block_count)
    fig, grid = create_panels(block_count * panels_per_item, column_count, **size)
    columns = [column for block in np.split(grid, block_count) for column in block.T]
    for unused_column in columns[item_count:]:
        for ax in unused_column:
            ax.remove()
    return fig, columns[:item_count]


def add_legend(
    fig: Figure,
    systems: Sequence[Cubes],
    extra_handles: Sequence[Artist] = (),
    *,
    has_crosses: bool = True,
    treatments: Container[str] | None = None,
) -> None:
    """Add a legend above the panels, with the treatments' colours and the markers in use.

    `has_crosses` states that uncontrolled policies are drawn as crosses. `treatments` limits the
    colours to these display names.
    """
    handles: list[Artist] = [
        Line2D([], [], color=colour, linewidth=4, label=name)
        for name, colour in style.create_palette(systems).items()
        if treatments is None or name in treatments
    ]
    handles += extra_handles
    if has_crosses and any(cubes.uncontrolled.any() for cubes in systems):
        handles.append(style.UNCONTROLLED_HANDLE)
    if any(not markers.get_clip_on() for ax in fig.axes for markers in ax.collections):
        handles.append(style.INFINITE_HANDLE)
    label_length = max(len(str(handle.get_label())) for handle in handles)
    entry_width = max(1.15, 0.45 + 0.065 * label_length)
    row_count = math.ceil(len(handles) / max(int(fig.get_figwidth() / entry_width), 1))
    fig.set_figheight(fig.get_figheight() + 0.2 * (row_count - 1))
    fig.legend(
        handles=handles,
        loc="outside upper center",
        ncols=math.ceil(len(handles) / row_count),
        handlelength=1.3,
        columnspacing=1.2,
        handletextpad=0.5,
    )


def add_footnotes(fig: Figure, notes: Sequence[str]) -> None:
    """Print `notes` in red below the panels, and enlarge the figure to fit them."""
    lines = [line for note in notes for line in textwrap.wrap(note, int(fig.get_figwidth() * 16))]
    if lines:
        fig.set_figheight(fig.get_figheight() + 0.14 * len(lines))
        fig.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=7.5, color=style.RED)


def add_panel_letters(fig: Figure) -> None:
    """Prefix the panels' titles with (a), (b), ... in reading order, so that text can cite them."""
    panels = [ax for ax in fig.axes if ax.get_label() != "<colorbar>"]
    if 1 < len(panels) <= len(ascii_lowercase):
        for letter, ax in zip(ascii_lowercase, panels, strict=False):
            title = ax.get_title()
            ax.set_title("")
            ax.set_title(f"({letter}) {title}", loc="left", fontsize=9)


def draw_placeholder(ax: Axes, text: str) -> None:
    """Show `text` in a panel that has no data."""
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=style.GREY)
    ax.set(xticks=[], yticks=[], label=_PLACEHOLDER_LABEL)


def has_only_placeholders(fig: Figure) -> bool:
    return all(ax.get_label() == _PLACEHOLDER_LABEL for ax in fig.axes)
