"""Pack, verify, restore and redraw an archive of the current format."""

import hashlib
import io
import json
import tarfile
from pathlib import Path

import maxent_robustness as mr
import pytest
import xarray as xr
import yaml
from maxent_robustness.config.algorithms import ALGORITHMS
from maxent_robustness.study.archive.redraw import redraw_study
from maxent_robustness.study.archive.restore import restore_archive
from maxent_robustness.study.archive.verify import read_verified_manifest, verify_archive

from support.errors import assert_error
from support.helpers import (
    BIN,
    ROOT,
    TINY,
    count_pending_jobs,
    parse_job_counts,
    plan_study,
    run_command,
    run_process,
    run_snakemake,
)

CUBE = "results/tiny/cubes/lorenz/robustness.nc"


@pytest.fixture
def archive(finished_study):
    return finished_study / "results" / "tiny.tar.gz"


def read_members(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def write_archive(directory, contents):
    with tarfile.open(directory / "repacked.tar.gz", "w:gz") as tar:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return directory / "repacked.tar.gz"


def edit_manifest(contents, **changes):
    manifest = {**json.loads(contents["MANIFEST.json"]), **changes}
    return {**contents, "MANIFEST.json": json.dumps(manifest).encode()}


def test_verify_names_each_corrupt_or_missing_member(archive, tmp_path):
    assert "is intact" in run_command(tmp_path, "verify", archive)
    contents = read_members(archive)
    assert "numba" in json.loads(contents["MANIFEST.json"])["library_versions"]
    del contents["results/tiny/figures/norms.png"]
    corrupt_archive = write_archive(
        tmp_path, {**contents, CUBE: contents[CUBE][:-1] + b"?", "stray": b""}
    )
    lines = run_command(tmp_path, "verify", corrupt_archive, check=False).splitlines()[1:]
    assert {line.strip().removesuffix(" [corrupt-archive]") for line in lines} == {
        f"corrupt: {CUBE}",
        "missing: results/tiny/figures/norms.png",
        "unexpected: stray",
    }


@pytest.mark.parametrize("retained_fraction", [0.0, 0.5, 0.99999])
def test_truncated_archive_is_rejected(archive, retained_fraction, tmp_path):
    content = archive.read_bytes()
    (tmp_path / "truncated.tar.gz").write_bytes(content[: int(retained_fraction * len(content))])
    with assert_error("corrupt-archive", "truncated.tar.gz", "truncated or corrupt"):
        read_verified_manifest(tmp_path / "truncated.tar.gz")


def test_newer_format_and_path_outside_the_project_are_rejected(archive, tmp_path):
    with assert_error("unsupported-format-version", 4):
        read_verified_manifest(
            write_archive(tmp_path, edit_manifest(read_members(archive), format_version=4))
        )
    with assert_error("unsafe-path", "../a"):
        read_verified_manifest(
            write_archive(tmp_path, edit_manifest(read_members(archive), sha256={"../a": ""}))
        )
    policy = xr.load_dataset(next(archive.parent.glob("runs/**/policy.nc")))
    policy.assign_attrs(format_version=4).to_netcdf(tmp_path / "newer.nc")
    with assert_error("unsupported-format-version", 4):
        mr.load_policy(tmp_path / "newer.nc")


def test_restored_archive_extends_without_retraining(archive, tmp_path):
    run_command(tmp_path, "restore", archive, "else where")
    directory = tmp_path / "else where"
    assert "Nothing to be done" in run_process(directory, BIN / "snakemake", "-n")
    extension = "--config", "seeds=2", "evaluation={noise: [0.1, 0.3]}"
    counts = parse_job_counts(run_process(directory, BIN / "snakemake", "-n", *extension))
    assert (counts["train"], counts["evaluate"], counts["measure"]) == (2, 2 + 6, 2)

    (directory / CUBE).write_text("my own work")
    assert f"{CUBE} exists" in run_command(directory, "restore", archive, check=False)
    assert (directory / CUBE).read_text() == "my own work"


def test_verify_rejects_a_result_that_was_corrupt_before_packing(archive, tmp_path):
    contents = read_members(archive)
    name = next(name for name in contents if name.endswith("policy.nc"))
    contents[name] = contents[name][:3000]
    checksums = {
        member: hashlib.sha256(content).hexdigest()
        for member, content in contents.items()
        if member != "MANIFEST.json"
    }
    with assert_error("corrupt-archive", f"corrupt: {name}"):
        verify_archive(write_archive(tmp_path, edit_manifest(contents, sha256=checksums)))


def test_failed_packing_keeps_the_previous_archive(study):
    original_content = (study / "results/tiny.tar.gz").read_bytes()
    (study / "results/tiny/provenance/unreadable.json").mkdir()
    assert "Error in rule pack" in run_snakemake(study, TINY, "archive", check=False)
    assert (study / "results/tiny.tar.gz").read_bytes() == original_content


def test_redraw_takes_settings_from_the_cubes_and_keeps_a_user_config(study, monkeypatch):
    monkeypatch.chdir(study)
    monkeypatch.setattr("maxent_robustness.reporting.figures.registry.find_figure_functions", list)
    stale_config = Path("results/tiny/config.yaml")
    stale_config.write_text(stale_config.read_text().replace("steps: 4096", "steps: 1"))
    Path("config.yaml").write_text("seeds: 3")
    redraw_study(stale_config.parent, Path())
    assert Path("config.yaml").read_text() == "seeds: 3"
    assert "steps: 4096" in Path("report.html").read_text()
    for source in (ROOT / "tests/data/format-1.tar.gz", stale_config.parent):
        redraw_study(source, Path("again"))
    assert "verdict_noise" in Path("again/config.yaml").read_text()
    with assert_error("output-exists", "--into", stale_config.parent):
        redraw_study(Path("results/tiny.tar.gz"), stale_config.parent)


def test_restored_study_plans_no_training_after_a_default_changes(archive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    restore_archive(archive, Path("unchanged"))
    assert "learning_rate: auto" in Path("unchanged/config.yaml").read_text()
    monkeypatch.setitem(ALGORITHMS["ppo"].defaults, "learning_rate", 0.123)
    restore_archive(archive, Path())
    plan = plan_study(yaml.safe_load(Path("config.yaml").read_text()))
    assert (
        plan.study.name == "tiny"
        and count_pending_jobs(plan)["train"] == count_pending_jobs(plan)["evaluate"] == 0
    )
