"""A study of a user's `mr.ode` that release 0.2 stored under Python 3.13 needs no new training."""

import tarfile
from pathlib import Path

import maxent_robustness as mr
import pytest
import yaml
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.study.archive.restore import restore_archive
from maxent_robustness.study.migrations.results import NEW_DEFAULTS_CAUSE
from maxent_robustness.study.migrations.upgrades import is_finished_by_earlier_release
from maxent_robustness.study.planning.freshness import Freshness

from support.helpers import (
    ROOT,
    count_pending_jobs,
    format_notices,
    merge_config,
    plan_study,
    run_command,
)

ARCHIVE = ROOT / "tests" / "data" / "release-0.2.tar.gz"
CONFIG = {
    "name": "oscillator",
    "systems": [{"name": "oscillator", "env": "oscillator.py:system"}],
    "treatments": [
        {"name": "ppo", "steps": 4096},
        {"name": "sac", "algorithm": "sac", "steps": 2560},
    ],
    "seeds": 1,
    "training": {"hidden": [8], "validation_episodes": 2, "snapshots": 1},
    "evaluation": {"episodes": 4, "disturbances": [{"kind": "delay", "levels": [1]}]},
    "measures": {"episodes": 2, "rollout_episodes": 2, "perturbations": 2},
}
"""The overlay from which the archive was made."""

STANDARD_CONFIG = merge_config(CONFIG, training={"adapt_to_system": False})


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_stored_study_plans_no_training_until_a_helper_changes():
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")
    plan = plan_study(STANDARD_CONFIG)
    assert count_pending_jobs(plan)["train"] == 0 and "trained again" not in format_notices(plan)
    helper = Path("forces.py")
    helper.write_text(helper.read_text().replace("0.2", "0.3"))
    plan = plan_study(STANDARD_CONFIG)
    assert count_pending_jobs(plan)["train"] == 2 and "forces.py has changed" in format_notices(
        plan
    )


def test_stored_study_is_retrained_under_the_new_defaults_with_one_notice():
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")
    plan = plan_study(CONFIG)
    assert count_pending_jobs(plan)["train"] == 2
    (notice,) = format_notices(plan).splitlines()
    assert notice.startswith("2 policies") and NEW_DEFAULTS_CAUSE in notice


def test_restored_study_plans_no_training():
    restore_archive(ARCHIVE, Path())
    plan = plan_study(yaml.safe_load(Path("config.yaml").read_text()))
    assert plan.study.name == "oscillator"
    assert count_pending_jobs(plan)["train"] == count_pending_jobs(plan)["import"] == 0
    steps = [mr.load_policy(path).step for path in Path().glob("results/runs/*/*/*/last.nc")]
    assert sorted(steps) == [2560, 4096]


def test_stored_cubes_are_redrawn():
    run_command(".", "redraw", ARCHIVE, "--into", "redrawn")
    assert "linear-quadratic" in Path("redrawn/ranking.csv").read_text()
    (system,) = resolve_study(yaml.safe_load(Path("redrawn/config.yaml").read_text())).systems
    assert not any(training.has_aids for training in system.trainings.values())


def test_finished_study_is_archived_without_a_rerun():
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")
    assert is_finished_by_earlier_release(Freshness(plan_study(CONFIG)))
    assert not is_finished_by_earlier_release(Freshness(plan_study({**CONFIG, "seeds": 2})))
