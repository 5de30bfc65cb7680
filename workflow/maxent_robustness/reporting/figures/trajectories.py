"""One controlled episode, with and without sensor noise."""

import textwrap
from enum import StrEnum, auto
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.reporting.figures import layout, style
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import get_system_title

_MAX_LINES = 8


class _PlotKind(StrEnum):
    TIME_SERIES = auto()
    HEAT_MAP = auto()
    PHASE_PORTRAIT = auto()
    SPACE_TIME = auto()
    """A heat map in physical units, which needs the options `time_step` and `length`."""


@figure(
    110,
    "The first test episode of the lowest seed, at the first and the last {axis}, without and "
    "with sensor noise.",
)
def trajectories(results: Results) -> Figure:
    sources = [
        (cubes, _select_episodes(cubes, name))
        for cubes in results.systems
        for name in ("trajectory", "sensor_trajectory")
        if name in cubes.robustness
    ]
    column_count = max(len(episodes) for _, episodes in sources)
    fig, grid = layout.create_panels(
        len(sources), column_count, width=2.6, height=2.4, sharex="row", sharey="row"
    )
    fig.set_figwidth(fig.get_figwidth() + 1.2)  # for a legend or a colour bar
    for (cubes, episodes), row in zip(sources, grid, strict=True):
        _draw_row(fig, row, cubes, episodes)
    return fig


def _select_episodes(cubes: Cubes, name: str) -> xr.DataArray:
    """Return (case, step, component). A case is the first or last treatment at a noise level."""
    dim = cubes.axis.name
    episodes = cubes.robustness[name].assign_coords({dim: cubes.axis.display_names})
    episodes = episodes.dropna(dim, how="all")
    episodes = episodes.isel({dim: sorted({0, episodes.sizes[dim] - 1})})
    return episodes.stack(case=[dim, "trajectory_noise"]).transpose("case", ...)


def _draw_row(fig: Figure, row: np.ndarray, cubes: Cubes, episodes: xr.DataArray) -> None:
    """Draw each case of `episodes` in a panel of `row`, and remove the other panels."""
    # The stored long name is the only record of whether the system exposed its state.
    is_state = episodes.attrs["long_name"].startswith("state")
    quantity = "state" if is_state else "true observation"
    is_field = is_state and episodes.shape[-1] > 2 * _MAX_LINES
    default_kind = _PlotKind.HEAT_MAP if is_field else _PlotKind.TIME_SERIES
    kind = _PlotKind(get_system_profile(cubes.settings["env"]).trajectory_plot or default_kind)
    values = np.where(np.isfinite(episodes.values), episodes.values, np.nan).astype(float)
    labels = episodes[episodes.dims[-1]].values[:_MAX_LINES].tolist()
    names = [label if isinstance(label, str) else f"component {label}" for label in labels]
    if kind is _PlotKind.TIME_SERIES:
        values = values[..., :_MAX_LINES]
        if _needs_separate_scales(values):
            values, names = _normalise_components(values, names)
            quantity += ", in its range"

    image, limit = None, np.nanmax(abs(values))
    for ax, (treatment, level), episode in zip(row, episodes["case"].values, values, strict=False):
        condition = f"noise {level:g}" if level else "no noise"
        ax.set_title(f"{textwrap.fill(treatment, 24)},\n{condition}")
        ax.set(xlabel="step", ylabel="component" if is_field else quantity)
        match kind:
            case _PlotKind.TIME_SERIES:
                ax.plot(episode, linewidth=0.8)
            case _PlotKind.HEAT_MAP:
                image = _draw_heat_map(ax, episode, limit)
            case _PlotKind.PHASE_PORTRAIT:
                _draw_phase_portrait(ax, episode)
            case _PlotKind.SPACE_TIME:
                image = _draw_space_time(ax, episode, limit, cubes.settings["options"])

    for ax in row[1:]:
        ax.set_ylabel("")
    row[0].set_ylabel(f"{get_system_title(cubes)}\n{row[0].get_ylabel()}")
    last_ax = row[len(values) - 1]
    if image is not None:
        fig.colorbar(image, ax=last_ax, label="v" if kind is _PlotKind.SPACE_TIME else quantity)
    elif kind is _PlotKind.TIME_SERIES:
        _label_lines(last_ax, names)
    for ax in row[len(values) :]:
        ax.remove()


def _needs_separate_scales(values: Float64Array) -> bool:
    """Return whether some varying component would look constant on a shared y axis."""
    ranges = np.nanmax(values, axis=(0, 1)) - np.nanmin(values, axis=(0, 1))
    return bool(((ranges > 0) & (ranges < 0.1 * (np.nanmax(values) - np.nanmin(values)))).any())


def _normalise_components(values: Float64Array, names: list[str]) -> tuple[Float64Array, list[str]]:
    """Scale each component to [0, 1], and append its original range to its name."""
    minima, maxima = np.nanmin(values, axis=(0, 1)), np.nanmax(values, axis=(0, 1))
    names = [
        f"{name}: {low:.4g} to {high:.4g}"
        for name, low, high in zip(names, minima, maxima, strict=True)
    ]
    return (values - minima) / np.where(maxima > minima, maxima - minima, 1), names


def _label_lines(ax: Axes, names: list[str]) -> None:
    legend = ax.legend(ax.lines, names, loc="upper left", bbox_to_anchor=(1, 1))
    for text in legend.get_texts():
        text.set_parse_math(False)


def _draw_phase_portrait(ax: Axes, states: Float64Array) -> None:
    """Draw z against x, from `states` (step, 3)."""
    x, z = states[:, 0], states[:, 2]
    ax.plot(x, z, ".-", color="black", linewidth=0.5, markersize=2)
    ax.plot(x[0], z[0], "o", color=style.RED, markerfacecolor="none")
    ax.annotate("start", (x[0], z[0]), (-7, 0), textcoords="offset points", ha="right")
    ax.set(xlabel="x", ylabel="z")


def _draw_heat_map(ax: Axes, states: Float64Array, limit: float) -> AxesImage:
    """Draw `states` (step, component), with colours that range over ±`limit`."""
    return ax.imshow(states.T, "RdBu_r", vmin=-limit, vmax=limit, origin="lower", aspect="auto")


def _draw_space_time(
    ax: Axes, states: Float64Array, limit: float, options: dict[str, Any]
) -> AxesImage:
    ax.set(xlabel="t", ylabel="x")
    image = _draw_heat_map(ax, states, limit)
    image.set_extent((0, len(states) * options["time_step"], 0, options["length"]))
    return image
