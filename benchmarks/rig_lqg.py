"""An LQG controller for workflow/studies/rig.py, tuned on the scenario of rig.yaml."""

from typing import Any

import maxent_robustness as mr
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm, solve_discrete_are

type Array = NDArray[np.float64]

TIME_STEP, STEP_COUNT, MAX_FORCE = 0.02, 250, 10.0
START_STD = np.array([0.05, 0.02, 0.04, 0.02, 0, 0, 0])

INITIAL_DESIGN = np.zeros(11)
"""The design for the true noise and cost, with half of each delay; see `RigLqg`."""


def create_model(late_fraction: float, force_gain: float) -> tuple[Array, Array]:
    """Return A and B. The state ends with the last two commands, which act in a mixture."""
    cart_mass, pole_mass, length, friction, motor_lag, gravity = 0.9, 0.2, 0.5, 4.0, 0.02, 9.81
    rates = np.zeros((6, 6))
    rates[0, 1] = rates[2, 3] = 1
    rates[1, [1, 2, 4]] = np.array([-friction, -pole_mass * gravity, force_gain]) / cart_mass
    rates[3] = (gravity * np.eye(6)[2] - rates[1]) / length
    rates[4, 4:] = np.array([-1, 1]) / motor_lag
    sampled = expm(rates * TIME_STEP)[:5]
    a = np.eye(7, k=-1)
    a[5] = 0
    a[:5] = np.column_stack(
        [sampled[:, :5], np.outer(sampled[:, 5], [1 - late_fraction, late_fraction])]
    )
    return a, np.eye(7)[:, [5]]


class RigLqg(mr.Controller):
    """A Kalman filter with a model of the delay, and an LQR.

    The filter is time-varying and knows the initial covariance. If `is_steady`, it has its final
    gain throughout, and starts from the first readings.

    `design` holds the logarithms of factors on the process noise (2), the sensor noise (2), the
    weights of the angle and the force, and the motor's gain. Then come the weights of the two
    velocities, the noise of the force, and the shift of the delay from 1.5 steps.
    """

    takes_batches = True

    def __init__(self, design: Array, *, is_steady: bool = False) -> None:
        factors, weights = np.exp(design[:7] * [1, 1, 1, 1, 1, 1, 0.2]), (0.3 * design[7:10]) ** 2
        self.a, self.b = a, b = create_model(0.5 + 0.3 * design[10], factors[6])
        q, r = np.diag([10, weights[0], 20 * factors[4], weights[1], 0, 0, 0]), 0.01 * factors[5]
        p = solve_discrete_are(a, b, q, r)
        self.feedback_gain = np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
        diffusion = np.array([0, 0.02 * factors[0], 0, 0.05 * factors[1], 0, 0, 0])
        process = np.diag(diffusion**2 * TIME_STEP + weights[2] * np.eye(7)[4])
        sensor = np.diag((np.array([1e-3, 1.1e-3]) * factors[2:4]) ** 2)
        self.c = c = np.eye(7)[[0, 2]]
        covariance, self.kalman_gains = np.diag(START_STD**2), []
        for _ in range(STEP_COUNT):
            gain = np.linalg.solve(c @ covariance @ c.T + sensor, c @ covariance).T
            self.kalman_gains.append(gain)
            covariance = a @ (covariance - gain @ c @ covariance) @ a.T + process
        if is_steady:
            self.kalman_gains = [c.T] + [gain] * (STEP_COUNT - 1)

    def create_state(self, batch_size: int | None = None) -> tuple[Array, int]:
        return np.zeros((batch_size or 1, 7)), 0

    def compute_action(self, observation: Any, state: tuple[Array, int]) -> tuple[Array, Any]:
        estimate, step = state
        estimate = estimate + (observation - estimate @ self.c.T) @ self.kalman_gains[step].T
        action = np.clip(-estimate @ self.feedback_gain.T, -MAX_FORCE, MAX_FORCE)
        return action, (estimate @ self.a.T + action @ self.b.T, step + 1)
