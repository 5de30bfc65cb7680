"""A termination is a failure unless there is evidence of a goal, and never lowers the cost."""

import json
from contextlib import contextmanager

import gymnasium
import maxent_robustness as mr
import numpy as np
import pandas as pd
import pytest
from maxent_robustness.cli import main
from maxent_robustness.simulation.termination import get_termination_rule
from maxent_robustness.training.failure_penalty import FailurePenalty, PenalizeFailure
from scipy import stats

from support.environments import Beam, Errand, Winch
from support.errors import assert_error
from support.helpers import TINY, create_env_entry, plan_study, resolve_test_system

WINCH = create_env_entry("Winch", max_episode_steps=50)
CONTROLLERS = """
import numpy as np

def safe(y):
    return np.clip(-3 * y[0], -1, 1)

def saturated(y):
    return -2.0

class Aggressive:
    "Faster than `safe`, but overheats the motor from three starts in ten."
    limit = None
    def __call__(self, y):
        self.limit = self.limit or (2 if y[0] > 3.7 else 1.28)
        return np.clip(-3 * y[0], -self.limit, self.limit)
"""
exec(CONTROLLERS, controllers := {})


@contextmanager
def assert_ambiguous(key):
    with assert_error("ambiguous-termination") as raised:
        yield
    assert str(raised.value).startswith(f"{key}: ")


def evaluate_nominal(controller, entry, **settings):
    result = mr.evaluate(controller, entry, noise=[], episodes=16, **settings)
    return result.isel(start=0, noise=0)


def test_failing_controllers_rank_last_and_are_not_recommended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "custom.py").write_text(CONTROLLERS)
    names = [f"custom.py:{name}" for name in ("saturated", "Aggressive", "safe")]
    options = ["--option", "max_episode_steps=50", "--episodes", "40", "--noise", "0.001"]
    assert main(["audit", *names, "--env", WINCH["env"], *options, "--out", "out"]) == 0
    ranking = pd.read_csv("out/ranking.csv").set_index("treatment")
    assert ranking.index.tolist() == ["safe", "no control", "Aggressive", "saturated"]
    starts = np.array([np.random.default_rng(seed).uniform(3, 4) for seed in range(40)])
    failure_count = int((starts > 3.7).sum())
    expected = stats.binomtest(failure_count, 40, alternative="less").proportion_ci().high
    assert ranking.loc["Aggressive", "failure_rate"] == failure_count / 40
    assert ranking.loc["Aggressive", "failure_rate_high"] == pytest.approx(expected)
    assert ranking["not_in_control"].tolist() == [0, 0, 1, 1]
    choice = json.loads((tmp_path / "out/recommended/Winch/choice.json").read_text())
    assert (choice["name"], choice["failure_rate"]) == ("safe", 0)
    assert choice["failure_rate_high"] == pytest.approx(1 - 0.05 ** (1 / 40))

    options += ["--termination", "success"]
    assert main(["audit", *names, "--env", WINCH["env"], *options, "--out", "out"]) == 0
    assert pd.read_csv("out/ranking.csv")["treatment"][0] == "saturated"


def test_max_failure_rate_determines_controlled():
    assert not evaluate_nominal(controllers["Aggressive"], WINCH)["controlled"]
    requirements = {"max_failure_rate": 0.8}
    assert evaluate_nominal(controllers["Aggressive"], WINCH, requirements=requirements)[
        "controlled"
    ]


@pytest.mark.parametrize(
    "settings", [{"steps": 60_000}, {"algorithm": "sac", "steps": 8000, "minibatch_size": 64}]
)
def test_training_learns_to_avoid_a_failure_that_ends_a_positive_cost(settings):
    result = evaluate_nominal(mr.train(WINCH, **settings), WINCH)
    assert result["failure_rate"] == 0 and result["controlled"]
    unpenalized = mr.train({**WINCH, "evaluation": {"termination": "success"}}, **settings)
    assert evaluate_nominal(unpenalized, WINCH)["failure_rate"] == 1


@pytest.mark.parametrize("options", [{}, {"max_episode_steps": 30}, {"max_episode_steps": 500}])
@pytest.mark.parametrize("termination", ["auto", "failure"])
def test_termination_at_the_horizon_is_no_failure(options, termination):
    entry = create_env_entry("Winch", horizon=30, max_heat=1.5, **options)
    safe, saturated = (
        evaluate_nominal(controllers[name], entry, termination=termination)
        for name in ("safe", "saturated")
    )
    assert safe["terminated_share"] == 1 and safe["failure_rate"] == 0 and safe["controlled"]
    assert saturated["failure_rate"] == 1 and not saturated["controlled"]


def test_goal_bonus_that_no_reference_episode_reaches_is_a_success():
    result = evaluate_nominal(lambda y: np.sign(y[1]) or 1.0, "MountainCarContinuous-v0")
    assert result["terminated_share"] == 1 and result["failure_rate"] == 0 and result["controlled"]


def test_ambiguous_termination_stops_before_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entry = create_env_entry("Errand", wage=-1, max_episode_steps=20)
    with assert_error("ambiguous-termination", "evaluation.termination", "`failure`", "`success`"):
        mr.train(entry, steps=10**9)
    with assert_ambiguous("systems[0].evaluation.termination"):
        plan_study({**TINY, "systems": [entry]})


def test_only_a_system_that_rewards_failure_gets_new_training_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    survival_reward = create_env_entry("Beam", wage=1, edge=0.3, max_episode_steps=20)
    plan = plan_study({**TINY, "systems": [WINCH, survival_reward]})
    changes = {
        system.name: job.plugins.adaptations
        for system, job in plan.simulations
        if job.rule == "train"
    }
    assert changes == {"Winch": ("a failure penalty",), "Beam": ()}


def test_penalty_is_the_same_for_any_batching_and_outweighs_the_skipped_steps():
    environment, discount = resolve_test_system(WINCH).environment, 0.9
    raw, wrapped = Winch(), PenalizeFailure(Winch(), environment, discount)
    rows, rng = [], np.random.default_rng(0)
    for seed in range(5):
        raw.reset(seed=seed), wrapped.reset(seed=seed)
        while True:
            action = rng.uniform(-2, -1, 1)
            reward, terminated = raw.step(action)[1:3]
            rows.append((reward, wrapped.step(action)[1], terminated))
            if terminated:
                break
    rewards, expected, ended = (np.array(column)[:, None] for column in zip(*rows, strict=True))
    assert (expected[~ended] == rewards[~ended]).all()
    assert (rewards[ended] - expected[ended] >= 3 * discount / (1 - discount)).all()
    penalty = FailurePenalty(environment, discount, 1)
    for offset in range(0, len(rewards), 3):
        penalty.apply(rewards[offset : offset + 3], *[ended[offset : offset + 3]] * 2)
    np.testing.assert_allclose(rewards, expected)


def test_survival_rewards_get_no_penalty():
    environment = resolve_test_system("InvertedPendulum-v5").environment
    env = PenalizeFailure(gymnasium.make("InvertedPendulum-v5"), environment, 0.99)
    env.reset(seed=0)
    rewards = [env.step(np.float32([3]))[1:3] for _ in range(4)]
    assert (0, True) in rewards and set(rewards) <= {(1, False), (0, True)}
    assert get_termination_rule(environment).horizon == 1000


class ReportsSuccess(Errand):
    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, reward, terminated, truncated, {"is_success": np.float32(terminated)}


class SetsBothFlags(Winch):
    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, done, info


def test_reported_success_is_evidence_of_a_goal():
    entry = {"env": ReportsSuccess, "options": {"wage": -1, "max_episode_steps": 20}}
    result = evaluate_nominal(lambda y: -y, entry)
    assert result["completed"].all() and result["failure_rate"] == 0 and result["controlled"]
    policy = mr.train(entry, steps=10_000)
    assert evaluate_nominal(policy, entry)["episode_length"] == 1


def test_termination_that_also_sets_truncated_is_a_failure():
    entry = {"env": SetsBothFlags, "options": {"max_episode_steps": 50}}
    assert evaluate_nominal(controllers["saturated"], entry)["failure_rate"] == 1


class Cart(gymnasium.Env):
    """A double integrator with the cost x². It docks at rest near 0, and may hit a wall."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,), np.float64)

    def __init__(self, bonus=0.0, wall=np.inf):
        self.bonus, self.wall = bonus, wall

    def reset(self, *, seed=None, options=None):
        self.x = np.array([np.random.default_rng(seed).uniform(2, 4), 0])
        return self.x, {}

    def step(self, action):
        self.x = self.x + 0.1 * np.array([self.x[1], action[0]])
        has_docked = abs(self.x).max() < 0.05
        terminated = has_docked or abs(self.x[0]) > self.wall
        return self.x, self.bonus * has_docked - self.x[0] ** 2, terminated, False, {}


def compute_docking_action(y):
    return -y[0] - 2 * y[1]


@pytest.mark.parametrize("wall", [np.inf, 6])
def test_bonus_marks_a_goal_although_reference_costs_are_unbounded(wall):
    entry = {"env": Cart, "options": {"bonus": 20, "wall": wall, "max_episode_steps": 200}}
    result = evaluate_nominal(compute_docking_action, entry)
    assert result["terminated_share"] == 1 and result["failure_rate"] == 0
    assert evaluate_nominal(lambda y: 1, entry)["failure_rate"] == np.isfinite(wall)


def test_termination_at_a_low_cost_is_ambiguous():
    with assert_ambiguous("evaluation.termination"):
        evaluate_nominal(
            compute_docking_action, {"env": Cart, "options": {"max_episode_steps": 200}}
        )
    with assert_ambiguous("evaluation.termination"):
        mr.train(create_env_entry("Errand", weight=1, max_episode_steps=100), steps=10**9)


class EndsAtStep40(Beam):
    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return super().reset(seed=seed)

    def has_ended(self):
        return abs(self.x) > self.edge or self.step_count == 40

    def step(self, action):
        self.step_count += 1
        return super().step(action)


def test_horizon_that_no_reference_episode_reaches_is_no_failure():
    options = {"growth": 1.3, "edge": 1, "weight": 1, "max_episode_steps": 100}
    result = evaluate_nominal(lambda y: -y, {"env": EndsAtStep40, "options": options})
    assert result["episode_length"] == 40 and result["failure_rate"] == 0 and result["controlled"]
