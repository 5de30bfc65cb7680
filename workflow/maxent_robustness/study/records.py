"""The JSON records in a study's provenance/ directory.

A record may list the directory's `files`, and the `runs` and other paths that `clean` must keep.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from maxent_robustness.storage.atomic import write_text
from maxent_robustness.study import layout
from maxent_robustness.study.migrations.provenance import strip_study_prefix, upgrade_step_records

PUBLISHED, STARTED = "published", "started"
TEMPORARY_RECORDS = (STARTED, layout.PARTIAL, "archive")
"""The records that do not describe the finished study."""


class Published(NamedTuple):
    """The record of a finished study."""

    digest: str
    name: str
    code_version: str
    files: dict[str, str]
    """Checksums, by path in the study's directory."""

    results: dict[str, str | None]
    """Checksums of the policies' and baselines' files by name, or None if unknown."""

    policies: dict[str, list[Any]]
    """For each system: (label, seed, directory) of each run."""

    sources: dict[str, str]
    also_loaded: list[dict[str, Any]]


def encode_record(step: str, /, **record: Any) -> dict[str, bytes]:
    """Return the record's content, by its path within a study's directory."""
    return {f"{layout.PROVENANCE}/{step}.json": json.dumps(record, indent=1).encode()}


def write_record(directory: Path, step: str, /, **record: Any) -> None:
    for name, content in encode_record(step, **record).items():
        write_text(directory / name, content.decode())


def list_record_paths(directory: Path) -> list[Path]:
    """Return the records' paths, without the broken links that a killed publish job left."""
    return sorted(filter(Path.exists, (directory / layout.PROVENANCE).glob("*.json")))


def read_all(directory: Path) -> dict[str, dict[str, Any]]:
    """Return the records by step. An unreadable record is empty."""
    records: dict[str, dict[str, Any]] = {}
    for path in list_record_paths(directory):
        records[path.stem] = {}
        with suppress(OSError, ValueError, TypeError):
            records[path.stem] = dict(json.loads(path.read_bytes()))
    return records


def list_claimed_paths(directory: Path) -> list[str]:
    """Return the paths that the study's records protect from `clean`."""
    return [path for record in read_all(directory).values() for path in record.get("runs", ())]


def list_recorded_files(directory: Path) -> list[str]:
    """Return the files that the records list, except any that would be outside `directory`."""
    names = (
        strip_study_prefix(name)
        for r in read_all(directory).values()
        for name in r.get("files", ())
    )
    return sorted(
        {
            str(name)
            for name in names
            if name.parts and not name.is_absolute() and ".." not in name.parts
        }
    )


def read_published(directory: Path) -> Published | None:
    """Return the record of the finished study, or None if it is unfinished."""
    steps = read_all(directory)
    with suppress(KeyError, IndexError):
        if PUBLISHED in steps:
            return Published(*(steps[PUBLISHED][key] for key in Published._fields))
        if (upgraded := upgrade_step_records(steps)) is not None:
            return Published(**upgraded)
    return None
