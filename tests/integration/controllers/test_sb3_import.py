"""Import of every supported Stable-Baselines3 algorithm, and evaluation of the imported agents."""

import sys

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
import torch
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from maxent_robustness.study.audit import _create_treatments
from sb3_contrib import ARS, TQC, TRPO, CrossQ, RecurrentPPO
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import A2C, DDPG, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from support.errors import assert_error
from support.helpers import run_process
from support.sb3_models import (
    assert_same_actions,
    create_model,
    create_normalised_model,
    replace_member,
    sample_observations,
    save_model,
    write_zoo_directory,
)

ACTIVATIONS = nn.LeakyReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus, nn.Sigmoid


@pytest.mark.parametrize(
    ("algorithm", "keywords"),
    [
        *((algorithm, {}) for algorithm in (PPO, A2C, TRPO, ARS, SAC, TQC, TD3, DDPG)),
        *((algorithm, {"use_sde": True}) for algorithm in (PPO, SAC, TQC)),
        *((PPO, {"activation_fn": activation}) for activation in ACTIVATIONS),
        (PPO, {"net_arch": {"pi": [33, 5, 100], "vf": [7]}, "activation_fn": nn.ReLU}),
        (PPO, {"use_sde": True, "squash_output": True, "full_std": False}),
        (A2C, {"net_arch": [6] * 7}),
        (A2C, {"net_arch": []}),
        (ARS, {"name": "LinearPolicy"}),
        (ARS, {"name": "LinearPolicy", "with_bias": True, "squash_output": True}),
        (ARS, {"squash_output": False}),
        (SAC, {"net_arch": []}),
        (SAC, {"use_sde": True, "clip_mean": 0.0, "activation_fn": nn.Tanh}),
        (TD3, {"net_arch": {"pi": [7], "qf": [3]}}),
    ],
)
def test_actions_match_predict(algorithm, keywords, tmp_path):
    model = create_model(algorithm, **keywords)
    policy = mr.load_policy(save_model(model, tmp_path))
    assert_same_actions(policy, model)
    policy.save(tmp_path / "policy.nc")
    assert_same_actions(mr.load_policy(tmp_path / "policy.nc"), model)
    observations, space = sample_observations(model.observation_space), model.action_space
    unclipped = policy.to_torch()(torch.tensor(observations)).detach().numpy()
    np.testing.assert_allclose(
        unclipped.clip(space.low, space.high), policy.predict(observations), atol=1e-5
    )


@pytest.mark.parametrize(
    ("algorithm", "keywords"),
    [
        (PPO, {}),
        (SAC, {}),
        (SAC, {"use_sde": True}),
        (PPO, {"use_sde": True, "use_expln": True, "full_std": False}),
    ],
)
def test_fisher_trace_is_the_expected_squared_score(algorithm, keywords, tmp_path):
    """The reference is Gauss-Hermite quadrature over the model's distribution, which is exact."""
    model = create_model(algorithm, activation_fn=nn.Tanh, **keywords)
    policy, network = mr.load_policy(save_model(model, tmp_path)), model.policy.double()
    if algorithm is SAC:
        parts, network = (network.actor.latent_pi, network.actor.mu), network.actor
    else:
        parts = network.mlp_extractor.policy_net, network.action_net
    parameters = [parameter for part in parts for parameter in part.parameters()]
    network.action_dist.learn_features = True  # otherwise gSDE detaches its std
    nodes, weights = np.polynomial.hermite_e.hermegauss(3)
    observations, expected = sample_observations(model.observation_space, 3) / 4, np.zeros(3)
    for row, first, second in np.ndindex(3, 3, 3):
        hidden = parts[0](torch.tensor(observations[[row]]).double())
        log_std = network.log_std(hidden) if callable(network.log_std) else network.log_std
        arguments = [parts[1](hidden), log_std] + ([hidden] if model.use_sde else [])
        normal = network.action_dist.proba_distribution(*arguments).distribution
        action = (normal.mean + normal.stddev * torch.tensor(nodes[[first, second]])).detach()
        score = torch.autograd.grad(normal.log_prob(action).sum(), parameters)
        quadrature_weight = weights[first] * weights[second] / weights.sum() ** 2
        expected[row] += quadrature_weight * sum(part.square().sum().item() for part in score)
    np.testing.assert_allclose(mr.fisher_trace(policy, observations), expected, rtol=1e-4)


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_model_loaded_without_statistics_is_rejected(algorithm, tmp_path):
    model = algorithm.load(save_model(create_normalised_model(algorithm)[0], tmp_path))
    with assert_error("normalisation-required", "VecNormalize"):
        mr.evaluate(model, "Pendulum-v1")


def test_audit_assigns_statistics_to_zip_that_needs_them(tmp_path):
    model, envs = create_normalised_model(PPO)
    model.save(normalised_path := tmp_path / "normalised.zip")
    model.save(duplicate_path := tmp_path / "duplicate.zip")
    other_paths = (
        save_model(create_model(SAC), tmp_path),
        write_zoo_directory(tmp_path / "zoo", model, envs, normalize=True),
    )
    entries = _create_treatments([*map(str, (*other_paths, normalised_path))], "stats.pkl")
    assert [entry["normalisation"] for entry in entries] == [None, None, "stats.pkl"]
    with pytest.raises(mr.UserError, match=r"--normalisation.*normalised\.zip.*duplicate\.zip"):
        _create_treatments([str(normalised_path), str(duplicate_path)], "stats.pkl")


def test_zoo_directory_provides_seed_statistics_and_time_feature(tmp_path):
    time_feature_env = TimeFeatureWrapper(gymnasium.make("Pendulum-v1"))
    model, envs = create_normalised_model(PPO, time_feature_env)
    wrapper = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
    directory = write_zoo_directory(
        tmp_path / "a", model, envs, normalize=True, env_wrapper=wrapper
    )
    policy = mr.load_policy(directory)
    assert policy.seed == mr.load_policy(directory / "best_model.zip").seed == 1234567
    dataset = mr.evaluate(policy, "Pendulum-v1", episodes=2, noise=[])
    assert dataset["noise_scale"].size == 3
    observation, total = time_feature_env.reset(seed=TEST_SEED_OFFSET + 1)[0], 0
    for _ in range(200):
        action = model.predict(envs.normalize_obs(observation), deterministic=True)[0]
        observation, reward, *_ = time_feature_env.step(action)
        total += reward
    assert dataset["cost"][0, 0, 1] == pytest.approx(-total, rel=1e-3)
    assert mr.measure(policy, "Pendulum-v1", episodes=2, perturbations=2)["input_jacobian_norm"] > 0


def test_import_works_without_stable_baselines3(tmp_path):
    save_model(PPO("MlpPolicy", "Pendulum-v1"), tmp_path)
    script = (
        "import sys; sys.modules['stable_baselines3'] = None; import maxent_robustness as mr; "
        "print(mr.load_policy('model.zip').sizes)"
    )
    assert "[3, 64, 64, 1]" in run_process(tmp_path, sys.executable, "-c", script)


KS_ID = "maxent_robustness/KuramotoSivashinsky-v0"


class ImageEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (1, 36, 36), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1)


@pytest.mark.parametrize(
    ("create", "code", "value"),
    [
        (lambda: PPO("CnnPolicy", ImageEnv(), n_steps=64), "unsupported-policy-class", "CNN"),
        (
            lambda: create_model(RecurrentPPO, name="MlpLstmPolicy"),
            "unsupported-policy-class",
            "RECURRENT",
        ),
        (lambda: create_model(CrossQ), "unsupported-policy-class", "CROSSQ"),
        (lambda: PPO("MlpPolicy", "CartPole-v1"), "unsupported-space", "Discrete"),
        (
            lambda: create_model(PPO, activation_fn=nn.Hardswish),
            "unsupported-activation",
            "Hardswish",
        ),
        (lambda: create_normalised_model(SAC)[0], "normalisation-required", "VecNormalize"),
        (
            lambda: A2C("MlpPolicy", VecNormalize(make_vec_env(KS_ID))).learn(5),
            "normalisation-required",
            "VecNormalize",
        ),
    ],
)
def test_unsupported_model_is_rejected(create, code, value, tmp_path):
    with assert_error(code, "model.zip", value):
        mr.load_policy(save_model(create(), tmp_path))


def test_corrupt_or_mismatched_zip_is_rejected(tmp_path):
    path = save_model(PPO("MlpPolicy", "Pendulum-v1"), tmp_path)
    with pytest.raises(mr.UserError, match=r"\(1,\).*\(3,\)"):
        mr.evaluate(mr.load_policy(path), "lorenz")
    with assert_error("unreadable-metadata", "model.zip"):
        mr.load_policy(replace_member(path, "data", b"{}"))
    path.write_bytes(path.read_bytes()[:300])
    with assert_error("corrupt-file", "model.zip"):
        mr.load_policy(path)
