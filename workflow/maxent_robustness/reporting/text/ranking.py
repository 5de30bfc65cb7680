"""Describes the best entry of the ranking, and the recommended controller."""

from enum import Enum, auto
from typing import Any

import numpy as np

from maxent_robustness.analysis.ranking import EntryKind, create_ranking_entries
from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.numbers import (
    format_failure_rate,
    format_number,
    format_with_interval,
)
from maxent_robustness.reporting.text.labels import join_names, quote_treatment
from maxent_robustness.reporting.text.scenario import format_condition, format_opening

type RankingRow = dict[str, Any]
"""A row of ranking.csv, plus `name`: the entry's name for use in a sentence."""


class Standing(Enum):
    """How an entry compares with the best one."""

    NOT_COMPARED = auto()
    """It is the best entry, or it has no finite cost and is not known to be behind."""

    BEHIND = auto()
    INDISTINGUISHABLE = auto()
    TOO_FEW_SEEDS = auto()


def get_ranking_rows(results: Results, cubes: Cubes) -> list[RankingRow]:
    """Return the system's rows, the best first."""
    names = {
        label: quote_treatment(cubes, index) for index, label in enumerate(cubes.axis.tick_labels)
    }
    rows: Any = results.ranking[results.ranking["system"] == cubes.name].to_dict("records")
    for row in rows:
        is_baseline = row["kind"] == EntryKind.BASELINE
        row["name"] = row["treatment"] if is_baseline else names[row["treatment"]]
    return rows


def get_standing(row: RankingRow) -> Standing:
    if row["rank"] == 1 or not (row["behind_the_best"] or np.isfinite(row["cost"])):
        return Standing.NOT_COMPARED
    if row["behind_the_best"]:
        return Standing.BEHIND
    return Standing.INDISTINGUISHABLE if row["enough_seeds"] else Standing.TOO_FEW_SEEDS


def describe_best_entry(results: Results, cubes: Cubes) -> str:
    """Name the best entry, baselines included, and those that it does not clearly beat."""
    best, *others = get_ranking_rows(results, cubes)
    if not (np.isfinite(best["cost"]) and best["reliable"]):
        return f"{format_opening(cubes)}, every treatment has episodes that fail."
    name = best["name"]
    if best["kind"] == EntryKind.BASELINE and name != cubes.robustness["baseline"].values[0]:
        treatments = create_ranking_entries(cubes)[: len(cubes.axis)]
        costs = np.concatenate([entry.mean_costs.values for entry in treatments])
        worse_count, policy_count = int((costs > best["cost"]).sum()), int((~np.isnan(costs)).sum())
        name = f"the {name} regulator, which beats {worse_count} of the {policy_count} policies"
    cost = format_number(best["cost"])
    condition = format_condition(cubes)
    text = f"Baselines included, the lowest mean cost {condition} is {cost}, that of {name}."
    if unreliable := [
        row["name"] for row in others if row["failure_rate"] > 0 and not row["reliable"]
    ]:
        text += (
            f" That excludes {join_names(unreliable)}, whose failure rate may exceed "
            f"{100 * cubes.max_failure_rate:g}%."
        )
    for standing, opening in (
        (Standing.INDISTINGUISHABLE, "It cannot be told apart from"),
        (Standing.TOO_FEW_SEEDS, "There are too few seeds to say that it beats"),
    ):
        names = [row["name"] for row in others if get_standing(row) is standing and row["reliable"]]
        if names:
            text += f" {opening} {join_names(names)}."
    return text


def describe_recommendation(results: Results, cubes: Cubes) -> str:
    """Describe the system's choice.json. Return an empty string if there was nothing to choose."""
    if len(cubes.axis) == 1 and cubes.is_single[0] and not cubes.has_regulator:
        return ""
    if (choice := results.choices.get(cubes.name)) is None:
        return "No controller is recommended, as that takes a finished run of the workflow."
    if choice["name"] is None:
        return (
            "Nothing is recommended: no controller is in control, fails rarely enough "
            f"{format_condition(cubes)}, and does better than no control."
        )
    cost, nominal_cost = (
        np.inf if choice[key] is None else choice[key] for key in ("cost", "noise_free_cost")
    )
    location = f", in {choice['file']}" if choice["file"] else ""
    text = (
        f"Recommended, as the best single controller: {choice['name']}{location}. In "
        f"{choice['episodes']} fresh episodes its cost is "
        f"{format_with_interval(cost, choice['low'], choice['high'])} "
        f"{format_condition(cubes)}, and {format_number(nominal_cost)} without."
    )
    if tail_cost := choice.get("tail_cost"):
        text += f" The worst 5% of those episodes cost {format_number(tail_cost)}."
    if "failure_rate" in choice and (cubes.has_failures or choice["failure_rate"]):
        failure_rate = format_failure_rate(choice["failure_rate"], choice["failure_rate_high"])
        text += f" Its failure rate {format_condition(cubes)} is {failure_rate}."
    ranked_first = get_ranking_rows(results, cubes)[0]["treatment"]
    labels = dict(zip(cubes.axis.labels, cubes.axis.tick_labels, strict=True))
    if labels.get(choice["treatment"], choice["treatment"]) != ranked_first:
        text += " It is not first in the ranking, which averages over seeds and has other episodes."
    return text
