"""Checksum trailers: a last line with JSON notes and the SHA-256 of all preceding bytes.

A file with a trailer can be verified wherever it is copied. HDF5 and zip readers ignore the line.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from maxent_robustness.errors import CorruptFileError

_MARKER = b"\nmaxent-robustness seal "
_MAX_TRAILER_BYTES = 1 << 20
_CHECKSUM_LENGTH = 64
_CHUNK_BYTES = 1 << 20


class Trailer(NamedTuple):
    """The checksum of a verified file, and the notes in its trailer."""

    checksum: str
    """The SHA-256 of the entire file, including its trailer."""

    notes: dict[str, Any] | None
    """How the file was created, or None if it has no trailer."""


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def append_trailer(path: Path, notes: dict[str, Any]) -> None:
    """Append a trailer with `notes`, which must be serializable as JSON."""
    with path.open("ab") as file:
        file.write(_MARKER + json.dumps(notes).encode())
        file.flush()
        file.write(compute_file_checksum(path).encode())


def read_trailer(path: Path) -> Trailer:
    """Read the file's trailer. Raise a CorruptFileError if its checksum does not match."""
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        checksum_offset = file.seek(0, os.SEEK_END) - _CHECKSUM_LENGTH
        file.seek(max(checksum_offset - _MAX_TRAILER_BYTES, 0))
        _, marker, line = file.read().rpartition(_MARKER)
        file.seek(0)
        while (remaining := checksum_offset - file.tell()) > 0:
            hasher.update(file.read(min(remaining, _CHUNK_BYTES)))
        if marker and hasher.hexdigest().encode() != line[-_CHECKSUM_LENGTH:]:
            raise CorruptFileError(f"{path} is corrupt: its content does not match its checksum.")
        hasher.update(file.read())
    return Trailer(hasher.hexdigest(), json.loads(line[:-_CHECKSUM_LENGTH]) if marker else None)
