"""Episode costs from `mr.evaluate`, and the standard errors of the risks."""

import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.controllers.linear import create_linear_policy
from maxent_robustness.controllers.scaling import Scaling

from support.helpers import create_env_entry, create_random_policy
from support.risks import estimate_mean_risks


def test_episode_costs_are_independent_of_the_episode_count():
    small_batch, large_batch = (
        mr.evaluate(create_random_policy([3, 8, 3]), "lorenz", episodes=count)["cost"]
        for count in (1, 300)
    )
    np.testing.assert_array_equal(small_batch, large_batch.isel(episode=[0]))


@pytest.mark.parametrize("truncates", [False, True])
def test_episodes_of_different_lengths_are_each_counted_once(truncates):
    entry = create_env_entry("Countdown", truncates=truncates)
    result = mr.evaluate(create_random_policy([1, 1]), entry, noise=[], episodes=21).squeeze()
    lengths = np.array([np.random.default_rng(seed).integers(1, 251) for seed in range(21)])
    np.testing.assert_array_equal(result["length"], lengths)
    np.testing.assert_allclose(result["cost"], -lengths)
    assert (result["terminated"] != truncates).all()


def test_diverged_episodes_are_counted_and_make_the_rate_infinite():
    policy = create_linear_policy(
        np.ones((1, 1)), np.zeros(1), Scaling.create_identity((1,), [-np.inf], [np.inf])
    )
    result = mr.evaluate(
        policy, create_env_entry("Fragile", limit=2), noise=[0.1, 1], episodes=30
    ).squeeze()
    counts = result["diverged_episodes"].values
    assert counts[:2].tolist() == [0, 0] and 0 < counts[2] < 30
    assert np.isinf(result["cost"]).sum() == counts[2]
    assert result["excess_risk_rate"].values.tolist() == [0, 0, np.inf]
    assert not mr.evaluate(policy, create_env_entry("Fragile", period=5), episodes=5)["controlled"]


def test_relative_noise_scale_is_the_standard_deviation_under_random_actions():
    policy = mr.train(create_env_entry("Heater"), steps=2048)
    result = mr.evaluate(policy, create_env_entry("Heater"), noise_units="spread", episodes=2)
    uniform = np.array([0.01, 0.02, 0, 0.03]) / 3**0.5
    np.testing.assert_allclose(result["noise_scale"], uniform, rtol=0.15, atol=1e-9)


@pytest.mark.parametrize("offset", [0, -12])
def test_standard_errors_match_the_standard_deviation_over_repetitions(offset):
    rng, values, errors = np.random.default_rng(0), [], []
    for _ in range(400):
        starts = rng.gamma(4, size=100)
        nominal = starts * rng.uniform(0.8, 1.2, (2, 100))
        noisy = nominal * rng.uniform(1, 3, (2, 100))
        means = estimate_mean_risks(nominal + offset, noisy + offset, 2 * starts + 3 + offset)
        values.append([mean.value[1, 0] for mean in means])
        errors.append([mean.error[1, 0] for mean in means])
    np.testing.assert_allclose(np.mean(errors, axis=0), np.std(values, axis=0), rtol=0.12)
