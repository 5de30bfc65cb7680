"""The table of a system's measures."""

import numpy as np
import pandas as pd

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.numbers import format_number
from maxent_robustness.reporting.text.labels import get_quantity_label

_MAX_TREATMENT_COLUMNS = 5


def create_measure_table(results: Results, cubes: Cubes) -> list[list[str]]:
    """Return the headings, then a row per measure, by decreasing correlation with the rate.

    Return no rows if the system has no measure.
    """
    if not cubes.scalar_measures:
        return []
    correlations = results.rank_measures(cubes)
    treatments = cubes.axis.display_names[:_MAX_TREATMENT_COLUMNS]
    rows = [["", "Rank correlation with the excess risk rate", *treatments]]
    for name in dict.fromkeys([*correlations.index, *cubes.scalar_measures]):
        means = cubes.average_displayed(cubes.scalar_measures[name].values)[: len(treatments)]
        rows.append(
            [
                get_quantity_label(cubes, name),
                _format_correlation(correlations, name),
                *(format_number(float(mean), 3) for mean in means),
            ]
        )
    if correlations.empty:
        for row in rows:
            del row[1]
    return rows


def _format_correlation(correlations: pd.DataFrame, measure: str) -> str:
    if measure not in correlations.index:
        return "–"
    value, low, high = correlations.loc[measure, ["effect", "low", "high"]]
    return f"{value:+.2f} ({low:+.2f} to {high:+.2f})" if np.isfinite(low) else f"{value:+.2f}"
