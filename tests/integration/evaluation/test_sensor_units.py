"""Defaults for plants in physical units: relative noise, set points and the nominal action."""

import inspect

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
import xarray as xr
import yaml
from gymnasium.spaces import Box
from maxent_robustness.cli import main
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.config.schema import SensorConfig
from maxent_robustness.config.writer import format_config, to_config_entry

from support.environments import Thermostat
from support.errors import assert_error
from support.helpers import (
    TINY,
    count_pending_jobs,
    create_env_entry,
    merge_config,
    plan_study,
    resolve_test_system,
    run_jobs,
)

THERMOSTAT = create_env_entry("Thermostat", max_episode_steps=20)
RELATIVE_LEVELS = (0.02, 0.05, 0.1, 0.2, 0.5)


def compute_action(y):
    return [y[2] + 2 * (y[2] - y[0] / 1e3), 0, 2]


def evaluate_thermostat(**settings):
    return mr.evaluate(compute_action, THERMOSTAT, episodes=4, **settings)


def test_default_noise_is_relative_and_the_same_in_every_interface(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("maxent_robustness.reporting.figures.registry.find_figure_functions", list)
    monkeypatch.setattr("maxent_robustness.progress.log.propagate", True)
    expected = evaluate_thermostat()
    assert expected["noise"].values.tolist() == [0, *RELATIVE_LEVELS]
    pressure, temperature, set_point = expected["noise_std"].sel(noise=0.1).values
    # Clipped unit noise has a deviation of 0.72 half ranges, and the plant filters it to a third.
    assert temperature == pytest.approx(0.1 * 20 * 0.72 / 3, rel=0.2)
    assert pressure == pytest.approx(1e3 * temperature) and set_point == 0
    noise_summary = f"sensor 0 {pressure:.3g}, sensor 1 {temperature:.3g}, sensor 2 none"
    assert noise_summary in caplog.text

    (tmp_path / "thermostat_controller.py").write_text(inspect.getsource(compute_action))
    reference = "thermostat_controller.py:compute_action"
    options = ["--option", "max_episode_steps=20", "--episodes", "4", "--out", "audit"]
    assert main(["audit", reference, "--env", THERMOSTAT["env"], *options]) == 0
    config = {
        "name": "study",
        "systems": [THERMOSTAT],
        "treatments": [{"name": "custom", "controller": reference}],
        "evaluation": {"episodes": 4},
        "measures": TINY["measures"],
    }
    run_jobs(plan_study(config), until="publish")
    for directory in (tmp_path / "audit", tmp_path / "results/study"):
        actual = xr.load_dataset(directory / "cubes/Thermostat/robustness.nc")
        np.testing.assert_allclose(actual["cost"][0, 0], expected["cost"])
        assert noise_summary in (directory / "report.html").read_text()

    config["evaluation"]["nominal_action"] = [290, 0, 2]
    jobs = count_pending_jobs(plan_study(config))
    assert (jobs["baselines"], jobs["evaluate"], jobs["measure"]) == (1, 0, 0)


@pytest.mark.parametrize(
    ("sections", "noise", "units"),
    [
        ({}, RELATIVE_LEVELS, "spread"),
        ({"evaluation": {"noise": 0.3}}, (0.3,), "observation"),
        ({"evaluation": {"noise": 0.3, "noise_units": "spread"}}, (0.3,), "spread"),
        ({"evaluation": {"noise_units": "observation"}}, (0.05, 0.1, 0.2), "observation"),
        ({"evaluation": {"verdict_noise": 4}}, (2, 4, 8), "observation"),
        ({"training": {"observation_noise": 0.1}}, (0.05, 0.1, 0.2), "observation"),
        ({"treatments": [{"name": "a", "observation_noise": 4}]}, (2, 4, 8), "observation"),
    ],
)
def test_explicit_levels_are_in_the_sensors_units(sections, noise, units):
    resolved = resolve_test_system(THERMOSTAT, **sections)
    assert (resolved.evaluation.noise, resolved.evaluation.noise_units) == (noise, units)
    sensor_configs = {
        SensorConfig.from_training(training, resolved.evaluation)
        for training in resolved.trainings.values()
    } - {None}
    assert all(config.noise_units == "observation" for config in sensor_configs)


def test_explicit_disturbance_levels_stay_absolute_beside_relative_noise():
    disturbances = [{"kind": "bias", "levels": [500], "tolerance": False}]
    relative, absolute = (
        evaluate_thermostat(disturbances=disturbances, **settings)
        for settings in ({}, {"noise": [1]})
    )
    np.testing.assert_array_equal(relative["bias"]["cost"], absolute["bias"]["cost"])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1, 1, 0]),
        ({"noise_weights": {0: 1000}}, [1000, 1, 0]),
        ({"noise_weights": {2: 0.5}}, [1, 1, 0.5]),
        ({"noise_weights": [1, 1, 1]}, [1, 1, 1]),
        ({"noise_weights": [1, 1, 1], "set_points": 1}, [1, 0, 1]),
    ],
)
def test_constant_inputs_and_set_points_get_no_noise(settings, expected):
    assert evaluate_thermostat(noise=[0.1], **settings)["noise_scale"].values.tolist() == expected


def test_unknown_set_point_is_rejected():
    with assert_error("unknown-sensor", "goal") as raised:
        evaluate_thermostat(set_points=["goal"])
    assert str(raised.value).startswith("evaluation.set_points: ")


@pytest.mark.parametrize(("kind", "level"), [("dropout", 0.9), ("delay", 2)])
def test_noise_weights_do_not_scale_a_probability_or_a_delay(kind, level):
    disturbances = [{"kind": kind, "levels": [level]}]
    expected, actual = (
        evaluate_thermostat(noise=[1], noise_weights=weights, disturbances=disturbances)[kind]
        for weights in (1, [50, 0.05, 0])
    )
    assert expected["excess_risk"].sel(level=level) > 0
    for name in ("cost", "tolerance"):
        np.testing.assert_array_equal(actual[name], expected[name])


@pytest.mark.parametrize(
    ("settings", "action"), [({}, [300, 0, 2]), ({"nominal_action": [290, 1, 5]}, [290, 1, 5])]
)
def test_baseline_holds_the_nominal_action(settings, action):
    env, expected = Thermostat(), []
    for seed in range(4):
        env.reset(seed=seed)
        expected.append(-sum(env.step(action)[1] for _ in range(20)))
    disturbances = [{"kind": "delay", "levels": [1], "tolerance": False}]
    result = evaluate_thermostat(noise=[], disturbances=disturbances, **settings)
    for dataset in (result, result["delay"]):
        np.testing.assert_allclose(dataset["baseline_cost"][0, 0, -1], expected)


@pytest.mark.parametrize(
    ("action", "code", "value"),
    [(300, "shape-mismatch", "1 values"), ([0, 0, 2], "invalid-value", "[0.0, 0.0, 2.0]")],
)
def test_invalid_nominal_action_is_rejected_before_any_job(
    action, code, value, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with assert_error(code, "evaluation.nominal_action", value):
        plan_study(merge_config(TINY, systems=[THERMOSTAT], evaluation={"nominal_action": action}))


class Unstable(gymnasium.Env):
    """x' = growth x + u / 10, from a start of size 1."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float64)
    action_space = Box(-1, 1, (1,), np.float64)

    def __init__(self, growth):
        self.growth = growth

    def reset(self, *, seed=None, options=None):
        self.x = np.random.default_rng(seed).normal(size=1)
        return self.x, {}

    @np.errstate(over="ignore")
    def step(self, action):
        self.x = self.growth * self.x + action / 10
        return self.x, -abs(self.x.item()), False, False, {}


@pytest.mark.parametrize(
    ("growth", "steps"), [(1.01, 400), (1.02, 400), (1.1, 200), (1.5, 100), (3, 1000)]
)
def test_noise_scale_of_an_unstable_plant_is_that_of_its_operating_range(growth, steps):
    entry = {"env": Unstable, "options": {"growth": growth, "max_episode_steps": steps}}
    result = mr.evaluate(lambda y: np.clip(-y, -1, 1), entry, episodes=2)
    assert 0.5 < result["noise_scale"].item() < 4


def round_trip_config(config):
    study = resolve_study(config)
    written = yaml.safe_load(format_config(study.name, list(map(to_config_entry, study.systems))))
    assert (reloaded := resolve_study(written)) == study
    assert (
        yaml.safe_load(format_config(reloaded.name, list(map(to_config_entry, reloaded.systems))))
        == written
    )
    return written


def test_additions_to_a_written_config_get_their_own_defaults():
    config = {"systems": ["lorenz"], "treatments": [{"name": "a", "hidden": [8]}]}
    written = round_trip_config(config)
    for target in (config, written):
        target["treatments"].append({"name": "b", "algorithm": "sac"})
        target["systems"].append("Pendulum-v1")
    assert resolve_study(written) == resolve_study(config)


def test_added_system_inherits_nothing_that_another_set_for_itself():
    overrides = {"seeds": 2, "training": {"steps": 64}, "evaluation": {"noise": 5, "set_points": 0}}
    config = {"systems": [THERMOSTAT | overrides], "training": {"hidden": [8]}}
    written = round_trip_config(config)
    for target in (config, written):
        target["systems"].append("Pendulum-v1")
    assert resolve_study(written) == resolve_study(config)


def test_written_config_keeps_an_explicit_value_that_equals_the_default():
    evaluation = {"disturbances": ["sensor_noise", {"kind": "bias", "levels": 1}]}
    config = {"systems": [THERMOSTAT], "training": {"steps": 2_000_000}, "evaluation": evaluation}
    written = round_trip_config(config)
    assert (written["training"]["steps"], written["evaluation"]["noise"]) == (2_000_000, "auto")


class Lift(gymnasium.Env):
    """A mass near a height of 2 m. Its thrust reaches `max_thrust`, and a switch closes at 30 m."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)

    def __init__(self, max_thrust):
        self.action_space = Box(0, max_thrust, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.x = np.array([np.random.default_rng(seed).normal(2, 0.2), 0, 0])
        return self.x, {}

    def step(self, action):
        height, speed, _ = self.x + 0.02 * np.array([self.x[1], action[0] - 9.81, 0])
        self.x = np.array([height, speed, height > 30])
        return self.x, -((height - 2) ** 2), False, False, {}


def test_noise_scale_of_an_accelerating_plant_is_that_of_its_operating_range():
    entry = {"env": Lift, "options": {"max_thrust": 40, "max_episode_steps": 300}}
    result = mr.evaluate(lambda y: 9.81, entry, episodes=2, set_points=2)
    assert 0.2 < result["noise_scale"][0] < 0.8


def test_sensor_that_random_actions_never_excite_is_no_set_point():
    entry = {"env": Lift, "options": {"max_thrust": 15, "max_episode_steps": 300}}
    assert mr.evaluate(lambda y: 9.81, entry, episodes=2, noise=0.1)["noise_scale"].all()
    with assert_error("no-noise-scale", "sensor 2") as raised:
        mr.evaluate(lambda y: 9.81, entry, episodes=2)
    assert str(raised.value).startswith("evaluation.noise: ")
