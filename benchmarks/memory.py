"""What policies with memory achieve, against LQG controllers and against policies without it.

    python benchmarks/memory.py gaussian|builtin|speed --seeds 3
    python benchmarks/memory.py rig    # after running the study workflow/studies/rig.yaml

The settings were chosen on the seed 100, with the rig, KS and the `TUNING_PLANTS`.
"""

import argparse
import logging
import time
from functools import partial
from pathlib import Path
from typing import Any

import maxent_robustness as mr
import numpy as np
from maxent_robustness.config.loader import read_config_file
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.simulation.disturbance_entries import create_list
from maxent_robustness.simulation.episodes import Episodes
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.system import get_system
from plants.gaussian import TEST_PLANTS
from rig_lqg import INITIAL_DESIGN, RigLqg
from scipy.optimize import minimize

RIG_CONFIG, RIG_POLICY = "workflow/studies/rig.yaml", "results/rig/recommended/rig/policy.nc"
# No study uses these seeds.
TUNING_SEEDS, FRESH_SEEDS = range(8_000_000, 8_001_000), range(9_000_000, 9_010_000)

SMALL_NETWORK: dict[str, Any] = {
    "observation_noise": 0.1,
    "hidden": [16],
    "weight_decay": 0.05,
    "normalise_rewards": True,
    "learning_rate_schedule": "linear",
    "validation_episodes": 64,
    "validation_interval": 100_000,
}
LARGE_BATCHES = SMALL_NETWORK | {
    "hidden": [32, 32],
    "weight_decay": 0,
    "steps": 6_000_000,
    "environments": 64,
    "minibatch_size": 512,
    "learning_rate": 0.001,
    "discount": 0.95,
    "validation_discount": 0.99,
    "validation_interval": 200_000,
    "validation_episodes": 512,
}
FOUR_SENSORS = {"env": "ks", "options": {"sensors": 4}}
BUILTIN_RUNS = {
    "KS, history 8": ("ks", SMALL_NETWORK | {"history": 8}),
    "KS with four sensors, no memory": (FOUR_SENSORS, SMALL_NETWORK),
    "KS with four sensors, history 8": (FOUR_SENSORS, SMALL_NETWORK | {"history": 8}),
    "Lorenz, history 8": ("lorenz", LARGE_BATCHES | {"history": 8}),
}


def compare_on_rig(seeds: range) -> None:
    """Tune two LQG controllers, and run them and the recommended policy on fresh episodes."""
    (config,) = resolve_study(read_config_file(Path(RIG_CONFIG))).systems
    with Simulator(get_system(config.environment), len(TUNING_SEEDS)) as simulator:
        scenario = create_list(config.evaluation.scenario, simulator, config.evaluation, "scenario")
        run_episodes = partial(simulator.run_episodes, discount=1.0, disturbances=scenario)

        def tune_lqg(is_steady: bool) -> RigLqg:
            create_lqg = partial(RigLqg, is_steady=is_steady)
            result = minimize(
                lambda design: run_episodes(create_lqg(design), TUNING_SEEDS).cost.mean(),
                INITIAL_DESIGN,
                method="COBYQA",
                options={"maxfev": 120, "initial_tr_radius": 0.5},
            )
            return create_lqg(result.x)

        learned = run_episodes(mr.load_policy(RIG_POLICY), FRESH_SEEDS)
        _print_episodes("recommended policy", learned, learned)
        for name, controller in {
            "LQG for the true noise and cost": RigLqg(INITIAL_DESIGN),
            "tuned LQG, constant gain": tune_lqg(is_steady=True),
            "tuned LQG, time-varying gain": tune_lqg(is_steady=False),
        }.items():
            _print_episodes(name, run_episodes(controller, FRESH_SEEDS), learned)


def _print_episodes(name: str, episodes: Episodes, learned: Episodes) -> None:
    differences = episodes.cost - learned.cost
    error = differences.std(ddof=1) / len(differences) ** 0.5
    print(
        f"{name}: mean cost {episodes.cost.mean():.3f}, median {np.median(episodes.cost):.3f}, "
        f"{episodes.terminated.sum()} failures, difference {differences.mean():+.3f} ± {error:.3f}",
        flush=True,
    )


def compare_with_optimum(seeds: range) -> None:
    """Print the cost of default PPO with a history, as a multiple of the exact LQG optimum."""
    for name, plant in TEST_PLANTS.items():
        system, noise, ratios = plant.create_system(), plant.sensor_std, []
        for seed in seeds:
            policy = mr.train(system, seed=seed, history=16, observation_noise=noise)
            costs = mr.evaluate(policy, system, noise=[noise], episodes=10_000)["cost"]
            ratios.append(costs.sel(noise=noise).mean().item() / plant.compute_gains()[2])
        print(f"{name}: {np.round(ratios, 3)}", flush=True)


def compare_on_builtin_systems(seeds: range) -> None:
    """Print the cost at noise 0.1, in the test episodes of workflow/studies/remedies.yaml."""
    for name, (system, settings) in BUILTIN_RUNS.items():
        policies = (mr.train(system, seed=seed, **settings) for seed in seeds)
        cubes = [mr.evaluate(policy, system, noise=[0.1])["cost"] for policy in policies]
        costs = [cube.isel(start=0).sel(noise=0.1).mean().item() for cube in cubes]
        print(f"{name}: {np.round(costs, 1)}", flush=True)


def compare_training_times(seeds: range) -> None:
    """Print the time of training with a history and faults, over that of plain training."""
    faults = [
        {"kind": "sensor_noise", "level": 0.001},
        {"kind": "quantisation", "level": 0.0015},
        {"kind": "action_delay", "level": [1, 2]},
    ]
    systems = {"workflow/studies/rig.py:system": "friction", "lorenz": "rho", "ks": "gain"}
    for system, option in systems.items():
        randomised = [*faults, {"kind": "parameter", "option": option, "level": [-0.2, 0.2]}]
        variants = [
            {},
            *({"history": 8, "disturbances": entries} for entries in (faults, randomised)),
        ]
        _time_training(system, 0, steps=2048, **variants[-1])  # compiles the kernels
        seconds = np.median(
            [
                [_time_training(system, seed, steps=400_000, **variant) for variant in variants]
                for seed in seeds
            ],
            axis=0,
        )
        print(
            f"{system}: plain {seconds[0]:.1f} s, ratios {np.round(seconds[1:] / seconds[0], 2)}",
            flush=True,
        )


def _time_training(system: str, seed: int, **settings: Any) -> float:
    start_time = time.process_time()
    mr.train(system, seed=seed, **settings)
    return time.process_time() - start_time


BENCHMARKS = {
    "rig": compare_on_rig,
    "gaussian": compare_with_optimum,
    "builtin": compare_on_builtin_systems,
    "speed": compare_training_times,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--seeds", type=int, default=3, help="the number of training seeds")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    BENCHMARKS[arguments.benchmark](range(arguments.seeds))
