"""Controllers and systems that are Python objects in the config of `mr.run_study`."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
import torch
import yaml
from stable_baselines3 import PPO

from support.errors import assert_error
from support.helpers import (
    TINY,
    create_proportional_policy,
    merge_config,
    parse_job_counts,
    run_snakemake,
)

EVALUATION = {"noise": [0.1], "episodes": 4}
SETTINGS = {"name": "objects", "seeds": 1, "evaluation": EVALUATION, "measures": TINY["measures"]}

SESSION_SCRIPT = """
import numpy as np, torch
from maxent_robustness.study.object_pickle import pickle_by_value

torch.manual_seed(0)
NETWORK, NAMES = torch.nn.Linear(2, 1), {"position", "speed", "angle"}

class Controller:
    def __init__(self):
        self.gains = np.ones(2)
    def __call__(self, y):
        return NETWORK(y) * self.gains * ("speed" in NAMES) * (y in {"a", "b", "c"})

print(*{pickle_by_value(Controller())[1] for _ in range(2)})
"""


class Integrator(gymnasium.Env):
    def __init__(self, drift=0.0):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), float)
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), float)
        self.drift = drift

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 1)
        return self.state.copy(), {}

    def step(self, action):
        self.state = self.state + 0.1 * action + self.drift
        return self.state.copy(), -float(self.state[0] ** 2), False, False, {}


@pytest.fixture(autouse=True)
def enter_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_costs_match_evaluate(result, name, system, controllers):
    costs = result.datasets[name]["robustness"]["cost"]
    for treatment, controller in controllers.items():
        actual = costs.sel(treatment=treatment).dropna("seed", how="all").squeeze("seed")
        np.testing.assert_array_equal(actual, mr.evaluate(controller, system, **EVALUATION)["cost"])


def run_controllers(controllers, systems):
    treatments = [{"name": name, "controller": value} for name, value in controllers.items()]
    return mr.run_study({**SETTINGS, "systems": systems, "treatments": treatments}, "out")


def test_changed_closure_value_reruns_only_its_controller():
    gain = 1.0
    controllers = {"closure": lambda y: -gain * y, "policy": create_proportional_policy([-3.0], 1)}
    instance = {"env": Integrator(drift=0.01), "options": {"max_episode_steps": 10}}
    result = run_controllers(controllers, [instance])
    assert_costs_match_evaluate(result, "Integrator", instance, controllers)
    assert run_controllers(controllers, [instance]).job_counts == {}

    gain = 2.0
    result = run_controllers(controllers, [instance])
    assert_costs_match_evaluate(result, "Integrator", instance, controllers)
    assert (result.job_counts["import"], result.job_counts["evaluate"]) == (1, 2)

    assert not list(Path().rglob("*.pickle"))
    stored_config = yaml.safe_load(Path("out/objects/config.yaml").read_text())
    with assert_error("object-not-available", "Integrator"):
        mr.run_study(merge_config(stored_config, evaluation={"episodes": 5}), "out")


def test_equations_train_like_mr_train():
    stiffness = 2.0
    spring = mr.ode(
        rates=lambda t, x, u, p: np.array([x[1], u[0] - stiffness * x[0]]),
        cost=lambda x, u, p: x[0] ** 2,
        start=lambda rng, p: rng.uniform(-1, 1, 2),
        action_low=-1,
        action_high=1,
        time_step=0.1,
        max_episode_steps=20,
    )
    systems = [{"name": "spring", "env": spring}]
    config = {**SETTINGS, "systems": systems, "alphas": np.zeros(1), "training": TINY["training"]}
    actual = mr.run_study(config).datasets["spring"]["robustness"]["cost"][0, 0]
    expected = mr.evaluate(mr.train(spring, **TINY["training"]), spring, **EVALUATION)["cost"]
    np.testing.assert_array_equal(actual, expected)
    assert mr.run_study(config).job_counts == {}


@pytest.mark.slow
def test_class_and_factory_are_systems():
    options = {"max_episode_steps": 10}
    systems = {
        "class": {"env": Integrator, "options": {"drift": 0.02, **options}},
        "factory": {"env": lambda: Integrator(0.03), "options": options},
    }
    controllers = {"sign": lambda y: -np.sign(y)}
    result = run_controllers(controllers, [{"name": n, **entry} for n, entry in systems.items()])
    for name, system in systems.items():
        assert_costs_match_evaluate(result, name, system, controllers)


@pytest.mark.slow
def test_snakemake_continues_a_study_of_models_from_its_stored_config(tmp_path):
    system = {"env": "Pendulum-v1", "options": {"max_episode_steps": 10}}
    controllers = {
        "sb3": PPO("MlpPolicy", "Pendulum-v1", seed=0),
        "torch": mr.Policy.from_torch(torch.nn.Linear(3, 1), system),
    }
    treatments = [{"name": name, "controller": value} for name, value in controllers.items()]
    config = {**SETTINGS, "systems": [system], "treatments": treatments}
    result = mr.run_study(config, archive=True)
    assert_costs_match_evaluate(result, "Pendulum-v1", system, controllers)
    stored_config = yaml.safe_load(Path("results/objects/config.yaml").read_text())
    assert parse_job_counts(run_snakemake(tmp_path, stored_config, "archive", "-n")) == {}


def test_digest_is_the_same_in_another_session():
    digests = [
        subprocess.check_output(
            [sys.executable, "-c", "\n" * seed + SESSION_SCRIPT],
            env={**os.environ, "PYTHONHASHSEED": str(seed)},
            text=True,
        ).split()
        for seed in (1, 2)
    ]
    assert digests[0] == digests[1] and len(digests[0]) == 1


def test_unusable_object_names_its_key():
    lock = threading.Lock()
    with assert_error("object-not-picklable", "treatments[0]", "lock"):
        run_controllers({"locked": lambda y: y * lock.locked()}, ["lorenz"])
    with assert_error("invalid-value", "systems[0].options.drift"):
        run_controllers({}, [{"env": Integrator(), "options": {"drift": 1}}])
    with assert_error("invalid-value", "systems[0].policies"):
        run_controllers({}, [{"env": "lorenz", "policies": [lambda y: y]}])


def test_disturbance_class_gives_the_costs_of_evaluate(tmp_path):
    class Offset(mr.Disturbance):
        def sense(self, observations):
            return observations + self.level

    def control(observation):
        return -observation

    evaluation = {
        **EVALUATION,
        "disturbances": [{"kind": Offset, "levels": 0.5, "tolerance": False}],
    }
    system = {"env": Integrator, "options": {"max_episode_steps": 10}}
    config = {
        **SETTINGS,
        "systems": [system],
        "treatments": [{"name": "feedback", "controller": control}],
        "evaluation": evaluation,
    }
    actual = mr.run_study(config, tmp_path, progress=False).datasets["Integrator"]["Offset"]
    expected = mr.evaluate(control, system, **evaluation)["Offset"]
    np.testing.assert_array_equal(actual["cost"].values.ravel(), expected["cost"].values.ravel())


@pytest.mark.parametrize(
    ("treatments", "expected_text"),
    [
        ([{"name": "a", "controler": abs}], "Did you mean controller"),
        ([abs], '"controller"'),
        ({"a": abs}, '"controller"'),
    ],
)
def test_misplaced_object_is_rejected_with_the_expected_form(tmp_path, treatments, expected_text):
    with assert_error("invalid-value", "treatments[0]", expected_text):
        mr.run_study({"treatments": treatments}, tmp_path)
