"""Discovers the figure functions, and renders them as PNG and PDF files."""

import gc
import io
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import matplotlib as mpl
from matplotlib.figure import Figure

from maxent_robustness.analysis.results import Results
from maxent_robustness.discovery import find_marked_functions
from maxent_robustness.progress import track_progress
from maxent_robustness.reporting.figures import layout
from maxent_robustness.reporting.figures.fonts import find_fallback_fonts
from maxent_robustness.reporting.figures.style import RC_PARAMS
from maxent_robustness.reporting.text.caveats import describe_caveats
from maxent_robustness.reporting.text.labels import get_system_title

# Without a creation date, the same results give the same bytes.
_METADATA_BY_FORMAT: dict[str, dict[str, Any]] = {"png": {}, "pdf": {"CreationDate": None}}


class FigureFunction(Protocol):
    """A function that `figure` has decorated, with the decorator's arguments as attributes."""

    __name__: str
    position: int
    caption: str
    reported_if: Callable[[Results], bool] | None

    def __call__(self, results: Results) -> Figure | None: ...


def figure(
    position: int, caption: str, reported_if: Callable[[Results], bool] | None = None
) -> Callable[[Callable[[Results], Figure | None]], FigureFunction]:
    """Register a function of this package as a figure. Its name becomes the file name.

    The function takes `Results`, and returns a `Figure`, or None if it has nothing to show.

    Parameters
    ----------
    position : int
        The sort key of the figure in the report.
    caption : str
        The caption. `{axis}` is replaced by α, or whatever else the study compares.
    reported_if : callable, optional
        For a figure that is a declared output of the workflow, and so must always be drawn:
        a function of `Results` that returns whether the report includes it.

    Returns
    -------
    callable
        The decorator.

    Examples
    --------
    >>> @figure(120, "The mean cost of each {axis}.")
    ... def mean_costs(results: Results) -> Figure:
    ...     fig, grid = layout.create_panels(1, 1)
    ...     grid[0, 0].plot(results.systems[0].get_values("cost", 0).mean(axis=1))
    ...     return fig
    """

    def mark_function(function: Any) -> FigureFunction:
        function.position, function.caption, function.reported_if = position, caption, reported_if
        return function

    return mark_function


def find_figure_functions() -> list[FigureFunction]:
    """Return the figure functions, in the order of the report."""
    functions = find_marked_functions("maxent_robustness.reporting.figures", "caption")
    return sorted(functions, key=lambda function: function.position)


def render_figures(results: Results) -> Iterator[tuple[str, bytes]]:
    """Yield each figure's file names and contents. They are empty if it has nothing to show."""
    footnotes = _list_footnotes(results)
    fallback = find_fallback_fonts([*footnotes, *_iter_user_texts(results)])
    families = [*mpl.rcParams["font.family"], *fallback.families]
    with mpl.rc_context({**RC_PARAMS, "font.family": families}):
        for draw in track_progress(find_figure_functions(), "figures"):
            fig = draw(results)
            if fig is None or (layout.has_only_placeholders(fig) and not draw.reported_if):
                yield from ((f"{draw.__name__}.{suffix}", b"") for suffix in _METADATA_BY_FORMAT)
                continue
            layout.add_panel_letters(fig)
            layout.add_footnotes(fig, footnotes)
            for suffix, metadata in _METADATA_BY_FORMAT.items():
                content = io.BytesIO()
                fig.savefig(content, format=suffix, metadata=metadata)
                fig.set_layout_engine(None)  # the layout takes half of the time, so it is reused
                yield f"{draw.__name__}.{suffix}", content.getvalue()
            del fig
            gc.collect()  # a figure has reference cycles, which keep its pixels in memory


def _list_footnotes(results: Results) -> list[str]:
    notes = [
        f"{get_system_title(cubes)}: {'; '.join(caveats)}."
        for cubes in results.systems
        if (caveats := describe_caveats(cubes))
    ]
    return notes + [
        f"{name}: missing, as no policy has finished." for name in results.missing_systems
    ]


def _iter_user_texts(results: Results) -> Iterator[str]:
    """Yield every user-defined name and label that a panel can show."""
    for cubes in results.systems:
        yield cubes.name
        yield from cubes.disturbances
        datasets = cubes.robustness, cubes.measures, cubes.training, *cubes.disturbances.values()
        for dataset in datasets:
            yield dataset.attrs.get("shown_as", "")
            for variable in dataset.variables.values():
                yield variable.attrs.get("long_name", "")
                if variable.dtype.kind in "UOT":
                    yield from map(str, variable.values.flat)
