"""Run one job from its stored specification, and record what its outputs depend on."""

import json
import os
import platform
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

lazy import numba
lazy from llvmlite import binding

from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.errors import UserError
from maxent_robustness.progress import log
from maxent_robustness.storage import netcdf
from maxent_robustness.storage.atomic import replace_atomically
from maxent_robustness.storage.cache import get_cache_directory
from maxent_robustness.storage.checkpoint import Checkpoint
from maxent_robustness.storage.checksum import read_trailer
from maxent_robustness.storage.table import Table
from maxent_robustness.study import layout
from maxent_robustness.study.cache import code, late_sources, pinned_digests
from maxent_robustness.study.cache.access_log import AccessKind, stop_recording
from maxent_robustness.study.cache.dependency_tracker import DependencyTracker
from maxent_robustness.study.cache.distributions import get_installed_version
from maxent_robustness.study.cache.values import (
    compute_digest,
    from_json,
    select_digest_fields,
    to_json,
)
from maxent_robustness.study.jobs.specifications import JOB_TYPES, Import, Job, Simulation, Train
lazy from maxent_robustness.numerics.jit import extend_user_cache_key
lazy from maxent_robustness.systems.checks import check_planned_substeps


def run_job(rule: str, output: Path, threads: int) -> None:
    """Run the job of type `rule` whose first output has the name `output`."""
    job = read_specification(rule, output)
    with closing(JobContext(job, threads)) as context:
        job.execute(context)


def read_specification(rule: str, output: Path) -> Job:
    """Return the stored job.

    The code's version is checked first, since edited code must not write under the old digest.
    """
    with suppress(OSError):
        path = layout.resolve_path(layout.get_specification_path(os.path.relpath(output)))
        stored = json.loads(path.read_bytes())
        for stage, planned in stored["job"]["code"].items():
            if code.get_identities(stage)[stage] != planned:
                raise _create_changed_error(
                    next(iter(code.find_edited_files(stage)), "The code of maxent-robustness")
                )
        if stored["rule"] == rule:
            return from_json(JOB_TYPES[rule], stored["job"])
    raise UserError(
        f"No {rule} job writes {output}. Pass the job's first output as Snakemake names it, in "
        "the directory where Snakemake has run.",
        code="unknown-job",
    )


def _create_changed_error(source_name: str) -> UserError:
    return UserError(
        f"{source_name} has changed since this job was planned. Start the study again.",
        code="source-changed",
    )


def compute_inputs_digest(checksums: Iterable[str]) -> str:
    """Return the digest of a job's inputs, which the checksum trailer of each output stores."""
    return compute_digest(list(checksums))


def start_tracking_user_code(machine_code_directory: Path, log_path: Path) -> DependencyTracker:
    """Record the files that a user's code accesses, and keep it from using stale compiled code.

    numba's cache does not notice an edit of a second file, and Python's bytecode cache does not
    notice an edit within the same second.
    """
    sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"
    os.environ["NUMBA_CACHE_DIR"] = str(machine_code_directory)
    numba.config.reload_config()  # the runner imports numba before it forks a job
    loaded = DependencyTracker(log_path, machine_code_directory)
    extend_user_cache_key(lambda: compute_digest(select_digest_fields(loaded.list_sources(()))))
    return loaded


class JobContext:
    """Checks that a job's sources are as planned, and writes its outputs with their provenance."""

    def __init__(self, job: Job, threads: int) -> None:
        self.job, self.threads = job, threads
        self._loaded = None
        if isinstance(job, Simulation):
            self._check_sources(job)
            runs_user_code = get_system_profile(job.environment.env).runs_user_code
            if runs_user_code or job.plugins.files:
                self._loaded = self._start_recording(job)
            if runs_user_code and not isinstance(job, Import):
                check_planned_substeps(job.environment, job.simulator.adaptations)
        paths = map(Path, job.inputs if job.has_trailer else ())
        self._inputs = compute_inputs_digest(read_trailer(path).checksum for path in paths)

    def _start_recording(self, job: Simulation) -> DependencyTracker:
        key = compute_digest(select_digest_fields([job.simulator, job.plugins]))
        loaded = start_tracking_user_code(
            get_cache_directory() / "users-numba" / key, _prepare_access_log(job)
        )
        planned = job.simulator.merge(job.plugins).files
        by_path = {loaded.project / source.path: source for source in planned}

        def pin_if_planned(path: Path) -> None:
            # `_create_notes` pins one that `is_rewritten`, and only if its content has changed.
            if path in by_path and not by_path[path].is_rewritten:
                pinned_digests.pin_digest(by_path[path], planned, loaded.project)

        loaded.recorder.on_write = pin_if_planned
        for value in _list_option_values(json.loads(to_json(job))):
            with suppress(ValueError):  # it contains a null character
                if value and os.path.exists(path := os.path.expanduser(value)):  # noqa: PTH110, PTH111
                    loaded.recorder.record(AccessKind.HINT, path)
        return loaded

    def close(self) -> None:
        if self._loaded:
            stop_recording()
            if not (
                isinstance(self.job, Train)
                and layout.resolve_path(self.job.run.checkpoint).exists()
            ):
                Path(self._loaded.recorder.log_path).unlink(missing_ok=True)

    def write(self, path: str, table: Table) -> None:
        """Write `table` to `path`, one of the job's `outputs`."""
        job, attrs, notes = self.job, {"digest": self.job.digest}, {}
        if isinstance(job, Simulation):
            named = select_digest_fields(job)
            made_by = {part: named.pop(part) for part in ("code", "simulator", "plugins")}
            attrs |= {
                "made_by": to_json(made_by),
                "cpu": _describe_cpu(),
                "simulator_version": _describe_simulator_version(
                    job, self._get_late_distributions(job)
                ),
            }
            notes = {"policy": table.attrs.get("policy_fingerprint")}
            attrs["settings"] = table.attrs.get("settings", to_json(named))
        netcdf.write_table(Path(path), table, self._create_notes() | notes, **attrs)

    def write_bundle(self, files: Mapping[str, bytes]) -> None:
        """Write `files`, by their paths in the study's directory, to the job's one output."""
        path = Path(self.job.outputs[0])
        with (
            replace_atomically(path, self._create_notes()) as temporary,
            zipfile.ZipFile(temporary, "w") as bundle,
        ):
            for name, content in files.items():
                bundle.writestr(zipfile.ZipInfo(name), content)

    def _create_notes(self) -> dict[str, Any]:
        """Return the notes for an output's checksum trailer, which `Freshness` reads."""
        notes: dict[str, Any] = {"inputs": self._inputs}
        if self._loaded and isinstance(job := self.job, Simulation):
            files = self._loaded.get_files((*job.simulator.files, *job.plugins.files))
            # A write by a subprocess, or through a file that is open for reading too.
            outputs = files.modified & (files.written | files.select_files(AccessKind.UPDATE))
            pinned_digests.pin_changed_outputs(
                job.simulator.merge(job.plugins), set(map(str, outputs))
            )
            self._check_sources(job)
            notes |= late_sources.create_notes(files)
            notes["also_imported"] = self._get_late_distributions(job)
        return notes

    def _get_late_distributions(self, job: Simulation) -> dict[str, str]:
        if not self._loaded or job.simulator.prefix != sys.prefix:
            return {}  # planning could not compare the versions
        versions = self._loaded.get_distribution_versions().items()
        return {
            name: version for name, version in versions if name not in job.simulator.distributions
        }

    @staticmethod
    def _check_sources(job: Simulation) -> None:
        if changes := pinned_digests.list_changes(job.simulator) + pinned_digests.list_changes(
            job.plugins
        ):
            raise _create_changed_error(changes[0])


def _prepare_access_log(job: Simulation) -> Path:
    """Return the log's path. That of a training lies beside its checkpoint, and resumes with it."""
    if not isinstance(job, Train):
        descriptor, name = tempfile.mkstemp(prefix="maxent-robustness-")
        os.close(descriptor)
        return Path(name)
    log_path, checkpoint = map(layout.resolve_path, [job.run.access_log, job.run.checkpoint])
    if checkpoint.exists() and log_path.exists() and late_sources.has_changed_inputs(log_path):
        log.warning("A file that the simulator had read has changed, so training starts again.")
        Checkpoint(checkpoint).remove()
    if not checkpoint.exists():
        log_path.unlink(missing_ok=True)
    return log_path


def _list_option_values(value: Any, is_option: bool = False) -> Iterator[str]:
    """Yield the strings below each key `options` of a JSON value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _list_option_values(item, is_option or key == "options")
    elif isinstance(value, list):
        for item in value:
            yield from _list_option_values(item, is_option)
    elif is_option and isinstance(value, str):
        yield value


def read_bundles(paths: Iterable[str]) -> dict[str, bytes]:
    """Return the members of all bundles, by their paths in the study's directory."""
    files: dict[str, bytes] = {}
    for path in paths:
        with zipfile.ZipFile(layout.resolve_path(path)) as bundle:
            files |= {name: bundle.read(name) for name in bundle.namelist()}
    return files


def _describe_simulator_version(job: Simulation, late: Iterable[str]) -> str:
    parts = [
        f"{stage} {version}"
        for stage, version in job.code.items()
        if stage in get_system_profile(stage).code_stages  # a system's stage has its name
    ]
    parts += [
        f"{name} {get_installed_version(name)}" for name in (*job.simulator.distributions, *late)
    ]
    if job.simulator.files:
        parts.append(f"own files {compute_digest(select_digest_fields(job.simulator.files))}")
    return ", ".join(parts)


def _describe_cpu() -> str:
    """Return the architecture and the CPU model that the kernels are compiled for."""
    return f"{platform.machine()} {os.environ.get('NUMBA_CPU_NAME') or binding.get_host_cpu_name()}"
