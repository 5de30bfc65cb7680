"""Pack a finished study into a gzipped tar file.

The first member is the manifest. The others have their paths within the project directory.
"""

import gzip
import io
import json
import platform
import tarfile
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import IO, NamedTuple

from maxent_robustness.errors import CorruptFileError, UserError
from maxent_robustness.progress import log, track_progress
from maxent_robustness.storage.atomic import replace_atomically
from maxent_robustness.storage.checksum import compute_file_checksum
from maxent_robustness.study import layout, records
from maxent_robustness.study.archive.verify import MANIFEST_NAME, read_verified_manifest
from maxent_robustness.study.cache.pinned_digests import get_pinned_digest, get_record_path
from maxent_robustness.study.cache.sources import NO_SOURCES, Source
from maxent_robustness.study.jobs.execute import JobContext
from maxent_robustness.study.jobs.specifications import Archive
from maxent_robustness.version import FORMAT_VERSION, __version__

# Most members are compressed already, so a higher level only costs time.
_COMPRESSION_LEVEL = 3
_MEMBER_TIMESTAMP = 1_700_000_000


class _Contents(NamedTuple):
    paths: dict[str, Path]
    """The file of each member, sorted by the member's name."""
    checksums: dict[str, str]
    """The SHA-256 of each member, in the same order."""
    external_paths: list[str]
    """The user's files outside the working directory, which are not archived."""


def pack_archive(job: Archive, context: JobContext) -> None:
    """Write the study's archive atomically, so that a failure leaves the previous one intact."""
    contents = _collect_contents(job)
    for external_path in contents.external_paths:
        log.warning("%s lies outside the working directory, and is not archived.", external_path)
    versions = sorted((package.name, package.version) for package in metadata.distributions())
    manifest = {
        "format_version": FORMAT_VERSION,
        "code_version": __version__,
        "name": job.study,
        "library_versions": {"python": platform.python_version(), **dict(versions)},
        "sha256": contents.checksums,
    }
    with (
        replace_atomically(Path(job.outputs[0])) as temporary_path,
        temporary_path.open("wb") as file,
        gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as tar,
    ):
        _add_member(tar, MANIFEST_NAME, io.BytesIO(json.dumps(manifest, indent=1).encode()), mode=0)
        for name, path in track_progress(list(contents.paths.items()), "files"):
            with path.open("rb") as stream:
                _add_member(tar, name, stream, path.stat().st_mode)


def is_packed(job: Archive) -> bool:
    """Return whether the archive is intact, and holds exactly the files that `job` would pack."""
    with suppress(UserError, OSError):
        return (
            read_verified_manifest(Path(job.outputs[0]))["sha256"]
            == _collect_contents(job).checksums
        )
    return False


def _collect_contents(job: Archive) -> _Contents:
    """Find the study's results, records and user files. Raise a UserError if one has changed."""
    directory = Path(layout.get_study_directory(job.study))
    if (published := records.read_published(directory)) is None:
        raise UserError(
            f"{directory} holds no finished study. Run the study first.", code="study-not-finished"
        )
    expected_checksums = {
        str(directory / name): sha for name, sha in published.files.items()
    } | published.results
    record_paths = (
        path
        for path in records.list_record_paths(directory)
        if path.stem not in records.TEMPORARY_RECORDS
    )
    paths = {name: Path(name) for name in (*expected_checksums, *map(str, record_paths))}
    external_paths = []
    planned_sources = replace(NO_SOURCES, files=job.sources)
    for source in (*job.sources, *(Source(**fields) for fields in published.also_loaded)):
        if is_pinned := get_pinned_digest(source, planned_sources) == source.digest:
            paths[str(get_record_path(source))] = get_record_path(source)
        if Path(source.place).is_absolute():
            external_paths.append(source.place)
        elif source.has_changed and not is_pinned:
            raise UserError(
                f"{source.path} has changed since the study ran. Run the study again.",
                code="source-changed",
            )
        else:
            paths.update(source.list_files())
    paths = dict(sorted(paths.items()))
    checksums = {name: compute_file_checksum(path) for name, path in paths.items()}
    for name, expected in expected_checksums.items():
        if expected not in (None, checksums[name]):
            raise CorruptFileError(f"{name} has changed since the study ran. Run the study again.")
    return _Contents(paths, checksums, external_paths)


def _add_member(tar: tarfile.TarFile, name: str, stream: IO[bytes], mode: int) -> None:
    """Add a file with no owner and a fixed timestamp. Of `mode`, only executability is kept."""
    member = tarfile.TarInfo(name)
    member.size, member.mtime = stream.seek(0, io.SEEK_END), _MEMBER_TIMESTAMP
    member.mode = 0o755 if mode & 0o100 else 0o644
    stream.seek(0)
    tar.addfile(member, stream)
