"""Find and delete the runs that no study uses. A run is kept unless it is known to be unused."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from maxent_robustness.storage.transaction import STAGING_DIRECTORY
from maxent_robustness.study import job_logs, layout, records
from maxent_robustness.study.migrations.provenance import (
    LEGACY_REPORT_RECORD,
    get_legacy_settings_path,
)

_EXCLUDED_DIRECTORIES = {
    ".git",
    ".snakemake",
    ".summaries",
    "__pycache__",
    "site-packages",
    "conda-meta",
}
_RUN_PATTERN = re.compile(r"[^/\n]+/alpha=[^/\n]+/seed=[^/\n]+")
_MAX_LINK_DEPTH = 40
_STUDY_RECORDS = (records.STARTED, records.PUBLISHED, LEGACY_REPORT_RECORD)


class _UnknownUsageError(Exception):
    """The set of used runs cannot be determined, so no run may be deleted."""


def clean_runs(delete: bool, shown_directory: Path = Path(layout.RESULTS)) -> None:
    """Print the unused runs below the working directory, with their sizes.

    With `delete`, also remove them, and the summaries of studies that no longer exist.
    `shown_directory` replaces results/ in the printed paths.
    """
    try:
        unused_runs = _find_unused_runs()
    except _UnknownUsageError as error:
        print(f"All runs are kept: {error}")
        unused_runs = []
    total_megabytes = 0.0
    for run in unused_runs:
        megabytes = sum(path.stat().st_size for path in run.rglob("*") if path.is_file()) / 1e6
        total_megabytes += megabytes
        print(f"{megabytes:8.2f} MB  {layout.resolve_path(str(run), shown_directory)}")
        if delete:
            _remove_run(run)
    if delete:
        _remove_orphaned_summaries()
    outcome = " Deleted." if delete else " Add --delete to remove them."
    print(
        f"{len(unused_runs)} unused runs, {total_megabytes:.2f} MB.{outcome if unused_runs else ''}"
    )


def _remove_run(run: Path) -> None:
    """Remove the run's directory and its settings, and their parents if these become empty."""
    for directory in filter(Path.exists, (run, Path(layout.get_settings_path(str(run))))):
        shutil.rmtree(directory)
        with suppress(OSError):
            directory.parent.rmdir()
            directory.parent.parent.rmdir()


def _remove_orphaned_summaries() -> None:
    locked_paths = _read_locks(Path())
    for directory in Path(layout.SUMMARIES).glob("*"):
        if (
            not Path(layout.get_study_directory(directory.name)).exists()
            and f"{directory}/" not in locked_paths
        ):
            shutil.rmtree(directory)


def _find_unused_runs() -> list[Path]:
    """Return the run directories that this project created, and that nothing refers to."""
    runs_root = Path(layout.RUNS).resolve()
    # Listed before the claims are read, since a study that starts meanwhile claims its runs first.
    candidates = sorted(Path().glob(layout.Run("*", "*", "*").directory))
    referenced = set(_find_claimed_paths(runs_root))
    referenced.update(run.absolute() for run in candidates if _is_running(run))
    claimed = {path for path in _follow_links(referenced, runs_root) if runs_root in path.parents}
    claimed_ancestors = {parent for path in claimed for parent in path.parents}
    unused_runs, foreign_count = [], 0
    for run in candidates:
        real_path = run.resolve()
        if real_path in claimed_ancestors or not claimed.isdisjoint(
            (real_path, *real_path.parents)
        ):
            continue
        is_linked = real_path != runs_root / run.relative_to(layout.RUNS)
        if _has_local_settings(run) and not is_linked:
            unused_runs.append(run)
        else:
            foreign_count += 1
    if foreign_count:
        print(f"{foreign_count} runs are kept because another project may have created them.")
    return unused_runs


def _has_local_settings(run: Path) -> bool:
    """Return whether this project has frozen the run's settings, and so has planned the run."""
    return (
        Path(layout.get_settings_path(str(run))).exists()
        or get_legacy_settings_path(str(run)).exists()
    )


def _is_running(run: Path) -> bool:
    """Return whether a job is working in `run`, as a cluster job may be after Snakemake exits."""
    is_training = any(map(job_logs.is_alive, run.glob("checkpoint.npz")))
    return is_training or any(
        job_logs.read_job_state(log) == "running" for log in run.rglob("*.log")
    )


def _find_claimed_paths(runs_root: Path) -> Iterator[Path]:
    """Yield the paths that studies, running workflows and the projects' symbolic links name."""
    for project, search_root in _find_projects():
        run_names = _RUN_PATTERN.findall(_read_locks(project))
        for path in _search_directory(search_root, set()):
            if path.is_symlink():
                yield path
            if _is_study(path):
                claims = _read_claims(path)
                yield from (project / name for name in claims)
                # A nested or moved study's paths are relative to another working directory.
                run_names += _RUN_PATTERN.findall("\n".join(claims))
        yield from (runs_root / name for name in run_names)


def _read_locks(project: Path) -> str:
    """Return the paths that the workflows running in `project` read or write, one per line."""
    text = ""
    for path in project.glob(".snakemake/locks/*.lock"):
        with suppress(FileNotFoundError):  # that workflow has just ended
            text += path.read_text(errors="replace")
    return text


def _follow_links(paths: set[Path], runs_root: Path) -> set[Path]:
    """Return the real paths of `paths` and of every link through which their content is reached."""
    reached: set[Path] = set()
    for _ in range(_MAX_LINK_DEPTH):
        paths = {path.parent.resolve() / path.name for path in paths} - reached
        reached |= paths
        links = {path for path in paths if path.is_symlink()}
        for directory in filter(Path.is_dir, paths - links):
            is_below_runs = runs_root in directory.parents
            entries = directory.rglob("*") if is_below_runs else directory.glob("*")
            links.update(filter(Path.is_symlink, entries))
        reached |= {link.parent for link in links if runs_root in link.parents}
        paths = {link.parent / link.readlink() for link in links}
    return reached | set(map(Path.resolve, reached))


def _find_projects() -> Iterator[tuple[Path, Path]]:
    """Yield each project that uses these runs, and the directory to search for its studies."""
    yield Path(), Path()
    runs_root = Path(layout.RUNS).resolve()
    has_owner = runs_root.parent.name == layout.RESULTS or (runs_root.parent / "settings").is_dir()
    results_directories = {runs_root.parent} if has_owner else set()
    for pointer in Path(layout.SHARING_POINTERS).glob("[!.]*"):
        if not (directory := Path(os.path.normpath(runs_root / pointer.read_text()))).is_dir():
            raise _UnknownUsageError(
                f"{directory} shared these runs, and has been deleted or moved. If it was "
                f"deleted, also delete {pointer}."
            )
        results_directories.add(directory)
    for directory in results_directories - {Path(layout.RESULTS).absolute()}:
        yield directory.parent, directory.parent if directory.name == layout.RESULTS else directory


def _search_directory(directory: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the symbolic links below `directory`, and each directory that may be a study."""
    yield directory
    if (real_path := directory.resolve()) in visited:
        return
    visited.add(real_path)
    is_results = _is_results_directory(directory)
    stores = {Path(name).name for name in (layout.RUNS, layout.SYSTEMS, layout.SETTINGS)}
    # An excluded directory is yielded but not searched. A skipped one is not even yielded.
    excluded = _EXCLUDED_DIRECTORIES | stores if is_results else _EXCLUDED_DIRECTORIES
    skipped = {STAGING_DIRECTORY, layout.PARTIAL} if _is_study(directory) else {STAGING_DIRECTORY}
    try:
        with os.scandir(directory) as entries:
            children = [
                directory / entry.name for entry in entries if entry.is_symlink() or entry.is_dir()
            ]
    except OSError as error:
        if real_path.is_relative_to(Path(layout.RESULTS).resolve()):
            raise _UnknownUsageError(
                f"{directory} may be a study, and cannot be read: {error}."
            ) from None
        return
    for child in children:
        if is_results and not child.exists():
            raise _UnknownUsageError(
                f"{child} may be a study, and is a broken link. Repair or delete it."
            )
        if child.name in excluded or not child.is_dir():
            yield child
        elif child.name not in skipped:
            yield from _search_directory(child, visited)


def _is_results_directory(directory: Path) -> bool:
    real_path = directory.resolve()
    has_results_name = layout.RESULTS in (directory.name, real_path.name)
    return has_results_name or real_path == Path(layout.RESULTS).resolve()


def _is_study(directory: Path) -> bool:
    is_started = (directory / "logs").is_dir() and _is_results_directory(directory.parent)
    has_record = any(path.stem in _STUDY_RECORDS for path in records.list_record_paths(directory))
    # The repository's reference study has cubes but no runs.
    is_reference = directory.parts[-2:] == Path(layout.get_study_directory("reference")).parts
    return is_started or has_record or (_has_cubes(directory) and not is_reference)


def _has_cubes(directory: Path) -> bool:
    return any(directory.glob(layout.get_cube_paths("*")[0]))


def _read_claims(directory: Path) -> list[str]:
    """Return the paths that the study in `directory` uses, relative to its working directory."""
    steps = records.read_all(directory)
    has_outputs = _has_cubes(directory) or (directory / layout.REPORT).exists()
    published = records.read_published(directory)
    has_run_list = steps.get(records.PUBLISHED, {}).get("runs") or (published and published.results)
    if not steps or not all(steps.values()) or (has_outputs and not has_run_list):
        raise _UnknownUsageError(
            f"the records of {directory} do not list the runs that it uses. Finish that study, "
            "or delete its directory."
        )
    late_paths = [source["path"] for source in published.also_loaded] if published else []
    return records.list_claimed_paths(directory) + late_paths
