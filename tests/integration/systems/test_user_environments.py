"""Training and evaluation on users' Gymnasium environments."""

import os
from contextlib import closing

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
import torch
from maxent_robustness.systems.checks import check_environment
from maxent_robustness.systems.system import get_system

from support.environments import Countdown
from support.errors import assert_error
from support.helpers import create_env_entry, create_random_policy, resolve_test_system


@pytest.mark.parametrize(("learner", "offset"), [("native", 1e6), ("sb3", 1.0)])
def test_training_converges_far_from_unit_scale(learner, offset):
    """Heater also asserts that every action lies within its bounds."""
    entry, settings = (
        create_env_entry("Heater", offset=offset),
        {"rollout_steps": 64, "learning_rate": 2e-3, "epochs": 5},
    )
    policy = mr.train(entry, steps=12_000, learner=learner, discount=0.5, **settings)
    np.testing.assert_allclose(policy.scaling.observation_mean, np.full((2, 2), offset), atol=1e-3)
    trained_std = policy.scaling.observation_std.copy()
    result = mr.evaluate(policy, entry, noise=[], episodes=20, discount=1)
    np.testing.assert_array_equal(policy.scaling.observation_std, trained_std)
    # The reported cost is not normalised: the nominal action (200, 0) costs 5 (0.4² + 1/3 + 1).
    assert result["baseline_cost"].mean() == pytest.approx(7.5, rel=0.1)
    assert result["cost"].mean() < 1  # ignoring the observation costs at least 5 / 3
    observations = offset + np.array([[[0.005, 0.01], [0, -0.015]]] * 3)
    means = policy.to_torch()(torch.tensor(observations)).detach().numpy()
    np.testing.assert_allclose(policy.predict(observations), means, rtol=1e-5)


def test_endless_episode_is_rejected():
    with assert_error("missing-time-limit", "10,000", "max_episode_steps"):
        check_environment(resolve_test_system(create_env_entry("Endless")).environment)


def test_time_limit_option_truncates_endless_episode():
    result = mr.evaluate(
        create_random_policy([1, 1]),
        create_env_entry("Endless", max_episode_steps="1e1"),
        episodes=2,
    )
    assert (result["length"] == 10).all()


def test_autoreset_wrapper_does_not_change_episodes():
    gymnasium.register(
        "SelfResetting-v0", lambda: gymnasium.wrappers.Autoreset(Countdown(longest=9))
    )
    expected, autoreset_costs = (
        mr.evaluate(create_random_policy([1, 1]), entry, episodes=20)["cost"]
        for entry in (create_env_entry("Countdown", longest=9), "SelfResetting-v0")
    )
    np.testing.assert_array_equal(expected, autoreset_costs)


def test_process_count_equals_thread_count():
    environment = resolve_test_system(create_env_entry("ProcessReporter")).environment
    with closing(get_system(environment).create_batch(5, thread_count=2)) as envs:
        process_ids = set(envs.reset(seed=[0] * 5)[0].ravel())
    assert len(process_ids - {os.getpid()}) == 2


def test_parallel_training_is_bitwise_identical_to_serial():
    serial, parallel = (
        mr.train(
            {"env": "Pendulum-v1", "resources": {"threads": n}}, steps=2048, validation_episodes=3
        )
        for n in (1, 2)
    )
    assert serial.fingerprint == parallel.fingerprint
    assert serial.history["cost"] == parallel.history["cost"]
