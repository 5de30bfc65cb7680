"""Write and verify the files of the machine code cache.

Corrupt machine code would crash the process or compute wrong results. Each file is therefore
written atomically with a checksum trailer, and a file that fails the check is a cache miss.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from maxent_robustness.errors import CorruptFileError
from maxent_robustness.storage.atomic import replace_atomically
from maxent_robustness.storage.checksum import read_trailer


def has_valid_checksum(path: str | Path) -> bool:
    """Return whether the file exists, has a checksum trailer and matches it."""
    with suppress(OSError, CorruptFileError):
        return read_trailer(Path(path)).notes is not None
    return False


@contextmanager
def create_cache_file(path: str | Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` on exit, with a checksum trailer appended.

    The file is not synced to disk, since a lost file only causes a recompilation.
    """
    with (
        replace_atomically(Path(path), {}, durable=False) as temporary,
        temporary.open("wb") as file,
    ):
        yield file
