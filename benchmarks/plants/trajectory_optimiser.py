"""A reference cost for a compiled plant: iterative LQR from each episode's initial state.

All derivatives are finite differences. Actions are clipped to their bounds, and an action at a
bound gets no feedback. The result is a local optimum, so the best of several guesses is kept.
"""

from itertools import combinations_with_replacement

import maxent_robustness as mr
import numpy as np
from maxent_robustness.systems.state_probe import CompiledProbe
from numpy.typing import NDArray

type Array = NDArray[np.float64]

_GUESS_COUNT, _ITERATION_COUNT = 3, 60
_STEP_SIZES = np.array([1, 0.5, 0.2, 0.05, 0.01])
_DIFFERENCE = 1e-3


class TrajectoryOptimiser:
    """Optimises all episodes together. Arrays have the leading axes (step, episode)."""

    def __init__(self, system: mr.Ode, episode_count: int) -> None:
        dynamics = system.dynamics()
        self._probe, self._step_count = CompiledProbe(dynamics, "plant"), dynamics.max_episode_steps
        self._low, self._high = dynamics.action_low, dynamics.action_high
        self._half_range, self._state_size = (self._high - self._low) / 2, dynamics.state_size
        # Test episode i of `mr.evaluate` has the seed i.
        starts = [
            dynamics.sample_initial_state(np.random.default_rng(seed))
            for seed in range(episode_count)
        ]
        self._starts = np.tile(starts, (_GUESS_COUNT, 1))
        state_std = np.std(starts, axis=0)
        self._units = np.append(np.where(state_std > 0, state_std, 1), self._half_range)

    def compute_costs(self, guide: mr.Policy | None = None) -> Array:
        """Return each episode's lowest cost. `guide` supplies one of the initial guesses."""
        states, actions, costs = self._create_guesses(guide)
        damping = np.ones(len(costs))
        for _ in range(_ITERATION_COUNT):
            offsets, gains = self._solve_backward(states, actions, damping * costs)
            trials = self._simulate(states, actions, offsets, gains)
            best = trials[2].argmin(axis=0), np.arange(len(costs))
            has_improved = trials[2][best] < costs
            for current, trial in zip((states, actions), trials, strict=False):
                current[:, has_improved] = trial[:, *best][:, has_improved]
            costs = np.where(has_improved, trials[2][best], costs)
            damping = np.clip(damping * np.where(has_improved, 0.2, 10), 1e-9, 1e6)
        return costs.reshape(_GUESS_COUNT, -1).min(axis=0)

    def _create_guesses(self, guide: mr.Policy | None) -> tuple[Array, Array, Array]:
        """Run small constant actions, or `guide` for the first guess."""
        state, episode_count = self._starts, len(self._starts) // _GUESS_COUNT
        levels = np.repeat([0, 0.3, -0.3], episode_count)[:, None]
        states, actions, costs = [], [], np.zeros(len(state))
        for _ in range(self._step_count):
            action = self._low + (1 + levels) * self._half_range
            if guide:
                observations = self._probe.read(state, action).observations
                action[:episode_count] = guide.predict(observations[:episode_count])
            states.append(state)
            actions.append(action)
            state, _, cost = self._probe.step(state, action)
            costs += cost
        return np.array(states), np.array(actions), costs

    def _step(self, points: Array) -> Array:
        """Map states and actions to the next states, in their units, and the costs."""
        result = self._probe.step(*np.split(points, [self._state_size], axis=-1))
        states = result.states / self._units[: self._state_size]
        return np.concatenate([states, result.costs[..., None]], axis=-1)

    def _differentiate(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """Return the Jacobian of `_step`, and a positive semidefinite Hessian of its cost."""
        margin = 2 * _DIFFERENCE * self._half_range
        actions = np.clip(actions, self._low + margin, self._high - margin)
        points, shifts = np.concatenate([states, actions], -1), _DIFFERENCE * np.diag(self._units)
        plus, minus = (
            np.stack([self._step(points + sign * shift) for shift in shifts], -1)
            for sign in (1, -1)
        )
        costs, hessian = self._step(points)[..., -1], np.zeros((*points.shape, len(shifts)))
        for i, j in combinations_with_replacement(range(len(shifts)), 2):
            corner = self._step(points + shifts[i] + shifts[j])[..., -1]
            difference = corner - plus[..., -1, i] - plus[..., -1, j] + costs
            hessian[..., i, j] = hessian[..., j, i] = difference / _DIFFERENCE**2
        values, vectors = np.linalg.eigh(np.nan_to_num(hessian, posinf=0, neginf=0))
        hessian = vectors * values.clip(min=0)[..., None, :] @ vectors.mT
        return (plus - minus) / (2 * _DIFFERENCE), hessian

    def _solve_backward(self, states: Array, actions: Array, damping: Array) -> tuple[Array, Array]:
        """Return the change of each action, and its gain on the state's deviation."""
        jacobians, hessians = self._differentiate(states, actions)
        size, identity = self._state_size, np.eye(actions.shape[-1])
        slope, curvature = np.zeros((len(damping), size, 1)), np.zeros((len(damping), size, size))
        solutions = np.zeros((*actions.shape, size + 1))
        for step in reversed(range(self._step_count)):
            transition = jacobians[step, :, :-1]
            gradient = jacobians[step, :, -1:].mT + transition.mT @ slope
            hessian = hessians[step] + transition.mT @ curvature @ transition
            descent = -gradient[:, size:, 0]
            is_free = np.where(descent > 0, actions[step] < self._high, actions[step] > self._low)
            matrix = hessian[:, size:, size:] * (is_free[:, None] & is_free[..., None])
            matrix += (damping / self._step_count)[:, None, None] * identity
            right = np.concatenate([hessian[:, size:, :size], gradient[:, size:]], -1)
            solutions[step] = solution = -np.linalg.solve(matrix, right * is_free[..., None])
            state_map = np.broadcast_to(np.eye(size), curvature.shape)
            closed_loop = np.concatenate([state_map, solution[..., :size]], axis=1)
            slope = closed_loop.mT @ (gradient + hessian[..., size:] @ solution[..., size:])
            curvature = closed_loop.mT @ hessian @ closed_loop
        solutions *= self._half_range[:, None]
        return solutions[..., size], solutions[..., :size] / self._units[:size]

    def _simulate(
        self, old_states: Array, old_actions: Array, offsets: Array, gains: Array
    ) -> tuple[Array, Array, Array]:
        """Return the states, actions and costs for each of `_STEP_SIZES`, on a new second axis."""
        state = np.tile(self._starts, (len(_STEP_SIZES), 1, 1))
        states, actions, costs = [], [], np.zeros(state.shape[:2])
        for step in range(self._step_count):
            feedback = np.matvec(gains[step], state - old_states[step])
            action = old_actions[step] + _STEP_SIZES[:, None, None] * offsets[step] + feedback
            states.append(state)
            actions.append(np.clip(np.nan_to_num(action), self._low, self._high))
            state, _, cost = self._probe.step(state, actions[-1])
            costs += cost
        return np.array(states), np.array(actions), np.nan_to_num(costs, nan=np.inf)
