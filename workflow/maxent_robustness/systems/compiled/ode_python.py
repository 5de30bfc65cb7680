"""The kernels of `ode_kernels` for the interpreter: the same arithmetic, on whole arrays.

They run equations that do not compile, and are the reference for those that do.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.systems.compiled.ode_kernels import (
    PARAMETERS,
    SUBSTEPS,
    TIME_STEP,
    Int64Array,
)

Function = Callable[..., Any]

DIVERGED_MAGNITUDE = 1e100
"""An exception at a state beyond this, such as from `math.sin(inf)`, counts as divergence."""


def integrate_rates(
    rates: Function,
    compute_factors: Function | None,
    states: Float64Array,
    actions: Float64Array,
    elapsed_steps: Int64Array,
    constants: Float64Array,
    increments: Float64Array,
) -> None:
    """Advance each row of `states` by one control step of classical Runge-Kutta substeps.

    `compute_factors` is `call_diffusion` for the system, if it has process noise.
    """
    substep_size, p = float(constants[TIME_STEP] / constants[SUBSTEPS]), constants[PARAMETERS:]

    def compute_slope(
        t: float, x: Float64Array, u: Float64Array, forcing: Float64Array | float
    ) -> Float64Array:
        return _call_function("rates", rates, len(x), (t,), x, u, p) + forcing

    for x, u, step_index, noise in zip(states, actions, elapsed_steps, increments, strict=True):
        for substep in range(math.ceil(constants[SUBSTEPS])):
            t = float(step_index * constants[TIME_STEP] + substep * substep_size)
            h = substep_size * min(float(constants[SUBSTEPS]) - substep, 1.0)
            forcing = 0.0
            if compute_factors:
                forcing = compute_factors(t, x, u, constants) * noise[substep] / h
            k1 = compute_slope(t, x, u, forcing)
            k2 = compute_slope(t + h / 2, x + h / 2 * k1, u, forcing)
            k3 = compute_slope(t + h / 2, x + h / 2 * k2, u, forcing)
            k4 = compute_slope(t + h, x + h * k3, u, forcing)
            x += h / 6 * (k1 + k4)
            x += h / 3 * (k2 + k3)
            if not np.isfinite(x).all():
                break


def iterate_map(
    step: Function,
    compute_factors: Function | None,
    states: Float64Array,
    actions: Float64Array,
    elapsed_steps: Int64Array,
    constants: Float64Array,
    increments: Float64Array,
) -> None:
    """Advance each row of `states` by one control step, applying `step` once per substep."""
    h, p = float(constants[TIME_STEP] / constants[SUBSTEPS]), constants[PARAMETERS:]
    for x, u, step_index, noise in zip(states, actions, elapsed_steps, increments, strict=True):
        for substep in range(int(constants[SUBSTEPS])):
            t = float(step_index * constants[TIME_STEP] + substep * h)
            next_state = _call_function("step", step, len(x), (t,), x, u, p)
            if compute_factors:
                next_state += compute_factors(t, x, u, constants) * noise[substep]
            x[:] = next_state


def call_diffusion(
    diffusion: Function,
    size: int,
    t: float,
    x: Float64Array,
    u: Float64Array,
    constants: Float64Array,
) -> Float64Array:
    """Return the factors from the increments of `process_noise` to changes of the state."""
    factors = _call_function("diffusion", diffusion, size, (t,), x, u, constants[PARAMETERS:])
    return factors * math.sqrt(constants[TIME_STEP])


def read_outputs(
    observe: Function,
    cost: Function,
    is_terminal: Function,
    states: Float64Array,
    actions: Float64Array,
    elapsed_steps: Int64Array,
    constants: Float64Array,
    observations: Float64Array,
    rewards: Float64Array,
    terminated: BoolArray,
) -> None:
    """Fill `observations`, `rewards` and `terminated` from each row of `states`."""
    p = constants[PARAMETERS:]
    for index, (x, u) in enumerate(zip(states, actions, strict=True)):
        if not np.isfinite(x).all():
            rewards[index] = observations[index] = math.nan
            continue
        observations[index] = _call_function("observe", observe, observations.shape[1], (), x, p)
        if elapsed_steps[index] > 0:
            rewards[index] = -_call_function("cost", cost, 1, (), x, u, p)[0]
            terminated[index] = _call_function("terminated", is_terminal, 1, (), x, p)[0] != 0


def _call_function(
    role: str,
    function: Function,
    size: int,
    time: tuple[float, ...],
    x: Float64Array,
    *arrays: Float64Array,
) -> Float64Array:
    """Call the function on copies of the arrays, and return a flat copy of its result."""
    try:
        result = function(*time, x.copy(), *[array.copy() for array in arrays])
    except Exception:
        if np.abs(x).max() < DIVERGED_MAGNITUDE:
            raise
        return np.full(size, math.nan)
    values = np.asarray(result)
    if values.dtype.kind not in "fiub":
        try:  # Python's integers may exceed 64 bits
            values = np.array([math.ldexp(value, 0) for value in values.ravel().tolist()])
        except TypeError:
            raise TypeError(f"{role} must return real numbers, not {result!r:.80}") from None
    if values.size != size:
        raise ValueError(f"{role} returned {size} values at first, and now {values.size}")
    return values.astype(float).ravel()
