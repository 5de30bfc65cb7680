"""SAC training against closed forms, and with checkpoints, remedies and other learners."""

import json
from dataclasses import replace

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.config.entries import resolve_system_like
from maxent_robustness.controllers.snapshots import list_snapshots
from maxent_robustness.measures.norms import compute_norm_product
from maxent_robustness.training.sac.learner import SAC as NativeSAC
from scipy.integrate import quad
from scipy.optimize import minimize_scalar

from support.helpers import create_env_entry, resolve_test_system
from support.training import (
    SHORT_SAC,
    Bandit,
    assert_policies_equal,
    assert_resumes_exactly,
)


def compute_squashed_moments(std):
    """Return the mean square and the entropy of tanh(u), where u ~ N(0, `std`²)."""

    def compute_mean(function):
        return quad(lambda z: function(std * z) * np.exp(-z * z / 2), -8, 8)[0] / (2 * np.pi) ** 0.5

    entropy = np.log(std * (2 * np.pi * np.e) ** 0.5) - 2 * compute_mean(
        lambda u: np.log(np.cosh(u))
    )
    return compute_mean(lambda u: np.tanh(u) ** 2), entropy


@pytest.mark.parametrize(
    ("weight", "learner"),
    [(1e-3, "native"), (1e3, "native"), pytest.param(1e3, "sb3", marks=pytest.mark.slow)],
)
def test_alpha_is_temperature_in_reward_units(weight, learner):
    optimal_std = minimize_scalar(
        lambda s: np.dot(compute_squashed_moments(s), [1, -0.2]), bounds=(0.01, 2)
    ).x
    settings = SHORT_SAC | {
        "steps": 3000,
        "hidden": [32],
        "activation": "tanh",
        "learning_rate": 0.01,
    }
    settings |= {"learning_rate_schedule": "linear", "minibatch_size": 256, "learner": learner}
    history = mr.train(lambda: Bandit(weight), alpha=0.2 * weight, **settings).history
    assert history["action_std"][-1] == pytest.approx(optimal_std, rel=0.1)
    assert history["entropy"][-1] == pytest.approx(
        compute_squashed_moments(optimal_std)[1], abs=0.12
    )
    assert history["alpha_applied"][-1] == pytest.approx(0.2 * weight)


def test_tuned_alpha_reaches_target_entropy():
    policy = mr.train(
        Bandit, **SHORT_SAC | {"steps": 4000, "learning_rate": 0.01}, target_entropy=-0.5
    )
    assert policy.alpha is None
    assert policy.history["entropy"][-3:].mean() == pytest.approx(-0.5, abs=0.1)


@pytest.mark.parametrize(
    ("truncates", "bootstrap", "expected_value"),
    [(False, True, 1), (True, False, 1), (True, True, 2)],
)
def test_only_truncation_bootstraps(truncates, bootstrap, expected_value):
    """Each step has reward 1, and the actor's loss at alpha 0 is minus the value."""
    settings = {"discount": 0.5, "bootstrap_timeouts": bootstrap, "target_smoothing": 0.05}
    policy = mr.train(
        lambda: Bandit(0, truncates, 1), alpha=0, **SHORT_SAC, **settings, learning_rate=0.01
    )
    assert -policy.history["policy_loss"][-1] == pytest.approx(expected_value, abs=0.05)


def test_default_settings_solve_pendulum():
    policy = mr.train("Pendulum-v1", algorithm="sac", steps=20_000)
    assert mr.evaluate(policy, "Pendulum-v1", noise=[], episodes=50)["cost"].mean() < 200


def test_alpha_schedule_starts_after_warm_up():
    settings = {"alpha": 2, "alpha_schedule": "linear", "alpha_decay_fraction": 1}
    history = mr.train("ks", **SHORT_SAC, **settings).history
    progress = (history["step"][1:] - 64 - 128) / (1024 - 128)
    np.testing.assert_allclose(history["alpha_applied"][1:], 2 * (1 - progress))


def test_reward_scale_increases_after_warm_up():
    config, environment = resolve_system_like(lambda: Bandit(0, bonus=2), "training", SHORT_SAC)
    learner = NativeSAC(environment, config.training, seed=0)
    for index in range(30):
        if index == config.training.warm_up_batches:
            learner.reward_scale[0] = 1e-25
        statistics = learner.iterate(index, 0.0, 0.01)
    assert -statistics["policy_loss"] * statistics["reward_scale"] == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("space", [([0, 5], [1, 5], (2,)), (-1, 1, ())])
def test_sb3_learner_respects_constant_and_scalar_action_spaces(space):
    class UnusualActionBandit(Bandit):
        action_space = gymnasium.spaces.Box(*(np.float32(end) for end in space[:2]), space[2])

        def step(self, action):
            assert self.action_space.contains(action)
            return super().step(action.ravel())

    policy = mr.train(
        UnusualActionBandit, **SHORT_SAC | {"steps": 192, "updates_per_step": 0.1}, learner="sb3"
    )
    assert np.isfinite(policy.history["cost"]).all()


@pytest.mark.parametrize(
    ("entry", "changes"),
    [
        ("ks", {"replay_size": 100, "updates_per_step": 0.3}),
        ("Pendulum-v1", {"observation_noise": 0.1, "max_norm_product": 2, "weight_decay": 0.1}),
        (create_env_entry("Countdown"), {"replay_size": 250, "warm_up_steps": 700}),
    ],
)
def test_resumes_bit_for_bit(entry, changes, tmp_path, caplog):
    config = resolve_test_system(entry, training=SHORT_SAC | changes)
    arguments = config.environment, replace(config.training, alpha="auto"), 3
    message = "Resuming from the checkpoint after update 9"
    assert_resumes_exactly(arguments, tmp_path / "saved", caplog, message, interval=3)


def test_sac_supports_remedies_measures_and_saving(tmp_path):
    baseline, decayed, bounded = (
        mr.train("ks", **SHORT_SAC, **remedy)
        for remedy in ({}, {"weight_decay": 5}, {"max_norm_product": 0.05})
    )
    norms = [
        np.linalg.norm(list_snapshots(policy)[-1].parameters) for policy in (baseline, decayed)
    ]
    assert norms[1] < 0.5 * norms[0]
    assert max(compute_norm_product(policy, "2") for policy in list_snapshots(bounded)) <= 0.05
    baseline.save(tmp_path / "sac.nc")
    assert_policies_equal(baseline, mr.load_policy(tmp_path / "sac.nc"))
    measures = mr.measure(baseline, "ks", episodes=2, rollout_episodes=1, perturbations=2)
    assert json.loads(measures.attrs["left_out"]).keys() == {"norm_product_with_log_std"}
    assert (measures["fisher_trace_along_training"] > 0).all()


class ZeroLearner(mr.Learner):
    def iterate(self, index, alpha, learning_rate):
        pass

    def policy(self):
        return self.as_policy([(np.zeros((3, 3)), np.zeros(3))])


def test_custom_learner_may_omit_tuned_alpha():
    history = mr.train("lorenz", **SHORT_SAC, learner=f"{__name__}:ZeroLearner").history
    assert np.isnan(history["alpha_applied"]).all()
    assert history["cost"][-1] == pytest.approx(75_600, rel=0.01)
