"""Policies with memory: their steps, files and measures."""

from dataclasses import replace

import maxent_robustness as mr
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.controllers.alignment import permute_inputs
from maxent_robustness.controllers.interface import Interface

from support.errors import assert_error
from support.memory import CART, create_cart_controller, create_memory_policy, run_list


def run_policy(policy, observations):
    state, actions = policy.create_state(), []
    for observation in observations:
        action, state = policy.compute_action(observation, state)
        actions.append(action)
    return np.array(actions)


@given(sensor_count=st.integers(1, 4), action_count=st.integers(1, 3), length=st.integers(2, 20))
def test_inputs_are_the_filtered_last_observations_and_actions(sensor_count, action_count, length):
    policy = create_memory_policy(sensor_count, action_count, length)
    memory, observations = policy.memory, np.random.default_rng(0).normal(size=(25, sensor_count))
    actions = run_policy(policy, observations)
    padded_observations = np.vstack([np.tile(observations[0], (length - 1, 1)), observations])
    padded_actions = np.vstack([np.tile(memory.initial_action, (length - 1, 1)), actions])
    inputs = [
        np.append(
            memory.observation_filters @ padded_observations[step : step + length][::-1],
            memory.action_filters @ padded_actions[step : step + length - 1][::-1],
        )
        for step in range(25)
    ]
    np.testing.assert_allclose(actions, replace(policy, memory=None).predict(inputs), atol=1e-5)
    windows = memory.list_windows(observations, actions)
    np.testing.assert_allclose(memory.compute_inputs(observations, windows), inputs, atol=1e-12)


class CartController(mr.Controller):
    """`create_cart_controller`, written out."""

    def create_state(self):
        return None, 0.0

    def compute_action(self, observation, state):
        (position,), (previous, action) = observation, state
        change = 0 if previous is None else position - previous
        action = np.clip(-3 * position - 20 * change - 0.1 * action, -5, 5)
        return [action], (position, action)


def test_memory_holds_disturbed_readings_and_undisturbed_commands():
    entries = [{"kind": "sensor_noise", "level": 0.02}, {"kind": "action_delay", "level": [0, 1]}]
    costs = [
        run_list(controller, CART, entries)[0].cost
        for controller in (create_cart_controller(), CartController())
    ]
    np.testing.assert_allclose(*costs, rtol=1e-5)


def test_state_is_a_value_and_serves_batches():
    policy, observations = (
        create_memory_policy(2, 1, 4),
        np.random.default_rng(0).normal(size=(6, 3, 2)),
    )
    state, actions = policy.create_state(3), []
    for rows in observations:
        previous = state.copy()
        action, next_state = policy.compute_action(rows, state)
        np.testing.assert_array_equal(state, previous)
        state, actions = next_state, [*actions, action[1]]
    np.testing.assert_array_equal(actions, run_policy(policy, observations[:, 1]))
    with assert_error("shape-mismatch", "create_state"):
        policy.compute_action(observations[0, 0], None)
    with assert_error("shape-mismatch", "input_names"):
        policy.compute_action({"a": 1.0, "b": 2.0}, policy.create_state())
    with assert_error("controller-has-memory", "compute_action"):
        policy.predict(observations[0, 0])


def test_saved_policy_keeps_its_memory_and_interface(tmp_path):
    policy = replace(
        create_memory_policy(2, 1, 5), interface=Interface(("a", "b"), ("u",), 0.1, (0.5,))
    )
    policy.save(tmp_path / "policy.nc")
    loaded, observations = (
        mr.load_policy(tmp_path / "policy.nc"),
        np.random.default_rng(0).normal(size=(9, 2)),
    )
    np.testing.assert_array_equal(
        run_policy(loaded, observations), run_policy(policy, observations)
    )
    assert loaded.interface == policy.interface
    assert xr.load_dataset(tmp_path / "policy.nc").attrs["format_version"] == 3


def test_reordered_sensors_give_the_same_actions():
    policy, observations = (
        create_memory_policy(3, 2, 6),
        np.random.default_rng(0).normal(size=(9, 3)),
    )
    actual = run_policy(permute_inputs(policy, [2, 0, 1]), observations[:, [2, 0, 1]])
    np.testing.assert_allclose(actual, run_policy(policy, observations), atol=1e-6)


def test_measures_cover_the_whole_window():
    system = {"env": CART, "evaluation": {"noise": [0.01]}}
    measures = mr.measure(create_cart_controller(), system, episodes=8, perturbations=2)
    assert measures["input_jacobian_norm"] == pytest.approx(np.hypot(23, 20))
    assert measures["lipschitz_tightness"] == pytest.approx(1)
    assert np.isfinite(measures["fisher_trace"]).all() and np.isfinite(measures["hessian_trace"])
    risks = mr.evaluate(create_cart_controller(), system, episodes=20_000).sel(noise=0.01)
    nominal_cost = (
        mr.evaluate(create_cart_controller(), system, episodes=8)["cost"].sel(noise=0).mean()
    )
    predicted = measures["predicted_excess_risk_rate"].sel(noise=0.01) * nominal_cost
    assert predicted.item() == pytest.approx(risks["excess_risk"].item(), rel=0.1)


def test_worst_case_acts_on_the_newest_reading():
    episodes, _ = run_list(create_cart_controller(), CART, [{"kind": "worst_case", "level": 0.001}])
    for run in episodes.trajectories:
        readings = [-run.commands[0, 0] / 3]
        for previous, command in zip(run.commands[:-1, 0], run.commands[1:, 0], strict=True):
            readings.append((20 * readings[-1] - 0.1 * previous - command) / 23)
        np.testing.assert_allclose(abs(readings - run.observations[:, 0]), 0.001, rtol=0.01)
