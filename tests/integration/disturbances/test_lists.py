"""Lists of disturbances, against formulas that are applied to the recorded signals."""

from dataclasses import replace
from typing import ClassVar

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.controllers.factory import to_controller
from maxent_robustness.controllers.linear import create_linear_policy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.simulation.closed_loop import ClosedLoop
from scipy import signal, stats

from support.errors import assert_error
from support.memory import CART, RECORDER, create_cart_controller, run_list

NOMINAL_ACTION = np.array([0.5, 1.0])
GAINS = np.array([[0, 0, 1.5, 0], [0, 0, -0.75, 0]])
POLICY = create_linear_policy(GAINS, np.zeros(2), Scaling.create_identity((4,), [-2, -1], [2, 3]))


class Scale(mr.Disturbance):
    def actuate(self, actions):
        assert self.level
        return self.level * actions


class Identity(mr.Disturbance):
    def sense(self, observations):
        return observations


def delay_actions(commands, level):
    return np.vstack([np.tile(NOMINAL_ACTION, (int(level), 1)), commands])[: len(commands)]


def lag_actions(commands, level):
    pole = np.exp(-1 / level)
    return NOMINAL_ACTION + signal.lfilter(
        [1 - pole], [1, -pole], commands - NOMINAL_ACTION, axis=0
    )


def limit_rate(commands, level):
    actions = [NOMINAL_ACTION]
    for command in commands:
        actions.append(actions[-1] + np.clip(command - actions[-1], -4 / level, 4 / level))
    return np.array(actions[1:])


@pytest.mark.parametrize(
    "system", [RECORDER, lambda: gymnasium.Wrapper(RECORDER.make())], ids=["ode", "gym"]
)
@pytest.mark.parametrize(
    ("kind", "level", "disturb"),
    [
        ("action_delay", [0, 3], delay_actions),
        ("actuator_lag", [0.5, 4], lag_actions),
        ("rate_limit", [4, 20], limit_rate),
        (Scale, [0.2, 0.9], np.multiply),
    ],
)
def test_actuator_kind_matches_its_formula_on_the_selected_actuator(system, kind, level, disturb):
    for weights in (None, [0, 1]):
        entry = {"kind": kind, "level": level, "weights": weights}
        episodes, levels = run_list(POLICY, system, [entry], 6, nominal_action=NOMINAL_ACTION)
        assert len(np.unique(levels)) > 2
        for run, (episode_level,) in zip(episodes.trajectories, levels, strict=True):
            expected = np.where(weights or 1, disturb(run.commands, episode_level), run.commands)
            np.testing.assert_allclose(run.actions, expected, atol=1e-12)
            np.testing.assert_array_equal(run.observations[1:, :2], run.actions[:-1])


def test_quantisation_rounds_to_the_nearest_multiple():
    (run,) = run_list(POLICY, RECORDER, [{"kind": "quantisation", "level": 0.25}], 1)[
        0
    ].trajectories
    np.testing.assert_allclose(run.commands, 0.25 * np.round(run.observations / 0.25) @ GAINS.T)


def test_actuator_is_selected_by_name():
    entry = {
        "kind": "actuator_noise",
        "levels": [0.05],
        "tolerance": False,
        "weights": {"right": 0},
    }
    tree = mr.evaluate(lambda y: [0, 0], RECORDER, noise=[0.1], episodes=32, disturbances=[entry])
    expected = 130 * (0.05 * 2) ** 2
    assert tree["actuator_noise"]["excess_risk"].values.ravel()[-1] == pytest.approx(
        expected, rel=0.1
    )


def test_levels_are_uniform_and_independent():
    entries = [
        {"kind": "delay", "level": [1, 3]},
        {"kind": "parameter", "option": "left_gain", "level": [-0.5, 0.25]},
        {"kind": "parameter", "option": "right_gain", "level": [-0.5, 0.25]},
    ]
    episodes, levels = run_list(POLICY, RECORDER, entries, 600)
    gains = np.array([run.observations[1, :2] / run.actions[0] for run in episodes.trajectories])
    np.testing.assert_allclose(gains, 1 + levels[:, 1:])
    assert (
        min(stats.kstest(column, stats.uniform(0.5, 0.75).cdf).pvalue for column in gains.T) > 0.01
    )
    values, counts = np.unique(levels[:, 0], return_counts=True)
    assert values.tolist() == [1, 2, 3] and stats.chisquare(counts).pvalue > 0.01
    assert abs(np.corrcoef(levels.T) - np.eye(3)).max() < 0.15


SHIPPED_ENTRIES = [
    {"kind": "sensor_noise", "level": [0, 0.01]},
    {"kind": "bias", "level": 0.01},
    {"kind": "delay", "level": [0, 1]},
    {"kind": "dropout", "level": 0.1},
    {"kind": "quantisation", "level": 1e-9},
    {"kind": "actuator_noise", "level": 0.01},
    {"kind": "action_delay", "level": [0, 1]},
    {"kind": "actuator_lag", "level": 0.3},
    {"kind": "rate_limit", "level": 2},
    {"kind": "parameter", "option": "mass", "level": [-0.2, 0.2]},
]


def test_shipped_kinds_and_memory_stay_in_the_compiled_loop(monkeypatch):
    policy = create_cart_controller()
    expected = run_list(policy, CART, [*SHIPPED_ENTRIES, {"kind": Identity, "level": 1}])[0].cost
    monkeypatch.setattr(ClosedLoop, "act", None)
    np.testing.assert_array_equal(run_list(policy, CART, SHIPPED_ENTRIES)[0].cost, expected)
    mr.train(CART, history=3, disturbances=SHIPPED_ENTRIES, steps=2048, hidden=[4])


def test_episodes_do_not_depend_on_their_batch():
    costs = [
        run_list(create_cart_controller(), CART, SHIPPED_ENTRIES, count)[0].cost
        for count in (3, 300)
    ]
    np.testing.assert_array_equal(costs[0], costs[1][:3])


@pytest.mark.parametrize(
    ("env", "option", "nominal", "thread_count"),
    [("lorenz", "rho", 28, 1), ("ks", "gain", 10, 1), ("Pendulum-v1", "g", 10, 2)],
)
def test_sampled_parameter_equals_that_option(env, option, nominal, thread_count):
    action = {"lorenz": [0.1] * 3, "ks": np.linspace(-0.1, 0.1, 8), "Pendulum-v1": [0.5]}[env]
    controller, options = to_controller(lambda y: action), {"max_episode_steps": 20}
    entry = {"kind": "parameter", "option": option, "level": [-0.3, 0.3]}
    episodes, levels = run_list(
        controller, {"env": env, "options": options}, [entry], 3, thread_count
    )
    for index, (level,) in enumerate(levels):
        system = {"env": env, "options": options | {option: nominal * (1 + level)}}
        assert episodes.cost[index] == pytest.approx(
            run_list(controller, system, [], 3)[0].cost[index]
        )


def test_range_gets_the_substeps_of_its_stiffest_plant():
    system = mr.ode(
        rates=lambda t, x, u, p: [(u[0] - x[0]) / p[0]],
        cost=lambda x, u, p: x[0] ** 2,
        start=lambda random, p: [random.uniform(1, 2)],
        action_low=[-1],
        action_high=[1],
        parameters={"time_constant": 5.0},
        time_step=1,
        max_episode_steps=5,
    )
    entry = {"kind": "parameter", "option": "time_constant", "level": [-0.95, -0.9]}
    episodes, levels = run_list(to_controller(lambda y: [0]), system, [entry])
    for run, (level,) in zip(episodes.trajectories, levels, strict=True):
        expected = run.observations[0] * np.exp(-1 / (5 * (1 + level)))
        np.testing.assert_allclose(run.observations[1], expected, atol=0.01)


class Weights(gymnasium.Env):
    """Each step costs the sum of its numbers."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    shared: ClassVar = {"mass": 1.0}
    lengths = np.array([10.0, 100.0])

    def __init__(self, physics=None):
        self.physics, self.wind = physics or {"masses": [0.0]}, 1.0

    def reset(self, *, seed=None, options=None):
        self.wind = 1.0
        return np.zeros(1, "f4"), {}

    def step(self, action):
        return np.zeros(1, "f4"), -sum(self.physics["masses"]) - self.lengths.sum(), False, True, {}


WEIGHTS = {"env": Weights, "options": {"physics": {"masses": [1, 2]}}}


@pytest.mark.parametrize("level", [0.5, [0.1, 0.5]])
@pytest.mark.parametrize(
    ("option", "value"),
    [("physics.masses", 3), ("physics.masses[1]", 2), ("lengths", 110), ("lengths[0]", 10)],
)
def test_parameter_reaches_nested_options_and_attributes(option, value, level):
    entry = {"kind": "parameter", "option": option, "level": level}
    episodes, levels = run_list(to_controller(lambda y: [0]), WEIGHTS, [entry], 20)
    np.testing.assert_allclose(episodes.cost, 113 + value * levels[:, 0])
    assert Weights.lengths.tolist() == [10, 100]


@pytest.mark.parametrize(
    "option", ["wind", "shared.mass", "lengths[2]", "physics.mass", "__class__.lengths"]
)
def test_attribute_whose_change_would_not_hold_is_rejected(option):
    entry = {"kind": "parameter", "option": option, "level": 0.5}
    with assert_error("invalid-disturbance-option", "evaluation.scenario[0].option", option):
        mr.evaluate(lambda y: [0], WEIGHTS, noise=[0.1], scenario=[entry])


@pytest.mark.parametrize(
    ("option", "old", "new"),
    [("model.opt.gravity", "-9.81", "-14.715"), ("gravity", "-9.81", "-14.715")],
)
def test_mujoco_attribute_equals_an_edited_model_file(option, old, new, tmp_path):
    source = gymnasium.make("InvertedPendulum-v5").unwrapped.fullpath
    (path := tmp_path / "model.xml").write_text(type(path)(source).read_text().replace(old, new))
    controller, entry = (
        to_controller(lambda y: [0.1]),
        {"kind": "parameter", "option": option, "level": 0.5},
    )
    actual, expected, nominal = (
        run_list(controller, {"env": "InvertedPendulum-v5", "options": options}, entries, 1)[0]
        .trajectories[0]
        .observations[:5]
        for options, entries in (({}, [entry]), ({"xml_file": str(path)}, []), ({}, []))
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-9)
    assert not np.allclose(actual, nominal, rtol=1e-3)


def test_range_of_a_compiled_constant_is_rejected():
    def create_system(gain=1.0):
        return replace(
            RECORDER, equations=RECORDER.equations._replace(cost=lambda x, u, p: gain * x[0] ** 2)
        )

    entry = {"kind": "parameter", "option": "gain", "level": [0, 0.5]}
    with assert_error("invalid-plant", "training.disturbances", "`parameters`"):
        mr.train(create_system, disturbances=[entry])


@pytest.mark.parametrize(
    ("entry", "code", "key"),
    [
        ({"kind": "action_delay", "level": [2, 1]}, "invalid-value", "level"),
        ({"kind": "action_delay", "level": [1, 2, 3]}, "invalid-value", "level"),
        ({"kind": "action_delay", "level": [0.5, 2]}, "invalid-level", "level"),
        ({"kind": "action_delay", "level": [2, 4], "weights": [0.5, 1]}, "invalid-level", "level"),
        ({"kind": "dropout", "level": [0, 1.5]}, "invalid-level", "level"),
        ({"kind": "sensor_noise", "level": -1}, "invalid-level", "level"),
        ({"kind": "parameter", "option": "left_gain", "level": [-2, 0]}, "invalid-level", "level"),
        (
            {"kind": "parameter", "option": "gain", "level": [0, 1]},
            "invalid-disturbance-option",
            "option",
        ),
        ({"kind": "rate_limit", "level": 1, "weights": [1]}, "shape-mismatch", "weights"),
        ({"kind": "rate_limit", "level": 1, "weights": {"up": 1}}, "unknown-sensor", "weights"),
        ({"kind": Scale, "level": 1, "weights": [1, 0.5]}, "invalid-value", "weights"),
        ({"kind": "quantization", "level": 1}, "unknown-disturbance", "kind"),
    ],
)
def test_invalid_entry_is_rejected_by_name(entry, code, key):
    entries = [{"kind": "bias", "level": 0.1}, entry]
    with assert_error(code, f"training.disturbances[1].{key}"):
        mr.train(RECORDER, disturbances=entries)
    with assert_error(code, f"evaluation.scenario[1].{key}"):
        mr.evaluate(POLICY, RECORDER, scenario=entries)
