"""Linearise a compiled system about its target, and approximate its cost as a quadratic."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.regulator.finite_differences import (
    SLOPE_STEP,
    compute_central_differences,
    estimate_hessian,
    estimate_jacobian,
)
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.errors import NotApplicable
from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.state_probe import CompiledProbe

_MAX_MODES, _MAX_TIME_SAMPLES = 64, 256
_INITIAL_STATE_COUNT, _MAX_EXCITATION_STEPS = 32, 8


class LinearModel(NamedTuple):
    """x' = a x + b u and y = c x, for deviations from the target and from the holding action.

    x is the state in units of its typical deviation, reduced to the slowest modes if it is large. u
    is in half-ranges of the action. The holding action is the constant action that best keeps the
    system at its target.
    """

    a: Float64Array
    b: Float64Array
    c: Float64Array
    curvature: Float64Array
    """Half the cost's Hessian over (x', u). It may be indefinite."""

    sensor_sizes: Float64Array
    """The typical deviation of each component of y."""

    initial_states: Float64Array
    """Sampled initial states, with shape (sample, x)."""

    action_bounds: Float64Array
    """The lower and the upper bounds of u."""

    horizon: int
    scaling: Scaling
    """Maps observations to y, and u to actions."""

    step_nonlinear: Callable[[Float64Array, Float64Array, int], Float64Array]
    """The nonlinear step: maps batches of x and u, and the step index, to a batch of x'."""

    def step_linear(
        self, states: Float64Array, actions: Float64Array, step_index: int
    ) -> Float64Array:
        return states @ self.a.T + actions @ self.b.T


def linearise_system(dynamics: Dynamics, target: Float64Array, name: str) -> LinearModel:
    """Return the linear model of `dynamics` at the state `target`. `name` appears in errors."""
    return _Lineariser(dynamics, target, name).build_model()


class _Lineariser:
    """Builds a `LinearModel` by finite differences.

    Each row of `deviations` is a state deviation followed by an action deviation, in the system's
    units.
    """

    def __init__(self, dynamics: Dynamics, target: Float64Array, name: str) -> None:
        self.dynamics, self.target = replace(dynamics, dtype=np.float64), target
        self.scaling = Scaling.from_spaces(*self.dynamics.spaces)
        self.probe = CompiledProbe(self.dynamics, name)
        self.holding_action = self.scaling.action_centre
        seeds = range(_INITIAL_STATE_COUNT)
        self.initial_states = np.array(
            [dynamics.sample_initial_state(np.random.default_rng(seed)) for seed in seeds]
        )
        self.state_sizes = (
            np.ones(len(target)) if dynamics.is_field else self._measure_state_sizes()
        )
        self._find_holding_action()
        self.modes = np.eye(len(target))
        if len(target) > _MAX_MODES:
            # Subspace iteration finds the slowest modes without forming the full Jacobian.
            self.modes = np.random.default_rng(0).normal(size=(len(target), _MAX_MODES))
            for _ in range(10):
                slopes = compute_central_differences(self._step, self._basis)
                self.modes = np.linalg.qr(slopes[:, :_MAX_MODES])[0]

    def build_model(self) -> LinearModel:
        mode_count, scaling = self.modes.shape[1], self.scaling
        a, b = np.split(self.modes.T @ self._differentiate_step(self._basis), [mode_count], axis=1)
        c = self._differentiate_sensors(self._basis[:mode_count])
        curvature = estimate_hessian(self._compute_costs, self._basis) / 2
        if not np.isfinite(curvature).all():
            raise NotApplicable("the cost is not finite around the target", code="non-finite-cost")
        target_observation = self._observe(0 * self._basis[:1])[0]
        bounds = np.array([scaling.action_low, scaling.action_high])
        return LinearModel(
            a=a,
            b=b,
            c=c,
            curvature=curvature,
            sensor_sizes=self._measure_sensor_sizes(c, target_observation),
            initial_states=(self.initial_states - self.target) / self.state_sizes @ self.modes,
            action_bounds=(bounds - self.holding_action) / scaling.action_scale,
            horizon=self.dynamics.max_episode_steps,
            scaling=replace(
                scaling, observation_mean=target_observation, action_centre=self.holding_action
            ),
            step_nonlinear=self._step_modes,
        )

    @property
    def _basis(self) -> Float64Array:
        """One row of `deviations` for each component of x and of u."""
        return block_diag(self.modes.T * self.state_sizes, np.diag(self.scaling.action_scale))

    def _apply_deviations(self, deviations: Float64Array) -> tuple[Float64Array, Float64Array]:
        state_deviations, action_deviations = np.split(deviations, [len(self.target)], axis=1)
        return self.target + state_deviations, self.holding_action + action_deviations

    def _step(self, deviations: Float64Array) -> Float64Array:
        return self.probe.step(*self._apply_deviations(deviations)).states / self.state_sizes

    def _step_modes(
        self, states: Float64Array, actions: Float64Array, step_index: int
    ) -> Float64Array:
        deviations = np.hstack([states, actions]) @ self._basis
        next_states = self.probe.step(*self._apply_deviations(deviations), step_index).states
        return (next_states - self.target) / self.state_sizes @ self.modes

    def _observe(self, deviations: Float64Array) -> Float64Array:
        return self.probe.read(*self._apply_deviations(deviations)).observations

    def _compute_costs(self, deviations: Float64Array) -> Float64Array:
        return self.probe.read(*self._apply_deviations(deviations)).costs

    def _differentiate_step(self, directions: Float64Array) -> Float64Array:
        """Return the slopes of the scaled next state along `directions`."""
        is_state = directions[:, : len(self.target)].any(axis=1)
        slopes = estimate_jacobian(self._step, directions, typical_slopes=is_state.astype(float))
        if np.isnan(slopes).any():
            direction = directions[np.isnan(slopes).any(axis=0)][0]
            index = int(np.argmax(abs(direction))) - len(self.target)
            name = f"u[{index}]" if index >= 0 else f"x[{index + len(self.target)}]"
            raise NotApplicable(
                f"the next state has no slope in {name} near the target",
                code="dynamics-not-differentiable",
            )
        return slopes

    def _differentiate_sensors(self, directions: Float64Array) -> Float64Array:
        """Return the slopes of the observation along `directions`.

        A sensor without a slope gets a row of zeros if the other sensors determine the state.
        """
        slopes = estimate_jacobian(self._observe, directions, per_output=True)
        has_no_slope = np.isnan(slopes).any(axis=1)
        slopes[has_no_slope] = 0
        norms = np.linalg.norm(slopes, axis=1, keepdims=True)
        rank = np.linalg.matrix_rank(slopes / np.where(norms > 0, norms, 1))
        if has_no_slope.any() and rank < len(directions):
            index, names = int(np.argmax(has_no_slope)), self.dynamics.sensor_names
            raise NotApplicable(
                f"sensor {names[index] if names else index} has no slope near the target",
                code="sensor-not-differentiable",
            )
        if not rank:
            raise NotApplicable("no sensor has a slope near the target", code="no-sensor-slope")
        return slopes

    def _measure_state_sizes(self) -> Float64Array:
        """Return the RMS distance of each component's initial value from the target.

        A component that starts at the target gets its distance after a few random actions.
        """
        sizes, states = _compute_rms(self.initial_states - self.target), self.initial_states
        if sizes.all():
            return sizes
        rng, excited = np.random.default_rng(0), np.zeros(len(sizes))
        with suppress(NotApplicable):
            for _ in range(min(_MAX_EXCITATION_STEPS, self.dynamics.max_episode_steps)):
                inputs = rng.uniform(-0.25, 0.25, (len(states), len(self.holding_action)))
                actions = self.holding_action + inputs * self.scaling.action_scale
                states = self.probe.step(states, actions).states
                if not np.isfinite(distances := _compute_rms(states - self.target)).all():
                    break
                excited = np.maximum(excited, distances)
        # A component that changes only by rounding error is constant.
        excited[excited <= 1e-9 * abs(self.target)] = 0
        for fallback in (excited, abs(self.target), sizes.max() or 1.0):
            sizes = np.where(sizes > 0, sizes, fallback)
        return sizes

    def _measure_sensor_sizes(
        self, c: Float64Array, target_observation: Float64Array
    ) -> Float64Array:
        """Return each sensor's typical deviation in the linear model.

        Half of its RMS deviation over the initial states replaces that if it is larger.
        """
        if self.dynamics.is_field:
            return np.ones(len(c))
        sizes = np.linalg.norm(c, axis=1)
        with suppress(NotApplicable):
            actions = np.tile(self.holding_action, (len(self.initial_states), 1))
            readings = self.probe.read(self.initial_states, actions).observations
            sizes = np.fmax(sizes, _compute_rms(readings - target_observation) / 2)
        return np.where(sizes > 0, sizes, 1)

    def _find_holding_action(self) -> None:
        """Find the constant action that holds the target best over an episode, by Gauss-Newton."""
        dynamics, half_range = self.dynamics, self.scaling.action_scale
        rng = np.random.default_rng(0)
        step_indices = rng.permutation(dynamics.max_episode_steps)[:_MAX_TIME_SAMPLES]
        directions = np.pad(np.diag(half_range), ((0, 0), (len(self.target), 0)))
        # A finite-difference step past a bound would be clipped.
        low = dynamics.action_low + 2 * SLOPE_STEP * half_range
        high = dynamics.action_high - 2 * SLOPE_STEP * half_range
        self.holding_action = np.clip(self.holding_action, low, high)
        for _ in range(8):
            slopes = self._differentiate_step(directions)
            states, actions = self._apply_deviations(
                np.zeros((len(step_indices), directions.shape[1]))
            )
            drift = (self.probe.step(states, actions, step_indices).states - states).mean(axis=0)
            change = np.linalg.lstsq(slopes, np.nan_to_num(drift / self.state_sizes), rcond=1e-6)[0]
            if abs(change).max() < 1e-9:
                break
            self.holding_action = np.clip(self.holding_action - change * half_range, low, high)
        # Gauss-Newton stops at the edge of a dead zone. Zero is equivalent, and at its centre.
        to_zero = directions * (-self.holding_action / half_range)[:, None]
        with suppress(NotApplicable):
            effects = abs(self._step(to_zero) - self._step(0 * to_zero)).max(axis=1)
            is_equivalent = effects <= 1e-6 * abs(slopes).max(axis=0)
            is_equivalent &= abs(self.holding_action) > SLOPE_STEP * half_range
            self.holding_action = np.where(
                is_equivalent & (low < 0) & (high > 0), 0, self.holding_action
            )


@np.errstate(over="ignore")
def _compute_rms(values: Float64Array) -> Float64Array:
    return np.sqrt((values**2).mean(axis=0))
