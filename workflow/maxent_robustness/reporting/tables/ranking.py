"""The table of the ranking."""

from maxent_robustness.analysis.ranking import EntryKind
from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.numbers import (
    format_failure_rate,
    format_number,
    format_with_interval,
)
from maxent_robustness.reporting.text.ranking import (
    RankingRow,
    Standing,
    get_ranking_rows,
    get_standing,
)
from maxent_robustness.reporting.text.scenario import format_condition

_STANDING_LABELS = {
    Standing.NOT_COMPARED: "",
    Standing.BEHIND: "yes",
    Standing.INDISTINGUISHABLE: "not clearly",
    Standing.TOO_FEW_SEEDS: "too few seeds",
}


def format_ranking_table(results: Results, cubes: Cubes) -> list[list[str]]:
    """Return the headings, then a row per entry, the best first.

    The failure rate is omitted if there is no scenario, and no episode fails or terminates early.
    """
    headings = [
        "",
        f"Cost J {format_condition(cubes)}",
        f"Change from {cubes.axis.display_names[0]}",
        "Behind the best",
        "Cost J without noise",
        "In control",
        "Failure rate",
    ]
    entries = get_ranking_rows(results, cubes)
    rows = [headings, *map(_format_row, entries)]
    if cubes.scenario is not None:
        tail_costs = ["Worst 5%", *(format_number(entry["tail_cost"]) for entry in entries)]
        return [[*row[:2], tail, *row[2:]] for row, tail in zip(rows, tail_costs, strict=True)]
    if cubes.has_early_terminations or cubes.has_failures:
        return rows
    return [row[:-1] for row in rows]


def _format_row(row: RankingRow) -> list[str]:
    controlled = f"{row['policies'] - row['not_in_control']} of {row['policies']}"
    return [
        row["name"].strip("“”"),
        format_with_interval(row["cost"], row["low"], row["high"]),
        format_with_interval(row["change"], row["change_low"], row["change_high"]),
        _STANDING_LABELS[get_standing(row)],
        format_number(row["noise_free_cost"]),
        "" if row["kind"] == EntryKind.BASELINE else controlled,
        format_failure_rate(row["failure_rate"], row["failure_rate_high"]),
    ]
