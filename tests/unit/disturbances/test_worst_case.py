"""The worst-case search, against random sampling."""

import numpy as np
from maxent_robustness.disturbances.kinds.worst_case import WorstCase

from support.helpers import create_random_policy


def test_search_changes_a_networks_action_as_much_as_brute_force():
    policy, rng = create_random_policy([4, 16, 16, 3], bound=5), np.random.default_rng(0)
    observations = rng.normal(size=(50, 4))
    disturbance = WorstCase()
    disturbance.level, disturbance.scale = 0.5, np.ones(4)
    disturbance.half_range, disturbance.respond = 5, policy.predict
    disturbance.start()
    disturbed = disturbance.sense(observations)
    perturbations = rng.normal(size=(3000, 1, 4))
    perturbations *= 0.5 / np.linalg.norm(perturbations, axis=2, keepdims=True)
    actual_changes, sampled_changes = (
        np.linalg.norm(policy.predict(y) - policy.predict(observations), axis=-1)
        for y in (disturbed, observations + perturbations)
    )
    assert np.linalg.norm(disturbed - observations, axis=1).max() < 0.5 + 1e-9
    ratios = actual_changes / sampled_changes.max(axis=0)
    assert ratios.min() > 0.9 and ratios.mean() > 0.99
