"""Saved and coded controllers in a study, and in the `audit` command."""

import re

import maxent_robustness as mr
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from support.helpers import (
    TINY,
    count_pending_jobs,
    create_env_entry,
    create_proportional_policy,
    merge_config,
    plan_study,
    run_command,
    run_jobs,
)

CODE = """
class Damper:
    def __init__(self, gain=1.1):
        self.gain, self.last = gain, 0.0

    def __call__(self, y):
        self.last = 0.2 * self.last - 0.3 * y[0] - self.gain * y[1]
        return self.last
"""
PLANT = {"name": "plant", **create_env_entry("LinearQuadratic")}
UNTRAINED_TREATMENTS = [
    {"name": "damper", "controller": "mine.py:Damper"},
    {"name": "stiff", "controller": "mine.py:Damper", "options": {"gain": 2}},
    {"name": "file", "path": "a.nc"},
    {"name": "files", "path": "*.nc"},
]
STUDY = merge_config(TINY, systems=[PLANT], evaluation={"episodes": 60})
STUDY = {key: value for key, value in STUDY.items() if key != "alphas"}


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(CODE)
    create_proportional_policy([-0.3, -1.1]).save("a.nc")
    create_proportional_policy([-0.2, -0.9]).save("b.nc")
    return tmp_path


@pytest.mark.slow
def test_untrained_controllers_are_compared_with_trained_ones(directory):
    study = merge_config(STUDY, treatments=[*UNTRAINED_TREATMENTS, {"name": "ppo"}])
    run_jobs(plan_study(study), until="publish")
    cost = xr.load_dataset("results/tiny/cubes/plant/robustness.nc")["cost"].isel(start=0)
    assert cost.notnull().all(["noise", "episode"]).sum("seed").values.tolist() == [1, 1, 1, 2, 1]
    damper, stiff = (cost.sel(treatment=name, seed=-1, noise=0.1) for name in ("damper", "stiff"))

    # A single controller's intervals are those of a t-test over the episodes.
    effects = pd.read_csv("results/tiny/effects.csv").query("quantity == 'cost' and noise == 0.1")
    rows = effects.drop_duplicates(["kind", "treatment"]).set_index(["kind", "treatment"])
    level = stats.ttest_1samp(damper, 0).confidence_interval()
    change = stats.ttest_rel(stiff, damper).confidence_interval(1 - 0.05 / 4)
    for key, expected in ((("level", "damper"), level), (("effect", "stiff"), change)):
        np.testing.assert_allclose(rows.loc[key, ["low", "high"]].astype(float), expected)
    verdicts = pd.read_csv("results/tiny/verdicts.csv").set_index(["claim", "treatment"])
    assert verdicts.loc[(2, "stiff"), "verdict"] == "contradicted"
    assert verdicts.loc[(2, "ppo"), "verdict"] == "unresolved"  # it has one seed

    assert not count_pending_jobs(plan_study(study))
    (directory / "mine.py").write_text(CODE.replace("0.2", "0.1"))
    jobs = count_pending_jobs(plan_study(study))
    assert (jobs["import"], jobs["evaluate"], jobs["train"]) == (2, 4, 0)


def test_controller_digest_covers_the_files_that_it_reads(directory):
    (directory / "wrap.py").write_text(
        "import maxent_robustness as mr\nit = mr.load_policy('a.nc')"
    )
    study = merge_config(STUDY, treatments=[{"name": "it", "controller": "wrap.py:it"}])
    before = plan_study(study)
    assert "a.nc" in [source.place for source in before.sources]
    create_proportional_policy([0, -1]).save("a.nc")
    assert plan_study(study).gathers[0].cells != before.gathers[0].cells


def test_policies_need_no_alpha_or_seed(directory):
    plan = plan_study(merge_config(STUDY, systems=[{**PLANT, "policies": ["a.nc", "b.nc"]}]))
    assert [(cell.label, cell.seed) for cell in plan.gathers[0].cells] == [("a", -1), ("b", -1)]


@pytest.mark.parametrize(
    ("treatment", "pattern"),
    [
        ({"controller": "mine.py:Dampr"}, "Dampr"),
        ({"controller": "a.nc"}, r"treatments\[1\].controller"),
        ({"controller": "mine.py:Damper", "alpha": 0.1}, r"treatments\[1\].alpha"),
        ({"controller": "mine.py:Damper", "options": {"gian": 1}}, "gian"),
        ({"path": "none*.zip"}, r"none\*.zip"),
    ],
)
def test_invalid_treatment_is_rejected_before_any_job(directory, treatment, pattern):
    with pytest.raises(mr.UserError, match=pattern):
        plan_study(merge_config(STUDY, treatments=[{"name": "ppo"}, {"name": "mine", **treatment}]))


@pytest.mark.slow
def test_audit_command_prints_returns_and_writes_the_report(directory):
    arguments = "audit", "a.nc", "mine.py:Damper", "--env", PLANT["env"], "--episodes", "10"
    output = run_command(directory, *arguments, "--out", "out")
    cube = xr.load_dataset(next(directory.glob("out/cubes/*/robustness.nc")))
    expected = mr.evaluate(
        mr.load_policy("a.nc"), PLANT, noise=cube["noise"], noise_units="spread", episodes=10
    )
    np.testing.assert_allclose(cube["cost"][0, 0], expected["cost"])
    returns = re.findall(r"^\w* +[\d.]+ +(\S+) +\S+ to ", output, re.M)[: cube.sizes["noise"]]
    np.testing.assert_allclose(np.array(returns, float), -expected["cost"][0].mean("episode"), 1e-3)
    assert "Damper" in (directory / "out" / "report.html").read_text()
    assert "[directory-not-empty]" in run_command(directory, *arguments, "--out", ".", check=False)
