"""Training under observation noise, and with a bound on the norm product."""

import maxent_robustness as mr
import numpy as np
import pytest

from support.training import (
    compute_norm_product,
)

# A one-step task: cancel x ~ N(0, 1) from two noisy readings. The optimal gains are Wiener's.
ESTIMATION_TASK = mr.ode(
    step=lambda t, x, u, p: x + u,
    cost=lambda x, u, p: x[0] ** 2,
    observe=lambda x, p: np.array([x[0], x[0]]),
    start=lambda rng, p: rng.normal(size=1),
    action_low=[-5],
    action_high=[5],
    max_episode_steps=1,
)


def test_training_under_noise_finds_wiener_gains():
    system = {"env": ESTIMATION_TASK, "evaluation": {"noise_weights": [1, 2], "policy": "last"}}
    settings = {"hidden": [], "learning_rate": 0.003, "learning_rate_schedule": "linear"}
    policy = mr.train(
        system, steps=60_000, observation_noise=1, validation_episodes=2000, **settings
    )
    precisions = 1 / np.array([1.0, 2.0]) ** 2
    gains = (policy.predict(np.eye(2)) - policy.predict(np.zeros(2)))[:, 0]
    np.testing.assert_allclose(gains, -precisions / (1 + precisions.sum()), atol=0.04)
    assert policy.history["cost"][-1] == pytest.approx(1 / (1 + precisions.sum()), rel=0.1)


def test_every_stored_policy_satisfies_max_norm_product():
    unbounded, bounded = (
        mr.train("ks", steps=20_000, max_norm_product=limit) for limit in (None, 0.05)
    )
    measures = mr.measure(bounded, "ks", episodes=2, perturbations=2)
    assert 0.0499 < measures["norm_product"].sel(norm="2") <= 0.05
    assert (measures["norm_product_along_training"] <= 0.05).all()
    assert compute_norm_product([weights for weights, _ in unbounded.layers]) > 0.1
