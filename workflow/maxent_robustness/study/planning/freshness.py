"""Decide which jobs must run.

A result is current if it is intact and was computed from its present inputs. Its path already
encodes the settings and the code. Modification times are never used.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from maxent_robustness.errors import CorruptFileError
from maxent_robustness.storage.cache import read_cache_entry, write_cache_entry
from maxent_robustness.storage.checksum import Trailer, compute_file_checksum
from maxent_robustness.study import layout, records
from maxent_robustness.study.cache import late_sources
from maxent_robustness.study.cache.distributions import get_installed_version
from maxent_robustness.study.cache.inspection import inspect_result
from maxent_robustness.study.cache.values import compute_digest
from maxent_robustness.study.jobs import specifications as jobs
from maxent_robustness.study.jobs.execute import compute_inputs_digest
from maxent_robustness.study.planning.plan import Plan
lazy from maxent_robustness.study.archive.pack import is_packed


class Freshness:
    """A snapshot of the state of a plan's outputs. Files are identified by their `layout` names."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.directory = (
            plan,
            layout.resolve_path(layout.get_study_directory(plan.study.name)),
        )
        self.published = records.read_published(self.directory)
        checksummed_paths = [path for path, job in plan.jobs_by_output.items() if job.has_trailer]
        self.trailers = inspect_results(
            [*checksummed_paths, *(self.published.results if self.published else ())]
        )
        """The checksum trailer of each existing result, or None for a corrupt one."""

        written = late_sources.list_written_patterns(
            trailer.notes for path in checksummed_paths if (trailer := self.trailers.get(path))
        )
        self._is_edited = cache(partial(late_sources.is_edited, written_patterns=written))
        self._version_of = cache(get_installed_version)
        self._stale: dict[str, bool] = {}
        self._due: dict[str, bool] = {}

    def is_stale(self, output: str) -> bool:
        """Return whether the job that writes `output` must run even if its outputs exist."""
        job = self.plan.jobs_by_output[output]
        if (first := job.output_names[0]) not in self._stale:
            self._stale[first] = not self._is_current(job)
        return self._stale[first]

    def needs_run(self, output: str, is_forced: Callable[[jobs.Job], bool]) -> bool:
        """Return whether `output` is missing, stale or forced, or depends on a file that is."""
        job = self.plan.jobs_by_output[output]
        if output not in self._due:
            self._due[output] = (
                is_forced(job)
                or self.is_stale(output)
                or not all(Path(path).exists() for path in job.outputs)
                or any(self.needs_run(path, is_forced) for path in job.input_names)
            )
        return self._due[output]

    def list_pending_jobs(self) -> list[jobs.Job]:
        """Return the jobs that Snakemake's default target would run, in dependency order."""
        required = {
            name: job
            for name, job in self.plan.jobs_by_output.items()
            if name == job.output_names[0] and not job.is_optional
        }
        if not any(map(self.is_stale, required)):
            return []  # a published study does not need its intermediate summaries
        return [job for name, job in required.items() if self.needs_run(name, lambda job: False)]

    def list_edited_sources(self, job: jobs.Job) -> list[str]:
        """Return the changed files and packages that `job` loaded but its digest does not cover."""
        notes = [
            trailer.notes or {} for path in job.output_names if (trailer := self.trailers.get(path))
        ]
        files = late_sources.list_late_sources(notes)
        versions = (pair for note in notes for pair in note.get("also_imported", {}).items())
        upgraded = {name for name, version in versions if self._version_of(name) != version}
        return sorted({source.place for source in files if self._is_edited(source)} | upgraded)

    def is_intact(self) -> bool:
        """Return whether the published files and their results match the study's record."""
        if self.published is None or self.published.name != self.plan.study.name:
            return False
        for path, recorded in self.published.results.items():
            if not (trailer := self.trailers.get(path)) or recorded not in (None, trailer.checksum):
                return False
        files = {self.directory / name: sha for name, sha in self.published.files.items()}
        return all(
            path.is_file() and compute_file_checksum(path) == sha for path, sha in files.items()
        )

    def _is_current(self, job: jobs.Job) -> bool:
        if isinstance(job, jobs.Publish):
            return bool(self.published and self.published.digest == job.digest and self.is_intact())
        if isinstance(job, jobs.Archive):
            return is_packed(job)
        if not job.has_trailer:
            return False
        output_trailers = [
            self.trailers[path] for path in job.output_names if path in self.trailers
        ]
        if None in output_trailers or self.list_edited_sources(job):
            return False
        input_trailers = [
            trailer for path in job.input_names if (trailer := self.trailers.get(path))
        ]
        if len(input_trailers) < len(job.input_names):  # it reruns if they are recomputed
            return True
        return all(
            _is_computed_from(trailer, input_trailers) for trailer in filter(None, output_trailers)
        )


def _is_computed_from(trailer: Trailer, inputs: list[Trailer]) -> bool:
    assert trailer.notes is not None
    if "inputs" in trailer.notes:
        return trailer.notes["inputs"] == compute_inputs_digest(other.checksum for other in inputs)
    return not inputs or trailer.notes["policy"] == (inputs[0].notes or {}).get("policy")


def inspect_results(names: list[str]) -> dict[str, Trailer | None]:
    """Return the checksum trailer of each existing file, or None for a corrupt one.

    A file whose size, times and inode are unchanged since the last call is not read again.
    """
    cache_key = compute_digest(str(layout.resolve_path(layout.RESULTS).absolute()))
    cached = {}
    trailers: dict[str, Trailer | None] = {}
    with suppress(ValueError, TypeError):
        cached = dict(read_cache_entry("trailers", cache_key))
    before = dict(cached)
    for name in dict.fromkeys(names):
        try:
            status = (path := layout.resolve_path(name)).stat()
            state = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
            if cached.get(name, [None])[0] != state:
                cached[name] = [state, *inspect_result(path)]
            trailers[name] = Trailer(*cached[name][1:])
        except FileNotFoundError:
            cached.pop(name, None)
        except CorruptFileError:
            trailers[name] = None
    if cached != before:
        write_cache_entry("trailers", cache_key, json.dumps(cached))
    return trailers
