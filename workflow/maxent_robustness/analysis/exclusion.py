"""Tests whether a study's intervals exclude an effect as large as the poster's."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from maxent_robustness.analysis.estimates import MIN_SEED_COUNT
from maxent_robustness.analysis.poster import (
    ALPHAS,
    NOISE_LEVELS,
    POSTER,
    PRODUCT_MEASURE,
    PublishedResults,
)
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.analysis.statistics import estimate_effect
from maxent_robustness.analysis.summaries import SENSOR_NOISE_LABEL, Cubes

PUBLISHED_PRODUCT = f"{PRODUCT_MEASURE}[2]"


class Exclusion(NamedTuple):
    """The result of testing one published effect."""

    treatment_index: int | None
    """The α that the effect is for, or None for the mean over all α > 0 in both studies."""

    published_change: float
    """The poster's change, as a fraction of its value at α = 0."""

    is_excluded: bool


def get_published_results(cubes: Cubes) -> PublishedResults | None:
    """Return the poster's values if `cubes` repeat its PPO entropy sweep on one of its systems."""
    is_comparable = (
        cubes.axis.is_entropy
        and cubes.axis.has_reference
        and cubes.disturbance_label == SENSOR_NOISE_LABEL
        and all(training["algorithm"] == "ppo" for training in cubes.training_settings.values())
    )
    return POSTER.get(cubes.settings["env"]) if is_comparable else None


def iter_exclusions(cubes: Cubes, quantity: str) -> Iterator[Exclusion]:
    """Test the poster's decrease of `quantity`: its mean over α, then at its best α.

    Only the values of α that both studies have are used.
    """
    if not (curve := _get_published_curve(cubes, quantity)):
        return
    changes = {
        index: curve[alpha] / curve[0] - 1
        for index, alpha in enumerate(cubes.axis.labels)
        if alpha and alpha in curve
    }
    if not changes or min(changes.values()) >= 0:
        return
    best_index = min(changes, key=changes.__getitem__)
    sample = cubes.get_policy_values(quantity, cubes.verdict_level).mask(cubes.controlled)
    for treatment_index in [None, best_index] if len(changes) > 1 else [best_index]:
        indices = list(changes) if treatment_index is None else [treatment_index]
        change = float(np.mean([changes[index] for index in indices]))
        # Scaling the reference, instead of comparing with a constant, keeps its error in the test.
        expected = sample.select(0).multiply(1 + change)
        excess = estimate_effect(sample.select(indices), expected, cubes.get_effect_scale(quantity))
        if excess.seeds >= MIN_SEED_COUNT and np.nanmean(expected.values) > 0:
            yield Exclusion(treatment_index, change, excess.sign > 0)


def _get_published_curve(cubes: Cubes, quantity: str) -> dict[float, float] | None:
    """Return the poster's values of `quantity` by α, if it has them at the verdicts' level."""
    if not (published := get_published_results(cubes)):
        return None
    curves = {PUBLISHED_PRODUCT: published.spectral_products}
    if cubes.verdict_level in NOISE_LEVELS:
        curves[RATE] = published.get_rates(cubes.starts[0])[NOISE_LEVELS.index(cubes.verdict_level)]
    return dict(zip(ALPHAS, curves[quantity], strict=True)) if quantity in curves else None
