"""The Kuramoto-Sivashinsky equation on a periodic domain, with Gaussian actuators and sensors.

    v_t + v v_x = -v_xx - v_xxxx + f(x),        f(x) = Σ_i gain * action_i * φ_i(x)

The state is v at x_j = j L / N for j = 0 ... N - 1. The cost of a step is

    Σ_j (v - target)²(x_j) + control_penalty |gain * action|² + forcing_penalty Σ_j f(x_j)².

With `state_cost: distance`, the first term is replaced by its square root.

The discretisation is pseudo-spectral. With capitals for Fourier transforms, each wavenumber k obeys

    dV/dt = (k² - k⁴) V + G(V),        G(V) = F - (i k / 2) FFT(v²).

The linear term is stiff, so time steps use the fourth-order exponential Runge-Kutta scheme of Cox
and Matthews (ETDRK4), which integrates that term exactly. One step of length h is

    A = E½ V + Q G(V),        B = E½ V + Q G(A),        C = E½ A + Q (2 G(B) - G(V)),
    V ← E V + w₁ G(V) + w₂ (G(A) + G(B)) + w₃ G(C),

where E = exp(h (k² - k⁴)) and E½ = √E. `scheme` computes these coefficients.
"""

import math
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.config.registry import Devices, KuramotoSivashinskyOptions, count_devices
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.fft import BATCH_SIZE, add_scaled, load_point, store_point
from maxent_robustness.numerics.jit import entry_kernel, kernel
from maxent_robustness.numerics.numba_runtime import get_function_address
from maxent_robustness.numerics.packed_arrays import pack_arrays, unpack_array
from maxent_robustness.numerics.real_fft import (
    RealFftLayout,
    RealFftPlan,
    get_signal_count,
    transform_to_field,
    transform_to_spectrum,
)
from maxent_robustness.systems.builtin.ks_equilibria import Equilibria
from maxent_robustness.systems.compiled.dynamics import (
    ADVANCE_SIGNATURE,
    READ_SIGNATURE,
    Dynamics,
    apply_published_task,
)

# The rows of the ETDRK4 coefficients: -k / 2, E, E½, Q, w₁, w₂ and w₃.
ADVECTION, DECAY, HALF_DECAY, HALF_WEIGHT, FIRST_WEIGHT, MIDDLE_WEIGHT, LAST_WEIGHT = range(7)

# The indices of the arrays that are packed into `constants`.
SCALARS = 0  # one row with the columns SUBSTEPS, PENALTY_BANDWIDTH and IS_COST_SQUARED
TARGET = 1
PENALTY = 2  # the matrix P of the action's cost, actionᵀ P action
SENSORS = 3  # the weight of each grid point in each sensor
ACTUATORS = 4  # the spectrum of each actuator's forcing
COEFFICIENTS = 5
SPECTRA = 6  # scratch space for five spectra
FIELD = 7  # scratch space for the states of one batch
ACTION_LANES = 8  # scratch space for the actions of one batch
PLAN = 9  # the first of the arrays of a `RealFftPlan`

SUBSTEPS, PENALTY_BANDWIDTH, IS_COST_SQUARED = range(3)


def create_ks_dynamics(options: KuramotoSivashinskyOptions) -> Dynamics:
    """Return the dynamics for `options`. Equilibrium 0 is v = 0; 1, 2 and 3 are E1, E2 and E3."""
    equilibria = Equilibria(options.length, options.points)
    dynamics = Dynamics(
        options.points,
        count_devices(options.sensors),
        np.full(count_devices(options.actuators), -1.0),
        np.full(count_devices(options.actuators), 1.0),
        options.max_episode_steps,
        sample_initial_state=np.zeros_like,
        create_constants=partial(_create_constants, options, equilibria),
        get_addresses=_get_kernel_addresses,
    )
    return apply_published_task(dynamics, options, equilibria)


def _get_kernel_addresses() -> tuple[int, int]:
    return get_function_address(_advance_states, ADVANCE_SIGNATURE), get_function_address(
        _read_outputs, READ_SIGNATURE
    )


@lru_cache(maxsize=1)
def _create_fft(point_count: int) -> tuple[RealFftLayout, RealFftPlan]:
    layout = RealFftLayout(point_count)
    return layout, layout.create_plan()


def _create_constants(options: KuramotoSivashinskyOptions, equilibria: Equilibria) -> Float64Array:
    """Return the kernels' tables and scratch space, packed into one array."""
    layout, plan = _create_fft(options.points)

    def reorder_modes[Scalar: np.generic](table: NDArray[Scalar]) -> NDArray[Scalar]:
        """Convert the last axis from the order of `numpy.fft.fft` to that of a spectrum."""
        return np.where(layout.modes < 0, 0, table[:, layout.modes])

    # The columns are padded to whole vectors. The last row is scratch space for `_read_outputs`.
    sensor_count = count_devices(options.sensors)
    sensors = np.zeros((options.points + 1, simd.round_up(sensor_count, BATCH_SIZE)))
    sensor_profiles = _compute_gaussians(options, options.sensors, options.sensor_width, 0.5)
    sensors[:-1, :sensor_count] = sensor_profiles.T

    profiles = options.gain * _compute_gaussians(
        options, options.actuators, options.actuator_width, 0.0
    )
    actuator_count = len(profiles)
    forcing = reorder_modes(np.fft.fft(profiles))
    penalty = options.control_penalty * options.gain**2 * np.eye(actuator_count)
    penalty += options.forcing_penalty * profiles @ profiles.T
    # The cost sums only the entries of `penalty` with |i - j| < bandwidth.
    bandwidth = actuator_count if options.forcing_penalty else int(penalty.any())
    substep = options.time_step / options.substeps
    return pack_arrays(
        np.array([[options.substeps, bandwidth, options.state_cost == "squared_distance"]]),
        equilibria[options.target][None],
        _flush_to_zero(penalty),
        sensors / options.observation_scale,
        np.stack([forcing.real, forcing.imag], axis=2).swapaxes(0, 1),
        reorder_modes(compute_etdrk4_coefficients(options.length, options.points, substep)),
        # One row of padding keeps the spectra from mapping to the same CPU cache sets.
        np.zeros((5, len(layout.modes) + 1, 2, BATCH_SIZE)),
        np.zeros((layout.row_count, 2, BATCH_SIZE)),
        np.zeros((actuator_count, BATCH_SIZE)),
        *plan,
    )


def _compute_gaussians(
    options: KuramotoSivashinskyOptions, devices: Devices, std: float, shift: float
) -> Float64Array:
    """Return a periodic Gaussian density around each device, as (devices, grid points).

    `devices` is a list of positions, or a count n that stands for the positions (i + shift) L / n.
    """
    length, point_count = options.length, options.points
    if isinstance(devices, int):
        centres = (np.arange(devices) + shift) * length / devices
    else:
        centres = np.array(devices) % length
    distances = np.arange(point_count) * length / point_count - centres[:, None]
    # Sum the periodic images within 8 standard deviations.
    max_image = min(int(8 * std / length) + 1, 100)
    gaussians = sum(
        np.exp(-0.5 * ((distances + image * length) / std) ** 2)
        for image in range(-max_image, max_image + 1)
    )
    return _flush_to_zero(gaussians / (std * np.sqrt(2 * np.pi)))


def _flush_to_zero(values: Float64Array) -> Float64Array:
    """Replace tiny values by zero, since their products could be denormal, which is slow."""
    return np.where(abs(values) < 1e-100, 0.0, values)


@lru_cache(maxsize=1)  # training may create the constants anew for each episode
def compute_etdrk4_coefficients(length: float, point_count: int, h: float) -> Float64Array:
    """Return the ETDRK4 coefficients for the time step `h`, as (7, point_count).

    The rows are `ADVECTION` to `LAST_WEIGHT`, and the columns are ordered as in `numpy.fft.fft`.
    """
    k = 2 * np.pi * np.fft.fftfreq(point_count, length / point_count)
    growth = h * (k**2 - k**4)
    # The weights' formulas suffer from cancellation near z = 0. Their means over a circle around
    # each z do not (Kassam and Trefethen). By symmetry, the upper half of the circle suffices.
    z = growth[:, None] + np.exp(1j * np.pi * (np.arange(32) + 0.5) / 32)
    weights = (
        (np.exp(z / 2) - 1) / z,
        (-4 - z + np.exp(z) * (4 - 3 * z + z**2)) / z**3,
        2 * (2 + z + np.exp(z) * (z - 2)) / z**3,
        (-4 - 3 * z - z**2 + np.exp(z) * (4 - z)) / z**3,
    )
    is_nyquist = 2 * np.arange(point_count) == point_count
    advection = np.where(is_nyquist, 0, -k / 2)
    rows = [advection, np.exp(growth), np.exp(growth / 2), *(h * w.mean(1).real for w in weights)]
    return _flush_to_zero(np.array(rows))


@kernel
def _transform_square(plan: RealFftPlan, field: Float64Array, spectrum: Float64Array) -> None:
    """Write the transform of field² to `spectrum`."""
    for row in range(len(plan.column_fft_roots)):
        first, second = load_point(field, row)
        store_point(plan.field_buffers, row, (first * first, second * second))
    transform_to_spectrum(plan, 0, spectrum)


@kernel
def _copy_field(source: Float64Array, target: Float64Array, row_count: int) -> None:
    for row in range(row_count):
        store_point(target, row, load_point(source, row))


@kernel
def _step_etdrk4(
    coefficients: Float64Array, plan: RealFftPlan, spectra: Float64Array, field: Float64Array
) -> None:
    """Advance `field` by one step. `spectra[0]` is the forcing F, and the rest is scratch space.

    `stage` holds A, B and C in turn, and `next_v` accumulates the result. Stage C is computed as
    `partial_c` + 2 Q G(B), with `partial_c` = E V + Q (E½ - 1) G(V), so A need not be kept.
    """
    forcing, v, stage, partial_c, next_v = (
        spectra[0],
        spectra[1],
        spectra[2],
        spectra[3],
        spectra[4],
    )
    like, size = simd.zeros(coefficients, BATCH_SIZE), coefficients.shape[1]
    _copy_field(field, plan.field_buffers, len(field))
    transform_to_spectrum(plan, 0, v)
    for stage_index in range(4):
        if stage_index:
            _transform_square(plan, plan.field_buffers[transform_to_field(plan, stage)], stage)
        else:
            _transform_square(plan, field, stage)
        for j in range(size // BATCH_SIZE):
            offset = j * BATCH_SIZE
            advection = simd.load(like, coefficients, ADVECTION * size + offset)
            square, f = load_point(stage, j), load_point(forcing, j)
            g = f[0] - advection * square[1], simd.fma(advection, square[0], f[1])
            half_decay = simd.load(like, coefficients, HALF_DECAY * size + offset)
            half_weight = simd.load(like, coefficients, HALF_WEIGHT * size + offset)
            # The four stages have the weights w₁, w₂, w₂ and w₃.
            weight = simd.load(
                like, coefficients, (FIRST_WEIGHT + (stage_index + 1) // 2) * size + offset
            )
            real, imaginary = load_point(v, j)
            if stage_index == 0:
                decay = simd.load(like, coefficients, DECAY * size + offset)
                decayed = real * decay, imaginary * decay
                store_point(next_v, j, add_scaled(decayed, weight, g))
                store_point(partial_c, j, add_scaled(decayed, half_weight * (half_decay - 1), g))
            else:
                store_point(next_v, j, add_scaled(load_point(next_v, j), weight, g))
            if stage_index < 2:
                store_point(
                    stage,
                    j,
                    add_scaled((real * half_decay, imaginary * half_decay), half_weight, g),
                )
            elif stage_index == 2:
                store_point(stage, j, add_scaled(load_point(partial_c, j), 2 * half_weight, g))
    _copy_field(plan.field_buffers[transform_to_field(plan, next_v)], field, len(field))


@entry_kernel
def _advance_states(
    states: Float64Array,
    actions: Float64Array,
    step_counts: NDArray[np.int64],
    constants: Float64Array,
    increments: Float64Array,
) -> None:
    """Advance each environment's state by one control step, in batches that fill the SIMD lanes."""
    plan = RealFftPlan(
        unpack_array(constants, PLAN),
        unpack_array(constants, PLAN + 1),
        unpack_array(constants, PLAN + 2),
        unpack_array(constants, PLAN + 3),
        unpack_array(constants, PLAN + 4),
        unpack_array(constants, PLAN + 5),
    )
    actuators = unpack_array(constants, ACTUATORS)
    coefficients = unpack_array(constants, COEFFICIENTS)
    spectra = unpack_array(constants, SPECTRA)
    field = unpack_array(constants, FIELD)
    action_lanes = unpack_array(constants, ACTION_LANES)
    signal_count, column_count = get_signal_count(plan), len(plan.row_fft_roots)
    zero = simd.zeros(spectra, BATCH_SIZE)
    for first_env in range(0, len(states), signal_count):
        env_count = min(signal_count, len(states) - first_env)
        # Lanes beyond `env_count` repeat the last action. A long signal needs it in every lane.
        for actuator in range(len(action_lanes)):
            for lane in range(BATCH_SIZE):
                action_lanes[actuator, lane] = actions[
                    first_env + min(lane, env_count - 1), actuator
                ]
        for j in range(len(actuators)):
            forcing = zero, zero
            for actuator in range(len(action_lanes)):
                action = simd.load(zero, action_lanes, actuator * BATCH_SIZE)
                forcing = add_scaled(
                    forcing, action, load_point(actuators, j * len(action_lanes) + actuator)
                )
            store_point(spectra, j, forcing)
        for row in range(len(field)):
            store_point(field, row, (zero, zero))
        for signal in range(env_count):
            for row in range(len(field)):
                for column in range(column_count):
                    field[row, column * signal_count + signal] = states[
                        first_env + signal, row * column_count + column
                    ]
        for _ in range(int(unpack_array(constants, SCALARS)[0, SUBSTEPS])):
            _step_etdrk4(coefficients, plan, spectra, field)
        for signal in range(env_count):
            for row in range(len(field)):
                for column in range(column_count):
                    states[first_env + signal, row * column_count + column] = field[
                        row, column * signal_count + signal
                    ]


@entry_kernel
def _read_outputs(
    states: Float64Array,
    actions: Float64Array,
    step_counts: NDArray[np.int64],
    constants: Float64Array,
    observations: Float64Array,
    rewards: Float64Array,
    terminated: BoolArray,
) -> None:
    """Fill `observations` and `rewards`. The system has no termination condition of its own."""
    target, sensors = unpack_array(constants, TARGET)[0], unpack_array(constants, SENSORS)
    penalty = unpack_array(constants, PENALTY)
    bandwidth = int(unpack_array(constants, SCALARS)[0, PENALTY_BANDWIDTH])
    is_cost_squared = unpack_array(constants, SCALARS)[0, IS_COST_SQUARED] != 0
    penalty_size = len(penalty) if bandwidth else 0
    zero, padded_sensor_count = simd.zeros(sensors, BATCH_SIZE), sensors.shape[1]
    for env_index in range(len(states)):
        cost = 0.0
        for j in range(len(target)):
            cost += (states[env_index, j] - target[j]) ** 2
        if not is_cost_squared:
            cost = math.sqrt(cost)
        for i in range(penalty_size):
            for j in range(max(i - bandwidth + 1, 0), min(i + bandwidth, penalty_size)):
                cost += penalty[i, j] * actions[env_index, i] * actions[env_index, j]
        rewards[env_index] = -cost
        for first_sensor in range(0, padded_sensor_count, BATCH_SIZE):
            readings = zero
            for j in range(len(target)):
                weights = simd.load(zero, sensors, j * padded_sensor_count + first_sensor)
                readings = simd.fma(weights, states[env_index, j], readings)
            simd.store(sensors, len(target) * padded_sensor_count + first_sensor, readings)
        for sensor in range(observations.shape[1]):
            observations[env_index, sensor] = sensors[-1, sensor]
