"""The `advance` and `read` kernels of a user's equations, written as loops for the compiler.

They are compiled together with the user's functions, with the sizes as constants. Each call of a
user's function gets new arrays, so that it may modify or return them; the compiler eliminates the
allocation of small ones. `ode_python` has the same arithmetic for the interpreter.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import BoolArray, Float64Array

Kernel = Callable[..., None]
Int64Array = NDArray[np.int64]

# Indices into `constants`: the time step, the number of substeps, and the first parameter.
TIME_STEP, SUBSTEPS, PARAMETERS = range(3)


class Sizes(NamedTuple):
    """The number of components of each vector."""

    state: int
    action: int
    parameters: int
    observation: int
    diffusion: int
    """0 without process noise, and 1 if one number applies to all components of the state."""


def _copy_row(matrix: Float64Array, i: int, size: int) -> Float64Array:
    row = np.empty(size)
    for j in range(size):
        row[j] = matrix[i, j]
    return row


def _copy_parameters(constants: Float64Array, size: int) -> Float64Array:
    parameters = np.empty(size)
    for j in range(size):
        parameters[j] = constants[PARAMETERS + j]
    return parameters


def _create_size_check(role: str, size: int) -> Callable[[Any], Any]:
    """Return a function that converts a result to an array, and checks that it has `size`."""
    message = f"{role} returned {size} values at first, and now a different number"

    def check_size(result: Any) -> Any:
        values = np.asarray(result)
        if values.size != size:
            raise ValueError(message)
        return values

    return check_size


def _create_noise_function(diffusion: Callable[..., Any], sizes: Sizes) -> Callable[..., Any]:
    """Return a function that computes diffusion * dW over the substep that starts at time `t`."""
    n, m, q, _, size = sizes
    check_diffusion = _create_size_check("diffusion", size)

    def compute_noise(
        t: float,
        states: Float64Array,
        actions: Float64Array,
        i: int,
        constants: Float64Array,
        increments: Float64Array,
    ) -> Float64Array:
        x, u = _copy_row(states, i, n), _copy_row(actions, i, m)
        factors = check_diffusion(diffusion(t, x, u, _copy_parameters(constants, q)))
        noise = np.empty(n)
        for j in range(n):
            factor = factors.flat[min(j, size - 1)]
            noise[j] = factor * math.sqrt(constants[TIME_STEP]) * increments[j]
        return noise

    return compute_noise


def create_runge_kutta_kernel(
    rates: Callable[..., Any], diffusion: Callable[..., Any], sizes: Sizes
) -> Kernel:
    """Return an `advance` kernel that integrates `rates` by the classical Runge-Kutta method.

    Process noise enters as a constant rate during each substep. If it is additive, the error of
    the variance is then of second order in the substep, and not of first as in Euler-Maruyama.
    """
    n, m, q, _, _ = sizes
    check_slope = _create_size_check("rates", n)
    has_noise, compute_noise = sizes.diffusion > 0, _create_noise_function(diffusion, sizes)

    def advance(
        states: Float64Array,
        actions: Float64Array,
        elapsed_steps: Int64Array,
        constants: Float64Array,
        increments: Float64Array,
    ) -> None:
        substep_size = constants[TIME_STEP] / constants[SUBSTEPS]
        k = np.zeros((len(states), 6, n))  # a zero slope, those of the four stages, and the noise's
        for substep in range(math.ceil(constants[SUBSTEPS])):
            # With a fractional number of substeps, the last one is shorter.
            h = substep_size * min(constants[SUBSTEPS] - substep, 1.0)
            for i in range(len(states) if has_noise else 0):
                if elapsed_steps[i] >= 0:
                    t = elapsed_steps[i] * constants[TIME_STEP] + substep * substep_size
                    noise = compute_noise(t, states, actions, i, constants, increments[i, substep])
                    for j in range(n):
                        k[i, 5, j] = noise[j] / h
            for stage in range(4):
                offset = 0.0 if stage == 0 else h if stage == 3 else h / 2
                # Environments are the inner loop, so the CPU overlaps their dependency chains.
                for i in range(len(states)):
                    if elapsed_steps[i] >= 0:
                        step_start = elapsed_steps[i] * constants[TIME_STEP]
                        t = step_start + substep * substep_size + offset
                        x, u = _copy_row(states, i, n), _copy_row(actions, i, m)
                        for j in range(n):
                            x[j] += offset * k[i, stage, j]
                        slope = check_slope(rates(t, x, u, _copy_parameters(constants, q)))
                        for j in range(n):
                            k[i, stage + 1, j] = slope.flat[j]
                            if has_noise:
                                k[i, stage + 1, j] += k[i, 5, j]
            for i in range(len(states)):
                for j in range(n):
                    states[i, j] += h / 6 * (k[i, 1, j] + k[i, 4, j])
                    states[i, j] += h / 3 * (k[i, 2, j] + k[i, 3, j])

    return advance


def create_map_kernel(
    step: Callable[..., Any], diffusion: Callable[..., Any], sizes: Sizes
) -> Kernel:
    """Return an `advance` kernel that applies `step` once per substep, and adds any noise."""
    n, m, q, _, _ = sizes
    has_noise, compute_noise = sizes.diffusion > 0, _create_noise_function(diffusion, sizes)
    check_state = _create_size_check("step", n)

    def advance(
        states: Float64Array,
        actions: Float64Array,
        elapsed_steps: Int64Array,
        constants: Float64Array,
        increments: Float64Array,
    ) -> None:
        h = constants[TIME_STEP] / constants[SUBSTEPS]
        for i in range(len(states)):
            for substep in range(int(constants[SUBSTEPS]) if elapsed_steps[i] >= 0 else 0):
                t = elapsed_steps[i] * constants[TIME_STEP] + substep * h
                x, u = _copy_row(states, i, n), _copy_row(actions, i, m)
                next_state = check_state(step(t, x, u, _copy_parameters(constants, q)))
                if has_noise:
                    noise = compute_noise(t, states, actions, i, constants, increments[i, substep])
                    for j in range(n):
                        states[i, j] = next_state.flat[j] + noise[j]
                else:
                    for j in range(n):
                        states[i, j] = next_state.flat[j]

    return advance


def create_read_kernel(
    observe: Callable[..., Any],
    cost: Callable[..., Any],
    is_terminal: Callable[..., Any],
    sizes: Sizes,
) -> Kernel:
    """Return a `read` kernel. A state that is not finite gets NaN as its outputs."""
    n, m, q, observation_size, _ = sizes
    check_observation = _create_size_check("observe", observation_size)
    check_cost, check_flag = _create_size_check("cost", 1), _create_size_check("terminated", 1)

    def read(
        states: Float64Array,
        actions: Float64Array,
        elapsed_steps: Int64Array,
        constants: Float64Array,
        observations: Float64Array,
        rewards: Float64Array,
        terminated: BoolArray,
    ) -> None:
        for i in range(len(states)):
            is_finite = True
            for j in range(n):
                is_finite &= math.isfinite(states[i, j])
            if not is_finite:
                rewards[i] = math.nan
                for j in range(observation_size):
                    observations[i, j] = math.nan
            elif elapsed_steps[i] >= 0:
                observation = check_observation(
                    observe(_copy_row(states, i, n), _copy_parameters(constants, q))
                )
                for j in range(observation_size):
                    observations[i, j] = observation.flat[j]
            if is_finite and elapsed_steps[i] > 0:
                x, u = _copy_row(states, i, n), _copy_row(actions, i, m)
                rewards[i] = -float(check_cost(cost(x, u, _copy_parameters(constants, q))).flat[0])
                x = _copy_row(states, i, n)
                flag = check_flag(is_terminal(x, _copy_parameters(constants, q)))
                terminated[i] = flag.flat[0] != 0

    return read
