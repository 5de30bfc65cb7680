"""Read an archive, and check each member against the manifest."""

import gzip
import hashlib
import json
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Collection
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import Any, cast

from maxent_robustness.errors import CorruptFileError, UserError
from maxent_robustness.storage.atomic import replace_atomically
from maxent_robustness.study import layout
from maxent_robustness.study.cache.inspection import inspect_result
from maxent_robustness.version import check_format_version

MANIFEST_NAME = "MANIFEST.json"

_MAX_MANIFEST_BYTES = 200_000_000
_CHUNK_BYTES = 1 << 20
_DECODING_ERRORS = (tarfile.TarError, zlib.error, EOFError, gzip.BadGzipFile)


def verify_archive(file: Path) -> None:
    """Print that the archive `file` is intact, or raise a UserError that names each problem.

    A result that was corrupt before it was packed matches the manifest, so each is also inspected.
    """
    manifest = read_verified_manifest(file)
    problems = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        member_path = Path(temporary_directory, "member.nc")

        def inspect_member(name: str, stream: BufferedIOBase, mode: int) -> None:
            if name.startswith((f"{layout.RUNS}/", f"{layout.SYSTEMS}/")) and name.endswith(".nc"):
                member_path.write_bytes(stream.read())
                try:
                    inspect_result(member_path)
                except CorruptFileError:
                    problems.append(f"corrupt: {name}")

        _visit_members(file, inspect_member)
    if problems:
        raise _create_archive_error(file, problems)
    print(f"{file} is intact: the study {manifest['name']}, in {len(manifest['sha256'])} files.")


def extract_members(archive_path: Path, directory: Path, names: Collection[str]) -> None:
    """Write the members with these `names`, which a verified manifest lists, below `directory`."""

    def extract_member(name: str, stream: BufferedIOBase, mode: int) -> None:
        if name in names:
            with (
                replace_atomically(directory / name) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                shutil.copyfileobj(stream, file)
                temporary_path.chmod(temporary_path.stat().st_mode | (mode & 0o111))

    _visit_members(archive_path, extract_member)


def read_verified_manifest(archive_path: Path) -> dict[str, Any]:
    """Return the manifest, or raise a UserError naming each corrupt, missing or extra member."""
    actual: dict[str, str | None] = {}
    manifest: dict[str, Any] = {}
    problems = []

    def hash_member(name: str, stream: BufferedIOBase, mode: int) -> None:
        actual[name] = None  # remains if the member cannot be read to its end
        if name == MANIFEST_NAME:
            manifest.update(_parse_manifest(stream.read(_MAX_MANIFEST_BYTES), archive_path))
            del actual[name]
        else:
            actual[name] = hashlib.file_digest(stream, "sha256").hexdigest()

    try:
        _visit_members(archive_path, hash_member)
    except _DECODING_ERRORS as error:
        problems.append(f"the file itself is truncated or corrupt ({error})")
    expected = manifest.get("sha256", {})
    if not manifest:
        problems.append(f"missing: {MANIFEST_NAME}")
    else:
        problems += [f"unexpected: {name}" for name in sorted(actual.keys() - expected.keys())]
    for name, expected_checksum in expected.items():
        if name not in actual:
            problems.append(f"missing: {name}")
        elif actual[name] != expected_checksum:
            problems.append(f"corrupt: {name}")
    if problems:
        raise _create_archive_error(archive_path, problems)
    return manifest


def _visit_members(archive_path: Path, visit: Callable[[str, BufferedIOBase, int], None]) -> None:
    """Call `visit(name, stream, mode)` for each regular file, in one pass."""
    with gzip.open(archive_path) as file, tarfile.open(fileobj=file, mode="r:") as tar:
        for member in tar:
            if member.isfile():
                stream = cast(BufferedIOBase, tar.extractfile(member))
                visit(PurePosixPath(member.name).as_posix(), stream, member.mode)
        while file.read(_CHUNK_BYTES):  # gzip verifies its checksum at the end of the file
            pass


def _parse_manifest(content: bytes, archive_path: Path) -> dict[str, Any]:
    """Parse the manifest, and reject a newer format and any path that leaves the project."""
    try:
        manifest = json.loads(content)
        check_format_version(manifest["format_version"], archive_path)
        paths = [PurePosixPath(name) for name in [*manifest["sha256"], manifest["name"]]]
    except json.JSONDecodeError, UnicodeError, KeyError, TypeError:
        raise _create_archive_error(archive_path, [f"corrupt: {MANIFEST_NAME}"]) from None
    for path in paths:
        if path.is_absolute() or ".." in path.parts:
            raise UserError(
                f"{archive_path} lists {path}, which lies outside the project directory.",
                code="unsafe-path",
            )
    return manifest


def _create_archive_error(archive_path: Path, problems: list[str]) -> UserError:
    lines = [f"{archive_path} is not an intact archive:", *problems]
    return UserError("\n  ".join(lines), code="corrupt-archive")
