"""The misfit between a KS setting's metrics at α = 0 and those of the thesis."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from maxent_robustness.analysis.poster import NOISE_LEVELS, NORMS, POSTER
from maxent_robustness.arrays import Float64Array
from trial import Trial

THESIS = POSTER["ks"]
_THESIS_KL = np.interp(np.linspace(0, 2, 201), THESIS.kl_steps, THESIS.kl_curves[0])


class Target(NamedTuple):
    """A group of published values, and the factor within which each must be matched."""

    values: dict[str, float]
    max_factor: float


def compute_kl_rise(curve: Float64Array) -> float:
    """Return the mean of an evenly sampled `curve` over its last quarter, minus its first."""
    count = max(len(curve) // 4, 1)
    return float(curve[-count:].mean() - curve[:count].mean())


RATES = Target(
    {
        f"rate E{start} {level}": by_alpha[0]
        for start, by_level in THESIS.rates.items()
        for level, by_alpha in zip(NOISE_LEVELS, by_level, strict=True)
    },
    max_factor=1.35,
)
PRODUCTS = Target(
    {f"product {norm}": value for norm, value in zip(NORMS, THESIS.products, strict=True)},
    max_factor=1.5,
)
KL_RISE = Target({"KL rise": compute_kl_rise(_THESIS_KL)}, max_factor=2)
TARGETS = RATES, PRODUCTS, KL_RISE


def summarise_trials(trials: list[Trial]) -> dict[str, Any]:
    """Return the table row of one setting, from its `trials`, which are one per seed."""
    costs = np.array([trial["costs"] for trial in trials])
    rates = (costs[..., 1:] / costs[..., :1] - 1).reshape(len(trials), -1)
    seed_rates = pd.DataFrame(rates, columns=list(RATES.values))
    products = np.mean([trial["products"] for trial in trials], axis=0)
    metrics = {
        **seed_rates.mean().to_dict(),
        **dict(zip(PRODUCTS.values, products, strict=True)),
        "KL rise": compute_kl_rise(np.mean([trial["kl"] for trial in trials], axis=0)),
    }
    errors = [compute_scaled_errors(metrics, target) for target in TARGETS]
    tested_rates = seed_rates["rate E2 0.1"]
    return {
        "seeds": len(trials),
        "misfit": float(np.sqrt(np.mean(np.concatenate(errors) ** 2))),
        "targets met": int((abs(np.concatenate(errors)) <= 1).sum()),
        **metrics,
        "Fisher trace": float(np.mean([trial["fisher_trace"] for trial in trials])),
        "relative std of rate E2 0.1": tested_rates.std() / tested_rates.mean(),
    }


def compute_scaled_errors(metrics: dict[Any, float], target: Target) -> Float64Array:
    """Return log(metric / published value) / log(`max_factor`), which is ±1 at the limit."""
    ratios = np.array([metrics[name] / value for name, value in target.values.items()])
    return np.log(np.nan_to_num(ratios).clip(1e-3, 1e3)) / np.log(target.max_factor)
