"""Read what release 0.1 recorded about a study and its runs."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from maxent_robustness.study import layout
from maxent_robustness.study.cache.values import compute_digest
from maxent_robustness.study.layout import Run

LEGACY_REPORT_RECORD = "report"
"""The last record that release 0.1 wrote for a study. It had no `published` record."""

_GATHER_PREFIX = "gather-"


def upgrade_step_records(records: dict[str, dict[str, Any]]) -> dict[str, Any] | None:
    """Return the fields of a `published` record, from release 0.1's `records` of each step.

    Return None if the study is unfinished, which it is unless its report was made from the files
    that the other records list. An incomplete record raises a KeyError or an IndexError.
    """
    gather_records = {
        step.removeprefix(_GATHER_PREFIX): record
        for step, record in records.items()
        if step.startswith(_GATHER_PREFIX)
    }
    input_records = (*gather_records.values(), records["judge"], records["draw"])
    checksums = {name: sha for record in input_records for name, sha in record["files"].items()}
    report_record = records[LEGACY_REPORT_RECORD]
    if report_record["inputs"] != compute_digest([checksums[name] for name in sorted(checksums)]):
        return None
    checksums |= report_record["files"]
    runs_by_system = {
        system: _select_study_runs(record["runs"]) for system, record in gather_records.items()
    }
    return {
        "digest": "",
        "name": PurePosixPath(min(checksums)).parts[1],
        "code_version": "0.1.0",
        "files": {str(strip_study_prefix(name)): sha for name, sha in checksums.items()},
        "results": {
            path: None
            for runs in runs_by_system.values()
            for run in runs
            for path in _find_result_paths(run)
        },
        "policies": {
            system: [(float(run.alpha), int(run.seed), run.directory) for run in runs]
            for system, runs in runs_by_system.items()
        },
        "sources": {},
        "also_loaded": [],
    }


def strip_study_prefix(name: str) -> PurePosixPath:
    """Return a record's file `name` without the results/<study>/ that release 0.1 prepended."""
    path = PurePosixPath(name)
    return PurePosixPath(*path.parts[2:]) if path.parts[:1] == (layout.RESULTS,) else path


def get_legacy_settings_path(run_directory: str) -> Path:
    """Return the file in which release 0.1 froze the settings of a run's family."""
    family = Path(run_directory).parents[1].name.removesuffix(layout.IMPORTED)
    return Path(layout.SETTINGS, f"{family.rpartition('-')[2]}.json")


def _select_study_runs(claimed_paths: list[str]) -> list[Run]:
    """Return the runs that a study shows. An audit also claimed the runs that it imported from."""
    runs = list(filter(None, map(Run.from_directory, claimed_paths)))
    return [run for run in runs if run.family.endswith(layout.IMPORTED)] or runs


def _find_result_paths(run: Run) -> Iterator[str]:
    """Yield the run's policies, and its evaluations, measures and baselines that exist."""
    yield from {run.get_policy_path(), run.get_policy_path("last")}
    baselines = layout.get_baselines_path(f"{run.family.rpartition('-')[0]}-{'?' * 12}", "*")
    for pattern in (run.get_evaluation_path("*", "*"), run.get_measures_path("*"), baselines):
        yield from map(str, Path().glob(pattern))
