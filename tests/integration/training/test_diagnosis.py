"""Failed training is reported at once, with its cause."""

import json
import logging

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.config.entries import resolve_system_like
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.system import get_system
from maxent_robustness.training.hidden_state import has_hidden_state

from support.helpers import ROOT, TINY, merge_config, run_snakemake
from support.plants import compute_matrices, create_pendulum, inverted_pendulum, weak_pendulum

STUDY = merge_config(
    TINY,
    systems=[{"name": "weak", "env": f"{ROOT}/tests/support/plants.py:weak_pendulum"}],
    alphas=0,
    seeds=2,
    training={"steps": 2048},
)


class PendulumEnv(gymnasium.Env):
    """A linear pendulum whose observation is its first `sensor_count` state components."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, sensor_count):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (sensor_count,), np.float64)
        self.a, self.b = compute_matrices(-1.0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal(size=2)
        return self.x[: self.observation_space.shape[0]], {}

    def step(self, action):
        self.x = self.a @ self.x + self.b @ action
        return self.x[: self.observation_space.shape[0]], -self.x @ self.x, False, False, {}


@pytest.mark.parametrize(
    ("system", "settings", "code"),
    [
        (inverted_pendulum, {"steps": 2048}, "too-few-steps"),
        (inverted_pendulum, {"steps": 50_000, "adapt_to_system": False}, "runaway-episodes"),
        (weak_pendulum, {"steps": 50_000}, "saturated-actuators"),
        (create_pendulum(observe=lambda x, p: x[:1]), {"steps": 50_000}, "hidden-state"),
        (create_pendulum(cost=lambda x, u, p: 1.0, stiffness=-1), {"steps": 2048}, "no-signal"),
        (
            create_pendulum(cost=lambda x, u, p: -np.exp(-x @ x), stiffness=4),
            {"steps": 2048},
            "runaway-episodes",
        ),
    ],
)
def test_warning_names_the_cause(system, settings, code, caplog):
    policy = mr.train(system, **settings)
    (warning,) = (record for record in caplog.records if record.levelno == logging.WARNING)
    assert warning.getMessage().endswith(f"[{code}]")
    assert json.loads(policy.settings)["diagnosis"]["code"] == code


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"env": PendulumEnv, "options": {"sensor_count": 1, "max_episode_steps": 30}}, True),
        ({"env": PendulumEnv, "options": {"sensor_count": 2, "max_episode_steps": 30}}, False),
        ("Pendulum-v1", False),
    ],
)
def test_hidden_state_is_detected_from_episodes(entry, expected):
    _, environment = resolve_system_like(entry, "training", {})
    with Simulator(get_system(environment), 8) as simulator:
        assert has_hidden_state(simulator) == expected


def test_study_warns_once_and_reports_the_failure_and_the_aids(tmp_path, caplog):
    result = mr.run_study(STUDY, tmp_path)
    assert caplog.text.count("Training failed for system weak") == 1
    assert "2 policies (α = 0 seed 0, α = 0 seed 1) failed in training" in result.findings
    report = result.report_path.read_text()
    assert "a critic of logarithmic values" in report and "a discount of 0.99" in report


def test_snakemake_warns_before_the_findings(tmp_path):
    output = run_snakemake(tmp_path, STUDY)
    assert output.count("Training failed for system weak") == 1
    assert output.index("Training failed") < output.index("failed in training")
