"""Reading Stable-Baselines3 zips, their statistics and RL Zoo directories."""

import base64
import io
import json
import os
import pickle
import zipfile

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from stable_baselines3 import A2C, PPO, SAC

from support.errors import assert_error
from support.sb3_models import (
    RandomObservationEnv,
    assert_same_actions,
    create_model,
    create_normalised_model,
    replace_member,
    sample_observations,
    save_model,
    write_zoo_directory,
)


def test_alpha_and_seed_are_read_from_zip(tmp_path):
    policy = mr.load_policy(
        save_model(PPO("MlpPolicy", RandomObservationEnv(), ent_coef=0.02, seed=5), tmp_path)
    )
    assert (policy.alpha, policy.seed) == (0.02, 5)
    policy = mr.load_policy(
        save_model(SAC("MlpPolicy", RandomObservationEnv(), buffer_size=1), tmp_path)
    )
    assert (policy.alpha, policy.seed) == (None, None)


def test_shared_net_layers_of_early_versions_are_imported(tmp_path):
    model = create_model(PPO)
    weights = model.policy.state_dict()
    for old, new in (("policy_net.0", "shared_net.0"), ("policy_net.2", "policy_net.0")):
        for part in ("weight", "bias"):
            weights[f"mlp_extractor.{new}.{part}"] = weights.pop(f"mlp_extractor.{old}.{part}")
    torch.save(weights, content := io.BytesIO())
    path = replace_member(save_model(model, tmp_path), "policy.pth", content.getvalue())
    assert_same_actions(mr.load_policy(path), model)


def test_weights_from_before_torch_1_6_are_imported(tmp_path):
    model = create_model(SAC)
    weights = model.policy.state_dict()
    weights["actor.mu.weight"] = weights["actor.mu.weight"].T.contiguous().T.double()
    weights["actor.mu.bias"] = torch.cat([torch.ones(3), weights["actor.mu.bias"]])[3:]
    torch.save(weights, content := io.BytesIO(), _use_new_zipfile_serialization=False)
    path = replace_member(save_model(model, tmp_path), "policy.pth", content.getvalue())
    assert_same_actions(mr.load_policy(path), model)
    with assert_error("unreadable-weights", "policy.pth"):
        mr.load_policy(replace_member(path, "policy.pth", content.getvalue()[:-4]))


def test_action_bounds_do_not_depend_on_print_options(tmp_path):
    actions = Box(np.float32([-4e-10, -1 / 3, -4e-4]), np.float32([4e-10, 12345.678, 4e-4]))
    with np.printoptions(suppress=True, precision=2, threshold=1, edgeitems=1):
        policy = mr.load_policy(
            save_model(create_model(SAC, RandomObservationEnv(action_space=actions)), tmp_path)
        )
    assert np.array_equal(policy.scaling.action_low, actions.low)
    assert np.array_equal(policy.scaling.action_high, actions.high)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_statistics_are_read_from_pickle(protocol, tmp_path):
    model, envs = create_normalised_model(PPO, clip_obs=2.5, epsilon=0.01)
    (tmp_path / "stats.pkl").write_bytes(pickle.dumps(envs, protocol))
    policy = mr.load_policy(save_model(model, tmp_path), normalisation=tmp_path / "stats.pkl")
    observations = 6 + 2 * sample_observations(model.observation_space)
    assert_same_actions(policy, model, observations, envs.normalize_obs(observations))


def test_statistics_are_read_from_json(tmp_path):
    model, envs = create_normalised_model(A2C)
    moments = {"mean": envs.obs_rms.mean.tolist(), "var": envs.obs_rms.var.tolist()}
    (tmp_path / "stats.json").write_text(json.dumps({**moments, "epsilon": 1e-8, "clip_obs": 10}))
    policy = mr.load_policy(save_model(model, tmp_path), normalisation=tmp_path / "stats.json")
    observations = 6 + 2 * sample_observations(model.observation_space)
    assert_same_actions(policy, model, observations, envs.normalize_obs(observations))


def test_dict_observation_is_flattened_in_gymnasium_order(tmp_path):
    space = Dict(speed=Box(3, 9, (2,)), angle=Box(-1, 1, (3,)))
    model, envs = create_normalised_model(PPO, RandomObservationEnv(space), "MultiInputPolicy")
    envs.save(tmp_path / "vec_normalize.pkl")
    policy = mr.load_policy(save_model(model, tmp_path).parent)
    samples = [space.sample() for _ in range(50)]
    normalised_samples = envs.normalize_obs(
        {key: np.array([sample[key] for sample in samples]) for key in space}
    )
    flat_samples = np.array([gymnasium.spaces.flatten(space, sample) for sample in samples])
    assert_same_actions(policy, model, flat_samples, normalised_samples)


def test_zip_that_may_need_statistics_is_rejected(tmp_path):
    model, envs = create_normalised_model(SAC, RandomObservationEnv())
    envs.save(tmp_path / "stats.pkl")
    with assert_error("normalisation-required", "model.zip", "may have been", "VecNormalize"):
        mr.load_policy(save_model(model, tmp_path))
    assert mr.load_policy(tmp_path).scaling.observation_clip == 10


@pytest.mark.parametrize(
    ("config", "code", "value"),
    [
        ({"frame_stack": 4}, "unsupported-frame-stack", "frame_stack: 4"),
        (
            {"env_wrapper": [{"rl_zoo3.wrappers.HistoryWrapper": {"horizon": 2}}]},
            "unsupported-wrapper",
            "HistoryWrapper",
        ),
        ({"normalize": True}, "file-not-found", "vecnormalize.pkl"),
    ],
)
def test_unsupported_zoo_directory_is_rejected(config, code, value, tmp_path):
    with assert_error(code, value):
        mr.load_policy(write_zoo_directory(tmp_path, create_model(PPO), **config))


def test_pickled_code_is_not_executed(tmp_path):
    class DirectoryCreatingPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "trace"),)

    path = save_model(PPO("MlpPolicy", "Pendulum-v1"), tmp_path)
    (tmp_path / "statistics.pkl").write_bytes(pickle.dumps(DirectoryCreatingPayload()))
    with assert_error("invalid-statistics-file", "statistics.pkl", "VecNormalize"):
        mr.load_policy(path, normalisation=tmp_path / "statistics.pkl")
    # A payload inside real statistics, in a space, and under a YAML tag.
    model, envs = create_normalised_model(PPO)
    envs.payload = model.action_space.payload = DirectoryCreatingPayload()
    directory = write_zoo_directory(
        tmp_path / "zoo", model, envs, normalize=True, payload=DirectoryCreatingPayload()
    )
    assert mr.load_policy(directory).scaling.observation_clip == 10
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
    payload = base64.b64encode(pickle.dumps(DirectoryCreatingPayload())).decode()
    data["_last_obs"] = data["lr_schedule"] = {":serialized:": payload}
    assert mr.load_policy(replace_member(path, "data", json.dumps(data))).sizes == [3, 64, 64, 1]
    for is_zip in (True, False):
        weights = io.BytesIO()
        torch.save(
            {"log_std": DirectoryCreatingPayload()}, weights, _use_new_zipfile_serialization=is_zip
        )
        with assert_error("unreadable-weights", "policy.pth"):
            mr.load_policy(replace_member(path, "policy.pth", weights.getvalue()))
    assert not (tmp_path / "trace").exists()


def test_unsafe_torch_version_is_rejected(tmp_path, monkeypatch):
    path = save_model(PPO("MlpPolicy", "Pendulum-v1"), tmp_path)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1+cpu"))
    with assert_error("unsafe-torch-version", "2.9.1", "2.10"):
        mr.load_policy(path)


def test_pickle_with_oversized_length_field_is_rejected(tmp_path):
    (tmp_path / "huge.pkl").write_bytes(b"\x80\x05\x96" + (2**36).to_bytes(8, "little") + b".")
    with assert_error("invalid-statistics-file", "huge.pkl") as raised:
        mr.load_policy(save_model(create_model(PPO), tmp_path), normalisation=tmp_path / "huge.pkl")
    # The message names the parser's exception, which is not MemoryError.
    assert "ValueError" in str(raised.value) and "MemoryError" not in str(raised.value)
