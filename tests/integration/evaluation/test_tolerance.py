"""The tolerance from `mr.evaluate`, and its agreement with every level that was simulated."""

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.evaluation import disturbed
from maxent_robustness.storage import netcdf
from scipy.optimize import brentq

from support.environments import LinearQuadratic
from support.helpers import create_proportional_policy


class ForcedOscillator(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-100.0, 100.0, (1,), np.float64)

    def __init__(self, frequency=2.5):
        self.frequency = frequency

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.speed, self.time = 0.0, 0.0, 0.0
        return np.zeros(2), {}

    def step(self, action):
        self.time += 0.1
        forcing = 1.5 + 3 * np.sin(self.frequency * self.time)
        self.speed += 0.1 * (action[0] - self.position - 0.05 * self.speed + forcing)
        self.position += 0.1 * self.speed
        return np.array([self.position, self.speed]), -(self.position**2), False, False, {}


def test_resonance_is_found_without_listed_levels():
    def compute_benefit(level):
        costs = []
        for gain in (0, -15):
            env = ForcedOscillator(2.5 * (1 + level))
            env.reset()
            costs.append(-sum(env.step([gain * env.position])[1] for _ in range(200)))
        return costs[0] - costs[1]

    expected = brentq(lambda level: compute_benefit(level) - compute_benefit(0) / 2, 0.3, 0.6)
    cube = mr.evaluate(
        lambda y: -15 * y[0],
        {"env": ForcedOscillator, "options": {"max_episode_steps": 200}},
        episodes=2,
        noise=[],
        disturbances=[{"kind": "parameter", "option": "frequency"}],
    )["parameter"]
    assert cube["tolerance"] * cube["tolerance_sign"] == pytest.approx(expected, rel=0.01)


class Integrator(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-2.0, 2.0, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(0.9, 1.1, 1)
        return self.position.copy(), {}

    def step(self, action):
        self.position = self.position + action
        return self.position.copy(), -(self.position.item() ** 2), False, False, {}


INTEGRATOR = {"env": Integrator, "options": {"max_episode_steps": 4}}


class Notch(mr.Disturbance):
    """The sensor reads zero at one magnitude of the level, and from the magnitude 5 on."""

    least = -10

    def sense(self, observations):
        return observations * (abs(self.level) != 0.77 and abs(self.level) < 5)


@pytest.mark.parametrize("level", [0.77, -0.77])
def test_tolerance_and_interval_do_not_exceed_a_listed_level_that_fails(level):
    entries = [{"kind": Notch, "name": "searched"}, {"kind": Notch, "levels": [level, 2]}]
    tree = mr.evaluate(lambda y: -y, INTEGRATOR, episodes=4, noise=[], disturbances=entries)
    assert tree["searched"]["tolerance"] == pytest.approx(5, rel=0.03)
    cube = tree["Notch"]
    assert 0 < cube["tolerance_low"] <= cube["tolerance"] <= cube["tolerance_high"] == 0.77
    assert cube["tolerance_sign"] == np.sign(level)


def test_sensor_noise_tolerance_does_not_exceed_a_noise_level_that_fails(monkeypatch):
    monkeypatch.setattr("maxent_robustness.disturbances.base.Disturbance.farthest", 0.01)
    entry = {"kind": "sensor_noise", "levels": [0.001], "sensor_shares": False}
    tree = mr.evaluate(lambda y: -y, INTEGRATOR, episodes=8, noise=[30], disturbances=[entry])
    assert tree["benefit_lost"].sel(noise=30) > 1
    assert 0.01 < tree["sensor_noise"]["tolerance"] <= 30


def test_stored_search_gives_the_same_tolerance(tmp_path, monkeypatch):
    def compute_action(observation):
        return -observation if abs(observation).max() < 1.2 else 1 / 0

    def evaluate_bias():
        tree = mr.evaluate(compute_action, INTEGRATOR, episodes=4, noise=[], disturbances=["bias"])
        return tree["bias"].to_dataset()

    def search_through_file(*arguments):
        netcdf.write_table(tmp_path / "tolerance.nc", search(*arguments))
        return netcdf.read_table(tmp_path / "tolerance.nc")

    expected, search = evaluate_bias(), disturbed.search_tolerance
    monkeypatch.setattr(mr.api, "search_tolerance", search_through_file)
    assert (
        evaluate_bias().identical(expected) and "ZeroDivisionError" in expected.attrs["breakdown"]
    )


def test_exception_in_a_hook_bounds_the_tolerance_and_is_reported():
    class Misspelled(mr.Disturbance):
        def sense(self, observations):
            return observations + (self.levl if self.level > 0.01 else self.level)

    entry = {"kind": Misspelled, "name": "offset"}
    policy = create_proportional_policy([-0.25, -0.5])
    tree = mr.evaluate(policy, LinearQuadratic, noise=[], episodes=2, disturbances=[entry])
    assert tree["offset"]["tolerance"].item() == pytest.approx(0.01, rel=0.05)
    assert "levl" in tree["offset"].attrs["breakdown"]
