"""PPO's kernels against autograd, Stable-Baselines3 and closed forms."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.numerics.adam import FIRST_MOMENT, GRADIENT
from maxent_robustness.simulation.rollout import RUNNING, TERMINATED, TRUNCATED
from maxent_robustness.training.ppo import normalisation
from maxent_robustness.training.ppo.advantages import estimate_advantages
from maxent_robustness.training.ppo.agent import Agent
from stable_baselines3.common.running_mean_std import RunningMeanStd

from support.helpers import create_random_policy, resolve_training
from support.training import flatten_parameters


@given(
    observation_size=st.integers(1, 20),
    action_size=st.integers(1, 9),
    hidden=st.lists(st.integers(1, 130), max_size=3),
    activation=st.sampled_from(["tanh", "relu"]),
    sample_count=st.integers(2, 200),
    privileged_size=st.sampled_from([0, 1, 7]),
)
def test_gradient_matches_autograd(
    observation_size, action_size, hidden, activation, sample_count, privileged_size
):
    settings = resolve_training(
        hidden=tuple(hidden),
        activation=activation,
        minibatch_size=sample_count,
        max_gradient_norm=1e9,
    )
    agent, rng = (
        Agent(observation_size, action_size, settings, 0, privileged_size),
        np.random.default_rng(0),
    )
    actor = create_random_policy([observation_size, *hidden, action_size], activation, 1)
    critic = create_random_policy([observation_size + privileged_size, *hidden, 1], activation, 2)
    agent.actor.write_layers(agent.parameters, actor.layers)
    agent.critic.write_layers(agent.parameters, critic.layers)
    agent.log_std[:] = actor.log_std

    mean, value = actor.to_torch().double(), critic.to_torch().double()
    log_std = torch.tensor(actor.log_std, dtype=torch.float64, requires_grad=True)
    inputs, normal_samples, (shift, advantages, returns) = (
        torch.tensor(rng.standard_normal(shape, np.float32)).double()
        for shape in (
            (sample_count, observation_size + privileged_size),
            (sample_count, action_size),
            (3, sample_count),
        )
    )
    gaussian = torch.distributions.Normal(mean(inputs[:, :observation_size]), log_std.exp())
    sampled_actions = (gaussian.mean + gaussian.stddev * normal_samples).detach().float().double()
    old_log_probabilities = gaussian.log_prob(sampled_actions).sum(1).detach() + 0.3 * shift
    ratio = (gaussian.log_prob(sampled_actions).sum(1) - old_log_probabilities).exp()
    standardised_advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    loss = (
        -torch.min(
            standardised_advantages * ratio, standardised_advantages * ratio.clamp(0.8, 1.2)
        ).mean()
        - 0.03 * gaussian.entropy().sum(1).mean()
        + 0.5 * (value(inputs)[:, 0] - returns).square().mean()
    )
    gradients = torch.autograd.grad(loss, [*mean.parameters(), *value.parameters(), log_std])
    expected = torch.cat([gradient.flatten() for gradient in gradients]).numpy()

    samples = (
        torch.column_stack([inputs, sampled_actions, old_log_probabilities, advantages, returns])
        .float()
        .numpy()
    )
    agent.update(samples, np.arange(sample_count)[None], alpha=0.03, learning_rate=1e-3)
    first_moment = agent.optimiser_state[FIRST_MOMENT]
    np.testing.assert_allclose(
        10 * flatten_parameters(agent, first_moment), expected, atol=2e-5 * abs(expected).max()
    )
    assert np.count_nonzero(first_moment) == np.count_nonzero(
        flatten_parameters(agent, first_moment)
    )


def test_initial_weights_are_orthogonal_with_expected_gains():
    agent = Agent(8, 3, resolve_training(), seed=4)
    for network, gains in ((agent.actor, [2, 2, 1e-4]), (agent.critic, [2, 2, 1])):
        for (weights, biases), squared_gain in zip(
            network.get_layer_views(agent.parameters), gains, strict=True
        ):
            np.testing.assert_allclose(np.linalg.svdvals(weights) ** 2, squared_gain, rtol=1e-5)
            assert not biases.any()


def test_advantages_stop_at_termination_and_truncation():
    rewards = np.array([[1.0], [2], [3], [4], [5]])
    values = np.array([[10], [20], [30], [40], [50], [60]], np.float32)
    endings = np.array([[RUNNING], [TERMINATED], [RUNNING], [TRUNCATED], [RUNNING]], np.int8)
    final_values = np.array([[99], [0], [99], [8], [99]], np.float32)
    advantages = np.empty((5, 1))
    estimate_advantages(rewards, values, final_values, endings, 0.5, 0.5, advantages)
    # The TD errors are 1+10-10, 2-20, 3+20-30, 4+4-40 and 5+30-50, and discount * lambda is 1/4.
    assert advantages[:, 0].tolist() == [1 - 18 / 4, -18, -7 - 32 / 4, -32, -15]


def test_reward_normalisation_matches_stable_baselines():
    rng = np.random.default_rng(0)
    rewards, endings = rng.normal(3, 2, (40, 5)), (rng.random((40, 5)) < 0.1).astype(np.int8)
    moments, returns, expected = RunningMeanStd(), np.zeros(5), []
    for reward, ended in zip(rewards, endings, strict=True):
        moments.update(returns := 0.9 * returns + reward)
        expected.append(np.clip(reward / np.sqrt(moments.var + 1e-8), -10, 10))
        returns[ended > 0] = 0
    normalisation.normalise_rewards(
        rewards, endings, np.zeros(5), normalisation.create_return_moments(), 0.9
    )
    np.testing.assert_allclose(rewards, expected)


def test_weight_decay_matches_adamw_on_actor_only():
    settings = resolve_training(
        hidden=(9,), minibatch_size=50, max_gradient_norm=1e9, weight_decay=3.0
    )
    agent, rng = Agent(3, 2, settings, 0), np.random.default_rng(0)
    agent.log_std[:] = -0.5
    parts = [torch.tensor(part) for part in np.split(agent.parameters, [agent.actor.end])]
    groups = [
        {"params": [part], "weight_decay": decay} for part, decay in zip(parts, (3, 0), strict=True)
    ]
    optimiser = torch.optim.AdamW(groups, lr=0.01, eps=settings.adam_epsilon)
    for _ in range(20):
        agent.update(rng.standard_normal((50, 8), np.float32), np.arange(50)[None], 0, 0.01)
        for part, gradient in zip(
            parts, np.split(agent.optimiser_state[GRADIENT], [agent.actor.end]), strict=True
        ):
            part.grad = torch.tensor(gradient)
        optimiser.step()
    np.testing.assert_allclose(agent.parameters, torch.cat(parts), atol=2e-6)
