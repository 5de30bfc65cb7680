"""`evaluation.scenario`: its statistics, and its effect on a study."""

import json
from pathlib import Path

import maxent_robustness as mr
import numpy as np
import pytest
import xarray as xr
from maxent_robustness.config.loader import read_config_file
from scipy import stats

from support.errors import assert_error
from support.helpers import TINY, count_pending_jobs, merge_config, plan_study, run_command
from support.memory import CART, RECORDER, create_cart_controller

SOURCE = """
import maxent_robustness as mr

system = mr.ode(
    step=lambda t, x, u, p: [p[0] * x[0] + u[0]],
    cost=lambda x, u, p: x[0] ** 2,
    start=lambda random, p: random.normal(size=1),
    action_low=[-100],
    action_high=[100],
    parameters={"pole": 0.95},
    max_episode_steps=30,
    target=[0],
)

def control(y, gain):
    return -gain * y

class Offset(mr.Disturbance):
    def sense(self, observations):
        return observations + self.level
"""
FAULTS = [{"kind": "action_delay", "level": [1, 2]}, {"kind": "plant.py:Offset", "level": 0.01}]
STUDY = {
    "name": "study",
    "systems": [{"name": "plant", "env": "plant.py:system"}],
    "seeds": 1,
    "training": {"steps": 2048, "hidden": [4], "validation_episodes": 2},
    "treatments": [
        {"name": "fast", "controller": "plant.py:control", "options": {"gain": 0.95}},
        {"name": "slow", "controller": "plant.py:control", "options": {"gain": 0.3}},
        {"name": "learned", "history": 3, "disturbances": FAULTS},
    ],
    "evaluation": {"noise": [0.01], "episodes": 40, "scenario": FAULTS},
    "measures": TINY["measures"],
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plant.py").write_text(SOURCE)


def test_contributions_of_independent_noises_match_their_variances():
    entries = [
        {"kind": "actuator_noise", "level": 0.05, "weights": [1, 0]},
        {"kind": "actuator_noise", "level": 0.01, "weights": [0, 1], "name": "right"},
        {"kind": "sensor_noise", "level": 1},
    ]
    cube = mr.evaluate(lambda y: [0, 0], RECORDER, episodes=40, noise=[0.1], scenario=entries)[
        "scenario"
    ]
    contributions, costs = cube["contribution"].values[0], np.sort(cube["cost"].values.ravel())
    assert cube["disturbance"].values.tolist() == ["actuator_noise", "right", "sensor_noise"]
    np.testing.assert_allclose(contributions, [130 * 0.1**2, 130 * 100 * 0.02**2, 0], rtol=0.06)
    assert contributions.sum() == pytest.approx(cube["mean_cost"].item()) == costs.mean()
    assert cube["tail_cost"].item() == pytest.approx(costs[-2:].mean())


def test_entries_that_shift_one_option_each_contribute():
    entries = [{"kind": "parameter", "option": "left_gain", "level": level} for level in (1, 2)]
    cube = mr.evaluate(lambda y: [1, 0], RECORDER, episodes=2, noise=[0.1], scenario=entries)[
        "scenario"
    ]
    np.testing.assert_allclose(cube["contribution"].values[0], 130 * (6**2 - np.array([3, 2]) ** 2))


def test_written_config_resolves_to_the_same_jobs(tmp_path):
    entries = [{"kind": "bias", "level": [0, 0.1]}, {"kind": "action_delay", "level": 1}]
    evaluation = {"scenario": entries, "disturbances": ["delay", "dropout"]}
    plan = plan_study(
        merge_config(TINY, training={"history": 2, "disturbances": entries}, evaluation=evaluation)
    )
    (tmp_path / "config.yaml").write_text(plan.config)
    again = plan_study(read_config_file(tmp_path / "config.yaml"))
    assert [job.outputs for _, job in again.simulations] == [
        job.outputs for _, job in plan.simulations
    ]


def test_key_of_the_other_list_gets_a_suggestion():
    with assert_error("missing-key", "scenario[0].levels", "Did you mean level?"):
        mr.evaluate(lambda y: [0], CART, scenario=[{"kind": "bias", "levels": [1]}])


def test_scenario_of_noise_alone_equals_that_noise_level():
    entries = [{"kind": "sensor_noise", "level": 0.03}]
    tree = mr.evaluate(create_cart_controller(), CART, episodes=8, noise=[0.03], scenario=entries)
    np.testing.assert_array_equal(tree["scenario"]["cost"], tree["cost"].sel(noise=0.03))


def test_controller_to_which_the_scenario_does_not_apply_gets_no_cost(caplog):
    class Counter(mr.Controller):
        def compute_action(self, observation, state):
            return [0.01 * (state or 0)], (state or 0) + 1

    entries = [{"kind": "worst_case", "level": 0.1}]
    cube = mr.evaluate(Counter(), CART, episodes=2, noise=[0.1], scenario=entries)["scenario"]
    assert np.isnan([cube["mean_cost"], cube["failure_rate"]]).all() and "memory" in caplog.text


def test_failures_have_a_bound_and_a_charge():
    entries = [{"kind": "action_delay", "level": [0, 9]}]
    cube = mr.evaluate(create_cart_controller(), CART, episodes=50, scenario=entries)["scenario"]
    count = int(((cube["length"] < 60) & cube["terminated"]).sum())
    assert 5 < count < 45 and cube["failure_rate"].item() == count / 50
    interval = stats.binomtest(count, 50, alternative="less").proportion_ci()
    assert cube["failure_rate_high"].item() == pytest.approx(interval.high)
    assert cube["mean_cost"] > cube["cost"].mean() and cube["failure_rate_without"].item() == 0
    assert cube["level"].values[cube["failed"].values[0]].min() > 1


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_scenario_decides_the_ranking_and_the_recommendation():
    without = mr.run_study(merge_config(STUDY, evaluation={"scenario": []}), "results").ranking
    assert without["treatment"].tolist().index("fast") < without["treatment"].tolist().index("slow")
    assert count_pending_jobs(plan_study(STUDY)).keys().isdisjoint({"train", "evaluate", "measure"})
    ranking, directory = mr.run_study(STUDY, "results").ranking, Path("results/study")
    cube = (
        xr.load_dataset(directory / "cubes/plant/scenario.nc")
        .sel(treatment="slow")
        .isel(seed=0, start=0)
    )
    choice = json.loads((directory / "recommended/plant/choice.json").read_text())
    assert ranking["treatment"][0] == choice["treatment"] == "slow"
    assert ranking["cost"][0] == pytest.approx(cube["cost"].mean().item())
    assert ranking["tail_cost"][0] == pytest.approx(cube["tail_cost"].item())
    assert choice["tail_cost"] > choice["cost"] > choice["noise_free_cost"]
    report = (directory / "report.html").read_text()
    assert "an action delay of 1 to 2 steps" in report and "Worst 5%" in report

    assert not count_pending_jobs(plan_study(read_config_file(directory / "config.yaml")))["train"]
    run_command(Path.cwd(), "redraw", directory)
    redrawn = (directory / "report.html").read_text()
    assert redrawn.partition('id="settings"')[0] == report.partition('id="settings"')[0]
    Path("plant.py").write_text(SOURCE.replace("+ self.level", "- self.level"))
    assert count_pending_jobs(plan_study(STUDY))["train"] == 1


@pytest.mark.usefixtures("project")
def test_invalid_list_is_rejected_before_any_job():
    entries = [{"kind": "parameter", "option": "poles", "level": [-0.1, 0.1]}]
    treatments = [{"name": "plain"}, {"name": "other", "disturbances": entries}]
    with assert_error("invalid-disturbance-option", "treatments[1].disturbances[0].option", "pole"):
        plan_study(merge_config(STUDY, treatments=treatments))
    with assert_error("invalid-level", "evaluation.scenario[0].level"):
        plan_study(
            merge_config(TINY, evaluation={"scenario": [{"kind": "delay", "level": [0, 0.5]}]})
        )
