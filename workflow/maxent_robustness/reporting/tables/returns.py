"""An audit's returns and tolerances, as tables for a terminal."""

from collections.abc import Iterator

import numpy as np

from maxent_robustness.analysis.estimates import PolicyValues
from maxent_robustness.analysis.statistics import estimate_mean
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.tables.alignment import align_columns
from maxent_robustness.reporting.tables.tolerances import create_tolerance_table

_HEADINGS = ["controller", "noise", "return", "95% interval", "terminated", "failed", "steps"]


def render_returns(cubes: Cubes) -> str:
    """Return each controller's undiscounted return at each noise level, and its tolerances."""
    cube = cubes.robustness.isel(start=0)
    units = "in the observation's units"
    if cubes.settings["evaluation"]["noise_units"] == "spread":
        units = "in multiples of each sensor's spread under random actions"
    zero_action_return = -float(cube["baseline_undiscounted_cost"][0, 0].mean())
    lines = [
        *align_columns([_HEADINGS, *_iter_return_rows(cubes)]),
        "",
        f"Noise levels are {units}.",
        f"Without control the return is {zero_action_return:.4g}.",
    ]
    if cube["failed"].any():
        lines.append(
            "An episode fails if it diverges, or terminates early without reaching a goal."
        )
    if tolerances := create_tolerance_table(cubes):
        lines += ["", "The level that takes half of the benefit, or half of the episodes:"]
        lines += align_columns(tolerances)
    return "\n".join(lines)


def _iter_return_rows(cubes: Cubes) -> Iterator[list[str]]:
    cube = cubes.robustness.isel(start=0)
    for index, name in enumerate(cubes.axis.display_names):
        is_evaluated = cube["cost"][index].notnull().any(["noise", "episode"]).values
        for level in cube["noise"].values:
            episodes = cube.sel(noise=level).isel({cubes.axis.name: index, "seed": is_evaluated})
            returns = -episodes["undiscounted_cost"].values
            sample = PolicyValues(returns.mean(axis=1), returns)
            mean, low, high = estimate_mean(sample, is_single=len(returns) == 1).value_and_bounds
            yield [
                "" if level else name,
                f"{level:g}",
                f"{mean:.4g}" if np.isfinite(mean) else "diverged",
                f"{low:.4g} to {high:.4g}" if np.isfinite(low) else "",
                f"{float(episodes['terminated'].mean()):.0%}",
                f"{float(episodes['failed'].mean()):.0%}",
                f"{float(episodes['length'].mean()):.0f}",
            ]
