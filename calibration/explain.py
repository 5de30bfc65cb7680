"""Test whether the policy's σ explains the effect of α on Lorenz's excess risk rate.

    python calibration/explain.py

It trains the replication's Lorenz policies at α = 0 and 0.02 for twice as long, with the same
schedule of α, so that their snapshots at half of the steps are the replication's own policies. It
writes a row per comparison to results/explain/lorenz.csv. See docs/analysis-plan.md.
"""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import maxent_robustness as mr
import numpy as np
import pandas as pd
from maxent_robustness.analysis.estimates import PolicyValues, Scale
from maxent_robustness.analysis.statistics import estimate_effect
from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.loader import read_config_file
from maxent_robustness.controllers.snapshots import list_snapshots
from maxent_robustness.storage.atomic import write_text
from threadpoolctl import threadpool_limits

CONFIG_PATH = Path(__file__).parents[1] / "config.yaml"
OUTPUT_PATH = Path("results/explain/lorenz.csv")
ALPHAS, NOISE_LEVEL, SEEDS = (0, 0.02), 0.1, range(10)
LENGTH_FACTORS = 1.25, 1.5, 2
SNAPSHOT_COUNT = 100

type Pair = tuple[mr.Policy, mr.Policy]
"""The reference, and the policy that is compared with it."""


def read_lorenz_entry() -> dict[str, Any]:
    return next(
        item for item in read_config_file(CONFIG_PATH)["systems"] if item["env"] == "lorenz"
    )


def train_snapshots(entry: dict[str, Any], alpha: float, seed: int) -> list[mr.Policy]:
    """Train for the longest of `LENGTH_FACTORS`, and return the snapshots in order."""
    training, factor = entry["training"], max(LENGTH_FACTORS)
    policy = mr.train(
        entry,
        alpha=alpha,
        seed=seed,
        steps=int(training["steps"] * factor),
        alpha_decay_fraction=training["alpha_decay_fraction"] / factor,
        snapshots=SNAPSHOT_COUNT,
    )
    return list_snapshots(policy)


def compute_mean_log_std(policy: mr.Policy) -> float:
    assert policy.log_std is not None
    return float(policy.log_std.mean())


def select_pairs(runs: list[list[mr.Policy]], steps: int) -> dict[str, Pair]:
    """Return each comparison's policies. `runs` holds one seed's snapshots for each of `ALPHAS`."""

    def select_at(step: float) -> Pair:
        first, second = (
            min(run, key=lambda policy: abs((policy.step or 0) - step)) for run in runs
        )
        return first, second

    plain, treated = select_at(steps)
    caught_up = min(
        runs[1], key=lambda policy: abs(compute_mean_log_std(policy) - compute_mean_log_std(plain))
    )
    return {
        "as published": (plain, treated),
        "mean actions": (plain, treated),
        "equal sigma": (plain, replace(treated, log_std=plain.log_std)),
        "sigma alone": (plain, replace(plain, log_std=treated.log_std)),
        "trained to equal sigma": (plain, caught_up),
        **{f"{factor:g} times the steps": select_at(factor * steps) for factor in LENGTH_FACTORS},
    }


def evaluate_seed(entry: dict[str, Any], seed: int) -> dict[str, dict[str, Any]]:
    """Return each comparison's values for its two policies. `costs` is (policy, level, episode)."""
    with threadpool_limits(1):
        runs = [train_snapshots(entry, alpha, seed) for alpha in ALPHAS]
        return {
            name: {
                "costs": [_compute_costs(policy, entry, name == "mean actions") for policy in pair],
                "log_std": list(map(compute_mean_log_std, pair)),
                "step": [policy.step for policy in pair],
            }
            for name, pair in select_pairs(runs, entry["training"]["steps"]).items()
        }


def _compute_costs(policy: mr.Policy, entry: dict[str, Any], has_mean_actions: bool) -> Any:
    result = mr.evaluate(
        policy,
        entry,
        noise=[NOISE_LEVEL],
        starts=[entry["options"]["start"]],
        actions="mean" if has_mean_actions else "sampled",
    )
    return result["cost"].squeeze().transpose("noise", "episode").values


def compare_costs(costs: Float64Array) -> dict[str, float]:
    """Return the levels and effects for `costs` (policy, seed, level, episode)."""
    nominal, noisy = (PolicyValues(level.mean(axis=2), level) for level in np.moveaxis(costs, 2, 0))
    ratios = noisy.values / nominal.values
    residuals = noisy.influence - ratios[..., None] * nominal.influence
    rates = PolicyValues(ratios - 1, residuals / nominal.values[..., None])
    row: dict[str, float] = {}
    for name, sample, scale in (
        ("rate", rates, Scale.DIFFERENCE),
        ("cost under noise", noisy, Scale.LOG_RATIO),
        ("noise-free cost", nominal, Scale.LOG_RATIO),
    ):
        change = np.array(estimate_effect(sample.select([1]), sample.select(0), scale)[:3])
        reference = sample.values[0].mean()
        percentages = 100 * (np.expm1(change) if scale == Scale.LOG_RATIO else change / reference)
        columns = (f"{name} {suffix} %" for suffix in ("change", "low", "high"))
        row |= {name: reference, **dict(zip(columns, percentages, strict=True))}
    return row


def main() -> None:
    entry = read_lorenz_entry()
    with ProcessPoolExecutor() as executor:
        results = list(executor.map(evaluate_seed, [entry] * len(SEEDS), SEEDS))
    rows = []
    for name in results[0]:
        costs, log_stds, steps = (
            np.stack([result[name][key] for result in results], axis=1)
            for key in ("costs", "log_std", "step")
        )
        stds, mean_steps = np.exp(log_stds.mean(axis=1)), steps.mean(axis=1)
        rows.append(
            {
                "comparison": name,
                **dict(zip(("sigma", "treated sigma"), stds, strict=True)),
                **dict(zip(("steps", "treated steps"), mean_steps, strict=True)),
                **compare_costs(costs),
            }
        )
    table = pd.DataFrame(rows)
    write_text(OUTPUT_PATH, table.to_csv(index=False, float_format="%.5g"))
    print(table.to_string(index=False, float_format="%.4g"))


if __name__ == "__main__":
    main()
