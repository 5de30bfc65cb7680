"""The SAC update against Stable-Baselines3."""

from itertools import chain
from unittest.mock import patch

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from maxent_robustness.numerics.adam import GRADIENT, PARAMETERS
from maxent_robustness.training.sac.action_map import ActionMap
from maxent_robustness.training.sac.agent import Agent
from maxent_robustness.training.sac.update import STATISTICS, Coefficients
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from support.helpers import resolve_training


class SpacesOnlyEnv(gymnasium.Env):
    def __init__(self, observation_size, action_size):
        self.observation_space = gymnasium.spaces.Box(-9, 9, (observation_size,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (action_size,))


def zip_parameters(agent, model, row):
    """Pair each native array in `row` of the Adam states with Stable-Baselines3's tensor."""
    *shared, (weights, biases) = agent.actor.get_layer_views(agent.networks.actor_state[row])
    action_size = agent.action_size
    actor = [
        *shared,
        (weights[:action_size], biases[:action_size]),
        (weights[action_size:], biases[action_size:]),
    ]
    critics = [critic.get_layer_views(agent.networks.critic_state[row]) for critic in agent.critics]
    reference = [*model.actor.parameters(), *model.critic.parameters()]
    return list(zip(chain(*actor, *chain(*critics)), reference, strict=True))


@hypothesis_settings(max_examples=12)
@given(
    observation_size=st.integers(1, 12),
    action_size=st.integers(1, 9),
    hidden=st.lists(st.integers(4, 80), min_size=1, max_size=3),
    activation=st.sampled_from(["tanh", "relu"]),
    minibatch_size=st.sampled_from([5, 64, 100, 256]),
    alpha=st.sampled_from([0.0, 0.3, "auto"]),
)
def test_updates_match_stable_baselines3(
    observation_size, action_size, hidden, activation, minibatch_size, alpha
):
    settings = {"algorithm": "sac", "hidden": hidden, "activation": activation}
    # Adam's first step is the sign of the gradient. A larger epsilon makes it continuous.
    settings |= {"minibatch_size": minibatch_size, "adam_epsilon": 1e-4}
    action_map = ActionMap.from_scales(np.zeros(action_size), np.ones(action_size))
    agent = Agent(observation_size, action_map, resolve_training(**settings), 0)
    model = SAC(
        "MlpPolicy",
        SpacesOnlyEnv(observation_size, action_size),
        learning_rate=1e-3,
        buffer_size=1,
        tau=0.1,
        gamma=0.9,
        ent_coef="auto_0.1" if alpha == "auto" else alpha,
        policy_kwargs={
            "net_arch": hidden,
            "activation_fn": {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[activation],
            "optimizer_kwargs": {"eps": 1e-4},
        },
        seed=0,
    )
    model.set_logger(Logger(None, []))
    model.actor.log_std.bias.data -= 1  # SB3's 1 - tanh² is inaccurate for larger inputs
    for actual, expected in zip_parameters(agent, model, PARAMETERS):
        actual[:] = expected.detach().numpy()
    agent.networks.target_parameters[:] = agent.networks.critic_state[PARAMETERS]

    rng, update_count = np.random.default_rng(0), 3
    replay = rng.normal(size=(300, 2 * observation_size + action_size + 2)).astype("f4")
    replay[:, -1] = rng.random(300) < 0.8
    indices = rng.integers(300, size=(update_count, minibatch_size))
    normal_samples = rng.standard_normal(agent.get_normal_samples_shape(update_count), np.float32)
    scaling = np.array([[0], [1], [np.inf]], "f4").repeat(observation_size, axis=1)
    coefficients = Coefficients(
        alpha=0.0 if alpha == "auto" else alpha,
        is_tuned=alpha == "auto",
        target_entropy=-1.0 * action_size,
        reward_factor=0.5,
        discount=0.9,
        target_smoothing=0.1,
        compresses_values=False,
    )
    sums = agent.update(replay, scaling, indices, normal_samples, coefficients, 1e-3)

    def to_sb3_batch(rows):
        parts = torch.tensor(rows).split(
            [observation_size, action_size, observation_size, 1, 1], dim=1
        )
        return ReplayBufferSamples(*parts[:3], 1 - parts[4], 0.5 * parts[3])

    normals = (
        torch.tensor(normal_samples)
        .transpose(3, 4)
        .reshape(2 * update_count, -1, action_size)[:, :minibatch_size]
    )
    with (
        patch.object(model.replay_buffer, "sample", side_effect=map(to_sb3_batch, replay[indices])),
        patch("torch.distributions.normal._standard_normal", side_effect=list(normals)),
    ):
        model.train(update_count, minibatch_size)

    for actual, expected in zip_parameters(agent, model, PARAMETERS):
        np.testing.assert_allclose(actual, expected.detach(), atol=2e-6)
    for actual, expected in zip_parameters(agent, model, GRADIENT)[: 2 * len(hidden) + 4]:
        np.testing.assert_allclose(actual, expected.grad, atol=2e-6)
    targets = chain(
        *chain(
            *(critic.get_layer_views(agent.networks.target_parameters) for critic in agent.critics)
        )
    )
    for actual, expected in zip(targets, model.critic_target.parameters(), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-6)
    means = dict(zip(STATISTICS, sums / update_count, strict=True))
    logged = model.logger.name_to_value
    names = {"policy_loss": "actor_loss", "value_loss": "critic_loss", "alpha": "ent_coef"}
    for name, key in names.items():
        assert means[name] == pytest.approx(logged[f"train/{key}"], rel=1e-5, abs=1e-6)


def run_network(layers, inputs):
    for weights, biases in layers[:-1]:
        inputs = torch.relu(inputs @ weights.T + biases)
    return inputs @ layers[-1][0].T + layers[-1][1]


@pytest.mark.parametrize("privileged_size", [0, 1])
def test_gradients_with_aids_match_autograd(privileged_size):
    """With a learning rate of 0, both gradients are those of the initial networks."""
    alpha, discount, size = 0.2, 0.9, 64
    action_map = ActionMap.from_scales(np.array([0, -0.8]), np.array([0.2, 0.1]))
    settings = resolve_training(algorithm="sac", hidden=[16], minibatch_size=size)
    agent, rng = (
        Agent(3 - privileged_size, action_map, settings, 0, privileged_size),
        np.random.default_rng(0),
    )
    replay = rng.normal(0, [1] * 8 + [30, 1], (size, 10)).astype("f4")
    replay[:, -1] = rng.random(size) < 0.8
    normal_samples = rng.standard_normal(agent.get_normal_samples_shape(1), np.float32)
    scaling = np.array([[0], [1], [np.inf]], "f4").repeat(3, axis=1)
    coefficients = Coefficients(alpha, False, 0.0, 1.0, discount, 0.1, compresses_values=True)
    agent.update(replay, scaling, np.arange(size)[None], normal_samples, coefficients, 0.0)

    states = [agent.networks.actor_state, *[agent.networks.critic_state] * 2]
    networks = list(zip([agent.actor, *agent.critics], states, strict=True))
    actor, *critics = tensors = [
        [
            [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in layer]
            for layer in network.get_layer_views(state[PARAMETERS])
        ]
        for network, state in networks
    ]
    normals = torch.tensor(normal_samples[0]).double().transpose(2, 3).reshape(2, -1, 2)[:, :size]
    centres, units, gains, biases = map(torch.tensor, action_map)

    def compute_min_q_and_log_probability(observations, normal):
        mean, log_std = run_network(actor, observations[:, : 3 - privileged_size]).chunk(2, dim=1)
        gaussian = torch.distributions.Normal(mean, log_std.exp())
        squashed = torch.tanh(gains * (sample := mean + log_std.exp() * normal) + biases)
        slopes = (1 - squashed**2 + 1e-6) * gains / units
        log_probability = gaussian.log_prob(sample) - slopes.log()
        inputs = torch.cat([observations, (squashed - centres) / units], dim=1)
        min_q = torch.minimum(*(run_network(critic, inputs) for critic in critics))
        return min_q, log_probability.sum(dim=1, keepdim=True)

    inputs, following, reward, continues = torch.tensor(replay).double().split([5, 3, 1, 1], dim=1)
    with torch.no_grad():
        q, log_probability = compute_min_q_and_log_probability(following, normals[1])
        soft_value = q.sign() * q.abs().expm1() - alpha * log_probability
        target = reward + discount * continues * soft_value
        target = target.sign() * target.abs().log1p()
    q, log_probability = compute_min_q_and_log_probability(inputs[:, :3], normals[0])
    losses = [(alpha * log_probability - q).mean()]
    losses += [0.5 * ((run_network(critic, inputs) - target) ** 2).mean() for critic in critics]
    for loss, layers, (network, state) in zip(losses, tensors, networks, strict=True):
        expected_gradients = torch.autograd.grad(loss, list(chain(*layers)))
        actual_gradients = chain(*network.get_layer_views(state[GRADIENT]))
        for actual, expected in zip(actual_gradients, expected_gradients, strict=True):
            np.testing.assert_allclose(actual, expected, atol=2e-5)
