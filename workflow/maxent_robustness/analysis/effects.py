"""Computes effects.csv: every mean, effect and correlation of a study, with its interval."""

from collections.abc import Iterator
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd

from maxent_robustness.analysis.axis import TreatmentAxis
from maxent_robustness.analysis.correlation import estimate_rank_correlation
from maxent_robustness.analysis.equal_cost import estimate_rate_effect, select_equal_cost_policies
from maxent_robustness.analysis.estimates import Estimate, Pairing, PolicyValues, Scale
from maxent_robustness.analysis.rate_split import split_treatment_effects
from maxent_robustness.analysis.risk import EPISODE_QUANTITIES, RATE, RISKS
from maxent_robustness.analysis.statistics import estimate_effect, estimate_mean
from maxent_robustness.analysis.summaries import TOLERANCE, Cubes
from maxent_robustness.arrays import BoolArray, Float64Array

# Values of the column `kind`.
LEVEL, EFFECT, CORRELATION = "level", "effect", "correlation"
EFFECT_AT_EQUAL_COST = "effect at equal cost"
EFFECT_THROUGH_NOISY_COST = "effect through cost under noise"
EFFECT_THROUGH_NOMINAL_COST = "effect through noise-free cost"

type Row = dict[str, Any]


def get_within_correlation_kind(axis: TreatmentAxis) -> str:
    """Return the `kind` of the rows that hold correlations within treatments."""
    return f"{CORRELATION} within {axis.name}"


def create_effects_table(systems: list[Cubes]) -> pd.DataFrame:
    """Return the contents of effects.csv.

    The column `treatment` holds each label as text. A swept setting also has a numeric column.
    """
    rows = []
    for cubes in systems:
        selections = {"controlled": cubes.controlled}
        if cubes.uncontrolled.any():
            selections["all"] = np.ones_like(cubes.controlled)
        for selection, mask in selections.items():
            for row in chain(_iter_noise_rows(cubes, mask), _iter_disturbance_rows(cubes, mask)):
                rows.append({"system": cubes.name, "policies": selection, **row})
        for row in _iter_rate_split_rows(cubes):
            rows.append({"system": cubes.name, "policies": "controlled", **row})
    swept_settings = dict.fromkeys(cubes.axis.name for cubes in systems if cubes.axis.is_numeric)
    columns = ["system", "kind", "quantity", "start", "noise", *swept_settings, "policies"]
    columns += [*Estimate._fields, "treatment"]
    if any(cubes.disturbances for cubes in systems):
        columns += ["disturbance", "level"]
    return pd.DataFrame(rows, columns=columns)


def estimate_tolerance(cubes: Cubes, treatment_index: int, mask: BoolArray) -> Estimate:
    """Return a treatment's geometric mean tolerance over the seeds in `mask` (treatment, seed).

    A single controller keeps its own interval over episodes. If a search found no failing level,
    the estimate is infinite, and `low` is the geometric mean of the policies' lower bounds.
    """
    values, low, high = (
        cubes.robustness[TOLERANCE + suffix].values[treatment_index]
        for suffix in ("", "_low", "_high")
    )
    is_included = mask[treatment_index] & ~np.isnan(values)
    values, low, high = values[is_included], low[is_included], high[is_included]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        estimate = estimate_mean(PolicyValues.from_exact(np.log(values)))
        # All seeds share the episodes, so averaging over seeds does not reduce their error.
        errors = np.log(high / values)
        errors = np.where(np.isfinite(errors), errors, np.log(values / low))
        half_width = np.hypot(estimate.high - estimate.effect, errors.sum() / is_included.sum())
        log_mean = estimate.effect
        mean, mean_low, mean_high = np.exp([log_mean, log_mean - half_width, log_mean + half_width])
        if cubes.is_single[treatment_index] and is_included.any():
            estimate = estimate._replace(pairing=Pairing.BY_EPISODE)
            mean, mean_low, mean_high = values[0], low[0], high[0]
        elif np.isinf(mean):
            mean_low, mean_high = np.exp(np.log(low).mean()), np.inf
    return estimate._replace(
        effect=float(mean), low=float(mean_low), high=float(mean_high), scale=Scale.GEOMETRIC_MEAN
    )


def _iter_noise_rows(cubes: Cubes, mask: BoolArray) -> Iterator[Row]:
    yield from _iter_episode_rows(cubes, mask, [0.0, *cubes.nonzero_levels])
    for name in cubes.scalar_measures:
        sample = cubes.get_policy_values(name, cubes.verdict_level).mask(mask)
        yield from _iter_treatment_rows(cubes, name, sample)
    yield from _iter_rate_correlation_rows(cubes, mask)
    yield from _iter_equal_cost_rows(cubes)


def _iter_disturbance_rows(cubes: Cubes, mask: BoolArray) -> Iterator[Row]:
    for name in cubes.disturbances:
        view = cubes.select_disturbance(name)
        for row in chain(
            _iter_episode_rows(view, mask, view.nonzero_levels),
            _iter_rate_correlation_rows(view, mask),
        ):
            yield _label_with_disturbance(row, name)
        if TOLERANCE in view.robustness:
            yield from ({**row, "disturbance": name} for row in _iter_tolerance_rows(view, mask))


def _label_with_disturbance(row: Row, name: str) -> Row:
    return {**row, "disturbance": name, "level": row["noise"], "noise": np.nan}


def _iter_rate_split_rows(cubes: Cubes) -> Iterator[Row]:
    """Yield both contributions to each effect on the rate, under noise and each disturbance."""
    for level in cubes.nonzero_levels:
        for index, split in split_treatment_effects(cubes, level).items():
            for kind, cause in (
                (EFFECT_THROUGH_NOISY_COST, split.noisy),
                (EFFECT_THROUGH_NOMINAL_COST, split.nominal),
            ):
                yield _create_rate_row(cubes, kind, index, level, cause.contribution)
    for name in cubes.disturbances:
        for row in _iter_rate_split_rows(cubes.select_disturbance(name)):
            yield _label_with_disturbance(row, name)


def _iter_equal_cost_rows(cubes: Cubes) -> Iterator[Row]:
    if (mask := select_equal_cost_policies(cubes)) is None:
        return
    axis = cubes.axis
    for level, index in product(cubes.nonzero_levels, range(1, len(axis))):
        estimate = estimate_rate_effect(cubes, mask, [index], level, len(axis) - 1)
        yield _create_rate_row(cubes, EFFECT_AT_EQUAL_COST, index, level, estimate)


def _create_rate_row(
    cubes: Cubes, kind: str, treatment_index: int, level: float, estimate: Estimate
) -> Row:
    """Return the row of an `estimate` about one treatment's rate from the trained start."""
    axis = cubes.axis
    return {
        "kind": kind,
        "quantity": RATE,
        "start": cubes.starts[0],
        "noise": level,
        axis.name: axis.labels[treatment_index],
        "treatment": axis.tick_labels[treatment_index],
        **estimate._asdict(),
    }


def _iter_episode_rows(cubes: Cubes, mask: BoolArray, levels: list[float]) -> Iterator[Row]:
    for (start_index, start), level in product(enumerate(cubes.starts), levels):
        for name in EPISODE_QUANTITIES:
            if level or name not in RISKS:
                sample = cubes.get_policy_values(name, level, start_index).mask(mask)
                for row in _iter_treatment_rows(cubes, name, sample):
                    yield {"start": start, "noise": level, **row}


def _iter_rate_correlation_rows(cubes: Cubes, mask: BoolArray) -> Iterator[Row]:
    for level in cubes.nonzero_levels:
        rates = np.where(mask, cubes.get_values(RATE, level), np.nan)
        for row in _iter_correlation_rows(cubes, rates):
            yield {**row, "start": cubes.starts[0], "noise": level}


def _iter_correlation_rows(cubes: Cubes, outcome: Float64Array) -> Iterator[Row]:
    """Yield each measure's correlations with `outcome` (treatment, seed): pooled, then within."""
    kinds = {CORRELATION: False, get_within_correlation_kind(cubes.axis): True}
    for name, measure in cubes.scalar_measures.items():
        for kind, is_within in kinds.items():
            estimate = estimate_rank_correlation(
                measure.values, outcome, within_treatment=is_within
            )
            yield {"kind": kind, "quantity": name, **estimate._asdict()}


def _iter_tolerance_rows(cubes: Cubes, mask: BoolArray) -> Iterator[Row]:
    sample = cubes.get_policy_values(TOLERANCE, 0).mask(mask)
    for row in _iter_treatment_rows(cubes, TOLERANCE, sample):
        if row["kind"] == LEVEL:
            index = cubes.axis.tick_labels.index(row["treatment"])
            row |= estimate_tolerance(cubes, index, mask)._asdict()
        yield row
    for row in _iter_correlation_rows(cubes, sample.values):
        yield {**row, "kind": f"{TOLERANCE} {row['kind']}"}


def _iter_treatment_rows(cubes: Cubes, name: str, sample: PolicyValues) -> Iterator[Row]:
    """Yield each treatment's mean of the quantity `name`, and its effect against the reference."""
    axis, is_single = cubes.axis, cubes.is_single.tolist()
    for index, (label, tick_label) in enumerate(zip(axis.labels, axis.tick_labels, strict=True)):
        keys = {"quantity": axis.get_stored_name(name), axis.name: label, "treatment": tick_label}
        mean = estimate_mean(sample.select(index), is_single=is_single[index])
        yield {**keys, "kind": LEVEL, **mean._asdict()}
        if index and axis.has_reference:
            effect = estimate_effect(
                sample.select([index]),
                sample.select(0),
                cubes.get_effect_scale(name),
                len(axis) - 1,
                is_treated_single=is_single[index],
                is_reference_single=is_single[0],
            )
            yield {**keys, "kind": EFFECT, **effect._asdict()}
