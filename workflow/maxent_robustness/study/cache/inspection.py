"""Checks that a result file is intact, and reads the record of its inputs."""

from pathlib import Path

from maxent_robustness.storage.checksum import Trailer, read_trailer
from maxent_robustness.study.migrations.results import read_legacy_notes


def inspect_result(path: Path) -> Trailer:
    """Return the file's checksum and notes, or raise a CorruptFileError.

    Release 0.1 wrote no trailer, so the notes of such a file are derived from its content.
    """
    if (trailer := read_trailer(path)).notes is not None:
        return trailer
    return trailer._replace(notes=read_legacy_notes(path))
