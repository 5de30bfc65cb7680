"""`get_system` resolves an environment once, and does not extend its lifetime."""

import gc
import pickle
import weakref
from contextlib import closing

import numpy as np
from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.systems.gym.isolation import Isolation
from maxent_robustness.systems.system import get_system

from support.environments import Countdown, LinearQuadratic


class CountingFactory:
    def __init__(self):
        self.call_count = 0

    def __call__(self):
        self.call_count += 1
        return LinearQuadratic()


def test_user_code_runs_only_at_the_first_access_to_info():
    factory = CountingFactory()
    environment = EnvironmentConfig("python:counted", {}, factory)
    system = get_system(environment)
    assert get_system(environment) is system
    assert system.environment is environment and system.profile.runs_user_code
    assert factory.call_count == 0
    info = system.info
    call_count = factory.call_count
    del system
    assert get_system(environment).info is info
    assert factory.call_count == call_count > 0


def test_cache_and_isolation_last_as_long_as_the_environment():
    environment = EnvironmentConfig("python:LinearQuadratic", {}, LinearQuadratic)
    isolation = Isolation(instance_per_episode=True)
    get_system(environment).cache["key"] = 1
    get_system(environment).set_isolation(isolation)
    assert get_system(environment).cache == {"key": 1}
    assert get_system(environment).isolation == isolation


def test_resolved_system_does_not_keep_the_users_instance_alive():
    instance = LinearQuadratic()
    environment = EnvironmentConfig("python:LinearQuadratic", {}, instance)
    system = get_system(environment)
    system.create_batch(2).close()
    references = [weakref.ref(instance), weakref.ref(environment)]
    del instance, environment
    assert all(reference() is not None for reference in references)
    del system
    gc.collect()
    assert all(reference() is None for reference in references)


def test_replace_options_resolves_a_separate_system():
    original = get_system(
        EnvironmentConfig("python:Countdown", {"longest": 3, "reward": 2}, Countdown)
    )
    original.cache["key"] = 1
    replaced = original.replace_options({"longest": 1})
    assert original.environment.options == {"longest": 3, "reward": 2}
    assert replaced.cache == {}
    with closing(replaced.create_env()) as env:
        env.reset(seed=0)
        assert env.step(np.zeros(1, np.float32))[1:3] == (1.0, True)


def test_built_in_system_has_spaces_without_compilation():
    system = get_system(EnvironmentConfig("lorenz"))
    assert system.observation_space.shape == system.action_space.shape == (3,)
    assert system.dynamics is not None and system.isolation == Isolation()


def test_unpickled_system_is_the_system_of_its_environment():
    system = pickle.loads(pickle.dumps(get_system(EnvironmentConfig("Pendulum-v1"))))
    assert system.name == "Pendulum-v1"
    assert get_system(system.environment) is system
