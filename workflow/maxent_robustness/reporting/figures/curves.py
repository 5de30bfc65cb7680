"""Learning curves and measures against the training step."""

import textwrap
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.typing import ColorType

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.reporting.figures import layout, style, ticks
from maxent_robustness.reporting.figures.registry import figure
from maxent_robustness.reporting.text.labels import get_measure_label, get_system_title

_LEARNING_CURVE_LABELS = {
    "cost": "validation cost",
    "action_std": "standard deviation of the actions",
    "alpha_applied": "α applied",
    "advantage_std": "standard deviation of PPO's advantages (cost units)",
    "entropy": "entropy of SAC's actions",
}
_LINE_CAPTION = "Thin lines are single runs, and thick lines the median over seeds."


@figure(40, f"Learning curves. The validation cost picks the best policy of a run. {_LINE_CAPTION}")
def learning_curves(results: Results) -> Figure | None:
    datasets = [cubes.training for cubes in results.systems]
    labels = {
        name: label
        for name, label in _LEARNING_CURVE_LABELS.items()
        if any(name in dataset for dataset in datasets)
    }
    if not any((dataset.get("alpha_applied", np.zeros(1)) > 0).any() for dataset in datasets):
        labels.pop("alpha_applied", None)
    return _draw_curves(results.systems, datasets, labels)


@figure(90, f"Measures along training. {_LINE_CAPTION}")
def measures_along_training(results: Results) -> Figure | None:
    labels = {
        str(name): get_measure_label(str(name), array.attrs["long_name"])
        for cubes in results.systems
        for name, array in cubes.measures.data_vars.items()
        if array.dims == (cubes.axis.name, "seed", "step")
    }
    return _draw_curves(results.systems, [cubes.measures for cubes in results.systems], labels)


def _draw_curves(
    systems: Sequence[Cubes], datasets: Sequence[xr.Dataset], labels: dict[str, str]
) -> Figure | None:
    """Draw a row per system, and a column for each variable that `labels` names."""
    sources = [
        (cubes, dataset)
        for cubes, dataset in zip(systems, datasets, strict=True)
        if "step" in dataset.dims
    ]
    if not sources or not labels:
        return None
    palette, drawn_treatments = style.create_palette(systems), set[str]()
    fig, grid = layout.create_panels(len(sources), len(labels), width=2.6, height=2.2)
    for (cubes, dataset), row in zip(sources, grid, strict=True):
        row[0].set_ylabel(get_system_title(cubes))
        for ax, (name, label) in zip(row, labels.items(), strict=True):
            ax.set(title=textwrap.fill(label, 28), xlabel="environment steps")
            if name not in dataset:
                layout.draw_placeholder(ax, "not measured")
                continue
            steps, values = dataset["step"].values, dataset[name].values
            for treatment, runs, uncontrolled in zip(
                cubes.axis.display_names, values, cubes.uncontrolled, strict=True
            ):
                _draw_runs(ax, steps, runs, uncontrolled, palette[treatment])
                if not np.isnan(runs).all():
                    drawn_treatments.add(treatment)
            if name != "alpha_applied":
                ticks.use_log_scale_if_wide(ax, "y", [values], min_ratio=8)
            ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
            ax.xaxis.set_major_formatter(FuncFormatter(ticks.format_tick))
    handles = []
    if any(cubes.uncontrolled.any() for cubes in systems):
        legend_label = style.UNCONTROLLED_HANDLE.get_label()
        handles.append(Line2D([], [], color=style.GREY, linestyle=":", label=legend_label))
    layout.add_legend(fig, systems, handles, has_crosses=False, treatments=drawn_treatments)
    return fig


def _draw_runs(
    ax: Axes, steps: Float64Array, runs: Float64Array, uncontrolled: BoolArray, colour: ColorType
) -> None:
    """Draw `runs` (seed, step) and their median. An uncontrolled policy's run is dotted."""
    ax.add_collection(
        LineCollection(
            [np.column_stack([steps, run])[np.isfinite(run)] for run in runs],
            colors=colour,
            linestyles=[":" if is_uncontrolled else "-" for is_uncontrolled in uncontrolled],
            linewidths=0.6,
            alpha=np.where(uncontrolled, 0.9, 0.22),
        )
    )
    has_value = ~np.isnan(runs).all(axis=0)
    median = np.nanmedian(runs[:, has_value], axis=0)
    marker = "." if has_value.sum() < 3 else ""
    ax.plot(steps[has_value], median, color=colour, marker=marker, zorder=3)
