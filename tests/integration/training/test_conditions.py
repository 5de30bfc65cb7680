"""Training with memory, under disturbances, and with a penalty on changes of the action."""

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.config.entries import resolve_system_like
from maxent_robustness.config.schema import SensorConfig
from maxent_robustness.simulation.rollout import RUNNING
from maxent_robustness.systems.system import get_system
from maxent_robustness.training.conditions import resolve_conditions
from maxent_robustness.training.learner import get_learner_class

from support.errors import assert_error
from support.memory import CART, RECORDER, create_cart_controller, run_list
from support.training import assert_resumes_exactly

SHORT_RUN = {
    "steps": 640,
    "environments": 4,
    "rollout_steps": 25,
    "minibatch_size": 32,
    "hidden": [8],
    "validation_episodes": 2,
}
ALGORITHMS = {"ppo": {}, "sac": {"algorithm": "sac", "warm_up_steps": 100, "updates_per_step": 0.1}}


class Drift(mr.Disturbance):
    def start(self):
        self.offsets = 0

    def sense(self, observations):
        self.offsets += self.level * self.random.normal(len(self.scale))
        return observations + self.offsets


FAULTS = [
    {"kind": "sensor_noise", "level": 0.01},
    {"kind": "dropout", "level": [0, 0.3]},
    {"kind": "action_delay", "level": [1, 2]},
    {"kind": "actuator_noise", "level": 0.05},
    {"kind": "parameter", "option": "mass", "level": [-0.2, 0.2]},
]


def get_arguments(system, **settings):
    config, environment = resolve_system_like(
        system, "training", settings, treatments=[{"name": "a"}]
    )
    return (
        environment,
        config.training,
        0,
        SensorConfig.from_training(config.training, config.evaluation),
    )


def create_learner(system, **settings):
    environment, training, seed, sensing = get_arguments(system, **SHORT_RUN | settings)
    conditions = resolve_conditions(get_system(environment), training, sensing, 1)
    return get_learner_class(training)(environment, training, seed, conditions=conditions)


def stack_frames():
    return gymnasium.wrappers.FrameStackObservation(CART.make(), 2)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("system", "entries"),
    [
        (CART, FAULTS),
        (
            CART,
            [
                {"kind": Drift, "level": [0, 0.01]},
                {"kind": "worst_case", "level": 0.01},
                {"kind": "delay", "level": 1},
            ],
        ),
        (
            {"env": "Pendulum-v1", "options": {"max_episode_steps": 40}},
            [*FAULTS[:4], {"kind": "parameter", "option": "m", "level": [0, 1]}],
        ),
        (stack_frames, FAULTS[:4]),
    ],
    ids=["compiled", "python", "gym", "stack"],
)
def test_interrupted_run_resumes_to_the_same_bits(system, entries, algorithm, tmp_path, caplog):
    settings = SHORT_RUN | ALGORITHMS[algorithm] | {"history": 4, "action_change_penalty": 0.1}
    arguments = get_arguments(system, disturbances=entries, **settings)
    assert_resumes_exactly(arguments, tmp_path / "checkpoint.npz", caplog, "Resuming")


@pytest.mark.parametrize("history", [1, 3])
def test_observation_noise_is_the_short_form(history):
    fingerprints = [
        mr.train(CART, history=history, **SHORT_RUN, **settings).fingerprint
        for settings in (
            {"observation_noise": 0.1},
            {"disturbances": [{"kind": "sensor_noise", "level": 0.1}]},
            {},
        )
    ]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_critic_gets_the_state_the_levels_and_the_previous_command():
    entries = [
        {"kind": "sensor_noise", "level": 0.1},
        {"kind": "parameter", "option": "left_gain", "level": [0, 1]},
    ]
    system = {"env": RECORDER, "options": {"max_episode_steps": 7}}
    learner = create_learner(system, history=2, disturbances=entries, runaway_factor=None)
    for index in range(2):
        learner.iterate(index, 0.0, 1e-3)
    rollout, inputs = learner.rollout, learner.critic_inputs
    has_ended = rollout.statuses != RUNNING
    next_inputs = np.where(has_ended[..., None], learner.stream.final_inputs, inputs[1:])
    features, states, levels, commands = np.split(
        next_inputs, learner.sizes[0] + np.array([0, 4, 5]), axis=2
    )
    assert has_ended.sum() >= 12
    np.testing.assert_array_equal(commands, rollout.commands)
    np.testing.assert_allclose(states[..., 0], (1 + levels[..., 0]) * commands[..., 0])
    # A history of 2 is invertible, so it gives the new reading and the previous one.
    readings = np.linalg.solve(
        learner.memory.observation_filters, features[..., :8].reshape(25, 4, 2, 4)
    )
    np.testing.assert_allclose(readings[:, :, 1], rollout.readings[:-1], atol=1e-9)
    assert (readings[:, :, 0] - states)[..., :3].std() == pytest.approx(0.1, rel=0.15)


def test_penalty_is_the_squared_change_within_an_episode():
    system = {"env": RECORDER, "options": {"max_episode_steps": 10}}
    plain, penalised = (
        create_learner(system, action_change_penalty=weight, runaway_factor=None)
        for weight in (0, 3)
    )
    commands, penalties = [], []
    for index in range(2):
        for learner in (plain, penalised):
            learner.agent.parameters[:] = 0
            learner.collect_rollout(index, np.random.default_rng(index).normal(size=(25, 4, 2)))
        commands += [*plain.rollout.commands.copy()]
        penalties += [*plain.rollout.rewards - penalised.rollout.rewards]
    expected = 3 * ((np.diff(commands, axis=0, prepend=0) / 2) ** 2).sum(axis=2)
    expected[::10] = 0
    np.testing.assert_allclose(penalties, expected, atol=1e-9)


@pytest.mark.parametrize(
    "settings",
    [{"steps": 150_000}, {"algorithm": "sac", "steps": 16_000, "hidden": [32, 32]}],
    ids=ALGORITHMS,
)
def test_memory_learns_to_damp_a_plant_with_a_position_sensor(settings):
    entries = [FAULTS[0], {"kind": "action_delay", "level": [0, 1]}, FAULTS[-1]]
    policy = mr.train(CART, history=4, disturbances=entries, **settings)
    cost, reference = (
        run_list(controller, CART, entries, 200)[0].cost.mean()
        for controller in (policy, create_cart_controller())
    )
    assert cost < 1.5 * reference  # it is over 3 times as high without memory


def test_penalty_gives_smoother_actions():
    entries = [{"kind": "sensor_noise", "level": 0.05}]
    rough, smooth = (
        mr.evaluate(
            mr.train(
                CART, history=4, disturbances=entries, steps=100_000, action_change_penalty=weight
            ),
            CART,
            scenario=entries,
        )["scenario"]["action_change"]
        for weight in (0, 20)
    )
    assert smooth < 0.6 * rough


@pytest.mark.parametrize(
    "key", ["history", "disturbances", "action_change_penalty", "asymmetric_critic"]
)
def test_other_learners_reject_the_setting(key):
    value = {
        "history": 2,
        "disturbances": FAULTS,
        "action_change_penalty": 1,
        "asymmetric_critic": True,
    }[key]
    with assert_error("unsupported-setting", f"training.{key}"):
        mr.train(CART, learner="sb3", **{key: value})
