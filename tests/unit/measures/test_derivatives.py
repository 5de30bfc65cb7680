"""The NumPy derivatives of the mean network against torch's automatic differentiation."""

from dataclasses import replace

import maxent_robustness as mr
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.measures.derivatives import compute_derivatives

from support.helpers import create_random_policy


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_fisher_trace_equals_negative_expected_hessian_trace(activation):
    policy = create_random_policy([3, 5, 4, 2], activation)
    scaling = {"action_scale": np.array([2.0, 0.5]), "observation_std": np.array([1.0, 2, 3])}
    policy = replace(policy, scaling=replace(policy.scaling, **scaling))
    module, std = policy.to_torch().double(), torch.tensor(policy.action_std)
    names, shapes = zip(*((name, p.shape) for name, p in module.named_parameters()), strict=True)

    def compute_log_density(theta, observation, action):
        parts = [
            p.reshape(s)
            for p, s in zip(theta.split([s.numel() for s in shapes]), shapes, strict=True)
        ]
        mean = torch.func.functional_call(module, dict(zip(names, parts, strict=True)), observation)
        return torch.distributions.Normal(mean, std).log_prob(action).sum()

    observations, expected = torch.tensor(np.random.default_rng(0).normal(size=(3, 3))), []
    for y in observations:
        # The Hessian is linear in the action, so one opposite pair gives its expectation exactly.
        hessians = [
            torch.autograd.functional.hessian(
                lambda theta, y=y, sign=sign: compute_log_density(
                    theta, y, module(y).detach() + sign * std
                ),
                torch.tensor(policy.parameters).double(),
            )
            for sign in (1, -1)
        ]
        expected.append(-sum(hessians).trace().item() / 2)
    np.testing.assert_allclose(mr.fisher_trace(policy, observations.numpy()), expected, rtol=1e-6)


@given(
    hidden=st.lists(st.integers(1, 40), max_size=3), activation=st.sampled_from(["tanh", "relu"])
)
def test_jacobian_norm_matches_autograd_and_respects_its_bound(hidden, activation):
    policy, y = create_random_policy([4, *hidden, 3], activation), np.array([[0.3, -1, 2, 0.1]])
    jacobian = torch.autograd.functional.jacobian(policy.to_torch().double(), torch.tensor(y[0]))
    norm = compute_derivatives(policy, y).jacobian_norm.item()
    assert norm == pytest.approx(np.linalg.norm(jacobian, 2), abs=1e-9)
    assert norm <= np.prod([np.linalg.norm(weights, 2) for weights, _ in policy.layers]) + 1e-5
