"""Linear plants with quadratic costs, whose optimal controller is the LQR."""

from dataclasses import dataclass

import maxent_robustness as mr
import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[np.float64]


@dataclass(frozen=True)
class LinearPlant:
    """dx/dt = a x + b u under a zero-order hold, with a diagonal quadratic cost.

    The controller and the evaluation see x, u and the cost multiplied by `state_units`,
    `action_unit` and `cost_unit`. A value with a single number applies to every component.
    """

    a: ArrayLike
    b: ArrayLike
    time_step: float
    step_count: int
    state_weights: ArrayLike
    action_weights: ArrayLike
    action_bound: ArrayLike
    start_std: ArrayLike
    state_units: ArrayLike = 1.0
    action_unit: float = 1.0
    cost_unit: float = 1.0

    def compute_matrices(self) -> tuple[Array, Array, Array, Array]:
        """Return the discrete A and B, and the diagonals of Q and R, in the plant's units."""
        size = len(self.a)
        b = np.reshape(self.b, (size, -1))
        generator = np.block([[np.array(self.a), b], [np.zeros((b.shape[1], size + b.shape[1]))]])
        transition = scipy.linalg.expm(self.time_step * generator)[:size]
        units = np.broadcast_to(self.state_units, size).astype(float)
        return (
            units[:, None] * transition[:, :size] / units,
            units[:, None] * transition[:, size:] / self.action_unit,
            self.cost_unit * np.array(self.state_weights) / units**2,
            self.cost_unit * np.full(b.shape[1], self.action_weights) / self.action_unit**2,
        )

    def create_system(self) -> mr.Ode:
        """Return the plant without a `target`, so that training cannot use one."""
        a, b, q, r = self.compute_matrices()
        start_std = np.multiply(self.start_std, self.state_units)
        bound = np.full(len(r), self.action_bound) * self.action_unit
        return mr.ode(
            step=lambda t, x, u, p: a @ x + b @ u,
            cost=lambda x, u, p: np.sum(q * x * x) + np.sum(r * u * u),
            start=lambda rng, p: rng.normal(0, start_std, len(a)),
            action_low=-bound,
            action_high=bound,
            max_episode_steps=self.step_count,
        )

    def compute_optimal_gain(self) -> Array:
        """Return K of the LQR u = -K x."""
        a, b, q, r = self.compute_matrices()
        p = scipy.linalg.solve_discrete_are(a, b, np.diag(q), np.diag(r))
        return np.linalg.solve(np.diag(r) + b.T @ p @ b, b.T @ p @ a)


def _create_chain(size: int, diagonal: float, neighbour: float) -> Array:
    return diagonal * np.eye(size) + neighbour * (np.eye(size, k=1) + np.eye(size, k=-1))


_ORBIT_RATE = 0.0011

# fmt: off
TEXTBOOK_PLANTS = {
    "oscillator": LinearPlant([[0, 1], [-4, -0.1]], [0, 1], 0.1, 100, [1, 0.1], 0.1, 10, 0.3),
    "double_integrator": LinearPlant([[0, 1], [0, 0]], [0, 1], 0.1, 100, [1, 0.1], 0.1, 10, 0.3),
    "triple_integrator": LinearPlant(
        np.eye(3, k=1), [0, 0, 1], 0.1, 150, [1, 0.1, 0.1], 0.1, 10, 0.3
    ),
    "inverted_pendulum": LinearPlant([[0, 1], [1, 0]], [0, 1], 0.1, 100, [1, 0.1], 0.1, 10, 0.3),
    "cart_pole": LinearPlant(
        [[0, 1, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1], [0, 0, 21.6, 0]], [0, 1, 0, -2],
        0.02, 250, [1, 0.1, 10, 0.1], 0.01, 30, 0.1,
    ),
}

LINEAR_PLANTS = {
    # Angle, speed and current.
    "dc_motor": LinearPlant(
        [[0, 1, 0], [0, -10, 1], [0, -0.02, -2]], [0, 0, 2], 0.05, 120,
        [100, 1, 0], 0.001, 240, [0.2, 0.1, 0], state_units=[57.3, 9.55, 1e3], cost_unit=1e3,
    ),
    # Angle of attack, pitch rate and pitch.
    "aircraft_pitch": LinearPlant(
        [[-0.313, 56.7, 0], [-0.0139, -0.426, 0], [0, 56.7, 0]], [0.232, 0.0203, 0], 0.1, 200,
        [0, 0, 50], 1, 2, [0.03, 0.001, 0.03], cost_unit=1e-3,
    ),
    # Gap, speed and current of a levitated ball.
    "maglev": LinearPlant(
        [[0, 1, 0], [980, 0, -2.8], [0, 0, -100]], [0, 0, 100], 0.002, 200,
        [1e6, 0, 0], 1, 12, [1e-3, 0.01, 0],
    ),
    "ball_and_beam": LinearPlant(
        [[0, 1, 0, 0], [0, 0, -7, 0], [0, 0, 0, 1], [0, 0, 0, 0]], [0, 0, 0, 1], 0.04, 200,
        [10, 0, 1, 0.1], 0.1, 20, [0.2, 0.1, 0.02, 0], state_units=[1e3, 1e3, 1, 1],
    ),
    # The force acts on one mass, and the cost on the other.
    "two_mass_spring": LinearPlant(
        [[0, 0, 1, 0], [0, 0, 0, 1], [-1, 1, 0, 0], [1, -1, 0, 0]], [0, 0, 1, 0], 0.2, 150,
        [0, 1, 0, 0], 1, 10, 0.5, state_units=1e-3, action_unit=1e3,
    ),
    # The valve setting with a non-minimum-phase zero.
    "quadruple_tank": LinearPlant(
        [[-1 / 63, 0, 1 / 39, 0], [0, -1 / 91, 0, 1 / 56], [0, 0, -1 / 39, 0], [0, 0, 0, -1 / 56]],
        [[0.048, 0], [0, 0.035], [0, 0.078], [0.056, 0]], 2, 300,
        [1, 1, 0, 0], 0.5, 12, 2, state_units=1e-2, cost_unit=1e-2,
    ),
    "batch_reactor": LinearPlant(
        [[1.38, -0.2077, 6.715, -5.676], [-0.5814, -4.29, 0, 0.675],
         [1.067, 4.273, -6.654, 5.893], [0.048, 4.273, 1.343, -2.104]],
        [[0, 0], [5.679, 0], [1.136, -3.146], [1.136, 0]], 0.05, 100,
        1, 1, 100, 1, state_units=[1e-3, 1, 1e3, 1], cost_unit=1e2,
    ),
    # Horizontal and vertical speed, pitch rate and pitch.
    "helicopter": LinearPlant(
        [[-0.0366, 0.0271, 0.0188, -0.4555], [0.0482, -1.01, 0.0024, -4.0208],
         [0.1002, 0.3681, -0.707, 1.42], [0, 0, 1, 0]],
        [[0.4422, 0.1761], [3.5446, -7.5922], [-5.52, 4.49], [0, 0]], 0.05, 200,
        1, 1, 5, 0.5, action_unit=1e-2,
    ),
    # Sideslip, yaw rate, roll rate and bank angle, with rudder and aileron.
    "jet_lateral": LinearPlant(
        [[-0.0558, -0.9968, 0.0802, 0.0415], [0.598, -0.115, -0.0318, 0],
         [-3.05, 0.388, -0.465, 0], [0, 0.0805, 1, 0]],
        [[0.0073, 0], [-0.475, 0.0077], [0.153, 0.143], [0, 0]], 0.2, 150,
        [10, 1, 1, 1], 1, 0.5, 0.03, state_units=57.3, action_unit=57.3, cost_unit=3283,
    ),
    # The Clohessy-Wiltshire equations in the orbital plane, in SI units.
    "rendezvous": LinearPlant(
        [[0, 0, 1, 0], [0, 0, 0, 1],
         [3 * _ORBIT_RATE**2, 0, 0, 2 * _ORBIT_RATE], [0, 0, -2 * _ORBIT_RATE, 0]],
        [[0, 0], [0, 0], [1, 0], [0, 1]], 10, 400,
        [1, 1, 0, 0], 1e10, 0.1, [300, 1000, 0.3, 0.3],
    ),
    # Ten nodes with a heat source that grows with the temperature, and two coolers.
    "heated_rod": LinearPlant(
        _create_chain(10, -1.8, 1), np.eye(10)[:, [2, 7]], 0.2, 100,
        1, 0.5, 200, 5, action_unit=1e3, cost_unit=1e-3,
    ),
    # Three speeds, and the two gaps between them.
    "platoon": LinearPlant(
        [[-1, 0, 0, 0, 0], [1, 0, -1, 0, 0], [0, 0, -1, 0, 0], [0, 0, 1, 0, -1], [0, 0, 0, 0, -1]],
        np.eye(5)[:, ::2], 0.1, 100,
        [0, 10, 0, 10, 0], 1, 15, 1, action_unit=1e3,
    ),
    # Three weakly coupled, slightly unstable rooms, with unbounded and expensive actions.
    "server_rooms": LinearPlant(
        _create_chain(3, 0.01, 0.01), np.eye(3), 1, 300, 0.001, 1, np.inf, 1, cost_unit=1e-3,
    ),
    # Lateral offset, heading error and their rates, for a car at 30 m/s.
    "lane_keeping": LinearPlant(
        [[0, 1, 0, 0], [0, -6.78, 203.4, 1.63], [0, 0, 0, 1], [0, 0.891, -26.7, -6.88]],
        [0, 101.7, 0, 61.3], 0.01, 500,
        [1, 0, 10, 0], 100, 0.6, [0.5, 0, 0.02, 0],
    ),
}
# fmt: on
