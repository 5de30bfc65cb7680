"""Linear plants with a known optimal controller, for the tests of training."""

import maxent_robustness as mr
import numpy as np
import scipy.linalg

TIME_STEP, ACTION_WEIGHT, START_STD = 0.1, 0.1, 0.3
STATE_WEIGHTS = np.array([1, 0.1])


def compute_matrices(stiffness):
    """Return the discrete A and B of x'' = `stiffness` x + u."""
    generator = np.array([[0, 1, 0], [stiffness, 0, 1], [0, 0, 0]])
    transition = scipy.linalg.expm(TIME_STEP * generator)
    return transition[:2, :2].copy(), transition[:2, 2:].copy()


def create_pendulum(stiffness=1.0, bound=10.0, state_unit=1.0, action_unit=1.0, **arguments):
    """Return a linear pendulum, inverted by default. The units multiply x and u, not the cost."""
    a, b = compute_matrices(stiffness)
    b, weights = b * state_unit / action_unit, STATE_WEIGHTS / state_unit**2
    action_weight = ACTION_WEIGHT / action_unit**2
    defaults = {
        "step": lambda t, x, u, p: a @ x + b @ u,
        "cost": lambda x, u, p: np.sum(weights * x * x) + action_weight * u[0] ** 2,
        "start": lambda rng, p: rng.normal(0, START_STD * state_unit, 2),
        "action_low": [-bound * action_unit],
        "action_high": [bound * action_unit],
        "max_episode_steps": 100,
    }
    return mr.ode(**defaults | arguments)


def compute_optimal_gain(stiffness=1.0):
    a, b = compute_matrices(stiffness)
    p = scipy.linalg.solve_discrete_are(a, b, np.diag(STATE_WEIGHTS), [[ACTION_WEIGHT]])
    return np.linalg.solve(ACTION_WEIGHT + b.T @ p @ b, b.T @ p @ a)


inverted_pendulum = create_pendulum()
weak_pendulum = create_pendulum(bound=0.05)
