"""How close default training comes to a reference controller, on the plants in plants/.

    python benchmarks/learning.py results.csv --plants test --methods ppo standard-ppo --seeds 3
    python benchmarks/learning.py results.csv --report

Each finished run is appended to the CSV file, and a run that is already there is skipped.
"""

import argparse
import csv
import logging
import time
from collections import defaultdict
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium
import maxent_robustness as mr
import numpy as np
from plants.linear import TEXTBOOK_PLANTS
from plants.nonlinear import NONLINEAR_PLANTS
from plants.registry import ALL_LINEAR_PLANTS, PLANT_NAMES, TEST_SET, TUNING_SET, create_system
from plants.trajectory_optimiser import TrajectoryOptimiser
from timing import print_table
lazy import stable_baselines3
lazy import torch

PLANT_SETS = {"textbook": [*TEXTBOOK_PLANTS], "tuning": TUNING_SET, "test": TEST_SET}
SHORT_STEPS = 200_000
METHODS: dict[str, dict[str, Any]] = {
    "ppo": {},
    "standard-ppo": {"adapt_to_system": False},
    "short-ppo": {"steps": SHORT_STEPS},
    "sac": {"algorithm": "sac"},
    "short-sac": {"algorithm": "sac", "steps": 40_000},
    "short-standard-sac": {"algorithm": "sac", "steps": 40_000, "adapt_to_system": False},
}
SB3_METHOD = "short-sb3"
COLUMNS = "plant", "method", "seed", "cost", "reference", "seconds"

# The trajectory optimiser solves each episode, so nonlinear plants have fewer.
EPISODE_COUNT, NONLINEAR_EPISODE_COUNT = 200, 32
GYMNASIUM_REFERENCE_COSTS = {
    # The returns of PPO in benchmark.md of RL Baselines3 Zoo, whose settings are tuned per task.
    "Pendulum-v1": 172.225,
    "MountainCarContinuous-v0": -88.343,
    # The Zoo lists neither of these, so they are Gymnasium's thresholds for a solved task.
    **{
        name: -gymnasium.spec(name).reward_threshold
        for name in ("InvertedPendulum-v5", "Reacher-v5")
    },
}

get_system = cache(create_system)


def compute_mean_cost(controller: Any, name: str) -> float:
    """Return the mean true cost of the noise-free test episodes. A failure is not charged."""
    count = NONLINEAR_EPISODE_COUNT if name in NONLINEAR_PLANTS else EPISODE_COUNT
    cube = mr.evaluate(controller, get_system(name), noise=[], verdict_noise=0, episodes=count)
    if name in NONLINEAR_PLANTS and cube["failed"].any():
        return np.inf
    return cube["cost"].mean().item()


def compute_reference_cost(name: str, guide: Any) -> float:
    """Return the cost of the LQR, of the trajectory optimiser, or from the literature."""
    if name in ALL_LINEAR_PLANTS:
        gain = ALL_LINEAR_PLANTS[name].compute_optimal_gain()
        return compute_mean_cost(mr.batched(lambda observations: -observations @ gain.T), name)
    if name in NONLINEAR_PLANTS:
        with np.errstate(all="ignore"):
            optimiser = TrajectoryOptimiser(get_system(name), NONLINEAR_EPISODE_COUNT)
            return optimiser.compute_costs(guide if isinstance(guide, mr.Policy) else None).mean()
    return GYMNASIUM_REFERENCE_COSTS[name]


def compute_ratio(cost: float, reference: float) -> float:
    """Return cost / reference, or the inverse for returns, so that 1.25 is 25% worse in both."""
    if reference > 0:
        return cost / reference
    return reference / cost if cost < 0 else np.inf


def train_controller(name: str, method: str, seed: int) -> Any:
    system = get_system(name)
    if method != SB3_METHOD:
        return mr.train(system, seed=seed, **METHODS[method])
    torch.set_num_threads(1)
    env = system if isinstance(system, str) else system.make()
    return stable_baselines3.PPO("MlpPolicy", env, seed=seed, device="cpu").learn(SHORT_STEPS)


def read_rows(path: Path) -> list[dict[str, str]]:
    return [*csv.DictReader(path.read_text().splitlines(), COLUMNS)] if path.exists() else []


def run_benchmark(path: Path, names: list[str], methods: list[str], seed_count: int) -> None:
    """Append the missing runs. Each policy of seed 0 is a guess for the trajectory optimiser."""
    for seed, name, method in product(range(seed_count), names, methods):
        rows = [row for row in read_rows(path) if row["plant"] == name]
        if any((row["method"], row["seed"]) == (method, str(seed)) for row in rows):
            continue
        start_time = time.perf_counter()
        policy = train_controller(name, method, seed)
        seconds = round(time.perf_counter() - start_time, 1)
        reference = np.inf if seed else compute_reference_cost(name, policy)
        row = name, method, seed, compute_mean_cost(policy, name), reference, seconds
        with path.open("a", newline="") as file:
            csv.writer(file).writerow(row)


def print_report(path: Path) -> None:
    """Print each plant's ratios to its reference, by method and then by seed."""
    rows, ratios = sorted(read_rows(path), key=lambda row: int(row["seed"])), defaultdict(list)
    for row in rows:
        reference = min(
            float(other["reference"]) for other in rows if other["plant"] == row["plant"]
        )
        ratio = compute_ratio(float(row["cost"]), reference)
        ratios[row["plant"], row["method"]].append(f"{ratio:.2f}" if ratio < 10 else f"{ratio:.2g}")
    methods = [name for name in [*METHODS, SB3_METHOD] if any(name in key for key in ratios)]
    print_table(
        ["Plant", "Set", *methods],
        (
            [name, "test" if name in TEST_SET else "tuning"]
            + [", ".join(ratios[name, method]) for method in methods]
            for name in PLANT_NAMES
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, help="the CSV file of results")
    parser.add_argument("--plants", nargs="+", choices=[*PLANT_SETS, *PLANT_NAMES], metavar="NAME")
    parser.add_argument("--methods", nargs="+", choices=[*METHODS, SB3_METHOD], default=["ppo"])
    parser.add_argument("--seeds", type=int, default=1, help="the number of seeds, from 0")
    parser.add_argument("--report", action="store_true", help="only print the results")
    arguments = parser.parse_args()
    logging.getLogger("maxent_robustness").setLevel(logging.ERROR)
    if not arguments.report:
        keys = arguments.plants or PLANT_NAMES
        names = [name for key in keys for name in PLANT_SETS.get(key, [key])]
        run_benchmark(arguments.path, names, arguments.methods, arguments.seeds)
    print_report(arguments.path)


if __name__ == "__main__":
    main()
