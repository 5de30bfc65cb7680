"""Exactly the needed jobs run. Tests start from results/ copied without Snakemake's metadata."""

import json
import os
import shutil
import time

import numpy as np
import pytest
import xarray as xr

from support.helpers import (
    ROOT,
    TINY,
    count_pending_jobs,
    format_notices,
    merge_config,
    parse_job_counts,
    plan_study,
    run_command,
    run_jobs,
    run_snakemake,
)

REPORT_JOBS = {"draw": 1, "report": 1, "publish": 1}
SUMMARY_JOBS = {"gather": 1, "recommend": 1, "judge": 1, **REPORT_JOBS}
EVALUATION_JOBS = {"evaluate": 4, "measure": 2, **SUMMARY_JOBS}
TRAINING_JOBS = {"train": 2, **EVALUATION_JOBS}


def load_cube(directory, name="robustness", study="tiny", system="lorenz"):
    return xr.load_dataset(directory / "results" / study / "cubes" / system / f"{name}.nc")


@pytest.fixture
def study_with_future_mtimes(study):
    """The study with mtimes from a clock that runs ahead. The policies are the newest files."""
    for path in (study / "results").rglob("*"):
        os.utime(
            path,
            (time.time() + 1000 * (1 + (path.name == "policy.nc")),) * 2
            if "runs" in path.parts
            else (1e9, 1e9),
        )
    return study


def test_outputs_follow_the_contract(finished_study):
    dims = {
        "robustness": {
            "cost": "alpha seed start noise episode",
            "excess_risk": "alpha seed start noise",
            "excess_risk_rate": "alpha seed start noise",
            "excess_risk_rate_vs_unregularised": "alpha seed start noise",
            "controlled": "alpha seed",
        },
        "measures": {
            "parameter_norm": "alpha seed p",
            "norm_product": "alpha seed norm",
            "fisher_trace": "alpha seed episode",
            "fisher_trace_quantile": "alpha seed quantile",
            "selected_step": "alpha seed",
            "action_std": "alpha seed",
            "predicted_excess_risk_rate": "alpha seed noise",
        },
        "training": dict.fromkeys(["cost", "action_std", "alpha_applied"], "alpha seed step"),
    }
    for name, variables in dims.items():
        assert {
            key: " ".join(load_cube(finished_study, name)[key].dims) for key in variables
        } == variables
    assert load_cube(finished_study)["controlled"].dtype == bool
    for path in (finished_study / "results").rglob("*.nc"):
        if "recommended" in path.parts:  # the regulator, which has no distribution
            continue
        dataset = xr.load_dataset(path)
        assert all(one.attrs["long_name"] for one in dataset.variables.values())
        assert dataset.attrs["format_version"] == 1 and dataset.attrs["code_version"]
        assert json.loads(dataset.attrs["settings"])
        assert "numpy" in json.loads(dataset.attrs["library_versions"])
        assert str(finished_study) not in str(dataset.attrs)
    assert "Nothing to be done" in run_snakemake(finished_study, TINY, "archive", "-n")


@pytest.mark.parametrize(
    ("changes", "jobs"),
    [
        ({}, {}),
        ({"alphas": ["1e-2", 0.0], "seeds": [0], "systems": "Lorenz"}, {}),
        ({"seeds": 2}, TRAINING_JOBS),
        ({"alphas": [0, 0.01, 0.1]}, {**SUMMARY_JOBS, "train": 1, "evaluate": 2, "measure": 1}),
        ({"alphas": [0]}, SUMMARY_JOBS),
        ({"evaluation": {"noise": [0.1, 0.3]}}, {**SUMMARY_JOBS, "evaluate": 2, "baselines": 1}),
        ({"evaluation": {"episodes": 5}}, {**SUMMARY_JOBS, "evaluate": 4, "baselines": 1}),
        ({"evaluation": {"policy": "last"}}, EVALUATION_JOBS),
        ({"measures": {"extra": "hessian_trace_score"}}, {**SUMMARY_JOBS, "measure": 2}),
        ({"training": {"epochs": 2}}, TRAINING_JOBS),
        ({"name": "other"}, SUMMARY_JOBS),
        ({"evaluation": {"actions": "sampled"}}, EVALUATION_JOBS),
        ({"evaluation": {"controlled_saving": 0.1}}, SUMMARY_JOBS),
        ({"resources": {"threads": 2}}, {"report": 1, "publish": 1}),
    ],
    ids=str,
)
def test_changed_setting_reruns_only_dependent_jobs(study, changes, jobs, monkeypatch):
    monkeypatch.chdir(study)
    plan = plan_study(merge_config(TINY, **changes))
    assert count_pending_jobs(plan) == jobs and not format_notices(plan)


def test_mtimes_are_ignored_and_dry_run_writes_nothing(study_with_future_mtimes):
    def get_mtimes():
        paths = (study_with_future_mtimes / "results").rglob("*")
        return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in paths}

    before = get_mtimes()
    assert "Nothing to be done" in run_snakemake(study_with_future_mtimes, TINY, "archive", "-n")
    assert (
        parse_job_counts(run_snakemake(study_with_future_mtimes, merge_config(TINY, seeds=2), "-n"))
        == TRAINING_JOBS
    )
    assert (
        parse_job_counts(run_snakemake(study_with_future_mtimes, TINY, "-n", "--forcerun", "train"))
        == TRAINING_JOBS
    )
    assert get_mtimes() == before


@pytest.mark.parametrize(
    ("file", "addition", "jobs"),
    [
        ("training/ppo/update.py", '# a comment\n"""and a docstring"""', {}),
        ("reporting/figures/style.py", "X = 1", REPORT_JOBS),
        ("measures/a_new_one.py", "X = 1", {"measure": 2, **SUMMARY_JOBS}),
        ("training/ppo/update.py", "X = 1", TRAINING_JOBS),
        ("systems/builtin/lorenz.py", "X = 1", {"baselines": 1, **TRAINING_JOBS}),
    ],
)
def test_edited_code_reruns_only_dependent_jobs(study_with_future_mtimes, file, addition, jobs):
    output = run_snakemake(
        study_with_future_mtimes,
        TINY,
        "-n",
        env=create_edited_package(study_with_future_mtimes, file, addition),
    )
    assert parse_job_counts(output) == jobs
    line = (
        f"2 policies will be trained again, with no change of settings: maxent_robustness/{file} is"
    )
    assert output.partition("Job stats")[0].count(line) == ("train" in jobs)


def create_edited_package(directory, file, addition):
    """Return the environment variables that select an edited copy of the package."""
    for name in ("workflow", "envs"):
        shutil.copytree(ROOT / name, directory / "copy" / name)
    with (directory / "copy" / "workflow" / "maxent_robustness" / file).open("a") as source:
        source.write(f"\n{addition}\n")
    return {**os.environ, "PYTHONPATH": str(directory / "copy" / "workflow")}


def test_queued_job_rejects_changed_code(study):
    policy = next(study.glob("results/runs/**/policy.nc")).relative_to(study)
    output = run_command(
        study,
        "train",
        policy,
        env=create_edited_package(study, "training/ppo.py", "X = 1"),
        check=False,
    )
    assert "training/ppo.py" in output and "[source-changed]" in output


@pytest.mark.slow
def test_reverting_the_config_restores_the_same_files(study, finished_study):
    changed = merge_config(
        TINY, alphas=[0], systems=[{"name": "renamed", "env": "lorenz"}], training={"epochs": 2}
    )
    run_snakemake(study, changed)
    assert load_cube(study, system="renamed")["alpha"].values.tolist() == [0]
    assert not (study / "results/tiny/cubes/lorenz").exists()
    assert not (study / "results/tiny/figures/effects.png").exists()
    assert "2 unused runs" in run_command(study, "clean")
    (study / "results/tiny/figures/mine.png").write_text("my own")
    (study / "results/tiny/figures/endings.png").write_text("left by a killed job")

    shutil.rmtree(study / ".snakemake")
    for path in (study / "results" / "tiny").rglob("*"):
        os.utime(path, (time.time() + 1000,) * 2)
    assert "figures" in run_snakemake(study, TINY, "results/tiny/figures/norms.png", "-n")
    assert parse_job_counts(run_snakemake(study, TINY)) == SUMMARY_JOBS
    for name in ("cubes/lorenz/robustness.nc", "figures/norms.png", "verdicts.csv", "config.yaml"):
        actual, first = (
            directory / "results" / "tiny" / name for directory in (study, finished_study)
        )
        assert actual.read_bytes() == first.read_bytes()
    figures = {path.name for path in (study / "results/tiny/figures").iterdir()}
    assert "mine.png" in figures and "endings.png" not in figures

    assert "1 unused runs" in run_command(study, "clean", "--delete")
    assert len(list(study.glob("results/runs/**/policy.nc"))) == 2
    assert parse_job_counts(run_snakemake(study, TINY, "-n")) == {}


def test_replaced_cube_is_published_again(study_with_future_mtimes):
    load_cube(study_with_future_mtimes).isel(alpha=[0]).to_netcdf(
        path := study_with_future_mtimes / "results/tiny/cubes/lorenz/robustness.nc"
    )
    os.utime(path, (1e9, 1e9))
    assert parse_job_counts(run_snakemake(study_with_future_mtimes, TINY)) == {"publish": 1}
    assert load_cube(study_with_future_mtimes).sizes["alpha"] == 2


def test_study_copied_to_another_name_is_stale(study, monkeypatch):
    monkeypatch.chdir(study)
    shutil.copytree("results/tiny", "results/copy")
    assert count_pending_jobs(plan_study(merge_config(TINY, name="copy"))) == SUMMARY_JOBS


@pytest.mark.parametrize("corruption", ["cut", "flipped", "emptied"])
def test_only_corrupt_file_and_its_dependents_are_recomputed(study, corruption, monkeypatch):
    monkeypatch.chdir(study)
    plan = plan_study(TINY)
    cell = plan.gathers[0].cells[0]
    for name, jobs in (
        (cell.evaluations[0], {"evaluate": 1}),
        (cell.run.get_policy_path(), {"train": 1, "evaluate": 2, "measure": 1}),
    ):
        content, date = bytearray((path := study / name).read_bytes()), path.stat().st_mtime_ns
        assert not format_notices(plan).count(name)
        content[len(content) // 2] ^= corruption == "flipped"
        path.write_bytes(content[: {"cut": -200, "flipped": None, "emptied": 0}[corruption]])
        os.utime(path, ns=(date, date))
        assert count_pending_jobs(plan) == jobs | SUMMARY_JOBS and name in format_notices(plan)
    if corruption == "cut":
        assert parse_job_counts(run_snakemake(study, TINY, "archive", "-n")).items() >= jobs.items()


def test_cubes_record_runs_from_different_cpus(study, monkeypatch):
    monkeypatch.chdir(study)
    assert (
        load_cube(study).attrs["simulator_version"] == "lorenz 1"
        and not load_cube(study).attrs["mixed_origins"]
    )
    monkeypatch.setattr("maxent_robustness.study.jobs.execute._describe_cpu", lambda: "abacus")
    plan = run_jobs(plan_study(merge_config(TINY, seeds=2)), until="gather")
    note = xr.load_dataset(plan.gathers[0].outputs[0]).attrs["mixed_origins"]
    assert note == f"Its runs came from different CPUs: abacus; {load_cube(study).attrs['cpu']}."


def test_replaced_policy_reruns_its_dependents(study):
    first, second = study.glob("results/runs/**/policy.nc")
    first.write_bytes(second.read_bytes())
    assert parse_job_counts(run_snakemake(study, TINY, "-n")) == {
        "evaluate": 2,
        "measure": 1,
        **SUMMARY_JOBS,
    }


def test_policies_do_not_depend_on_cores_or_order(study):
    paths = sorted(study.glob("results/runs/**/policy.nc"), reverse=True)
    before = [path.read_bytes() for path in paths]
    for path in paths:
        path.unlink()
        threads = {**os.environ, "OMP_NUM_THREADS": "4", "OPENBLAS_NUM_THREADS": "4"}
        run_command(study, "train", path.relative_to(study), "--threads", 4, env=threads)
    assert [path.read_bytes() for path in paths] == before
    assert not np.array_equal(*(xr.load_dataset(path)["log_std"] for path in paths))
