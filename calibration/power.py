"""Print the seeds that detect the published dip on KS, and how often chance produces that dip.

    python calibration/power.py

It reads the search's table and the replication's cube in results/reference/. The dip is the
decrease of the mean rate at noise 0.1, from α = 0 to the best α. See docs/analysis-plan.md.
"""

from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from maxent_robustness.analysis.poster import ALPHAS, NOISE_LEVELS, POSTER, POSTER_START
from maxent_robustness.arrays import Float64Array
from scipy import stats

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "results" / "reference"
TARGET_POWER, ERROR_RATE = 0.9, 0.05 / (len(ALPHAS) - 1)
NOISE_LEVEL, PUBLISHED_SEED_COUNT, DRAW_COUNT = 0.1, 10, 100_000
_PUBLISHED_RATES = POSTER["ks"].rates[POSTER_START][NOISE_LEVELS.index(NOISE_LEVEL)]
PUBLISHED_DIP = 1 - min(_PUBLISHED_RATES) / _PUBLISHED_RATES[0]
PUBLISHED_QUARTILES = 0.39, 0.80
"""The edges of the box at α = 0 in the thesis's Figure 4.1. It pools policies and episodes."""


def compute_power(effect: float, relative_std: float, seed_count: int) -> float:
    """Return the power of the paired t-test of one alpha against alpha 0.

    `effect` and `relative_std` are fractions of the value at alpha 0. Two policies with the same
    seed are assumed to be uncorrelated.
    """
    threshold = stats.t.isf(ERROR_RATE / 2, seed_count - 1)
    return float(
        stats.nct.sf(threshold, seed_count - 1, effect / relative_std * np.sqrt(seed_count / 2))
    )


def count_required_seeds(relative_std: float) -> int:
    """Return the smallest number of seeds that detects `PUBLISHED_DIP` with `TARGET_POWER`."""
    return next(
        n for n in count(3) if compute_power(PUBLISHED_DIP, relative_std, n) >= TARGET_POWER
    )


def read_search_std() -> float:
    """Return the rate's relative standard deviation, pooled over the searched settings."""
    table = pd.read_csv(REFERENCE_DIRECTORY / "search" / "ks.csv").query("seeds > 1")
    variances = table["relative std of rate E2 0.1"] ** 2
    return float(np.sqrt(np.average(variances, weights=table["seeds"] - 1)))


def estimate_dip_probability(population: Float64Array, dip: float) -> float:
    """Return the probability of a dip of `dip` or more, if all rates are from `population`."""
    shape = DRAW_COUNT, len(ALPHAS), PUBLISHED_SEED_COUNT
    means = np.random.default_rng(0).choice(population, shape).mean(axis=2)
    return float((means[:, 1:].min(axis=1) <= (1 - dip) * means[:, 0]).mean())


def create_log_normal_population(quartiles: tuple[float, float]) -> Float64Array:
    """Return evenly spaced quantiles of the log-normal distribution with these `quartiles`."""
    low, high = np.log(quartiles)
    scores = stats.norm.ppf((np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT)
    return np.exp((low + high) / 2 + scores * (high - low) / (2 * stats.norm.ppf(0.75)))


def main() -> None:
    relative_std = read_search_std()
    print(
        f"A dip of {PUBLISHED_DIP:.0%} at a relative standard deviation of {relative_std:.0%} "
        f"needs {count_required_seeds(relative_std)} seeds."
    )
    cube = xr.load_dataset(REFERENCE_DIRECTORY / "cubes" / "ks" / "robustness.nc")
    rates = cube["excess_risk_rate"].sel(alpha=0, start=POSTER_START, noise=NOISE_LEVEL)
    for name, population in (
        ("our rates", rates.where(cube["controlled"].sel(alpha=0), drop=True).values),
        ("the thesis's box", create_log_normal_population(PUBLISHED_QUARTILES)),
    ):
        print(
            f"By chance, from {name} at α = 0 (relative standard deviation "
            f"{population.std(ddof=1) / population.mean():.0%}): "
            f"{estimate_dip_probability(population, PUBLISHED_DIP):.2%} of {DRAW_COUNT:,} draws."
        )


if __name__ == "__main__":
    main()
