"""Contract tests of the private Gymnasium interfaces that `gymnasium_adapter` uses."""

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from maxent_robustness.systems.gymnasium_adapter import (
    add_env_info,
    disable_time_limits,
    get_time_limits,
    iter_layers,
)

from support.environments import Countdown

ACTION = np.zeros(1, np.float32)


def count_episode_steps(env):
    env.reset(seed=0)
    step_count, has_ended = 0, False
    while not has_ended:
        _, _, terminated, truncated, _ = env.step(ACTION)
        step_count, has_ended = step_count + 1, terminated or truncated
    return step_count


def test_layers_are_ordered_from_outermost_to_unwrapped():
    env = gymnasium.Wrapper(TimeLimit(Countdown(), 3))
    assert list(iter_layers(env)) == [env, env.env, env.unwrapped]


def test_time_limits_are_read_from_every_wrapper():
    env = TimeLimit(gymnasium.Wrapper(TimeLimit(Countdown(9, 9), 3)), 5)
    assert get_time_limits(env) == [5, 3]
    assert get_time_limits(Countdown()) == []


def test_disabled_time_limits_do_not_truncate():
    env = TimeLimit(TimeLimit(Countdown(9, 9), 3), 5)
    assert count_episode_steps(env) == 3
    disable_time_limits(env)
    assert count_episode_steps(env) == 9


def test_added_info_matches_sync_vector_env():
    factories = [lambda: Countdown(2, 2), lambda: Countdown(1, 1)]
    envs = SyncVectorEnv(factories, autoreset_mode=AutoresetMode.SAME_STEP)
    envs.reset(seed=0)
    *_, expected = envs.step(np.array([ACTION, ACTION]))
    actual = add_env_info(envs, {}, {"final_obs": np.ones(1, np.float32), "final_info": {}}, 1)
    assert actual["_final_obs"].tolist() == [False, True]
    np.testing.assert_equal(actual, expected)
