"""The examples in docs/ run as written, with fewer seeds and episodes."""

import os
import re
import sys

import maxent_robustness as mr
import pandas as pd
import pytest
import xarray as xr
import yaml

from support.environments import LinearQuadratic
from support.helpers import BIN, ROOT, TINY, parse_job_counts, run_command, run_process

SMALL_CONFIG = {"seeds": 1, "evaluation": TINY["evaluation"], "measures": TINY["measures"]}
VENV_ENVIRON = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


def run_examples(page, directory):
    """Write the titled code blocks of docs/`page` to files and run the others, in order."""
    run_command(directory, "init")
    (directory / "config.yaml").write_text(yaml.safe_dump(SMALL_CONFIG))
    text = (ROOT / "docs" / page).read_text()
    for language, name, code in re.findall(r'```(\w+)(?: title="(.+?)")?\n(.*?)```', text, re.S):
        if name:
            (directory / name).write_text(code.replace("seeds: 5", "seeds: 1"))
        else:
            program = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[language]
            run_process(directory, *program, code, env=VENV_ENVIRON)


def count_jobs_after_edit(directory, name, old, new, config):
    """Replace `old` by `new` in the file `name`, and return a dry run's job counts by rule."""
    (directory / name).write_text((directory / name).read_text().replace(old, new))
    return parse_job_counts(run_process(directory, BIN / "snakemake", "-n", "--configfile", config))


@pytest.mark.slow
def test_custom_environment_examples_run(tmp_path):
    run_examples("own-environment.md", tmp_path)
    page = (tmp_path / "results/spring/report.html").read_text()
    assert "1 of 1" in page and 'id="prediction"' in page and "that is given a" in page
    assert not count_jobs_after_edit(tmp_path, "spring.py", "as np", "as np  # note", "spring.yaml")
    assert (
        count_jobs_after_edit(tmp_path, "spring.py", "0.1 *", "0.2 *", "spring.yaml")["train"] == 2
    )


@pytest.mark.slow
def test_custom_equation_examples_run(tmp_path):
    run_examples("own-equations.md", tmp_path)
    assert 'id="prediction"' in (tmp_path / "results/crane/report.html").read_text()
    cube = xr.load_dataset(tmp_path / "results/crane/cubes/crane/robustness.nc")
    assert cube["component"].values.tolist() == ["position", "speed", "angle", "swing"]
    zero_action_cost, regulator_cost = cube["baseline_cost"].sel(noise=0).mean(["start", "episode"])
    assert regulator_cost < 0.5 * zero_action_cost and cube["controlled"].all()
    assert not count_jobs_after_edit(tmp_path, "crane.py", "as np", "as np  # note", "crane.yaml")
    assert count_jobs_after_edit(tmp_path, "crane.py", "9.81", "1.62", "crane.yaml")["train"] == 2


@pytest.mark.slow
def test_custom_policy_examples_run(tmp_path):
    run_examples("own-policies.md", tmp_path)
    assert "PID" in (tmp_path / "audit-Pendulum-v1/report.html").read_text()
    page = (tmp_path / "results/audit/report.html").read_text()
    assert "without its training history" in page and "the controller has memory" in page
    cube = xr.load_dataset(tmp_path / "results/audit/cubes/pendulum/robustness.nc")
    costs = cube["cost"].sel(noise=0).mean(["seed", "start", "episode"])
    assert max(costs.sel(treatment=["pid", "ppo"])) < 0.5 * costs.sel(treatment="sac")
    jobs = count_jobs_after_edit(tmp_path, "mine.py", "0.85", "0.9", "audit.yaml")
    assert (jobs["import_policy"], jobs["evaluate"], jobs.get("train")) == (1, 2, None)


@pytest.mark.slow
def test_custom_measure_examples_run(tmp_path):
    run_examples("own-measure.md", tmp_path)
    effects = pd.read_csv(tmp_path / "results/measured/effects.csv")
    assert 0 < effects.query("quantity == 'saturation' and kind == 'level'")["effect"].min() < 0.5
    jobs = count_jobs_after_edit(tmp_path, "my_measures.py", "np.mean", "np.sum", "measured.yaml")
    assert jobs["measure"] == 2 and not jobs.keys() & {"train", "evaluate"}


@pytest.mark.slow
def test_scenario_examples_run(tmp_path):
    run_examples("scenarios.md", tmp_path)
    ranking = pd.read_csv(tmp_path / "results/cart/ranking.csv").set_index("treatment")
    assert ranking["cost"]["memory"] < 0.5 * ranking["cost"]["no memory"]
    assert float((tmp_path / "action.txt").read_text()) < 0


@pytest.mark.slow
def test_disturbance_examples_run(tmp_path):
    run_examples("disturbances.md", tmp_path)
    page = (tmp_path / "results/faults/report.html").read_text()
    assert all(f'id="{name}"' in page for name in ("cost_against_level", "tolerance", "sensors"))
    cube = xr.load_dataset(tmp_path / "results/faults/cubes/ks/drift.nc")
    assert (cube["tolerance"] > 0).all() and (cube["tolerance"] < 1).all()
    jobs = count_jobs_after_edit(tmp_path, "mine.py", "+=", "-=", "faults.yaml")
    assert (jobs["disturb"], jobs["find_tolerance"], jobs.get("evaluate")) == (2, 2, None)


@pytest.mark.slow
def test_remedy_examples_run(tmp_path):
    run_examples("remedies.md", tmp_path)
    policy = mr.load_policy(tmp_path / "results/spring/recommended/spring/policy.nc")
    action = float((tmp_path / "action.txt").read_text())
    assert action == pytest.approx(policy.predict([0.3, 0]).item(), abs=1e-5) and action < 0
    assert len(pd.read_csv(tmp_path / "results/spring/ranking.csv")) == 6


@pytest.mark.slow
def test_training_examples_run(tmp_path):
    run_examples("training.md", tmp_path)
    curves = xr.load_dataset(tmp_path / "results/both/cubes/pendulum/training.nc")
    assert curves["alpha_applied"].sel(treatment="SAC at 0.5").max() == 0.5
    assert curves["entropy"].notnull().any(["seed", "step"]).values.tolist() == [False, True, True]
    record = mr.load_policy(tmp_path / "searched.nc").history["record"]
    assert record[-1] < 0.8 * record[0]


def test_python_interface_examples_run(tmp_path):
    run_examples("python.md", tmp_path)
    assert mr.load_policy(tmp_path / "policy.nc").alpha == 0.01


def test_architecture_examples_run():
    namespace = {}
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S
    ):
        exec(code, namespace)
    entry = {"kind": namespace["GainLoss"], "levels": [0.5], "tolerance": False}
    trees = [
        mr.evaluate(
            namespace["IntegralController"](gain),
            LinearQuadratic,
            noise=[],
            episodes=2,
            disturbances=[entry | {"name": "loss"}],
        )
        for gain in (0.2, 0.1)
    ]
    halved_cost = trees[0]["loss"]["cost"].sel(level=0.5).mean().item()
    assert halved_cost == pytest.approx(trees[1]["cost"].mean().item())
