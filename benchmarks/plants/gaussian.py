"""Linear plants with process noise and noisy position sensors, and their exact optimal cost."""

from typing import Any, NamedTuple

import maxent_robustness as mr
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import expm

STEP_COUNT = 200


class GaussianPlant(NamedTuple):
    """x' = a x + b u + w. The first half of x are the positions, which the sensors read."""

    a: NDArray[Any]
    b: NDArray[Any]
    process_std: NDArray[Any]
    start_std: NDArray[Any]
    sensor_std: float
    action_weight: float
    """A step costs |positions|² + 0.1 |velocities|² + action_weight |u|²."""

    @property
    def state_weights(self) -> NDArray[Any]:
        return np.repeat([1.0, 0.1], len(self.a) // 2)

    def create_system(self) -> Any:
        """Return the plant as an `mr.ode`, with bounds that the optimal actions do not reach."""
        a, b, process_std, start_std, _, action_weight = self
        weights, position_count = self.state_weights, len(a) // 2
        return mr.ode(
            step=lambda t, x, u, p: a @ x + b @ u,
            diffusion=lambda t, x, u, p: process_std,
            cost=lambda x, u, p: np.sum(weights * x**2) + action_weight * np.sum(u**2),
            start=lambda random, p: random.normal(0, start_std),
            observe=lambda x, p: x[:position_count],
            action_low=[-50] * b.shape[1],
            action_high=[50] * b.shape[1],
            max_episode_steps=STEP_COUNT,
        )

    def compute_gains(self) -> tuple[list[NDArray[Any]], list[NDArray[Any]], float]:
        """Return the optimal feedback gain and Kalman gain at each step, and the expected cost."""
        a, b, size = self.a, self.b, len(self.a)
        process, q = np.diag(self.process_std**2), np.diag(self.state_weights)
        c, cost_to_go, cost = np.eye(size)[: size // 2], np.zeros((size, size)), 0.0
        feedback_gains, error_weights = [], []
        for _ in range(STEP_COUNT):
            p = q + cost_to_go
            curvature = self.action_weight * np.eye(b.shape[1]) + b.T @ p @ b
            feedback_gains.insert(0, gain := np.linalg.solve(curvature, b.T @ p @ a))
            error_weights.insert(0, gain.T @ curvature @ gain)
            cost_to_go, cost = a.T @ p @ a - error_weights[0], cost + np.trace(p @ process)
        covariance, kalman_gains = np.diag(self.start_std**2), []
        cost += np.trace(cost_to_go @ covariance)
        for error_weight in error_weights:
            innovation = c @ covariance @ c.T + self.sensor_std**2 * np.eye(len(c))
            kalman_gains.append(np.linalg.solve(innovation, c @ covariance).T)
            covariance = covariance - kalman_gains[-1] @ c @ covariance
            cost += np.trace(error_weight @ covariance)
            covariance = a @ covariance @ a.T + process
        return feedback_gains, kalman_gains, float(cost)


def _create_plant(
    stiffness: ArrayLike,
    damping: float,
    inputs: ArrayLike,
    time_step: float,
    sensor_std: float,
    action_weight: float = 0.01,
) -> GaussianPlant:
    """Discretise q'' = -stiffness q - damping q' + inputs u."""
    springs, forces = np.array(stiffness, float, ndmin=2), np.array(inputs, float, ndmin=2)
    size = len(springs)
    rates = np.zeros((2 * size + forces.shape[1],) * 2)
    rates[:size, size : 2 * size] = np.eye(size)
    rates[size : 2 * size] = np.hstack([-springs, -damping * np.eye(size), forces])
    a, b = np.split(expm(rates * time_step)[: 2 * size], [2 * size], axis=1)
    process_std = np.repeat([0.0, 0.2 * time_step**0.5], size)
    start_std = np.repeat([0.5, 0.2], size)
    return GaussianPlant(a.copy(), b.copy(), process_std, start_std, sensor_std, action_weight)


TUNING_PLANTS = {
    "double integrator": _create_plant(0, 0, 1, 0.05, 0.05),
    "two masses": _create_plant([[2, -2], [-2, 2]], 0.05, [[1], [0]], 0.1, 0.03),
}
TEST_PLANTS = {
    "oscillator": _create_plant(9, 0.1, 1, 0.05, 0.05),
    "inverted pendulum": _create_plant(-6, 0.1, 2, 0.04, 0.02),
    "noisy servo": _create_plant(0, 1, 3, 0.05, 0.2, 0.1),
    "coupled pendulums": _create_plant([[-2, -1], [-1, 3]], 0.1, np.eye(2), 0.05, 0.03),
    "three masses": _create_plant(
        [[4, -2, 0], [-2, 4, -2], [0, -2, 2]], 0.05, [[1, 0], [0, 0], [0, 1]], 0.1, 0.05
    ),
}
