"""The table of what each disturbance of the scenario contributes to the cost."""

from maxent_robustness.analysis.ranking import create_ranking_entries, get_scenario_mean
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.numbers import format_number
from maxent_robustness.reporting.text.scenario import describe_entry

_MAX_COLUMN_COUNT = 5


def format_scenario_table(cubes: Cubes) -> list[list[str]]:
    """Return the headings and a row per disturbance, with a column for each of the best entries.

    The table is empty if the system has no scenario.
    """
    if cubes.scenario is None:
        return []
    ranked = sorted(create_ranking_entries(cubes), key=lambda entry: entry.sort_key)
    entries = ranked[:_MAX_COLUMN_COUNT]
    names = dict(zip(cubes.axis.tick_labels, cubes.axis.display_names, strict=True))
    rows = [["", *(names.get(entry.label, entry.label) for entry in entries)]]
    for label, name in (("Mean cost J", "mean_cost"), ("Action change per step", "action_change")):
        rows.append(
            [label, *(format_number(get_scenario_mean(cubes, entry, name)) for entry in entries)]
        )
    contributions = [get_scenario_mean(cubes, entry, "contribution") for entry in entries]
    for index, disturbance in enumerate(cubes.settings["evaluation"]["scenario"]):
        cells = (format_number(values[index], 2) for values in contributions)
        rows.append([f"Contribution of {describe_entry(disturbance)}", *cells])
    return rows
