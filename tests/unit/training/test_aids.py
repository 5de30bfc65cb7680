"""The value compression, the runaway limit, the task cost, and the settings of the aids."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.simulation.rollout import RUNAWAY, RUNNING, TRUNCATED
from maxent_robustness.training.aids import RunawayLimit, compress_values, expand_values
from maxent_robustness.training.scales import find_task_cost

from support.errors import assert_error
from support.helpers import resolve_test_system, resolve_training

STEPS = np.arange(200.0)


@given(st.floats(-1e30, 1e30))
def test_expansion_inverts_compression(value):
    assert expand_values(compress_values(value)) == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        (np.exp(-0.1 * STEPS), 1),
        (np.exp(0.2 * STEPS), np.exp(0.2)),
        (1 + (0.05 * STEPS) ** 2, 1),
        (np.where(STEPS > 120, 7.0, 0), 7),
        (np.where(STEPS > 120, 7.0, 1e-6), 7),
        (1 / (1 - STEPS / 200) ** 2, 1),
        (np.zeros(200), 0),
        (np.array([3.0]), 3),
        (np.array([]), 0),
    ],
)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_task_cost_includes_events_and_excludes_steady_growth(profile, expected, unit):
    assert find_task_cost(unit * profile) == pytest.approx(unit * expected, rel=0.02)


def test_runaway_is_charged_the_limit_forever_and_raises_the_limit():
    settings = resolve_training(
        steps=100, environments=2, rollout_steps=3, discount=0.9, runaway_factor=30
    )
    limit = RunawayLimit(settings, start_cost=2.0, horizon=50)
    assert limit.compute_limit(0) == 60
    for statuses in ([RUNNING, RUNNING, TRUNCATED], [RUNNING, RUNAWAY, RUNNING]):
        rollout = SimpleNamespace(
            statuses=np.array([statuses, [RUNNING, RUNNING, RUNAWAY]]).T,
            rewards=np.full((3, 2), -1.0),
            max_cost=60.0,
        )
        limit.charge_runaways(rollout)
    np.testing.assert_allclose(rollout.rewards, [[-1, -1], [-600, -1], [-1, -600]])
    runaway_steps = 3 + 3 + 2
    assert limit.compute_limit(2) == pytest.approx(60 * 10 ** ((10 * runaway_steps + 12) / 100))


@pytest.mark.parametrize(
    ("env", "training"),
    [
        ("lorenz", {}),
        ("Pendulum-v1", {"learner": "sb3"}),
        ("Pendulum-v1", {"adapt_to_system": False}),
    ],
)
def test_standard_training_has_the_defaults_of_stable_baselines3(env, training):
    settings = resolve_test_system(env, training=training).training
    actual = settings.minibatch_size, settings.gae_lambda, settings.discount
    assert actual == (64, 0.95, 0.99) and settings.learning_rate_schedule == "constant"
    assert not settings.has_aids


def test_value_from_an_earlier_config_is_accepted_beside_the_other_algorithm():
    assert resolve_training(algorithm="sac", gae_lambda=0.95).gae_lambda == 0.95
    with assert_error("unsupported-setting", "gae_lambda"):
        resolve_training(algorithm="sac", gae_lambda=0.9)


def test_invalid_aids_are_rejected():
    with assert_error("unsupported-setting", "compress_values", "native"):
        resolve_training(learner="sb3", compress_values=True)
    with assert_error("invalid-value", "runaway_factor"):
        resolve_training(runaway_factor=0.5)
