"""The ranking and the recommendation of complete studies."""

import json
from pathlib import Path

import maxent_robustness as mr
import numpy as np
import pandas as pd
import pytest
from maxent_robustness.numerics.seeds import HOLDOUT_SEED_OFFSET

from support.helpers import TINY, create_proportional_policy, merge_config, plan_study, run_jobs

pytestmark = pytest.mark.slow

OUTPUT_DIRECTORY = Path("results/tiny")
PLANT_SOURCE = """
import numpy as np
import maxent_robustness as mr

system = mr.ode(
    step=lambda t, x, u, p: np.array([0.5 * x[0], 1.2 * x[1] + 0.5 * u[0]]),
    cost=lambda x, u, p: 1 + x[1] ** 2,
    terminated=lambda x, p: abs(x[1]) > 1.5,
    start=lambda rng, p: np.array([0.0, rng.uniform(1, 1.2)]),
    action_low=[-3], action_high=[3], max_episode_steps=30,
)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_tiny_study(system_entry, **overrides):
    """Run a study of one system, and return its ranking and the contents of its choice.json."""
    defaults = {key: value for key, value in TINY.items() if key != "alphas"}
    config = merge_config(defaults, systems=[{"name": "plant", **system_entry}], **overrides)
    run_jobs(plan_study(config), until="publish")
    choice = json.loads((OUTPUT_DIRECTORY / "recommended/plant/choice.json").read_text())
    return pd.read_csv(OUTPUT_DIRECTORY / "ranking.csv"), choice


def save_treatments(gains_by_name):
    """Save a proportional controller for each name, and return the configuration entries."""
    for name, gains in gains_by_name.items():
        create_proportional_policy(gains, 3).save(Path(f"{name}.nc"))
    return [{"name": name, "path": f"{name}.nc"} for name in gains_by_name]


def test_regulator_is_recommended_over_untrained_policies():
    ranking, choice = run_tiny_study({"env": "ks"}, alphas=[0])
    assert ranking["treatment"][0] == choice["treatment"] == "linear-quadratic"
    assert "regulator, which beats 1 of the 1" in (OUTPUT_DIRECTORY / "findings.txt").read_text()
    policy = mr.load_policy(OUTPUT_DIRECTORY / choice["file"])
    evaluation = mr.evaluate(policy, "ks", **TINY["evaluation"])
    assert evaluation["cost"][0, 1].mean() == pytest.approx(ranking["cost"][0])
    assert choice["cost"] != pytest.approx(ranking["cost"][0])


def test_recommendation_is_reported_on_held_out_episodes():
    Path("plant.py").write_text(PLANT_SOURCE)
    treatments = save_treatments({"loose": [0, -0.5], "tight": [-0.3, -1.1]})
    ranking, choice = run_tiny_study({"env": "plant.py:system"}, treatments=treatments)
    assert choice["name"] == "tight"
    assert ranking["treatment"].tolist() == ["tight", "loose", "no control"]
    assert ranking["cost"].iloc[-1] == np.inf  # it fails early, so its raw cost is the lowest
    policy, namespace, expected_cost = mr.load_policy(OUTPUT_DIRECTORY / choice["file"]), {}, 0
    exec(PLANT_SOURCE, namespace)
    env = namespace["system"].make()
    for seed in range(HOLDOUT_SEED_OFFSET, HOLDOUT_SEED_OFFSET + 4):
        observation = env.reset(seed=seed)[0]
        for _ in range(30):
            observation, reward, *_ = env.step(policy.predict(observation))
            expected_cost -= reward / 4
    assert choice["noise_free_cost"] == pytest.approx(expected_cost)


@pytest.mark.parametrize("gains_by_name", [{"wrong": [0, 1]}, {"jumpy": [300, -1.1]}])
def test_controller_that_fails_sooner_is_neither_first_nor_recommended(gains_by_name):
    source = PLANT_SOURCE.replace("1.2 * x[1]", "1.01 * x[1]").replace("1 + x", "0.01 + x")
    Path("plant.py").write_text(source)
    entry = {"env": "plant.py:system", "evaluation": {"noise_weights": [1, 1]}}  # x[0] is constant
    ranking, choice = run_tiny_study(entry, treatments=save_treatments(gains_by_name))
    assert ranking["treatment"][0] == "no control" and choice["name"] is None
    assert not (OUTPUT_DIRECTORY / "recommended/plant/policy.nc").exists()
