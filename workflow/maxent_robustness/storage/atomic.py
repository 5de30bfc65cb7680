"""Atomic writes, which leave either the complete new file or the previous state."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from maxent_robustness.storage.checksum import append_trailer

TEMPORARY_SUFFIX = ".unfinished"


@contextmanager
def replace_atomically(
    path: Path, trailer_notes: dict[str, Any] | None = None, *, durable: bool = True
) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` when the block succeeds.

    If `trailer_notes` is not None, a checksum trailer with these notes is appended first. With
    `durable=False` the file is not flushed to disk, so a power failure can corrupt it. That suits
    a file that the next start writes again.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}{TEMPORARY_SUFFIX}")
    try:
        yield temporary
        if trailer_notes is not None:
            append_trailer(temporary, trailer_notes)
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, durable: bool = True) -> None:
    """Write `text` atomically as UTF-8, without translating newlines."""
    with replace_atomically(path, durable=durable) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")
