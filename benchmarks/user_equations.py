"""Time a user-defined Lorenz system against the built-in one, through `mr` and Gymnasium."""

import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

from timing import REPEATS, pin_to_one_core, print_table

pin_to_one_core()

import gymnasium  # noqa: E402
import maxent_robustness as mr  # noqa: E402
import numpy as np  # noqa: E402
from user_lorenz import system  # noqa: E402

LORENZ = "maxent_robustness/Lorenz-v0"


def run_steps(env: gymnasium.Env | gymnasium.vector.VectorEnv, step_count: int) -> None:
    env.reset(seed=0)
    action = np.zeros(env.action_space.shape, env.action_space.dtype)
    for _ in range(step_count):
        env.step(action)


def create_calls(
    entry: Any, env: gymnasium.Env, vector_env: gymnasium.vector.VectorEnv
) -> dict[str, Callable[[], Any]]:
    """Return the calls to time on the system `entry`, by their labels.

    Each system keeps its own defaults, except that neither adapts its training, and both are
    evaluated from the same single start.
    """
    train = partial(mr.train, entry, adapt_to_system=False)
    policy = train(steps=200_000)
    return {
        "mr.train, 20,000 steps": partial(train, steps=20_000),
        "mr.train, 200,000 steps": partial(train, steps=200_000),
        "mr.evaluate, 200 episodes": partial(mr.evaluate, policy, entry, starts=[2]),
        "mr.evaluate, 2,000 episodes": partial(
            mr.evaluate, policy, entry, starts=[2], episodes=2000
        ),
        "mr.measure": partial(mr.measure, policy, entry),
        "One environment, 100,000 steps": partial(run_steps, env, 100_000),
        "200 environments, 10,000 steps": partial(run_steps, vector_env, 10_000),
    }


def main() -> None:
    built_in_calls = create_calls("lorenz", gymnasium.make(LORENZ), gymnasium.make_vec(LORENZ, 200))
    user_calls = create_calls(system, system.make(), system.make_vec(200))
    rows = []
    for name in built_in_calls:
        pair = built_in_calls[name], user_calls[name]
        rounds = [[timeit.timeit(call, number=1) for call in pair] for _ in range(REPEATS)]
        built_in_seconds, user_seconds = map(statistics.median, zip(*rounds, strict=True))
        rows.append([name, built_in_seconds, user_seconds, user_seconds / built_in_seconds])
    print_table(["Call", "Built-in, seconds", "User-defined, seconds", "Ratio"], rows)


if __name__ == "__main__":
    main()
