"""A killed or failed publish step leaves one complete version of a study's files."""

import itertools
import os
import signal
import sys
from pathlib import Path

import pytest
from maxent_robustness.storage.transaction import replace_files
from maxent_robustness.study.planning.freshness import Freshness

from support.helpers import (
    TINY,
    count_pending_jobs,
    merge_config,
    parse_job_counts,
    plan_study,
    run_process,
    run_snakemake,
)

OLD = {"report.html": b"old", "figures/a.png": b"old a", "cubes/old/a.nc": b"old cube"}
NEW = {"report.html": b"new", "figures/a.png": b"new a", "cubes/new/a.nc": b"new cube"}
CHANGE = {**dict.fromkeys(OLD, b""), **NEW}
UNMANAGED = {"figures/mine.png": b"the user's"}

KILL_SCRIPT = """
import os, signal, sys
def kill_at_event(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(os.environ["MAXENT_KILL_AT"]):
        os.kill(os.getpid(), signal.SIGKILL)
if {"publish", "partial", "redraw"} & set(sys.orig_argv[2:3]):
    sys.addaudithook(kill_at_event)
"""


def read_files(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        str(path): (directory / path).read_bytes()
        for path in paths
        if not any(part.startswith(".") or part == "logs" for part in path.parts)
    }


def replace_until_killed(directory, files, event_index):
    """Return whether a process was killed at its file system operation number `event_index`."""
    if (process_id := os.fork()) == 0:
        indices = itertools.count()

        def kill_at_index(event, arguments):
            is_operation = event in ("os.rename", "os.rmdir", "shutil.rmtree")
            if is_operation and next(indices) == event_index:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(kill_at_index)
            replace_files(directory, files)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(process_id, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_kill_at_any_operation_leaves_one_version_and_the_next_write_recovers(tmp_path):
    versions = []
    for event_index in itertools.count():
        replace_files(directory := tmp_path / str(event_index), OLD | UNMANAGED)
        if not replace_until_killed(directory, CHANGE, event_index):
            break
        versions.append(read_files(directory))
        assert versions[-1] in (OLD | UNMANAGED, NEW | UNMANAGED)
        replace_files(directory, {})
        assert read_files(directory) == versions[-1]
        assert not [path for path in directory.rglob("*") if path.is_symlink()]
        assert not list(directory.rglob(".*"))
    assert versions[0] == OLD | UNMANAGED and versions[-1] == NEW | UNMANAGED
    assert not (directory / "cubes/old").exists()


def test_failed_write_changes_nothing(tmp_path):
    replace_files(tmp_path, OLD)
    with pytest.raises(FileNotFoundError):
        replace_files(tmp_path, {**CHANGE, "copy.nc": tmp_path / "missing.nc"})
    assert read_files(tmp_path) == OLD and not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("unsupported", [["hardlink_to"], ["hardlink_to", "symlink_to"]])
def test_file_system_without_links(tmp_path, monkeypatch, unsupported):
    def reject_link(path, target):
        raise PermissionError

    replace_files(tmp_path, OLD)
    for name in unsupported:
        monkeypatch.setattr(Path, name, reject_link)
    replace_files(tmp_path, CHANGE)
    assert read_files(tmp_path) == NEW


def test_subdirectory_that_is_a_link(tmp_path):
    (tmp_path / "paper/deep").mkdir(parents=True), (tmp_path / "study").mkdir()
    (tmp_path / "study/figures").symlink_to("../paper/deep")
    replace_files(tmp_path / "study", NEW)
    assert read_files(tmp_path / "paper/deep") == {"a.png": b"new a"}


def create_killing_environment(directory, file_name):
    (directory / "site").mkdir(exist_ok=True)
    (directory / "site/sitecustomize.py").write_text(KILL_SCRIPT)
    search_path = os.pathsep.join([str(directory / "site"), os.environ.get("PYTHONPATH", "")])
    return {**os.environ, "PYTHONPATH": search_path, "MAXENT_KILL_AT": file_name}


def test_snakemake_keeps_the_previous_report_when_publish_is_killed(study, monkeypatch):
    monkeypatch.chdir(study)
    directory = study / "results/tiny"
    expected = read_files(directory)
    changed = merge_config(TINY, resources={"threads": 2})
    environment = create_killing_environment(study, "results/tiny/report.html")
    assert "Error in rule publish" in run_snakemake(study, changed, env=environment, check=False)
    actual = read_files(directory)
    del actual["provenance/started.json"], expected["provenance/started.json"]
    assert actual == expected and Freshness(plan_study(TINY)).is_intact()

    assert parse_job_counts(run_snakemake(study, changed, "results/tiny/report.html")) == {
        "publish": 1
    }
    assert "threads: 2" in (directory / "config.yaml").read_text() and not count_pending_jobs(
        plan_study(changed)
    )
    assert not [path for path in directory.rglob("*") if path.is_symlink()]


@pytest.mark.slow
def test_first_publish_that_was_killed_is_completed(study):
    run_process(study, "rm", "-r", "results/tiny")
    environment = create_killing_environment(study, "results/tiny/verdicts.csv")
    run_snakemake(study, TINY, env=environment, check=False)
    assert set(read_files(study / "results/tiny")) == {"provenance/started.json"}
    assert parse_job_counts(run_snakemake(study, TINY)) == {"publish": 1}


@pytest.mark.slow
def test_snakemake_keeps_the_previous_partial_report_when_its_job_is_killed(study):
    run_snakemake(study, TINY, "partial")
    expected = read_files(study / "results/tiny/partial")
    environment = create_killing_environment(study, "results/tiny/partial/report.html")
    run_snakemake(study, merge_config(TINY, alphas=[0]), "partial", env=environment, check=False)
    assert "report.html" in expected and read_files(study / "results/tiny/partial") == expected
