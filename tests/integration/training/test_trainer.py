"""The training loop with PPO: learning, seeds, schedules, checkpoints and errors."""

from dataclasses import replace

import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.controllers.snapshots import list_snapshots
from maxent_robustness.errors import DivergenceError
from maxent_robustness.storage.checkpoint import Checkpoint
from maxent_robustness.training.ppo.learner import PPO
from maxent_robustness.training.trainer import train_policy

from support.errors import assert_error
from support.helpers import create_env_entry, resolve_test_system
from support.training import (
    SHORT_PPO,
    assert_policies_equal,
    assert_resumes_exactly,
)


@pytest.mark.parametrize(("name", "max_cost"), [("lorenz", 1500), ("ks", 700)])
def test_ppo_learns_to_control_built_in_system(name, max_cost):
    policy = mr.train(name, steps=250_000, normalise_rewards=True)
    result = mr.evaluate(policy, name, noise=[], episodes=10)
    assert result["controlled"]
    assert result["cost"].isel(start=0).mean() < max_cost


def test_seed_determines_run_and_initial_policy_at_every_alpha():
    first, repeated, other_alpha, other_seed = (
        mr.train("ks", alpha=alpha, seed=seed, **SHORT_PPO)
        for alpha, seed in [(0, 1), (0, 1), (0.5, 1), (0, 2)]
    )
    assert_policies_equal(first, repeated)
    starts = [list_snapshots(policy)[0].fingerprint for policy in (first, other_alpha, other_seed)]
    assert starts[0] == starts[1] != starts[2]
    assert other_alpha.action_std.mean() > first.action_std.mean()


def test_history_records_scheduled_values():
    settings = {
        **SHORT_PPO,
        "steps": 5 * 2048,
        "validation_interval": 1,
        "alpha_decay_fraction": 0.5,
    }
    linear = mr.train("lorenz", alpha=0.1, learning_rate_schedule="linear", **settings).history
    np.testing.assert_allclose(linear["alpha_applied"], [0.1, 0.06, 0.02, 0, 0])
    np.testing.assert_allclose(linear["learning_rate"], 3e-4 * np.array([1, 0.8, 0.6, 0.4, 0.2]))
    constant = mr.train("lorenz", alpha=0.1, alpha_schedule="constant", **settings).history
    assert constant["alpha_applied"].tolist() == [0.1] * 5


def test_best_policy_has_lowest_validation_cost():
    config = resolve_test_system(
        "ks",
        training={**SHORT_PPO, "steps": 20_000, "validation_interval": 1, "learning_rate": 0.1},
    )
    best, last, _ = train_policy(config.environment, config.training, 0)
    assert best.step == best.history["step"][best.history["cost"].argmin()] < last.step == 20_480
    assert list_snapshots(best)[-1].fingerprint == last.fingerprint


@pytest.mark.parametrize(
    ("truncates", "bootstrap", "expected_value"),
    [(False, True, 1), (True, False, 1), (True, True, 2)],
)
def test_only_truncation_bootstraps(truncates, bootstrap, expected_value):
    """The only step has reward 1, so its value is 1, or 1 / (1 - 0.5) if it is bootstrapped."""
    normalisation = {"normalise_rewards": False, "normalise_observations": False}
    training = {
        "discount": 0.5,
        "rollout_steps": 16,
        "bootstrap_timeouts": bootstrap,
        **normalisation,
    }
    config = resolve_test_system(
        create_env_entry("Countdown", longest=1, truncates=truncates), training=training
    )
    learner = PPO(config.environment, config.training, seed=0)
    for index in range(40):
        learner.iterate(index, 0.0, 1e-3)
    assert learner.agent.predict_values(np.ones((1, 1))).item() == pytest.approx(
        expected_value, abs=0.05
    )


@pytest.mark.parametrize(
    "entry", ["ks", "Pendulum-v1", create_env_entry("Countdown"), create_env_entry("Heater")]
)
def test_resumes_bit_for_bit(entry, tmp_path, caplog):
    config = resolve_test_system(
        entry, training={**SHORT_PPO, "rollout_steps": 70, "validation_interval": 1000}
    )
    arguments = config.environment, replace(config.training, alpha=0.01), 3
    message = "Resuming from the checkpoint after update 3"
    assert_resumes_exactly(arguments, tmp_path / "saved", caplog, message)


def test_corrupt_checkpoint_restarts_training(tmp_path):
    (tmp_path / "saved").write_bytes(b"PK\x03\x04 truncated")
    config = resolve_test_system("lorenz", training=SHORT_PPO)
    arguments = config.environment, config.training, 0
    assert_policies_equal(
        train_policy(*arguments, checkpoint=Checkpoint(tmp_path / "saved")).last,
        train_policy(*arguments).last,
    )


@pytest.mark.parametrize(
    ("entry", "changes", "cause"),
    [
        ({"env": "lorenz", "options": {"time_step": 1, "substeps": 1}}, {}, "observation"),
        (create_env_entry("Countdown", reward=1e30), {"normalise_rewards": False}, "gradient"),
    ],
)
def test_divergence_error_identifies_run_and_step(entry, changes, cause):
    values = "system hot", "alpha 0.01", "seed 7", "step 2048", cause
    with assert_error("training-diverged", *values, error_type=DivergenceError):
        mr.train({**entry, "name": "hot"}, alpha=0.01, seed=7, **SHORT_PPO, **changes)


def test_trained_policy_round_trips_through_file(tmp_path):
    policy = mr.train(create_env_entry("Heater"), alpha=0.01, seed=2, **SHORT_PPO)
    policy.save(tmp_path / "a policy.nc")
    loaded = mr.load_policy(tmp_path / "a policy.nc")
    assert_policies_equal(policy, loaded)
    assert (loaded.alpha, loaded.seed) == (0.01, 2)
    replace(policy, history=None, alpha=None).save(tmp_path / "bare.nc")
    assert mr.load_policy(tmp_path / "bare.nc").alpha is None


def test_learner_of_wrong_class_is_rejected():
    learner = "stable_baselines3:SAC"
    with assert_error("invalid-learner-class", "training.learner", learner, "mr.Learner", "PPO"):
        mr.train("lorenz", learner=learner, **SHORT_PPO)
