"""Dict observations are matched by key, and a time feature is where sb3-contrib puts it."""

from dataclasses import replace
from functools import partial
from itertools import permutations

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import FlattenObservation, TimeLimit
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import PPO, SAC

from support.errors import assert_error
from support.sb3_models import (
    create_model,
    create_normalised_model,
    save_model,
    write_zoo_directory,
)

SIZES = {"goal": 2, "observation": 1, "speed": 1}
KEY_ORDERS = list(permutations(SIZES))
TIME_FEATURE = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
MEASURES = {"episodes": 2, "rollout_episodes": 2, "perturbations": 2}


class Cart(gymnasium.Env):
    action_space = Box(-3.0, 3.0, (1,))

    def __init__(self, keys=KEY_ORDERS[0]):
        self.observation_space = Dict([(key, Box(-np.inf, np.inf, (SIZES[key],))) for key in keys])

    def observe(self):
        values = {"goal": self.goal, "observation": [self.position], "speed": [self.speed]}
        return {key: np.float32(values[key]) for key in self.observation_space}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.speed, *self.goal = self.np_random.normal(size=4)
        self.step_index = 0
        return self.observe(), {}

    def step(self, action):
        self.speed += 0.1 * float(action[0])
        self.position += 0.1 * self.speed
        self.step_index += 1
        return self.observe(), -(self.position**2), False, self.step_index >= 15, {}


def compute_reference_cost(model, env, normalise=lambda observation: observation):
    observation, cost, is_truncated = env.reset(seed=TEST_SEED_OFFSET)[0], 0, False
    while not is_truncated:
        action = model.predict(normalise(observation), deterministic=True)[0]
        observation, reward, _, is_truncated, _ = env.step(action)
        cost -= reward
    return pytest.approx(cost, rel=1e-5)


def evaluate_cost(controller, system):
    return mr.evaluate(controller, system, noise=[0.1], episodes=1)["cost"].values[0, 0, 0]


@pytest.mark.parametrize("keys", KEY_ORDERS)
def test_zip_and_live_model_match_by_key(keys, tmp_path):
    model, envs = create_normalised_model(PPO, Cart(KEY_ORDERS[3]), "MultiInputPolicy")
    envs.save(statistics := tmp_path / "statistics.pkl")
    mr.load_policy(save_model(model, tmp_path), normalisation=statistics).save(
        tmp_path / "policy.nc"
    )
    expected = compute_reference_cost(model, Cart(keys), envs.normalize_obs)
    policy = mr.load_policy(tmp_path / "policy.nc")
    assert evaluate_cost(policy, Cart(keys)) == expected
    assert evaluate_cost(policy, lambda: FlattenObservation(Cart(keys))) == expected
    assert evaluate_cost(model, Cart(keys)) == expected


class BiasedPPO(PPO):
    def predict(self, observation, **keywords):
        return 0.5 + super().predict(observation, **keywords)[0], None


def test_model_with_custom_predict_matches_by_key():
    model, env = create_model(BiasedPPO, Cart(), "MultiInputPolicy"), Cart(KEY_ORDERS[3])
    assert evaluate_cost(model, env) == compute_reference_cost(model, Cart())


def test_std_head_of_linear_policy_is_reordered():
    model = create_model(SAC, Cart(), "MultiInputPolicy", net_arch=[])
    expected, actual = (mr.measure(model, Cart(keys), **MEASURES) for keys in KEY_ORDERS[:4:3])
    np.testing.assert_allclose(actual["fisher_trace"], expected["fisher_trace"], rtol=1e-4)


def test_trained_policy_keeps_its_keys(tmp_path):
    mr.train(Cart, steps=1, hidden=[4], validation_episodes=1).save(tmp_path / "policy.nc")
    policy, env = mr.load_policy(tmp_path / "policy.nc"), Cart(KEY_ORDERS[3])
    assert policy.input_names == ("goal[0]", "goal[1]", "observation", "speed")
    expected, actual = (mr.measure(policy, system, **MEASURES) for system in (Cart, env))
    for name in ("distance_from_initial", "input_jacobian_norm", "fisher_trace_along_training"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4)
    assert evaluate_cost(policy, env) == pytest.approx(evaluate_cost(policy, Cart), rel=1e-6)


def test_torch_module_keeps_the_keys_of_its_system():
    torch.manual_seed(0)
    policy, env = mr.Policy.from_torch(torch.nn.Linear(4, 1), Cart), Cart(KEY_ORDERS[3])
    expected = pytest.approx(evaluate_cost(policy, Cart), rel=1e-6)
    assert evaluate_cost(policy, env) == expected
    assert evaluate_cost(replace(policy, input_names=()), env) != expected


def test_mismatched_keys_are_rejected():
    model = create_model(PPO, Cart(("goal", "speed")), "MultiInputPolicy")
    with pytest.raises(mr.UserError, match=r"controller.*speed.*environment.*observation"):
        evaluate_cost(model, Cart(("goal", "observation")))


@pytest.fixture
def registered_id():
    gymnasium.register("DictCart-v0", Cart, max_episode_steps=12, disable_env_checker=True)
    yield "DictCart-v0"
    del gymnasium.registry["DictCart-v0"]


def test_time_feature_matches_sb3_contrib(registered_id, tmp_path):
    model, envs = create_normalised_model(PPO, TimeFeatureWrapper(Cart()), "MultiInputPolicy")
    write_zoo_directory(tmp_path, model, envs, normalize=True, env_wrapper=TIME_FEATURE)
    policy, create_registered_env = mr.load_policy(tmp_path), partial(gymnasium.make, registered_id)
    for create_env in (
        Cart,
        partial(Cart, KEY_ORDERS[3]),
        lambda: TimeLimit(Cart(), 10),
        create_registered_env,
    ):
        expected = compute_reference_cost(
            model, TimeFeatureWrapper(create_env()), envs.normalize_obs
        )
        assert evaluate_cost(policy, create_env) == expected
    assert evaluate_cost(policy, registered_id) == expected


@pytest.mark.parametrize(
    ("create_env", "name"),
    [(Cart, "MultiInputPolicy"), (partial(gymnasium.make, "Pendulum-v1"), "MlpPolicy")],
)
def test_environment_that_has_the_time_feature_is_rejected(create_env, name, tmp_path):
    write_zoo_directory(
        tmp_path,
        create_model(PPO, TimeFeatureWrapper(create_env()), name),
        env_wrapper=TIME_FEATURE,
    )
    with pytest.raises(mr.UserError, match="TimeFeatureWrapper"):
        evaluate_cost(mr.load_policy(tmp_path), lambda: TimeFeatureWrapper(create_env()))


def test_time_feature_before_flattening_is_rejected(tmp_path):
    wrapper_names = [TIME_FEATURE, "gymnasium.wrappers.FlattenObservation"]
    with assert_error("time-feature-index-unknown", "FlattenObservation"):
        mr.load_policy(write_zoo_directory(tmp_path, create_model(PPO), env_wrapper=wrapper_names))
