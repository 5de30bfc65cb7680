"""Invariant subspaces of a linear plant x' = a x + b u, as matrices of orthonormal columns.

SciPy provides the ordered Schur form and null spaces that are used here, but no decomposition by
controllability or observability.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import (
    null_space,
    orth,
    schur,
)

from maxent_robustness.arrays import Float64Array

RANK_TOLERANCE = 1e-7


def find_ignored_modes(
    a: Float64Array, b: Float64Array, state_factor: Float64Array, tolerance: float
) -> Float64Array:
    """Return a basis of the cost-free modes that are marginal, or unstable and uncontrollable.

    A mode is cost-free if it never affects `state_factor` @ x, and marginal if its eigenvalue is
    within `tolerance` of the unit circle.
    """
    cost_free = find_complement(_compute_krylov_basis(a.T, orth(state_factor.T, 1e-12)))
    restricted = cost_free.T @ a @ cost_free
    unstable = cost_free @ _select_modes(restricted, lambda size: size > 1 + tolerance)
    is_stabilisable = np.allclose(find_exogenous_modes(a, b, tolerance).T @ unstable, 0, atol=1e-6)
    limit = 1 + tolerance if is_stabilisable else np.inf
    return cost_free @ _select_modes(restricted, lambda size: 1 - tolerance <= size <= limit)


def find_exogenous_modes(a: Float64Array, b: Float64Array, tolerance: float) -> Float64Array:
    """Return a basis of the left invariant subspace of uncontrollable, non-decaying modes."""
    persistent = _select_modes(a.T, lambda size: size >= 1 - tolerance)
    controllable = _compute_krylov_basis(persistent.T @ a @ persistent, persistent.T @ b)
    return persistent @ find_complement(controllable)


def _select_modes(a: Float64Array, accepts_magnitude: Callable[[float], bool]) -> Float64Array:
    """Return an orthonormal basis of the invariant subspace of the accepted eigenvalues."""
    if not a.size:
        return a
    _, vectors, mode_count = schur(
        a, sort=lambda real, imag: accepts_magnitude(np.hypot(real, imag))
    )
    return vectors[:, :mode_count]


def _compute_krylov_basis(a: Float64Array, columns: Float64Array) -> Float64Array:
    """Return an orthonormal basis of the smallest invariant subspace that contains `columns`."""
    basis = np.zeros((len(a), 0))
    while columns.size and basis.shape[1] < len(a):
        for _ in range(2):  # the second pass removes the first one's rounding error
            columns = columns - basis @ (basis.T @ columns)
        vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
        added = vectors[:, values > RANK_TOLERANCE]
        basis, columns = np.hstack([basis, added]), a @ added
    return basis


def find_complement(basis: Float64Array) -> Float64Array:
    """Return an orthonormal basis of the orthogonal complement."""
    return null_space(basis.T) if basis.size else np.eye(len(basis))
