"""Small Stable-Baselines3 models and their files, for the tests of the importers."""

import zipfile
from collections import OrderedDict

import gymnasium
import numpy as np
import torch
import yaml
from gymnasium.spaces import Box
from sb3_contrib import TQC, CrossQ
from stable_baselines3 import DDPG, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize


def save_model(model, directory):
    model.save(directory / "model.zip")
    return directory / "model.zip"


def replace_member(path, member, content):
    """Replace one member of the zip at `path`, and return `path`."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in {**members, member: content}.items():
            archive.writestr(name, data)
    return path


class RandomObservationEnv(gymnasium.Env):
    """Has the given spaces, returns random observations and never ends."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = observation_space or Box(-np.inf, np.inf, (4,))
        self.action_space = action_space or Box(np.float32([-1, 0]), np.float32([3, 0.5]))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def create_model(algorithm, env=None, name="MlpPolicy", use_sde=False, **keywords):
    """Return a small model whose weights are far from their initial values."""
    options = {"buffer_size": 10} if algorithm in (SAC, TQC, TD3, DDPG, CrossQ) else {}
    options |= {"use_sde": True} if use_sde else {}
    keywords = keywords if name == "LinearPolicy" else {"net_arch": [9, 5], **keywords}
    model = algorithm(
        name, env or RandomObservationEnv(), seed=5, policy_kwargs=keywords, **options
    )
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return model


def sample_observations(space, count=200):
    return np.random.default_rng(0).normal(0, 2, (count, *space.shape)).astype("f4")


def assert_same_actions(policy, model, observations=None, model_observations=None):
    """Compare the deterministic actions. The model receives `model_observations`, if given."""
    observations = (
        sample_observations(model.observation_space) if observations is None else observations
    )
    expected = model.predict(
        observations if model_observations is None else model_observations, deterministic=True
    )[0]
    np.testing.assert_allclose(policy.predict(observations), expected, atol=1e-5)
    assert len(np.unique(expected)) > 10


def create_normalised_model(algorithm, env=None, name="MlpPolicy", **options):
    """Return a model and its `VecNormalize`, whose statistics cover 20 steps."""
    envs = VecNormalize(
        DummyVecEnv([lambda: env or RandomObservationEnv(Box(3, 9, (4,)))]), **options
    )
    model = create_model(algorithm, envs, name)
    model._setup_learn(1)
    for _ in range(20):
        envs.step(model.action_space.sample()[None])
    return model, envs


def write_zoo_directory(directory, model, envs=None, **config):
    """Save `model` in RL Zoo's layout, including the Python tags in its YAML files."""
    (directory / "Pendulum-v1").mkdir(parents=True)
    model.save(directory / "Pendulum-v1.zip")
    model.save(directory / "best_model.zip")
    for name, values in (("config", config), ("args", {"seed": 1234567, "algo": "ppo"})):
        (directory / "Pendulum-v1" / f"{name}.yml").write_text(yaml.dump(OrderedDict(values)))
    if envs:
        envs.save(directory / "Pendulum-v1" / "vecnormalize.pkl")
    return directory
