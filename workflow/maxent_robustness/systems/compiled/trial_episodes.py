"""Trial episodes of a compiled system, under random, zero and extreme actions.

They check the equations, time a step, and provide the trajectories for step doubling.
"""

import time
from collections.abc import Iterator

import numpy as np

from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.compiled.plant import INACTIVE, Plant, PlantArrays

EPISODE_COUNT, MAX_STEPS = 8, 10_000


def measure_step_seconds(dynamics: Dynamics, system_name: str) -> float:
    """Return the median seconds per step and environment. Errors in the equations are raised."""
    steps = run_trial(start_trial(dynamics, system_name))
    durations = [seconds / np.sum(arrays.elapsed_steps > 0) for arrays, seconds in steps]
    return float(np.median(durations))


def compute_trial_fingerprint(dynamics: Dynamics) -> list[tuple[list[float], float]]:
    """Return each trial step's rewards and sum of observations, as a fingerprint of the system.

    It changes with any constant that affects the trial episodes.
    """
    steps = run_trial(start_trial(dynamics))
    return [(arrays.rewards.tolist(), arrays.observations.sum()) for arrays, _ in steps]


def start_trial(
    dynamics: Dynamics, system_name: str = "", diverges_on: type[Exception] = OverflowError
) -> Plant:
    """Return a batch at the start of the trial episodes.

    An exception of type `diverges_on` only ends its episode. The default allows for extreme
    actions, which can make the state of correct equations overflow.
    """
    plant = Plant(dynamics, EPISODE_COUNT, system_name or "The system", (diverges_on,))
    plant.reset(seed=range(EPISODE_COUNT), options={"reset_mask": np.ones(EPISODE_COUNT, bool)})
    return plant


def run_trial(plant: Plant, max_steps: int = MAX_STEPS) -> Iterator[tuple[PlantArrays, float]]:
    """Yield the arrays after each step, and its duration in seconds, until all episodes end.

    The last three episodes get the zero action, the lower bound and the upper bound. The others
    get uniform random actions. An infinite bound is replaced by the zero action ± 1.
    """
    rng = np.random.default_rng(0)
    low, high = plant.arrays.action_bounds
    zero_action = np.clip(0.0, low, high)
    low = np.where(low > -np.inf, low, zero_action - 1)
    high = np.where(high < np.inf, high, zero_action + 1)
    actions = np.array([zero_action] * (EPISODE_COUNT - 2) + [low, high])
    for _ in range(max_steps):
        actions[:-3] = low + (high - low) * rng.random(actions[:-3].shape)
        start_time = time.perf_counter()
        _, _, terminated, truncated, _ = plant.step(actions)
        yield plant.arrays, time.perf_counter() - start_time
        if (has_ended := terminated | truncated).any():
            plant.arrays.elapsed_steps[has_ended] = INACTIVE
            if (plant.arrays.elapsed_steps == INACTIVE).all():
                return
