"""The PPO update against Stable-Baselines3, and on a CPU without AVX-512."""

import sys

import gymnasium
import numpy as np
import pytest
import torch
from maxent_robustness.training.ppo.agent import Agent
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from support.helpers import ROOT, resolve_training, run_process
from support.training import (
    flatten_parameters,
)

ACTIVATIONS = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize(
    ("hidden", "activation", "steps", "minibatch_size"),
    [
        ([64, 64], "tanh", 128, 64),
        ([64, 64], "tanh", 100, 64),
        ([30, 7, 70], "relu", 129, 128),
        ([9], "tanh", 43, 64),
    ],
    ids=["full", "partial", "relu", "single-sample-minibatch"],
)
def test_update_matches_stable_baselines(hidden, activation, steps, minibatch_size, monkeypatch):
    envs = make_vec_env(lambda: gymnasium.make("maxent_robustness/KuramotoSivashinsky-v0"), 3)
    policy_kwargs = {"net_arch": hidden, "activation_fn": ACTIVATIONS[activation]}
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=steps,
        batch_size=minibatch_size,
        ent_coef=0.02,
        policy_kwargs=policy_kwargs,
        seed=0,
    )
    model.set_logger(Logger(None, []))
    _, callback = model._setup_learn(10**6)
    networks = model.policy.mlp_extractor
    actor = [*networks.policy_net[::2], model.policy.action_net]
    critic = [*networks.value_net[::2], model.policy.value_net]

    def get_reference_parameters():
        parts = [p for layer in actor + critic for p in layer.parameters()]
        return torch.cat([p.detach().flatten() for p in (*parts, model.policy.log_std)]).numpy()

    settings = resolve_training(
        hidden=tuple(hidden), activation=activation, minibatch_size=minibatch_size
    )
    agent, initial_parameters = Agent(8, 8, settings, 0), get_reference_parameters()
    for network, layers in ((agent.actor, actor), (agent.critic, critic)):
        network.write_layers(
            agent.parameters, [[p.detach().numpy() for p in layer.parameters()] for layer in layers]
        )
    rng = np.random.default_rng(0)
    for _ in range(2):  # the second update starts from Adam's moments
        model.collect_rollouts(model.env, callback, batch := model.rollout_buffer, steps)
        batch.returns /= 300  # keeps the critic's gradient from dominating the clipped norm
        fields = batch.observations, batch.actions, batch.log_probs, batch.advantages, batch.returns
        samples = np.column_stack([batch.swap_and_flatten(field) for field in fields])
        permutations = np.array([rng.permutation(3 * steps) for _ in range(10)])
        monkeypatch.setattr(np.random, "permutation", lambda _, rows=iter(permutations): next(rows))  # noqa: B008
        model.train()
        statistics = agent.update(samples, permutations, alpha=0.02, learning_rate=3e-4)
    assert abs(get_reference_parameters() - initial_parameters).max() > 5e-3
    errors = abs(flatten_parameters(agent, agent.parameters) - get_reference_parameters())
    # Rounding can flip the sign of a ReLU's input near zero, which changes that neuron's update.
    assert np.quantile(errors, 0.99 if activation == "relu" else 1) < 2e-6
    assert errors.max() < 3e-4
    logged = model.logger.name_to_value
    assert statistics["value_loss"] == pytest.approx(logged["train/value_loss"], rel=1e-4)
    assert statistics["policy_loss"] == pytest.approx(
        logged["train/policy_gradient_loss"], rel=1e-5, abs=1e-4
    )
    assert statistics["clip_fraction"] == pytest.approx(logged["train/clip_fraction"], abs=1e-3)


def test_gradient_matches_autograd_without_avx512(monkeypatch):
    """CPUs without AVX-512 use other vector lengths."""
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    tests = "tests/unit/training/test_ppo_update.py::test_gradient_matches_autograd"
    assert "1 passed" in run_process(ROOT, sys.executable, "-m", "pytest", "-q", tests)
