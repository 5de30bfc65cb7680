"""Time a KS step through Gymnasium's interfaces, against a plain NumPy implementation."""

import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

from timing import pin_to_one_core, print_table

pin_to_one_core()

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402
from maxent_robustness.systems.builtin.kuramoto_sivashinsky import compute_etdrk4_coefficients  # noqa: E402

KS = "maxent_robustness/KuramotoSivashinsky-v0"
ROUND_COUNT, CALL_COUNT = 7, 500


def create_numpy_stepper(points: int) -> Callable[[], Any]:
    """Return a textbook spectral ETDRK4 step, without forcing, observation, cost or wrappers."""
    advection, decay, half_decay, q, f1, f2, f3 = compute_etdrk4_coefficients(22.0, points, 0.05)[
        :, : points // 2 + 1
    ]
    g, v = 1j * advection, np.fft.rfft(np.sin(4 * np.pi * np.arange(points) / points))

    def compute_nonlinear_term(spectrum: Any) -> Any:
        return g * np.fft.rfft(np.fft.irfft(spectrum) ** 2)

    def step() -> Any:
        nv = compute_nonlinear_term(v)
        na = compute_nonlinear_term(a := half_decay * v + q * nv)
        nb = compute_nonlinear_term(half_decay * v + q * na)
        nc = compute_nonlinear_term(half_decay * a + q * (2 * nb - nv))
        return np.fft.irfft(decay * v + f1 * nv + f2 * (na + nb) + f3 * nc)

    return step


def create_gymnasium_stepper(points: int, env_count: int) -> Callable[[], Any]:
    """Return a function that steps `env_count` KS environments with the zero action."""
    options = {"points": points, "max_episode_steps": 100_000}
    env = (
        gymnasium.make(KS, **options)
        if env_count == 1
        else gymnasium.make_vec(KS, env_count, **options)
    )
    env.reset(seed=0)
    return partial(env.step, np.zeros(env.action_space.shape, np.float32))


def main() -> None:
    rows = []
    for points in (64, 640):
        # Each stepper, with the number of environments that one call advances.
        steppers = {
            "plain NumPy": (create_numpy_stepper(points), 1),
            "gymnasium.make": (create_gymnasium_stepper(points, 1), 1),
            "make_vec, 8 environments": (create_gymnasium_stepper(points, 8), 8),
            "make_vec, 200 environments": (create_gymnasium_stepper(points, 200), 200),
        }
        samples: dict[str, list[float]] = {name: [] for name in steppers}
        for _ in range(ROUND_COUNT):
            for name, (step, env_count) in steppers.items():
                seconds = timeit.timeit(step, number=CALL_COUNT)
                samples[name].append(1e6 * seconds / CALL_COUNT / env_count)
        microseconds = {name: statistics.median(values) for name, values in samples.items()}
        rows += [
            [points, name, duration, microseconds["plain NumPy"] / duration]
            for name, duration in microseconds.items()
        ]
    print_table(["KS points", "Stepper", "µs per environment step", "Speed-up"], rows)


if __name__ == "__main__":
    main()
