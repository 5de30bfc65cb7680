"""A cart-pole on a rail, with two encoders, no velocity sensor, and a motor that lags."""

import maxent_robustness as mr
import numpy as np
from numpy.typing import NDArray

type Vector = NDArray[np.float64]

GRAVITY = 9.81
RAIL_END, MAX_ANGLE = 0.4, 0.5  # m, rad
RESOLUTIONS = np.array([2.3e-5, 2 * np.pi / 4096])  # m, rad


def compute_rates(t: float, x: Vector, u: Vector, p: Vector) -> Vector:
    cart_mass, pole_mass, length, friction, motor_lag = p
    _, velocity, angle, angular_velocity, force = x
    sine, cosine = np.sin(angle), np.cos(angle)
    reaction = pole_mass * sine * (length * angular_velocity**2 - GRAVITY * cosine)
    acceleration = (force - friction * velocity + reaction) / (cart_mass + pole_mass * sine**2)
    angular_acceleration = (GRAVITY * sine - acceleration * cosine) / length
    force_rate = (u[0] - force) / motor_lag
    return np.array([velocity, acceleration, angular_velocity, angular_acceleration, force_rate])


def read_encoders(x: Vector, p: Vector) -> Vector:
    return RESOLUTIONS * np.round(np.array([x[0], x[2]]) / RESOLUTIONS)


def has_failed(x: Vector, p: Vector) -> bool:
    return abs(x[0]) > RAIL_END or abs(x[2]) > MAX_ANGLE


def compute_cost(x: Vector, u: Vector, p: Vector) -> float:
    return 10 * x[0] ** 2 + 20 * x[2] ** 2 + 0.01 * u[0] ** 2 + 500.0 * has_failed(x, p)


system = mr.ode(
    rates=compute_rates,
    diffusion=lambda t, x, u, p: np.array([0, 0.02, 0, 0.05, 0]),  # random pushes on both bodies
    cost=compute_cost,
    start=lambda random, p: random.normal(0, [0.05, 0.02, 0.04, 0.02, 0]),
    observe=read_encoders,
    terminated=has_failed,
    action_low=[-10],
    action_high=[10],
    parameters={
        "cart_mass": 0.9,
        "pole_mass": 0.2,
        "length": 0.5,
        "friction": 4.0,
        "motor_lag": 0.02,
    },
    time_step=0.02,
    substeps=2,
    max_episode_steps=250,
    target=[0, 0, 0, 0, 0],
    state_names=["position", "velocity", "angle", "angular_velocity", "force"],
    sensor_names=["position", "angle"],
    action_names=["force"],
)
