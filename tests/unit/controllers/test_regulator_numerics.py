"""The regulator's finite differences and its stabilisability check."""

import numpy as np
import pytest
from maxent_robustness.controllers.regulator.finite_differences import (
    estimate_hessian,
    estimate_jacobian,
)
from maxent_robustness.controllers.regulator.riccati import (
    ControlProblem,
    NotStabilisableError,
    factorise_cost,
)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.sin(1e-3 * np.floor((0.5 * x + 0.3) / 1e-3)), 0.5 * np.cos(0.3)),
        (lambda x: 1e-3 * np.round(np.tanh(x + 0.5) / 1e-3), np.cosh(0.5) ** -2),
        (lambda x: np.cos(1e-3 * np.floor(x / 1e-3)), 0),
        (lambda x: (350 + 2 * x).astype(np.float32).astype(float), 2),
        (lambda x: np.clip(np.round(x), -1, 1), 1),
        (lambda x: 3 * x - np.sign(x), 3),
        (lambda x: x - 20 * x * abs(x), 1),
        (lambda x: np.maximum(x - 5, 0), 0),
    ],
)
def test_slope_of_nonsmooth_function(function, expected):
    actual = estimate_jacobian(function, np.eye(1), per_output=True).item()
    assert actual == pytest.approx(expected, rel=2e-3)


def test_curvature_of_nonquadratic_terms_is_taken_at_typical_size():
    def compute_cost(z):
        return 7 + abs(z[:, 0]) + z[:, 1] ** 4 + 0.3 * z[:, 2] + 2 * z[:, 3] ** 2

    expected = np.diag([2 * 0.5, 2 * 0.5**4, 0, 4 * 0.5**2]) / 0.5**2
    np.testing.assert_allclose(estimate_hessian(compute_cost, np.eye(4)), expected, atol=1e-6)


def test_growing_mode_that_drives_a_costly_state_is_rejected():
    a, b = np.array([[0.5, 1], [0, 1.1]]), np.array([[1.0], [0]])
    with pytest.raises(NotStabilisableError):
        ControlProblem(a, b, factorise_cost(np.diag([1.0, 0, 0])), tolerance=1e-4)
