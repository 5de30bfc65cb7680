"""Replace several files of a directory in one atomic step. Its other files do not change.

Both versions are staged in `.staging/old` and `.staging/new`. Each file then becomes a symbolic
link through `.staging/current`, which points to `old`. One rename points `current` to `new`, after
which the links become regular files again. A reader sees one complete version at any time, even
if the writer is killed. Unlike an exchange of directories, this works on NFS and in the working
directory.
"""

import fcntl
import glob
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from maxent_robustness.storage.atomic import TEMPORARY_SUFFIX, replace_atomically

STAGING_DIRECTORY = ".staging"

FileContents = Mapping[str, bytes | Path]
"""The bytes of each file, or a file to copy, by relative path. Empty bytes remove the file."""


def replace_files(directory: Path, files: FileContents) -> None:
    """Write and remove `files` below `directory`: either all of them, or none."""
    directory.mkdir(parents=True, exist_ok=True)
    with _lock_directory(directory):
        _resolve_links(directory)  # a killed process may have left some
        try:
            _stage_versions(directory, files)
            _switch_version(directory)
        finally:
            _resolve_links(directory)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _stage_versions(directory: Path, files: FileContents) -> None:
    staging = directory / STAGING_DIRECTORY
    staging.mkdir()
    for name, content in files.items():
        if (directory / name).is_file():
            _link_or_copy(directory / name, staging / "old" / name)
        if content:
            with replace_atomically(staging / "new" / name) as temporary:
                if isinstance(content, Path):
                    shutil.copyfile(content, temporary)
                else:
                    temporary.write_bytes(content)


def _switch_version(directory: Path) -> None:
    current = directory / STAGING_DIRECTORY / "current"
    try:
        _replace_with_symlink(current, "old")
    except OSError:  # without symbolic links, as on FAT, only each single file is atomic
        for name in _list_staged_files(directory):
            _install_file(directory / STAGING_DIRECTORY / "new" / name, directory / name)
        return
    absolute_current = directory.resolve() / STAGING_DIRECTORY / "current"
    for name in _list_staged_files(directory):
        path = directory / name
        _replace_with_symlink(path, os.path.relpath(absolute_current / name, path.parent.resolve()))
    _replace_with_symlink(current, "new")


def _resolve_links(directory: Path) -> None:
    """Make the version that `current` points to permanent, and remove the staging directory."""
    staging = directory / STAGING_DIRECTORY
    for name in _list_staged_files(directory):
        path = directory / name
        for leftover in path.parent.glob(f".{glob.escape(path.name)}.*{TEMPORARY_SUFFIX}"):
            leftover.unlink()
        if path.is_symlink() and STAGING_DIRECTORY in path.readlink().parts:
            _install_file(staging / "current" / name, path)
        with suppress(OSError):  # stops at the first directory that is not empty
            for parent in name.parents[:-1]:
                (directory / parent).rmdir()
    if staging.exists():
        shutil.rmtree(staging)


def _list_staged_files(directory: Path) -> list[Path]:
    roots = (directory / STAGING_DIRECTORY / version for version in ("old", "new"))
    return sorted(
        {path.relative_to(root) for root in roots for path in root.rglob("*") if path.is_file()}
    )


def _install_file(source: Path, target: Path) -> None:
    """Replace `target` with `source`, or remove it if `source` does not exist."""
    if source.exists():
        _link_or_copy(source, target)
    else:
        target.unlink()


def _link_or_copy(source: Path, target: Path) -> None:
    with replace_atomically(target, durable=False) as temporary:
        try:
            temporary.hardlink_to(source.resolve())
        except OSError:
            shutil.copyfile(source, temporary)


def _replace_with_symlink(path: Path, target: str) -> None:
    with replace_atomically(path, durable=False) as temporary:
        temporary.symlink_to(target)
