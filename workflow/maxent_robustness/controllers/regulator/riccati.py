"""Solve the infinite-horizon LQR problem for a plant that may have uncontrollable modes.

The plant is x' = a x + b u, and the cost of a step is |factor (x', u)|². The state splits into:

- ignored modes, which never affect the cost and which the LQR does not stabilise;
- exogenous modes, such as set points, which are uncontrollable and do not decay;
- the remaining, stabilisable modes.

SciPy solves the Riccati and Lyapunov equations. It cannot take the whole plant, because
`solve_discrete_are` needs a stabilising solution, and none exists with an exogenous mode or a
cost-free mode on the unit circle. This module therefore passes it the stabilisable block, and
computes the feedforward from the exogenous modes separately. Those linear matrix equations are
solved in Kronecker form: SciPy has no solver for the discrete Sylvester equation, and the
steady-state equation is also a constraint of a least-squares problem.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space, solve_discrete_are, solve_discrete_lyapunov

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.regulator.subspaces import (
    RANK_TOLERANCE,
    find_complement,
    find_exogenous_modes,
    find_ignored_modes,
)

# The ratio of a set point's standard deviation to that of the other modes. It is large, so that a
# state estimate from few sensors is exact in the steady state.
_SET_POINT_DEVIATION = 100.0


class NotStabilisableError(np.linalg.LinAlgError):
    """An uncontrollable mode that is neither constant nor decaying affects the cost."""


class Solution(NamedTuple):
    """The LQR for one cost."""

    feedback: Float64Array
    """The gain K in u = -K x."""

    covariance_factor: Float64Array
    """A matrix L such that L Lᵀ is the closed-loop covariance of x under white process noise."""


def factorise_cost(curvature: Float64Array) -> Float64Array:
    """Return a matrix F of full row rank such that FᵀF is `curvature` without its negative part.

    The rank is decided at unit diagonal, so that it does not depend on the coordinates' units.
    """
    scales = np.sqrt(np.diag(curvature).clip(0))
    inverses = np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 0)
    values, vectors = np.linalg.eigh(curvature * np.outer(inverses, inverses))
    is_positive = values > RANK_TOLERANCE
    return (vectors[:, is_positive] * np.sqrt(values[is_positive])).T * scales


class ControlProblem:
    """A plant and its cost, decomposed once so that `solve` can try many action weights.

    A mode whose eigenvalue is within `tolerance` of the unit circle is treated as neither growing
    nor decaying.
    """

    def __init__(
        self, a: Float64Array, b: Float64Array, factor: Float64Array, tolerance: float
    ) -> None:
        norms = np.linalg.norm(b, axis=0)
        # Powers of two scale the actions without rounding error.
        self._action_units = np.exp2(-np.round(np.log2(np.where(norms > 0, norms, 1))))
        b, factor = b * self._action_units, factor * np.r_[np.ones(len(a)), self._action_units]
        state_factor, action_factor = np.hsplit(factor, [len(a)])

        self._ignored = find_ignored_modes(a, b, state_factor, tolerance)
        retained = find_complement(self._ignored)
        exogenous = find_exogenous_modes(retained.T @ a @ retained, retained.T @ b, tolerance)
        self._basis = retained @ np.hstack([find_complement(exogenous), exogenous])
        # The first `_order` coordinates in this basis are stabilisable, and the rest are exogenous.
        self._order = retained.shape[1] - exogenous.shape[1]
        self._a, self._b = self._basis.T @ a @ self._basis, self._basis.T @ b
        # The cost depends on the next state, so substitute x' = a x + b u.
        after_step = state_factor @ self._basis @ np.hstack([self._a, self._b])
        self._factor = after_step + np.pad(action_factor, ((0, 0), (len(self._a), 0)))
        if not self._order:
            raise NotStabilisableError
        self._check_exogenous_modes(after_step, tolerance)
        self._steady_actions = self._solve_steady_state(self._factor)[len(self._a) :]

    def solve(self, action_factor: Float64Array) -> Solution:
        """Add |action_factor (u - steady u)|² to the cost, and return its LQR.

        The steady u minimises the cost for the exogenous modes, so the term adds no tracking error.
        """
        order, size = self._order, len(self._a)
        deviation = np.hstack(
            [np.zeros((self._b.shape[1], order)), -self._steady_actions, np.eye(self._b.shape[1])]
        )
        factor = np.vstack([self._factor, action_factor * self._action_units @ deviation])
        weights = factor.T @ factor
        weights = (weights + weights.T) / (2 * abs(weights).max())
        q, cross, r = (weights[:order, :size], weights[:size, size:], weights[size:, size:])
        a, coupling = np.hsplit(self._a[:order], [order])
        b, exogenous = (self._b[:order], self._a[order:, order:])

        value = solve_discrete_are(a, b, q[:, :order], r, s=cross[:order])
        curvature = r + b.T @ value @ b
        feedback = np.linalg.solve(curvature, b.T @ value @ a + cross[:order].T)
        closed_loop = a - b @ feedback
        if abs(np.linalg.eigvals(closed_loop)).max() >= 1:
            raise NotStabilisableError

        # The value function's block between the stabilisable and the exogenous modes.
        constant = q[:, order:] - feedback.T @ cross[order:].T + closed_loop.T @ value @ coupling
        mixed = _solve_vectorised(
            np.eye(constant.size) - np.kron(closed_loop.T, exogenous.T), constant
        )
        feedforward = np.linalg.solve(
            curvature, b.T @ (value @ coupling + mixed @ exogenous) + cross[order:].T
        )
        return Solution(
            self._action_units[:, None] * np.hstack([feedback, feedforward]) @ self._basis.T,
            self._factorise_covariance(closed_loop, coupling - b @ feedforward),
        )

    def _factorise_covariance(
        self, closed_loop: Float64Array, forcing: Float64Array
    ) -> Float64Array:
        """Return `Solution.covariance_factor`. `forcing` couples in the exogenous modes."""
        order = self._order
        values, vectors = np.linalg.eigh(solve_discrete_lyapunov(closed_loop, np.eye(order)))
        steady_states = _solve_vectorised(self._build_steady_state_operator(closed_loop), forcing)
        steady_states = np.vstack([steady_states, np.eye(forcing.shape[1])])
        return np.hstack(
            [
                self._basis[:, :order] @ vectors * np.sqrt(values.clip(0)),
                self._basis @ steady_states * _SET_POINT_DEVIATION * np.sqrt(values.max()),
                self._ignored,
            ]
        )

    def _build_steady_state_operator(self, a: Float64Array) -> Float64Array:
        """Return the matrix of P -> P S - a P, where S advances the exogenous modes."""
        exogenous = self._a[self._order :, self._order :]
        return np.kron(np.eye(len(a)), exogenous.T) - np.kron(a, np.eye(len(exogenous)))

    def _solve_steady_state(self, factor: Float64Array) -> Float64Array:
        """Return the (x, u) per exogenous mode that minimises |factor (x, u)|², then |u|².

        The constraints are the regulator equations.
        """
        order, size, action_count = (self._order, len(self._a), self._b.shape[1])
        identity = np.eye(size - order)
        if size == order:
            return np.zeros((size + action_count, 0))
        constraints = np.hstack(
            [
                self._build_steady_state_operator(self._a[:order, :order]),
                -np.kron(self._b[:order], identity),
            ]
        )
        unknowns = np.linalg.lstsq(constraints, self._a[:order, order:].ravel())[0]
        free = null_space(constraints)
        tie_break = RANK_TOLERANCE * np.eye(action_count, size + action_count, size)
        factor = np.vstack([factor / abs(factor).max(), tie_break])
        unknowns_factor = np.kron(np.delete(factor, np.s_[order:size], axis=1), identity)
        residuals = unknowns_factor @ unknowns + factor[:, order:size].ravel()
        unknowns -= free @ np.linalg.lstsq(unknowns_factor @ free, residuals)[0]
        states, actions = np.vsplit(unknowns.reshape(-1, size - order), [order])
        return np.vstack([states, identity, actions])

    def _check_exogenous_modes(self, state_factor: Float64Array, tolerance: float) -> None:
        """Raise `NotStabilisableError` if an exogenous mode grows, or causes a varying error.

        Only the error that no action can cancel counts.
        """
        exogenous = self._a[self._order :, self._order :]
        if not exogenous.size:
            return
        errors = state_factor @ self._solve_steady_state(state_factor) / abs(state_factor).max()
        grows = abs(np.linalg.eigvals(exogenous)).max() > 1 + tolerance
        if grows or abs(errors @ exogenous - errors).max() > tolerance:
            raise NotStabilisableError


def _solve_vectorised(operator: Float64Array, right_side: Float64Array) -> Float64Array:
    """Solve a linear matrix equation whose `operator` acts on the row-major flattened unknown."""
    return np.linalg.solve(operator, right_side.ravel()).reshape(right_side.shape)
