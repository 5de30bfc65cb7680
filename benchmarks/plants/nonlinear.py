"""Nonlinear plants in physical units. The reference is a trajectory optimiser."""

import maxent_robustness as mr
import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]

GRAVITY = 9.81


def _compute_reactor_rates(t: float, x: Array, u: Array, p: Array) -> Array:
    concentration, temperature, _ = x
    reaction = 7.2e10 * np.exp(-8750 / temperature) * concentration
    heating = 10460.25 * reaction + 2.092 * (u[0] - temperature)
    return np.array([0.02 - concentration - reaction, 350 - temperature + heating, 0.0])


def _compute_cart_pole_rates(t: float, x: Array, u: Array, p: Array) -> Array:
    """A 1 kg cart with 0.1 kg at the end of a 0.5 m pole, whose angle is 0 when upright."""
    sine, cosine = np.sin(x[2]), np.cos(x[2])
    force = u[0] + 0.1 * sine * (0.5 * x[3] ** 2 - GRAVITY * cosine)
    acceleration = force / (1 + 0.1 * sine**2)
    return np.array([x[1], acceleration, x[3], (GRAVITY * sine - acceleration * cosine) / 0.5])


def _compute_quadrotor_rates(t: float, x: Array, u: Array, p: Array) -> Array:
    """The state is the horizontal position, the height and the roll angle, then their rates."""
    thrust, torque = (u[0] + u[1]) / 0.486, 0.25 * (u[0] - u[1]) / 0.00383
    horizontal, vertical = -thrust * np.sin(x[2]), thrust * np.cos(x[2]) - GRAVITY
    return np.array([x[3], x[4], x[5], horizontal, vertical, torque])


def _compute_crane_rates(t: float, x: Array, u: Array, p: Array) -> Array:
    """A trolley of 1,000 kg carries 2,000 kg on a cable of 10 m."""
    sine, cosine = np.sin(x[2]), np.cos(x[2])
    force = u[0] + 2000 * sine * (10 * x[3] ** 2 + GRAVITY * cosine)
    acceleration = force / (1000 + 2000 * sine**2)
    return np.array([x[1], acceleration, x[3], -(GRAVITY * sine + acceleration * cosine) / 10])


NONLINEAR_PLANTS = {
    # The torque is 40% of what holds the pendulum horizontal.
    "pendulum_swing_up": mr.ode(
        rates=lambda t, x, u, p: [x[1], GRAVITY * np.sin(x[0]) - 0.1 * x[1] + u[0]],
        observe=lambda x, p: [np.cos(x[0]), np.sin(x[0]), x[1]],
        cost=lambda x, u, p: 1 - np.cos(x[0]) + 0.005 * x[1] ** 2 + 0.002 * u[0] ** 2,
        start=lambda rng, p: rng.normal([np.pi, 0], 0.2),
        action_low=[-4],
        action_high=[4],
        time_step=0.05,
        max_episode_steps=200,
    ),
    "cart_pole_swing_up": mr.ode(
        rates=_compute_cart_pole_rates,
        observe=lambda x, p: [x[0], x[1], np.cos(x[2]), np.sin(x[2]), x[3]],
        cost=lambda x, u, p: 1 - np.cos(x[2]) + 0.1 * x[0] ** 2 + 0.001 * (x[3] ** 2 + u[0] ** 2),
        start=lambda rng, p: rng.normal([0, 0, np.pi, 0], 0.1),
        action_low=[-15],
        action_high=[15],
        time_step=0.04,
        max_episode_steps=150,
    ),
    "cart_pole_balance": mr.ode(
        rates=_compute_cart_pole_rates,
        cost=lambda x, u, p: x[0] ** 2 + 10 * x[2] ** 2 + 0.01 * u[0] ** 2,
        terminated=lambda x, p: abs(x[0]) > 2.4 or abs(x[2]) > 0.8,
        start=lambda rng, p: rng.normal(0, [0.3, 0.1, 0.08, 0.1]),
        action_low=[-20],
        action_high=[20],
        time_step=0.02,
        max_episode_steps=250,
    ),
    # An exothermic stirred tank tracks a concentration with the coolant's temperature.
    "reactor": mr.ode(
        rates=_compute_reactor_rates,
        cost=lambda x, u, p: ((x[0] - x[2]) / 0.001) ** 2,
        start=lambda rng, p: [*rng.normal([0.01, 350], [0.0005, 1]), rng.uniform(0.009, 0.012)],
        action_low=[280],
        action_high=[320],
        time_step=0.05,
        substeps=40,
        max_episode_steps=100,
    ),
    # Hovering takes 2.38 N per rotor, which is not the middle of the range.
    "planar_quadrotor": mr.ode(
        rates=_compute_quadrotor_rates,
        cost=lambda x, u, p: (
            np.sum(x[:3] ** 2) + 0.01 * np.sum(x[3:] ** 2) + 0.1 * np.sum((u - 2.38) ** 2)
        ),
        start=lambda rng, p: rng.normal(0, [0.5, 0.5, 0.2, 0.2, 0.2, 0.2]),
        action_low=[0, 0],
        action_high=[6, 6],
        time_step=0.02,
        max_episode_steps=200,
    ),
    "van_der_pol": mr.ode(
        rates=lambda t, x, u, p: [x[1], 2 * (1 - x[0] ** 2) * x[1] - x[0] + u[0]],
        cost=lambda x, u, p: 1e4 * (x[0] ** 2 + x[1] ** 2 + u[0] ** 2),
        start=lambda rng, p: rng.uniform(-2, 2, 2),
        action_low=[-5],
        action_high=[5],
        time_step=0.1,
        max_episode_steps=100,
    ),
    "gantry_crane": mr.ode(
        rates=_compute_crane_rates,
        cost=lambda x, u, p: (x[0] + 10 * np.sin(x[2])) ** 2 + 1000 * x[2] ** 2 + 1e-6 * u[0] ** 2,
        start=lambda rng, p: [rng.uniform(-10, 10), 0, rng.normal(0, 0.03), 0],
        action_low=[-2e4],
        action_high=[2e4],
        time_step=0.2,
        max_episode_steps=150,
    ),
}
