"""Ranks treatments, given controllers and baselines by reliability, then by cost.

The costs are those in the scenario, or else those under noise of the verdict level.
"""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from maxent_robustness.analysis.estimates import (
    MIN_SEED_COUNT,
    Estimate,
    Pairing,
    PolicyValues,
    Scale,
)
from maxent_robustness.analysis.failure_rates import (
    FailureRate,
    estimate_failure_rate,
    estimate_pooled_failure_rate,
)
from maxent_robustness.analysis.statistics import estimate_effect, estimate_mean
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import Float64Array
from maxent_robustness.evaluation.terminations import EpisodeSample


class EntryKind(StrEnum):
    """The values of the column `kind` in ranking.csv."""

    TRAINED = "trained"
    GIVEN = "given"
    BASELINE = "baseline"


class RankingEntry(NamedTuple):
    """A treatment or a baseline, with its results under the ranking's disturbances."""

    label: str
    kind: EntryKind
    is_single: bool
    costs: Float64Array
    """(seed, episode), with failed episodes extrapolated to the horizon. A baseline has one row."""

    nominal_cost: float
    uncontrolled_count: int
    terminated_fraction: float
    failure_rate: FailureRate
    """Pooled over all seeds."""

    is_reliable: bool
    """Whether `failure_rate` meets the requirement."""

    @property
    def mean_costs(self) -> PolicyValues:
        with np.errstate(invalid="ignore"):
            return PolicyValues(self.costs.mean(axis=1), self.costs)

    @property
    def sort_key(self) -> tuple[bool, float, float]:
        """Reliable entries come first, by cost. The others follow by failure rate, then cost."""
        is_present = ~np.isnan(self.costs[:, 0])
        if not is_present.any():
            return True, np.inf, np.inf
        cost = float(self.costs[is_present].mean())
        if self.is_reliable and np.isfinite(cost):
            return False, 0.0, cost
        return True, float(self.failure_rate.rate), cost


def create_ranking_table(systems: list[Cubes]) -> pd.DataFrame:
    """Return the contents of ranking.csv."""
    return pd.DataFrame([row for cubes in systems for row in _iter_ranked_rows(cubes)])


def select_ranked_episodes(cubes: Cubes) -> tuple[EpisodeSample, dict[str, EpisodeSample]]:
    """Return the policies' episodes (treatment, seed, episode), and those of each baseline."""
    if (cube := cubes.scenario) is not None:
        policies, baselines = (
            EpisodeSample(
                *(cube[prefix + name].values[..., 0, :] for name in EpisodeSample._fields)
            )
            for prefix in ("", "baseline_")
        )
        labels = cube["baseline"].values.tolist()
        return policies, {label: baselines.select(index) for index, label in enumerate(labels)}
    cube, level = cubes.robustness, cubes.verdict_level
    costs = cubes.get_risk_estimates(0, level).means["cost"].episodes
    return EpisodeSample.from_cube(cube, 0, level)._replace(cost=costs), {
        label: EpisodeSample.from_baseline(cube, index, 0, level)
        for index, label in enumerate(cube["baseline"].values.tolist())
    }


def create_ranking_entries(cubes: Cubes) -> list[RankingEntry]:
    """Return the treatments in axis order, then the baselines. Uncontrolled policies count too."""
    noisy, baselines = select_ranked_episodes(cubes)
    nominal_costs = cubes.get_values("cost", 0)
    entries = [
        _create_entry(
            cubes,
            noisy.select(index),
            nominal_costs[index],
            label=label,
            kind=EntryKind.GIVEN if cubes.is_given[index] else EntryKind.TRAINED,
            is_single=bool(cubes.is_single[index]),
            uncontrolled_count=int(cubes.uncontrolled[index].sum()),
        )
        for index, label in enumerate(cubes.axis.tick_labels)
    ]
    entries += [
        _create_entry(
            cubes,
            sample.select(np.newaxis),
            EpisodeSample.from_baseline(cubes.robustness, index, 0, 0.0).cost.mean(keepdims=True),
            label=label,
            kind=EntryKind.BASELINE,
            is_single=True,
            uncontrolled_count=0,
        )
        for index, (label, sample) in enumerate(baselines.items())
    ]
    return entries


@np.errstate(invalid="ignore")
def _create_entry(
    cubes: Cubes,
    noisy: EpisodeSample,
    nominal_costs: Float64Array,
    *,
    label: str,
    kind: EntryKind,
    is_single: bool,
    uncontrolled_count: int,
) -> RankingEntry:
    """Summarise the episodes `noisy` (seed, episode) and the mean `nominal_costs` (seed,)."""
    is_present = ~np.isnan(noisy.cost).any(axis=1) & ~np.isnan(nominal_costs)
    discount = cubes.settings["evaluation"]["discount"]
    charges = cubes.termination_rule.compute_charge_to_horizon(noisy.outcomes, discount)
    # A policy that fails too often has no finite cost if failing is what lowers its cost.
    is_reliable = estimate_failure_rate(noisy.failed).is_acceptable(cubes.max_failure_rate)
    charges[~is_reliable[:, None] & (charges > 0)] = np.inf
    failure_rate = estimate_pooled_failure_rate(noisy.failed[is_present])
    return RankingEntry(
        label=label,
        kind=kind,
        is_single=is_single,
        costs=np.where(is_present[:, None], noisy.cost + charges, np.nan),
        nominal_cost=nominal_costs[is_present].mean() if is_present.any() else np.nan,
        uncontrolled_count=uncontrolled_count,
        terminated_fraction=noisy.terminated[is_present].mean() if is_present.any() else np.nan,
        failure_rate=failure_rate,
        is_reliable=bool(failure_rate.is_acceptable(cubes.max_failure_rate)),
    )


def _iter_ranked_rows(cubes: Cubes) -> Iterator[dict[str, Any]]:
    entries = create_ranking_entries(cubes)
    reference, ranked = entries[0], sorted(entries, key=lambda entry: entry.sort_key)
    best = ranked[0]
    best_cost = estimate_mean(best.mean_costs, is_single=best.is_single)
    other_count = len(entries) - 1
    # The best entry was selected from all, so its lead must hold among all pairs.
    pair_count = other_count * len(entries) // 2
    for rank, entry in enumerate(ranked, 1):
        cost = estimate_mean(entry.mean_costs, is_single=entry.is_single)
        change = change_low = change_high = np.nan
        if entry is not reference:
            difference = _estimate_cost_difference(entry, reference, other_count)
            change, change_low, change_high = difference.value_and_bounds
        gap = _estimate_cost_difference(entry, best, pair_count)
        has_enough_seeds = gap.seeds >= MIN_SEED_COUNT or gap.pairing == Pairing.BY_EPISODE
        fails_more = cost.effect == np.inf > best_cost.effect
        fails_more |= bool(entry.failure_rate.rate > best.failure_rate.high)
        yield {
            "system": cubes.name,
            "rank": rank,
            "treatment": entry.label,
            "kind": entry.kind.value,
            "noise": cubes.verdict_level if cubes.scenario is None else np.nan,
            "cost": cost.effect,
            "low": cost.low,
            "high": cost.high,
            "change": change,
            "change_low": change_low,
            "change_high": change_high,
            "behind_the_best": fails_more or (has_enough_seeds and gap.sign > 0),
            "enough_seeds": has_enough_seeds or fails_more or rank == 1,
            "noise_free_cost": entry.nominal_cost,
            "policies": int((~np.isnan(entry.costs[:, 0])).sum()),
            "not_in_control": entry.uncontrolled_count,
            "terminated_share": entry.terminated_fraction,
            "failure_rate": float(entry.failure_rate.rate),
            "failure_rate_high": float(entry.failure_rate.high),
            "reliable": entry.is_reliable,
            **(
                {}
                if cubes.scenario is None
                else {"tail_cost": get_scenario_mean(cubes, entry, "tail_cost")}
            ),
        }


@np.errstate(invalid="ignore")
def get_scenario_mean(cubes: Cubes, entry: RankingEntry, name: str) -> Any:
    """Return the scenario's variable `name` from the first start, as a mean over seeds."""
    assert cubes.scenario is not None
    cube = cubes.scenario.isel(start=0)
    if entry.kind == EntryKind.BASELINE:
        return cube[f"baseline_{name}"].sel(baseline=entry.label).values[()]
    values = cube[name].values[cubes.axis.tick_labels.index(entry.label)]
    is_present = ~np.isnan(entry.costs[:, 0])
    return values[is_present].sum(axis=0) / is_present.sum()


def _estimate_cost_difference(
    entry: RankingEntry, reference: RankingEntry, comparison_count: int
) -> Estimate:
    return estimate_effect(
        entry.mean_costs.select(np.newaxis),
        reference.mean_costs,
        Scale.DIFFERENCE,
        comparison_count,
        is_treated_single=entry.is_single,
        is_reference_single=reference.is_single,
    )
