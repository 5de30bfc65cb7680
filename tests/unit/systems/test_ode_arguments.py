"""Invalid arguments and options of `mr.ode` are rejected before anything is compiled."""

import maxent_robustness as mr
import numpy as np
import pytest

from support.errors import assert_error
from support.spring import SPRING_ARGUMENTS, compute_spring_rates


@pytest.mark.parametrize(
    ("changes", "code", "values"),
    [
        (
            {"rates": lambda t, x, u, p: x * x[2]},
            "equation-raised",
            ["rates", "IndexError", "test_ode_arguments.py, line"],
        ),
        ({"cost": lambda x, u, p: p["stiffness"]}, "equation-raised", ["cost", "`parameters`"]),
        ({"rates": lambda t, x, u, p: np.zeros(3)}, "invalid-result-shape", ["rates", " 2 ", (3,)]),
        ({"rates": lambda t, x, u, p: x[:, None] + x}, "invalid-result-shape", ["rates", (2, 2)]),
        ({"rates": lambda x, u: x}, "invalid-signature", ["rates", "(t, x, u, p)"]),
        ({"cost": lambda x, u, p: x**2}, "invalid-result-shape", ["cost", (2,)]),
        ({"cost": lambda x, u, p: None}, "invalid-result-type", ["cost", None]),
        ({"start": lambda rng, p: np.random.rand(2)}, "start-not-repeatable", ["start"]),  # noqa: NPY002
        ({"start": lambda rng, p: [0, np.inf]}, "state-not-finite", ["start", "inf"]),
        ({"target": [0]}, "invalid-result-shape", ["target", " 2 ", (1,)]),
        ({"state_names": ["x"]}, "name-count-mismatch", ["state_names", 1, 2]),
        ({"state_names": ["x", "x"]}, "invalid-value", ["state_names", ["x", "x"]]),
        ({"step": compute_spring_rates}, "rates-or-step-required", ["`rates`", "`step`"]),
        ({"time_step": None}, "missing-time-step", ["time_step"]),
        ({"action_high": [-4]}, "invalid-action-bounds", ["action_high", -3, -4]),
        ({"parameters": {"gains": [1, 2]}}, "invalid-value", ["gains", [1, 2]]),
        ({"parameters": {"substeps": 1}}, "invalid-parameter-name", ["parameters", "'substeps'"]),
        ({"substeps": 1.5}, "invalid-value", ["substeps", 1.5, "10,000"]),
    ],
)
def test_invalid_argument_is_rejected(changes, code, values):
    with assert_error(code, *values):
        mr.ode(**SPRING_ARGUMENTS | changes).make()


def test_misspelled_option_is_rejected_with_a_suggestion():
    with assert_error("unknown-key", "options.stifness", "stiffness") as raised:
        mr.train({"env": mr.ode(**SPRING_ARGUMENTS), "options": {"stifness": 1}})
    assert "forcing" not in str(raised.value)


def test_map_has_no_time_step_option():
    system = mr.ode(**SPRING_ARGUMENTS | {"rates": None, "step": lambda t, x, u, p: x})
    with assert_error("unknown-key", "options.time_step"):
        system.make(time_step=0.1)
