"""The jobs that write files with fixed names to a study's directory, all in one transaction."""

import hashlib
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

from maxent_robustness.config.schema import SCENARIO
from maxent_robustness.errors import UserError
from maxent_robustness.storage import netcdf
from maxent_robustness.storage.checksum import Trailer, compute_file_checksum, read_trailer
from maxent_robustness.storage.transaction import FileContents, replace_files
from maxent_robustness.study import layout, records
from maxent_robustness.study.cache import late_sources
from maxent_robustness.study.cache.sources import Source
from maxent_robustness.study.cache.values import to_json
from maxent_robustness.study.jobs.execute import JobContext, read_bundles
from maxent_robustness.study.jobs.specifications import Partial, Publish
from maxent_robustness.version import __version__
lazy from maxent_robustness.study.jobs.aggregate import (
    build_cubes,
    build_disturbance_cube,
    build_scenario_cube,
)
lazy from maxent_robustness.study.jobs.report import read_cubes, render_summary_files


def publish_study(job: Publish, context: JobContext) -> None:
    directory = layout.resolve_path(layout.get_study_directory(job.study))
    trailers = {name: read_trailer(layout.resolve_path(name)) for name in job.input_names}
    files: dict[str, bytes | Path] = {**read_bundles(job.bundles)}
    for system, paths in job.cubes.items():
        names = layout.get_cube_paths(system, map(layout.get_cube_name, paths[len(layout.CUBES) :]))
        files |= zip(names, map(layout.resolve_path, paths), strict=True)
    record = records.encode_record(
        records.PUBLISHED,
        digest=job.digest,
        name=job.study,
        code_version=__version__,
        files={name: _compute_checksum(content) for name, content in files.items() if content},
        results={path: trailers[path].checksum for path in job.results},
        policies=job.policies,
        runs=job.claimed,
        sources=job.sources,
        also_loaded=list(
            map(json.loads, sorted(map(to_json, _check_late_sources(trailers.values()))))
        ),
    )
    earlier_records = (p for p in records.list_record_paths(directory) if p.stem != records.STARTED)
    earlier = records.list_recorded_files(directory) + [
        str(p.relative_to(directory)) for p in earlier_records
    ]
    write_files(directory, files | record, earlier)
    _remove_unused_summaries(job)


def _remove_unused_summaries(job: Publish) -> None:
    directory = f"{layout.SUMMARIES}/{job.study}"
    existing = {f"{directory}/{path.name}" for path in layout.resolve_path(directory).iterdir()}
    for summary in existing.difference(job.input_names):
        stem = layout.get_log_stem("", summary)
        for name in (summary, layout.get_log_path(stem), layout.get_benchmark_path(stem)):
            layout.resolve_path(name).unlink(missing_ok=True)


def _compute_checksum(content: bytes | Path) -> str:
    return (
        compute_file_checksum(content)
        if isinstance(content, Path)
        else hashlib.sha256(content).hexdigest()
    )


def _check_late_sources(trailers: Iterable[Trailer]) -> list[Source]:
    """Return the files that only jobs read. Raise if one changed while the jobs were running."""
    notes = [trailer.notes for trailer in trailers]
    written = late_sources.list_written_patterns(notes)
    sources = sorted(late_sources.list_late_sources(notes), key=lambda source: source.place)
    for source in sources:
        if late_sources.is_edited(source, written):
            raise UserError(
                f"{source.place} has changed since a job read it, so the results would mix two "
                "versions of it. Start the study again.",
                code="source-changed",
            )
    return [source for source in sources if not late_sources.is_output(source, written)]


def publish_partial_study(job: Partial, context: JobContext) -> None:
    """Write the cubes, the figures and a report from the results that exist."""
    directory, paths = layout.resolve_path(layout.get_study_directory(job.study)), {}
    files: dict[str, Path] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for gather in job.gathers:
            system = gather.system.name
            if not (cubes := build_cubes(gather, _exists)):
                continue
            disturbances = [
                other
                for other in job.disturbances
                if other.system == system and all(map(_exists, other.baselines))
            ]
            cubes += [build_disturbance_cube(other, cubes[0], _exists) for other in disturbances]
            extra_names = [other.disturbance.name for other in disturbances]
            for scenario in job.scenarios:
                if scenario.system == system and _exists(scenario.baselines):
                    cubes.append(build_scenario_cube(scenario, cubes[0], _exists))
                    extra_names.append(SCENARIO)
            names = layout.get_cube_paths(system, extra_names)
            paths[system] = [Path(scratch, name) for name in names]
            files |= zip(names, paths[system], strict=True)
            for path, cube in zip(paths[system], cubes, strict=True):
                netcdf.write_table(path, cube)
        if not paths:
            raise UserError(
                "No system has both an evaluated policy and its baselines yet.", code="no-results"
            )
        absent = [gather.system.name for gather in job.gathers if gather.system.name not in paths]
        contents: FileContents = {
            **files,
            **render_summary_files(job.study, read_cubes(paths), job.config, absent),
        }
        contents = {f"{layout.PARTIAL}/{name}": content for name, content in contents.items()}
        earlier = [
            name
            for name in records.list_recorded_files(directory)
            if name.startswith(layout.PARTIAL)
        ]
        runs = [cell.run.directory for gather in job.gathers for cell in gather.cells]
        record = records.encode_record(layout.PARTIAL, files=sorted(contents), runs=runs)
        write_files(directory, {**contents, **record}, earlier)


def _exists(path: str) -> bool:
    return layout.resolve_path(path).exists()


def write_files(directory: Path, files: FileContents, earlier: Iterable[str] = ()) -> None:
    """Write `files` atomically. Remove the empty ones, and the `earlier` ones not among them."""
    replace_files(directory, {**dict.fromkeys(earlier, b""), **files})
