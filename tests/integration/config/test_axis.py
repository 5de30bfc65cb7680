"""`alphas`, `sweep` and `treatments`, from result paths to the report."""

import io
import re
from pathlib import Path

import maxent_robustness as mr
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from maxent_robustness.reporting.text.verdicts import create_verdicts_table
from maxent_robustness.study.archive.restore import restore_archive
from scipy import stats

from support.helpers import (
    TINY,
    count_pending_jobs,
    merge_config,
    plan_study,
    run_jobs,
    run_snakemake,
)
from support.simulated import create_synthetic_cubes, sample_policy_values


def plan_runs(**changes):
    return [cell.run for cell in plan_study(merge_config(TINY, **changes)).gathers[0].cells]


def test_run_path_does_not_depend_on_the_axis_key():
    treatments = [{"name": "plain"}, {"name": "entropy", "alpha": "1e-2"}]
    assert plan_runs() == plan_runs(treatments=treatments)
    assert plan_runs() == plan_runs(sweep={"setting": "alpha", "values": [0.01, 0]})
    swept_runs = plan_runs(sweep={"setting": "epochs", "values": 3})
    assert swept_runs == plan_runs(alphas=0, training={"epochs": 3})


def test_each_treatment_gets_a_verdict_at_a_corrected_confidence_level():
    names = ("plain", "better", "worse", "same")
    values = sample_policy_values(np.random.default_rng(0), 10, (0, 1, 2, 3))
    values["rate"] *= np.array([1, 0.2, 5, 1])[:, None]
    verdicts = (
        create_verdicts_table([create_synthetic_cubes(values, names)])
        .query("claim == 2")
        .set_index("treatment")
    )
    assert verdicts["verdict"].to_dict() == {
        "better": "supported",
        "worse": "contradicted",
        "same": "unresolved",
    }
    expected = stats.ttest_rel(values["rate"][1], values["rate"][0]).confidence_interval(
        1 - 0.05 / 3
    )
    assert verdicts.loc["better", ["low", "high"]].tolist() == pytest.approx(list(expected))


@pytest.mark.slow
def test_study_without_alpha_axis_omits_entropy_and_restores_after_a_code_change(
    study, monkeypatch
):
    monkeypatch.chdir(study)
    policy_pattern = str(next(Path().glob("results/runs/*/alpha=0/seed=0")) / "pol*.nc")
    treatments = [
        {"name": "plain"},
        {"name": "0.50", "hidden": [4]},
        {"name": "given one", "path": policy_pattern},
    ]
    systems = [
        {
            "name": "swept",
            "env": "lorenz",
            "sweep": {"setting": "learning_rate", "values": [3e-4, 1e-4]},
        },
        {"name": "named", "env": "lorenz", "treatments": treatments},
    ]
    config = merge_config(TINY, name="other", systems=systems)
    assert count_pending_jobs(plan_study(config))["train"] == 2
    run_snakemake(study, config, "archive")

    swept, named = (
        xr.load_dataset(f"results/other/cubes/{name}/robustness.nc") for name in ("swept", "named")
    )
    assert swept["learning_rate"].values.tolist() == [3e-4, 1e-4]
    assert named["treatment"].values.tolist() == ["plain", "0.50", "given one"]
    assert named["excess_risk_rate_vs_reference"].dims == ("treatment", "seed", "start", "noise")
    np.testing.assert_array_equal(named["cost"][0], named["cost"][2])
    policy = mr.train("lorenz", learning_rate=1e-4, **TINY["training"])
    np.testing.assert_array_equal(
        swept["cost"][1, 0], mr.evaluate(policy, "lorenz", **TINY["evaluation"])["cost"]
    )
    curves = xr.load_dataset("results/other/cubes/swept/training.nc")
    assert curves["learning_rate_applied"][:, 0, 0].values.tolist() == [3e-4, 1e-4]

    page, *tables = (
        Path("results/other", name).read_text()
        for name in ("report.html", "verdicts.csv", "effects.csv")
    )
    visible_text = re.sub(r'(?s)src="[^"]*"|<pre>.*</pre>', "", page) + "".join(tables)
    assert not re.search("(?i)entropy|α|alpha|unregularised", visible_text)
    assert "0.50 lowers the excess risk rate, against plain" in page
    # No policy is in control, so there is no effect to draw.
    assert 'id="cost_against_noise"' in page and 'id="effects"' not in page
    assert "0.50" in set(pd.read_csv(io.StringIO(tables[1]), dtype=str)["treatment"])
    resolved = yaml.safe_load(Path("results/other/config.yaml").read_text())
    assert not count_pending_jobs(plan_study(resolved))

    monkeypatch.setattr("maxent_robustness.study.cache.code._compute_identity", lambda stage: "9")
    restore_archive(Path("results/other.tar.gz"), Path("restored"))
    monkeypatch.chdir("restored")
    audit = run_jobs(plan_study(yaml.safe_load(Path("config.yaml").read_text())), until="gather")
    assert "train" not in {job.rule for _, job in audit.simulations}
    np.testing.assert_array_equal(
        xr.load_dataset(audit.gathers[0].outputs[0])["cost"], swept["cost"]
    )
