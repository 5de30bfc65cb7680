"""Which statistics an imported agent gets, and when it is rejected without them."""

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from maxent_robustness.config.resolver import resolve_system
from maxent_robustness.controllers.factory import to_controller
from maxent_robustness.controllers.importers.zoo import find_agent
from maxent_robustness.study.planning.audits import list_untrained_controllers
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from support.errors import assert_error
from support.sb3_models import RandomObservationEnv, create_model, save_model, write_zoo_directory

UNBOUNDED = Box(-np.inf, np.inf, (2,))


def train_briefly(algorithm, space, wrap):
    policy_name = "MultiInputPolicy" if isinstance(space, Dict) else "MlpPolicy"
    return create_model(
        algorithm, wrap(DummyVecEnv([lambda: RandomObservationEnv(space)])), policy_name
    ).learn(5)


@pytest.mark.parametrize("algorithm", [SAC, TD3])
@pytest.mark.parametrize("space", [UNBOUNDED, Dict(y=UNBOUNDED), Box(3, 9, (2,))])
@pytest.mark.parametrize("wrap", [VecNormalize, lambda envs: envs])
def test_off_policy_agent_needs_its_normalisation(algorithm, space, wrap, tmp_path):
    model = train_briefly(algorithm, space, wrap)
    path = save_model(model, tmp_path)
    for open_agent in (
        lambda: mr.load_policy(path),
        lambda: mr.load_policy(tmp_path),
        lambda: to_controller(algorithm.load(path)),
        lambda: to_controller(algorithm.load(path, env=RandomObservationEnv(space))),
    ):
        with assert_error("normalisation-required", "VecNormalize", "`normalisation`"):
            open_agent()
    assert mr.load_policy(path, normalisation="none").scaling.observation_clip == np.inf
    expected_clip = 10 if wrap is VecNormalize else np.inf
    assert to_controller(model).scaling.observation_clip == expected_clip


@pytest.mark.parametrize("space", [UNBOUNDED, Dict(y=UNBOUNDED)])
def test_zip_shows_that_only_rewards_were_normalised(space, tmp_path):
    model = train_briefly(SAC, space, lambda envs: VecNormalize(envs, norm_obs=False))
    assert mr.load_policy(save_model(model, tmp_path)).scaling.observation_clip == np.inf


def test_missing_statistics_are_reported_during_planning(tmp_path):
    path = save_model(train_briefly(SAC, UNBOUNDED, VecNormalize), tmp_path)
    entry = {"env": "Pendulum-v1", "treatments": [{"name": "sac", "path": [str(path)]}]}
    with assert_error("normalisation-required", "treatments[0]", "may have been"):
        list_untrained_controllers(resolve_system(entry, {}))


@pytest.fixture
def checkpointed_run(tmp_path):
    """An RL Zoo directory with checkpoints at steps 8 and 16, and the final model at step 24."""
    envs = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))
    model = PPO("MlpPolicy", envs, n_steps=8, batch_size=8, n_epochs=1, seed=0)
    model.learn(16, CheckpointCallback(8, tmp_path, save_vecnormalize=True))
    return write_zoo_directory(
        tmp_path, model.learn(8, reset_num_timesteps=False), envs, normalize=True
    )


@pytest.mark.parametrize("is_zoo_layout", [True, False])
def test_checkpoint_uses_its_own_statistics(checkpointed_run, is_zoo_layout):
    if not is_zoo_layout:
        (checkpointed_run / "Pendulum-v1" / "config.yml").unlink()
    for step in (8, 16):
        checkpoint = checkpointed_run / f"rl_model_{step}_steps.zip"
        statistics = checkpointed_run / f"rl_model_vecnormalize_{step}_steps.pkl"
        envs = VecNormalize.load(statistics, DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))
        actual = mr.load_policy(checkpoint).scaling.observation_mean
        np.testing.assert_array_equal(actual, envs.obs_rms.mean)
        assert statistics in find_agent(checkpoint).companion_paths


@pytest.mark.parametrize("name", ["rl_model_8_steps.zip", "best_model.zip"])
def test_later_statistics_must_be_requested(checkpointed_run, name):
    (checkpointed_run / "rl_model_vecnormalize_8_steps.pkl").unlink()
    path = (checkpointed_run / "rl_model_8_steps.zip").replace(checkpointed_run / name)
    with assert_error("statistics-step-mismatch", "vecnormalize.pkl"):
        mr.load_policy(path)
    policy = mr.load_policy(path, normalisation=checkpointed_run / "Pendulum-v1/vecnormalize.pkl")
    expected = mr.load_policy(checkpointed_run).scaling.observation_mean
    np.testing.assert_array_equal(policy.scaling.observation_mean, expected)


@pytest.mark.parametrize("name", ["rl_model_8_steps.zip", "best_model.zip"])
def test_later_statistics_in_a_plain_directory_must_be_requested(checkpointed_run, name):
    (directory := checkpointed_run / "agent").mkdir()
    (checkpointed_run / "rl_model_8_steps.zip").replace(directory / name)
    statistics = (checkpointed_run / "Pendulum-v1/vecnormalize.pkl").move_into(directory)
    with assert_error("statistics-step-mismatch", "vecnormalize.pkl"):
        mr.load_policy(directory)
    assert mr.load_policy(directory, normalisation=statistics).scaling.observation_clip == 10


def test_bare_policy_is_rejected():
    model = train_briefly(SAC, UNBOUNDED, VecNormalize)
    with pytest.raises(mr.UserError, match=r"`model\.policy`"):
        mr.evaluate(model.policy, RandomObservationEnv(UNBOUNDED))


def test_agent_with_norm_obs_keys_runs_as_a_loaded_model(tmp_path):
    space = Dict(x=UNBOUNDED, y=UNBOUNDED)
    model = train_briefly(SAC, space, lambda envs: VecNormalize(envs, norm_obs_keys=["x"]))
    (envs := model.get_vec_normalize_env()).save(statistics := tmp_path / "statistics.pkl")
    with assert_error("partial-normalisation", "`norm_obs_keys`", "VecNormalize.load"):
        mr.load_policy(path := save_model(model, tmp_path), normalisation=statistics)
    step = to_controller(
        SAC.load(path, env=VecNormalize.load(statistics, envs.venv))
    ).create_state()
    observation = space.sample()
    expected = model.predict(envs.normalize_obs(observation), deterministic=True)[0]
    np.testing.assert_allclose(step(gymnasium.spaces.flatten(space, observation)), expected)


def test_directory_does_not_use_statistics_of_another_step(checkpointed_run):
    (directory := checkpointed_run / "agent").mkdir()
    (checkpointed_run / "rl_model_8_steps.zip").replace(directory / "model.zip")
    (checkpointed_run / "rl_model_vecnormalize_16_steps.pkl").move_into(directory)
    with assert_error("normalisation-required", "was trained"):
        mr.load_policy(directory)
    own_statistics = (checkpointed_run / "rl_model_vecnormalize_8_steps.pkl").move_into(directory)
    assert find_agent(directory).normalisation == str(own_statistics)
