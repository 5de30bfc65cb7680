"""Release 0.1's results can be read, extended and archived without recomputation."""

import json
import tarfile
from pathlib import Path

import maxent_robustness as mr
import numpy as np
import pytest
import xarray as xr
import yaml
from maxent_robustness.study.archive.restore import restore_archive
from maxent_robustness.study.archive.verify import read_verified_manifest
from maxent_robustness.study.cleanup import clean_runs
from maxent_robustness.study.migrations.results import UNKNOWN_RETRAINING_CAUSE

from support.helpers import (
    BIN,
    ROOT,
    count_pending_jobs,
    merge_config,
    parse_job_counts,
    plan_study,
    run_command,
    run_jobs,
    run_process,
)

DATA_DIRECTORY = ROOT / "tests" / "data"
ARCHIVE = DATA_DIRECTORY / "release-0.1.tar.gz"
"""A study of Lorenz and the docs' spring. release-0.1-rest.tar.gz has the rest of its project."""


@pytest.fixture
def legacy_project(tmp_path, monkeypatch):
    for path in (ARCHIVE, DATA_DIRECTORY / "release-0.1-rest.tar.gz"):
        with tarfile.open(path) as tar:
            tar.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_snakemake(*arguments):
    """Run Snakemake with release 0.1's Snakefile, config.yaml and profile."""
    return run_process(".", BIN / "snakemake", *arguments, "-c2", "--configfile", "study.yaml")


def plan_lorenz_only(**changes):
    config = yaml.safe_load(Path("study.yaml").read_text())
    return plan_study(merge_config(config, systems="lorenz", **changes))


def test_built_in_study_is_extended_without_retraining(legacy_project, monkeypatch):
    stored = xr.load_dataset("results/tiny/cubes/lorenz/robustness.nc")
    plan = plan_lorenz_only(seeds=2, evaluation={"noise": [0.1, 0.3]})
    assert [count_pending_jobs(plan)[rule] for rule in ("train", "evaluate", "measure")] == [
        2,
        2 + 6,
        2 + 2,  # the stored measures lack `norm_product_with_log_std`
    ]
    monkeypatch.setattr("maxent_robustness.reporting.figures.registry.find_figure_functions", list)
    run_jobs(plan, until="publish")
    assert [path.name for path in Path("results/tiny/cubes").iterdir()] == ["lorenz"]
    extended = xr.load_dataset("results/tiny/cubes/lorenz/robustness.nc")
    for name in ("cost", "excess_risk_rate"):
        expected = stored[name]
        np.testing.assert_allclose(
            extended[name].sel(seed=[0], noise=expected["noise"]), expected, rtol=1e-9
        )
    assert not extended["terminated"].any() and "may have come" in extended.attrs["mixed_origins"]


def test_only_the_user_environment_is_rerun_and_a_notice_gives_the_cause(legacy_project):
    output = run_snakemake("-n")
    assert [parse_job_counts(output)[rule] for rule in ("train", "baselines")] == [2, 1]
    assert "2 policies" in output and UNKNOWN_RETRAINING_CAUSE in output
    assert not count_pending_jobs(plan_lorenz_only()).keys() & {
        "train",
        "evaluate",
        "baselines",
    }


def test_finished_study_is_archived_without_a_rerun(legacy_project):
    assert parse_job_counts(run_snakemake("archive")) == {"pack": 1, "archive": 1}
    assert (
        read_verified_manifest(Path("results/tiny.tar.gz"))["sha256"]
        == read_verified_manifest(ARCHIVE)["sha256"]
    )
    restore_archive(Path("results/tiny.tar.gz"), Path("again"))
    Path("spring.py").write_text(Path("spring.py").read_text().replace("0.1 *", "0.2 *"))
    assert parse_job_counts(run_snakemake("archive", "-n"))["train"] == 2


def test_corrupt_policy_is_trained_again(legacy_project):
    policy = next(Path().glob("results/runs/lorenz-*/*/*/policy.nc"))
    policy.write_bytes(policy.read_bytes()[:-100])
    assert [count_pending_jobs(plan_lorenz_only())[rule] for rule in ("train", "evaluate")] == [
        1,
        2,
    ]


def test_clean_reads_step_records_and_keeps_all_runs_if_the_report_is_stale(legacy_project, capsys):
    clean_runs(delete=True)
    assert len(list(Path().glob("results/runs/**/policy.nc"))) == 4
    for step in ("started", "gather-lorenz"):
        record = {"files": {"results/tiny/cubes/lorenz/robustness.nc": "newer"}, "runs": []}
        Path(f"results/tiny/provenance/{step}.json").write_text(json.dumps(record))
    clean_runs(delete=True)
    assert "All runs are kept" in capsys.readouterr().out


def test_restored_archive_extends_built_in_systems_and_audits_the_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "is intact" in run_command(".", "verify", ARCHIVE)
    restore_archive(ARCHIVE, Path())
    config = yaml.safe_load(Path("config.yaml").read_text())
    assert ["policies" in entry for entry in config["systems"]] == [False, True]
    plan = plan_study(config)
    assert (
        count_pending_jobs(plan)["import"],
        count_pending_jobs(plan)["evaluate"],
        count_pending_jobs(plan)["train"],
    ) == (2, 4, 0)
    assert all(
        mr.load_policy(path).step
        for path in Path().glob("results/runs/*/*/*/*.nc")
        if "measures" not in path.name
    )


def test_stored_cubes_are_redrawn(tmp_path):
    run_command(tmp_path, "redraw", ARCHIVE, "--into", "again")
    assert (tmp_path / "again" / "figures" / "excess_risk.pdf").read_bytes().startswith(b"%PDF")
    assert len((tmp_path / "again" / "verdicts.csv").read_text().splitlines()) == 1 + 2 * 7


def test_policies_from_other_training_code_are_audited_under_a_new_study_name(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert "has changed" in run_command(".", "restore", DATA_DIRECTORY / "format-1.tar.gz")
    plan = plan_study(yaml.safe_load(Path("config.yaml").read_text()))
    assert plan.study.name == "tiny-archived" and not count_pending_jobs(plan)["train"]
    variables = {"robustness": "cost", "measures": "fisher_trace", "training": "cost"}
    for path, (name, variable) in zip(
        run_jobs(plan, until="gather").gathers[0].outputs, variables.items(), strict=True
    ):
        expected = xr.load_dataset(f"results/tiny/cubes/lorenz/{name}.nc")
        np.testing.assert_allclose(xr.load_dataset(path)[variable], expected[variable], rtol=1e-3)
