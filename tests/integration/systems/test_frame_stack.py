"""Sensor disturbances under a frame stack, against environments disturbed before their stack."""

import threading
from functools import partial

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict
from maxent_robustness.config.entries import resolve_system_like
from maxent_robustness.controllers.factory import to_controller
from maxent_robustness.disturbances.episode_rng import EpisodeRng
from maxent_robustness.disturbances.kinds.sensor_noise import create_sensor_noise
from maxent_robustness.numerics.random_streams import Stream, create_rng
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from maxent_robustness.simulation.rollout import RUNNING
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.system import get_system
from maxent_robustness.training.learner import get_learner_class
from sb3_contrib.common.wrappers import TimeFeatureWrapper

from support.errors import assert_error

FRAME_COUNT, EPISODE_COUNT = 3, 3
SKIP_SEARCHES = {"tolerance": False, "sensor_shares": False}


class Cart(gymnasium.Env):
    observation_space = Box(-50.0, 50.0, (2,), np.float64)
    action_space = Box(-10.0, 10.0, (1,), np.float64)

    def __init__(self, step_count=12):
        self.step_count = step_count

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.step_index = self.np_random.normal(size=2), 0
        return self.state.copy(), {}

    def step(self, action):
        self.state = self.state + 0.2 * np.array([self.state[1], action[0] - self.state[1]])
        self.step_index += 1
        is_truncated = self.step_index >= self.step_count
        return self.state.copy(), -self.state @ self.state, False, is_truncated, {}


def stack_frames(env, **options):
    return wrappers.FrameStackObservation(env, FRAME_COUNT, **options)


def stack_and_flatten(env):
    return wrappers.FlattenObservation(stack_frames(env))


def split_into_keys(env):
    space = Dict({key: Box(-50.0, 50.0, (1,), np.float64) for key in ("position", "speed")})
    return wrappers.TransformObservation(env, lambda y: {"position": y[:1], "speed": y[1:]}, space)


def transform_stack(function, shape, env):
    return wrappers.TransformObservation(
        stack_frames(env), function, Box(-np.inf, np.inf, shape, float)
    )


def compute_action(observation):
    values = np.ravel(observation)
    return -np.linspace(0.1, 0.5, len(values)) @ values


def compute_reference_costs(wrap, create_sensor, step_count=12):
    """Run a plain loop in which `create_sensor(seed)` disturbs the readings before `wrap`."""
    costs = np.zeros(EPISODE_COUNT)
    for index in range(EPISODE_COUNT):
        seed = TEST_SEED_OFFSET + index
        env = wrap(wrappers.TransformObservation(Cart(step_count), create_sensor(seed), None))
        observation = env.reset(seed=seed)[0]
        for _ in range(step_count):
            action = compute_action(gymnasium.spaces.flatten(env.observation_space, observation))
            observation, reward, *_ = env.step(np.array([action]))
            costs[index] -= reward
    return costs


def create_noisy_sensor(std, seed):
    rng = create_rng(Stream.OBSERVATION_NOISE, seed)
    return lambda reading: reading + std * rng.standard_normal(2)


def evaluate_stack(wrap, step_count=12, **settings):
    settings = {"noise": [0.3], "episodes": EPISODE_COUNT, **settings}
    return mr.evaluate(compute_action, lambda: wrap(Cart(step_count)), **settings)


@pytest.mark.parametrize(
    "wrap",
    [
        stack_frames,
        stack_and_flatten,
        partial(stack_frames, padding_type="zero"),
        lambda env: stack_frames(split_into_keys(env)),
        lambda env: stack_and_flatten(split_into_keys(env)),
        lambda env: wrappers.ReshapeObservation(stack_frames(env), (2, FRAME_COUNT)),
        partial(transform_stack, lambda y: y[::-1].T, (2, FRAME_COUNT)),
        partial(transform_stack, lambda y: y[::2].clip(-9, 9), (2, 2)),
        partial(transform_stack, lambda y: y * [[3], [-2], [1]], (FRAME_COUNT, 2)),
    ],
)
def test_noise_is_added_before_the_stack(wrap):
    actual = evaluate_stack(wrap)["cost"].sel(noise=0.3).values.ravel()
    expected = compute_reference_costs(wrap, partial(create_noisy_sensor, 0.3))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_layout_of_a_random_permutation_is_detected(seed):
    order = np.random.default_rng(seed).permutation(2 * FRAME_COUNT)
    wrap = partial(transform_stack, lambda y: y.ravel()[order], order.shape)
    layout = get_system(resolve_system_like(lambda: wrap(Cart()))[1]).info.frame_stack
    np.testing.assert_array_equal(layout.lags, FRAME_COUNT - 1 - order // 2)
    np.testing.assert_array_equal(order[layout.newest][layout.sensor_indices] % 2, order % 2)


def test_history_continues_across_blocks_of_steps():
    entry = {"kind": "sensor_noise", **SKIP_SEARCHES}
    tree = evaluate_stack(stack_frames, 110, disturbances=[entry])
    expected = compute_reference_costs(stack_frames, partial(create_noisy_sensor, 0.3), 110)
    for cube in (tree, tree["sensor_noise"]):
        np.testing.assert_allclose(cube["cost"].values[0, 1], expected, rtol=1e-5)


def test_instance_that_cannot_be_copied_is_probed_in_a_fork():
    env = stack_and_flatten(Cart())
    env.unwrapped.lock = threading.Lock()
    cube = mr.evaluate(compute_action, env, noise=[0.3], episodes=EPISODE_COUNT)
    expected = compute_reference_costs(stack_frames, partial(create_noisy_sensor, 0.3))
    np.testing.assert_allclose(cube["cost"].values[0, 1], expected, rtol=1e-5)
    assert not hasattr(env.unwrapped, "state")


@pytest.mark.parametrize("weights", [[0, 2], {0: 0, 1: 2}, [0, 2] * FRAME_COUNT])
def test_weights_apply_per_sensor(weights):
    cube = evaluate_stack(stack_and_flatten, noise_weights=weights)
    expected = compute_reference_costs(
        stack_frames, partial(create_noisy_sensor, np.array([0, 0.6]))
    )
    np.testing.assert_allclose(cube["cost"].values[0, 1], expected, rtol=1e-5)


def test_weights_that_differ_between_frames_are_rejected():
    with assert_error("unequal-frame-weights", "noise_weights", ": 2 "):
        evaluate_stack(stack_frames, noise_weights=[1, 1, 1, 1, 2, 2])


def test_component_added_outside_the_stack_is_a_separate_sensor():
    def wrap(env):
        return TimeFeatureWrapper(stack_and_flatten(split_into_keys(env)))

    names = evaluate_stack(wrap)["sensor"].values.tolist()
    assert names[:3] == ["position[t-2]", "position[t-1]", "position"]
    assert names[5:] == ["speed", "2"]


def create_biased_sensor(seed):
    offset = 0.5 * EpisodeRng(range(seed, seed + 1)).normal(2)[0]
    return lambda reading: reading + offset


def create_delayed_sensor(seed):
    readings = []

    def read(reading):
        readings.append(reading)
        return readings[max(len(readings) - 3, 0)]

    return read


def create_lossy_sensor(seed):
    rng, readings = EpisodeRng(range(seed, seed + 1)), []

    def read(reading):
        is_lost = rng.uniform(2)[0] < 0.5
        readings.append(np.where(is_lost, readings[-1], reading) if readings else reading)
        return readings[-1]

    return read


@pytest.mark.parametrize("padding_type", ["reset", "zero"])
@pytest.mark.parametrize(
    ("kind", "level", "create_sensor"),
    [
        ("bias", 0.5, create_biased_sensor),
        ("delay", 2, create_delayed_sensor),
        ("dropout", 0.5, create_lossy_sensor),
    ],
)
def test_disturbance_applies_before_the_stack(kind, level, create_sensor, padding_type):
    wrap = partial(stack_frames, padding_type=padding_type)
    tree = evaluate_stack(wrap, disturbances=[{"kind": kind, "levels": [level], **SKIP_SEARCHES}])
    expected = compute_reference_costs(wrap, create_sensor)
    np.testing.assert_allclose(tree[kind]["cost"].values[0, -1], expected, rtol=1e-6)


def test_worst_case_changes_only_the_newest_reading():
    observed = []

    def record_and_act(observation):
        observed.append(observation)
        return compute_action(observation)

    entry = {"kind": "worst_case", "levels": [0.4], **SKIP_SEARCHES}
    system = lambda: stack_frames(Cart(2), padding_type="zero")  # noqa: E731
    mr.evaluate(record_and_act, system, noise=[], episodes=1, disturbances=[entry])
    first_reading = Cart().reset(seed=TEST_SEED_OFFSET)[0]
    errors = {tuple(frames[1] - first_reading) for frames in observed if frames[1].any()}
    gain = np.linspace(0.1, 0.5, 2 * FRAME_COUNT)[-2:]
    (error,) = errors - {(0, 0)}
    np.testing.assert_allclose(np.abs(error), 0.4 * gain / np.linalg.norm(gain), rtol=1e-6)


def test_wrapper_that_combines_frames_is_rejected():
    with assert_error("frame-stack-not-elementwise", "FrameStackObservation"):
        evaluate_stack(partial(transform_stack, lambda y: np.diff(y, axis=0), (2, 2)))


def test_prediction_is_skipped_with_the_reason():
    measures = mr.measure(
        compute_action, lambda: stack_frames(Cart()), episodes=2, rollout_episodes=2
    )
    assert "noise_sensitivity" not in measures and "frame stack" in measures.attrs["left_out"]


def create_learner(algorithm):
    settings = {"algorithm": algorithm, "environments": 2, "rollout_steps": 8, "hidden": [4]}
    system, environment = resolve_system_like(
        lambda: stack_frames(Cart(5)), "training", {**settings, "minibatch_size": 8}
    )
    return get_learner_class(system.training)(environment, system.training, 0, 1, 0.3)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_training_noise_stays_with_its_reading(algorithm):
    learner, blocks = create_learner(algorithm), []
    for index in range(2):
        learner.iterate(index, 0.01, 1e-3)
        rollout = learner.rollout
        next_noise = learner.stream.add_next_noise(np.zeros(rollout.inputs.shape), np.s_[:])
        blocks.append([rollout.sensor_noise.copy(), next_noise, rollout.statuses.copy()])
    noise, next_noise, statuses = map(np.concatenate, zip(*blocks, strict=True))
    noise, next_noise = (array.reshape(16, 2, FRAME_COUNT, 2) for array in (noise, next_noise))
    continues = statuses[:-1] == RUNNING
    np.testing.assert_array_equal(noise[1:, :, :-1][continues], noise[:-1, :, 1:][continues])
    np.testing.assert_allclose(next_noise[:, :, :-1], noise[:, :, 1:], rtol=1e-6)
    first_steps = np.concatenate([noise[0], noise[1:][~continues]])
    assert len(first_steps) == 8 and not np.ptp(first_steps, axis=1).any()
    assert noise[:, :, -1].std() == pytest.approx(0.3, rel=0.3)


def test_checkpoint_restores_the_noise_history():
    original, restored = create_learner("ppo"), create_learner("ppo")
    original.iterate(0, 0.01, 1e-3)
    assert restored.restore({name: np.copy(value) for name, value in original.state().items()})
    for learner in (original, restored):
        learner.iterate(1, 0.01, 1e-3)
    np.testing.assert_array_equal(restored.policy().parameters, original.policy().parameters)


def test_sensor_shares_are_listed_at_the_newest_frame():
    entry = {"kind": "sensor_noise", "tolerance": False}
    tree = evaluate_stack(stack_frames, noise=[0.5], episodes=16, disturbances=[entry])
    shares = tree["sensor_noise"]["sensor_share"].values[-1].reshape(FRAME_COUNT, 2)
    assert not shares[:-1].any()
    assert shares[-1].sum() == pytest.approx(1, abs=0.2)


def test_evaluation_noise_is_rounded_once_after_the_frames_gain():
    observed = []

    def record_observation(observation):
        observed.append(observation)
        return 0.0

    wrap = partial(transform_stack, lambda y: y * [[3], [-2], [1]], (FRAME_COUNT, 2))
    system = get_system(resolve_system_like(lambda: wrap(Cart()))[1])
    with Simulator(system, 1) as simulator:
        episodes = simulator.run_episodes(
            to_controller(record_observation),
            range(1),
            discount=1,
            disturbances=create_sensor_noise(0.3),
            recorded=1,
        )
    errors = 0.3 * create_rng(Stream.OBSERVATION_NOISE, 0).standard_normal((10, 2))
    oldest_frame_errors = np.float32(system.frame_stack.gains[:2] * errors)
    expected = episodes.trajectories[0].observations[2:, :2] + oldest_frame_errors
    np.testing.assert_array_equal(np.array(observed)[2:12, 0], expected)


def test_stack_keeps_the_adaptations_of_the_equations():
    stiff_system = mr.ode(
        rates=lambda t, x, u, p: u - 50 * x,
        cost=lambda x, u, p: x[0] ** 2,
        start=lambda rng, p: np.ones(1),
        action_low=[-1],
        action_high=[1],
        time_step=0.1,
        max_episode_steps=5,
    )
    (substeps,) = stiff_system.dynamics().adaptations
    system = get_system(resolve_system_like(lambda: stack_frames(stiff_system.make()))[1])
    assert system.info.adaptations == (substeps, "sensor noise before its frame stack")
