"""`clean` deletes the runs that no study uses, and keeps any whose use is unknown."""

import shutil
from pathlib import Path

import pytest
from maxent_robustness.study.cleanup import clean_runs
from maxent_robustness.study.planning.graph import Graph
from maxent_robustness.study.planning.start import register_shared_runs, start_study

from support.helpers import TINY, merge_config, plan_study


@pytest.fixture(autouse=True)
def working_directory(study, monkeypatch):
    monkeypatch.chdir(study)


def start_tiny_study(**changes):
    plan = plan_study(merge_config(TINY, **changes))
    register_shared_runs()
    start_study(plan, Graph.from_plan(plan))
    return plan


def clean_and_count_runs():
    clean_runs(delete=True)
    return len(list(Path("results/runs").glob("*/*/*/policy.nc")))


def test_deleting_a_study_releases_its_runs(capsys):
    assert clean_and_count_runs() == 2
    shutil.rmtree("results/tiny")
    clean_runs(delete=False)
    assert "2 unused runs" in capsys.readouterr().out
    assert clean_and_count_runs() == 0 and not list(Path("results/.summaries").iterdir())


@pytest.mark.parametrize("record", ["published.json", "started.json", "*"])
@pytest.mark.parametrize(
    "corrupt",
    [
        Path.unlink,
        *(lambda path, text=text: path.write_text(text) for text in ("", '{"runs": []}')),
    ],
)
def test_runs_are_kept_if_records_are_empty_or_missing(record, corrupt):
    start_tiny_study(training={"epochs": 2})
    for path in Path("results/tiny/provenance").glob(record):
        corrupt(path)
    assert clean_and_count_runs() == 2


@pytest.mark.parametrize(
    "destination",
    [
        "results/old/2026",
        "kept/for/the/paper",
        "results/.old",
        "results/reference",
        "results/partial",
    ],
)
def test_moved_study_keeps_its_runs(destination):
    Path(destination).mkdir(parents=True)
    shutil.move("results/tiny", destination)
    assert clean_and_count_runs() == 2


def test_published_report_keeps_its_runs_after_a_setting_changes():
    start_tiny_study(training={"epochs": 2})
    assert clean_and_count_runs() == 2


def test_runs_of_unedited_code_are_kept_while_the_code_is_edited(monkeypatch):
    shutil.rmtree("results/tiny")
    monkeypatch.setattr(
        "maxent_robustness.study.cache.code._compute_identity", lambda stage: "1+edited"
    )
    start_tiny_study()
    assert clean_and_count_runs() == 2


def test_shared_runs_are_kept_while_another_project_may_use_them(
    study, tmp_path_factory, monkeypatch
):
    other_project = tmp_path_factory.mktemp("other")
    (other_project / "results").mkdir()
    (other_project / "results/runs").symlink_to(study / "results/runs")
    monkeypatch.chdir(other_project)
    start_tiny_study(alphas=0)
    assert clean_and_count_runs() == 2
    monkeypatch.chdir(study)
    shutil.rmtree("results/tiny")
    other_project.rename(moved := other_project.with_suffix(".moved"))
    assert clean_and_count_runs() == 2
    moved.rename(other_project)
    assert clean_and_count_runs() == 1


@pytest.mark.parametrize("link_target", ["file", "directory"])
def test_audit_keeps_a_run_that_it_reads_through_a_link(link_target):
    source = next(Path().glob("results/runs/*/*/*/policy.nc"))
    Path("mine.nc").symlink_to(source)
    Path("best").symlink_to(source.parent)
    path = "mine.nc" if link_target == "file" else "best/policy.nc"
    start_tiny_study(name="audit", systems=[{"env": "lorenz", "policies": path}])
    shutil.rmtree("results/tiny")
    assert clean_and_count_runs() == 1 and source.exists()


@pytest.mark.parametrize("prefix", [".", "results", "results/tiny"])
def test_study_inside_a_python_prefix_keeps_its_runs(prefix):
    Path(prefix, "pyvenv.cfg").touch()
    Path(prefix, "conda-meta").mkdir()
    assert clean_and_count_runs() == 2


@pytest.mark.parametrize("name", ["venv/tiny", "old/results/settings", "__pycache__"])
def test_study_under_an_excluded_name_keeps_its_runs(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path("venv").mkdir(exist_ok=True)
    Path("venv/pyvenv.cfg").touch()
    Path("results/tiny").rename(name)
    assert clean_and_count_runs() == 2


def test_linked_study_keeps_its_runs_even_if_the_link_is_broken(tmp_path_factory):
    disk = tmp_path_factory.mktemp("disk")
    Path("results/tiny").rename(disk / "tiny")
    Path("results/tiny").symlink_to(disk / "tiny")
    assert clean_and_count_runs() == 2
    (disk / "tiny").rename(disk / "unmounted")
    assert clean_and_count_runs() == 2


def test_nested_project_keeps_a_run_that_it_audits(study, monkeypatch):
    source = next(Path().glob("results/runs/*/*/*/policy.nc"))
    Path("nested").mkdir()
    monkeypatch.chdir("nested")
    start_tiny_study(name="audit", systems=[{"env": "lorenz", "policies": f"../{source}"}])
    monkeypatch.chdir(study)
    shutil.rmtree("results/tiny")
    assert clean_and_count_runs() == 1 and source.exists()


def test_runs_in_a_chain_of_links_are_kept():
    first, second = Path().glob("results/runs/*/*/*/policy.nc")
    first.unlink()
    first.symlink_to(second.absolute())
    Path("best.nc").symlink_to(first)
    shutil.rmtree("results/tiny")
    assert clean_and_count_runs() == 2 and Path("best.nc").exists()


def test_project_with_linked_results_directory_keeps_its_runs(study, tmp_path_factory, monkeypatch):
    other_project = tmp_path_factory.mktemp("other")
    (other_project / "results").symlink_to(study / "results")
    monkeypatch.chdir(other_project)
    register_shared_runs()
    Path("results/tiny").rename("for the paper")
    monkeypatch.chdir(study)
    assert clean_and_count_runs() == 2


@pytest.mark.parametrize("evidence", ["lock", "log", "checkpoint"])
def test_run_in_progress_is_kept_after_its_study_is_deleted(evidence):
    policy = next(Path().glob("results/runs/*/*/*/policy.nc"))
    path, text = {
        "lock": (Path(".snakemake/locks/0.output.lock"), f"{policy}\n"),
        "log": (policy.with_name("train.log"), "process 1 on another node\n"),
        "checkpoint": (policy.with_name("checkpoint.npz"), ""),
    }[evidence]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    shutil.rmtree("results/tiny")
    assert clean_and_count_runs() == 1 and policy.exists()
