"""The `mr.ode` arguments of a forced spring, x'' = -stiffness x + u + forcing sin(3 t)."""

import numpy as np


def compute_restoring_force(position, p):
    return -p[0] * position


def compute_spring_rates(t, x, u, p):
    return np.array([x[1], compute_restoring_force(x[0], p) + u[0] + p[1] * np.sin(3 * t)])


SPRING_ARGUMENTS = {
    "rates": compute_spring_rates,
    "cost": lambda x, u, p: (x[0] - p[2]) ** 2 + 0.5 * x[1] ** 2,
    "start": lambda rng, p: rng.normal(0, 1, 2),
    "terminated": lambda x, p: abs(x[0]) > p[3],
    "target": lambda p: [p[2], 0],
    "action_low": [-3],
    "action_high": [5],
    "parameters": {"stiffness": 2.0, "forcing": 0, "set_point": 0, "max_position": np.inf},
    "time_step": 0.1,
    "substeps": 2,
    "max_episode_steps": 30,
    "state_names": ["position", "speed"],
}
