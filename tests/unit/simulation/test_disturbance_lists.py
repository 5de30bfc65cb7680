"""A list of disturbances, against the recursion of a linear system and the disturbances' laws."""

from dataclasses import replace

import numpy as np
import pytest
from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.controllers.factory import to_controller
from maxent_robustness.disturbances.base import Disturbance
from maxent_robustness.disturbances.kinds.bias import Bias
from maxent_robustness.disturbances.kinds.delay import Delay
from maxent_robustness.disturbances.kinds.sensor_noise import SensorNoise, create_sensor_noise
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.simulation.rollout import RUNNING
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.system import get_system

from support.environments import Countdown, LinearQuadratic
from support.errors import assert_error
from support.helpers import create_proportional_policy

GAINS = np.array([-0.25, -0.5])


class Offset(Disturbance):
    def sense(self, observations):
        return observations + self.level


class SensorGain(Disturbance):
    def sense(self, observations):
        return self.level * observations


class ActuatorGain(Disturbance):
    def actuate(self, actions):
        return self.level * actions


class RewardScale(Disturbance):
    def plant(self, environment):
        reward = self.level * environment.options.get("reward", 1.0)
        return replace(environment, options={**environment.options, "reward": reward})


class Ramp(Disturbance):
    """Adds a random constant per episode, plus `level` for each step that the episode has taken."""

    def start(self):
        self.offsets = self.random.normal()

    def sense(self, observations):
        return observations + self.offsets + self.level * self.step


def create_simulator(env_class, episode_count, **options):
    environment = EnvironmentConfig(f"python:{env_class.__name__}", options, given=env_class)
    return Simulator(get_system(environment), episode_count)


def run_linear_system(disturbances, episode_count=2, controller=None):
    with create_simulator(LinearQuadratic, episode_count) as simulator:
        return simulator.run_episodes(
            controller or create_proportional_policy(GAINS),
            range(episode_count),
            discount=1,
            disturbances=disturbances,
            recorded=episode_count,
        )


@pytest.mark.parametrize(
    ("kinds", "compute_reading"),
    [
        ((Offset, SensorGain), lambda states: 0.5 * (states[-1] + 0.125)),
        ((SensorGain, Offset), lambda states: 0.5 * states[-1] + 0.125),
        ((Delay, SensorGain), lambda states: 0.5 * states[max(len(states) - 3, 0)]),
    ],
)
def test_hooks_apply_in_list_order(kinds, compute_reading):
    levels = {Offset: 0.125, SensorGain: 0.5, Delay: 2, ActuatorGain: 0.75}
    states, expected_cost = [LinearQuadratic.START], 0
    for _ in range(LinearQuadratic.STEPS):
        action = np.array([0.75 * GAINS @ compute_reading(states)])
        states.append(LinearQuadratic.A @ states[-1] + LinearQuadratic.B @ action)
        expected_cost += states[-1] @ states[-1] + LinearQuadratic.R * action @ action
    disturbances = [DisturbanceSpec(kind, levels[kind]) for kind in (ActuatorGain, *kinds)]
    episodes = run_linear_system(disturbances)
    np.testing.assert_allclose(episodes.cost, expected_cost, rtol=1e-6)
    np.testing.assert_allclose(episodes.trajectories[1].observations, states[:-1], atol=1e-6)


def test_presampled_noise_equals_noise_that_is_applied_at_each_step():
    noise, identity = DisturbanceSpec(SensorNoise, 0.3), DisturbanceSpec(SensorGain, 1)
    presampled, stepped = run_linear_system([noise]), run_linear_system([noise, identity])
    np.testing.assert_allclose(presampled.cost, stepped.cost, rtol=1e-6)
    assert abs(presampled.cost - run_linear_system([]).cost).min() > 1e-3


@pytest.mark.parametrize("kind", [SensorNoise, Bias])
def test_entries_of_one_kind_have_independent_samples(kind):
    disturbances = [DisturbanceSpec(kind, 3.0), DisturbanceSpec(kind, 4.0)]
    episodes = run_linear_system(disturbances, 160, create_proportional_policy([1.0, 0.0]))
    errors = [run.actions[0, 0] - run.observations[0, 0] for run in episodes.trajectories]
    assert np.std(errors) == pytest.approx(5, rel=0.17)  # it would be 7 with shared samples


def test_python_controller_gets_the_same_disturbances_as_a_compiled_one():
    disturbances = [DisturbanceSpec(Delay, 1), *create_sensor_noise(0.2)]
    function = to_controller(lambda observation: [GAINS @ observation])
    np.testing.assert_allclose(
        run_linear_system(disturbances, controller=function).cost,
        run_linear_system(disturbances).cost,
        rtol=1e-5,
    )


def test_plant_hooks_compose():
    disturbances = [DisturbanceSpec(RewardScale, 2), DisturbanceSpec(RewardScale, 3)]
    with create_simulator(Countdown, 4, longest=9) as simulator:
        episodes = simulator.run_episodes(
            create_proportional_policy([0.0], 1), range(4), discount=1, disturbances=disturbances
        )
    np.testing.assert_array_equal(episodes.cost, -6 * episodes.length)


def test_training_stream_resets_only_the_disturbances_of_ended_episodes():
    env_count, block_size = 3, 20
    disturbances = [DisturbanceSpec(Ramp, 10), DisturbanceSpec(RewardScale, 2)]
    with create_simulator(Countdown, env_count, longest=9) as simulator:
        actor = simulator.create_actor(create_proportional_policy([0.0], 1))
        stream = simulator.open_stream(actor, 0, step_count=block_size, disturbances=disturbances)
        readings, has_ended = [], []
        for block_index in range(2):
            stream.collect_block(block_index, 0)
            readings.append(stream.rollout.inputs[..., 0].copy())
            has_ended.append(stream.rollout.statuses != RUNNING)
        assert (stream.rollout.rewards == 2).all()
        assert (stream.rollout.observations == 1).all()
    readings, has_ended = np.concatenate(readings), np.concatenate(has_ended)[:-1]
    assert (has_ended.any(axis=1) & ~has_ended.all(axis=1)).sum() > 5
    np.testing.assert_allclose(np.diff(readings, axis=0)[~has_ended], 10, atol=1e-4)
    first_readings = readings[1:][has_ended]
    assert abs(first_readings - 1).max() < 5
    assert len(np.unique(first_readings)) == len(first_readings)


@pytest.mark.parametrize("name", ["step", "scale", "level", "random"])
def test_attribute_that_the_simulator_would_overwrite_is_rejected(name):
    class Quantiser(Offset):
        def __init__(self, value):
            setattr(self, name, value)

    with assert_error("reserved-name", "Quantiser", f"`{name}`"):
        run_linear_system([DisturbanceSpec(Quantiser, 1, {"value": 0.001})])
    actual = run_linear_system([DisturbanceSpec(Quantiser, 1, {"value": 0})])
    np.testing.assert_array_equal(actual.cost, run_linear_system([DisturbanceSpec(Offset, 1)]).cost)
