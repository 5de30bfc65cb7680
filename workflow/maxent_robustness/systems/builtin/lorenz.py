"""The Lorenz 63 system, with a control u = gain * action added to each rate.

    dx/dt = sigma (y - x) + u_1,   dy/dt = x (rho - z) - y + u_2,   dz/dt = x y - beta z + u_3

The cost is |state - target|² + control_penalty |u|², and the observation is
state / observation_scale. The system is defined with `mr.ode`, as a user's would be.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.registry import LorenzOptions
from maxent_robustness.systems.compiled.dynamics import Dynamics, apply_published_task
from maxent_robustness.systems.compiled.ode import Ode, ode
from maxent_robustness.systems.compiled.step_doubling import replace_substeps

# Indices in the parameter vector `p`. The target is its last three elements.
SIGMA, RHO, BETA, GAIN, PENALTY, SENSITIVITY, TARGET = range(7)
_PARAMETER_NAMES = "sigma", "rho", "beta", "gain", "penalty", "sensitivity", "x", "y", "z"


def _compute_rates(
    t: float, state: Float64Array, action: Float64Array, p: Float64Array
) -> Float64Array:
    x, y, z = state
    unforced_rates = np.array([p[SIGMA] * (y - x), x * (p[RHO] - z) - y, x * y - p[BETA] * z])
    return unforced_rates + p[GAIN] * action


def _compute_cost(state: Float64Array, action: Float64Array, p: Float64Array) -> float:
    return np.sum((state - p[TARGET:]) ** 2) + p[PENALTY] * np.sum(action**2)


def _observe_state(state: Float64Array, p: Float64Array) -> Float64Array:
    return p[SENSITIVITY] * state


def _get_origin(rng: np.random.Generator, p: Float64Array) -> Float64Array:
    """Return a placeholder initial state. `apply_published_task` sets the actual one."""
    return np.zeros(3)


@cache
def _create_equations() -> tuple[Ode, Dynamics]:
    """Return the system with placeholder options. Their values do not enter the compiled code."""
    system = ode(
        rates=_compute_rates,
        cost=_compute_cost,
        start=_get_origin,
        observe=_observe_state,
        action_low=[-1, -1, -1],
        action_high=[1, 1, 1],
        parameters=dict.fromkeys(_PARAMETER_NAMES, 1.0),
        time_step=1.0,
        substeps=1,
        max_episode_steps=1,
    )
    return system, system.create_unverified_dynamics()


def create_lorenz_dynamics(options: LorenzOptions) -> Dynamics:
    """Return the dynamics for `options`.

    Equilibrium 0 is the origin. Equilibria 1 and 2 are the centres of the attractor's two lobes,
    with x < 0 and x > 0.
    """
    z = options.rho - 1
    x = np.sqrt(options.beta * z)
    equilibria = list(np.array([[0, 0, 0], [-x, -x, z], [x, x, z]]))
    values = {
        "sigma": options.sigma,
        "rho": options.rho,
        "beta": options.beta,
        "gain": options.gain,
        "penalty": options.control_penalty * options.gain**2,
        "sensitivity": 1 / options.observation_scale,
        **dict(zip("xyz", equilibria[options.target].tolist(), strict=True)),
        "time_step": options.time_step,
    }
    system, dynamics = _create_equations()
    dynamics = replace_substeps(system.create_variant(dynamics, values), options.substeps)
    dynamics = replace(dynamics, max_episode_steps=options.max_episode_steps)
    return apply_published_task(dynamics, options, equilibria)
