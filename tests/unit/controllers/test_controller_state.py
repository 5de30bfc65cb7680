"""`mr.Controller`, whose memory is an explicit state."""

import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.controllers.factory import to_controller

from support.environments import LinearQuadratic
from support.errors import assert_error
from support.helpers import create_random_policy


class Integrator(mr.Controller):
    def __init__(self, gain=0.25):
        self.gain = gain

    def create_state(self):
        return 0.0

    def compute_action(self, observation, state):
        state = state + observation[1]
        return [-observation[1] - self.gain * state], state


class BatchedIntegrator(Integrator):
    takes_batches = True

    def create_state(self, batch_size):
        return np.zeros((batch_size, 1))

    def compute_action(self, observations, state):
        state += observations[:, 1:]
        return -observations[:, 1:] - self.gain * state, state


def compute_expected_cost(gain):
    state, integral, cost = LinearQuadratic.START, 0, 0
    for _ in range(LinearQuadratic.STEPS):
        integral += state[1]
        action = np.array([-state[1] - gain * integral])
        state = LinearQuadratic.A @ state + LinearQuadratic.B @ action
        cost += state @ state + LinearQuadratic.R * action @ action
    return cost


def evaluate_costs(controller):
    return mr.evaluate(controller, LinearQuadratic, noise=[], episodes=11)["cost"].values


@pytest.mark.parametrize(
    ("controller", "gain"),
    [
        (Integrator(0.5), 0.5),
        (Integrator, 0.25),
        (BatchedIntegrator(0.5), 0.5),
        (to_controller(Integrator, {"gain": 0.125}), 0.125),
    ],
)
def test_each_episode_starts_from_a_new_state(controller, gain):
    np.testing.assert_allclose(evaluate_costs(controller), compute_expected_cost(gain))


def test_memory_outside_the_state_is_rejected():
    class Leaky(mr.Controller):
        call_count = 0

        def compute_action(self, observation, state):
            self.call_count += 1
            return [0.01 * self.call_count], state

    with assert_error("controller-not-repeatable", "Leaky"):
        evaluate_costs(Leaky())


def test_result_without_a_state_is_rejected():
    class Forgetful(mr.Controller):
        def compute_action(self, observation, state):
            return [0.0]

    with assert_error("invalid-action", "Forgetful", "compute_action"):
        evaluate_costs(Forgetful())


def test_policy_has_the_controller_interface():
    policy, observation = create_random_policy([2, 4, 1]), np.array([0.3, -0.2])
    action, state = policy.compute_action(observation, policy.create_state())
    (hidden_weights, hidden_biases), (weights, biases) = policy.layers
    expected = weights @ np.tanh(hidden_weights @ observation + hidden_biases) + biases
    np.testing.assert_allclose(action, expected.clip(-1, 1), rtol=1e-5)
    np.testing.assert_array_equal(policy.compute_action(observation, state)[0], action)


def test_batched_controller_that_mixes_rows_is_rejected():
    def subtract_batch_mean(observations):
        return -(observations - observations.mean(axis=0))[:, 1:]

    with assert_error("controller-mixes-rows", "subtract_batch_mean"):
        mr.evaluate(mr.batched(subtract_batch_mean), LinearQuadratic, noise=[0.1], episodes=4)


def test_batched_controller_may_have_a_seeded_generator():
    class Dithered(BatchedIntegrator):
        def create_state(self, batch_size):
            return np.random.default_rng(0)

        def compute_action(self, observations, rng):
            return rng.normal(-observations[:, 1:], 0.1), rng

    costs = mr.evaluate(Dithered, LinearQuadratic, noise=[0.1], episodes=4)["cost"]
    np.testing.assert_allclose(costs, compute_expected_cost(0), rtol=0.2)


def test_name_attribute_appears_in_errors():
    class Named(mr.Controller):
        def __init__(self):
            self.name = "outer loop"

        def compute_action(self, observation, state):
            return [np.nan], state

    with assert_error("nan-action", "outer loop"):
        evaluate_costs(Named)
