"""The user's files and installed distributions that a job depends on, with their digests."""

import glob
import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from maxent_robustness.config.fields import declare_neutral
from maxent_robustness.errors import UserError
from maxent_robustness.storage.cache import read_cache_entry, write_cache_entry
from maxent_robustness.storage.checksum import compute_file_checksum
from maxent_robustness.study import layout
from maxent_robustness.study.cache.code import compute_content_digest
from maxent_robustness.study.cache.distributions import get_installed_version
from maxent_robustness.study.cache.values import compute_digest, exclude_from_digest

_MIN_CACHED_BYTES = 1 << 23
_ESCAPE = re.compile(r"\[([*?[])]")
"""Matches a special character that `glob.escape` has escaped."""


@dataclass(frozen=True)
class Source:
    """A file, a directory, or the files that match a glob pattern."""

    key: str
    """Its name in the digest, which does not change when a project moves."""

    digest: str
    path: str = exclude_from_digest()
    """Its location on disk, relative to the working directory if it is inside that."""

    place: str = exclude_from_digest()
    """Its location in an archive. It is absolute if the source is outside the project."""

    is_pattern: bool = declare_neutral(False)
    """Whether `path` and `place` are glob patterns."""

    is_rewritten: bool = field(default=False, compare=False, metadata={"unnamed": True})
    """Whether planning saw the code read it, and then write the same content back."""

    @classmethod
    def from_path(cls, path: Path, location: str, key: str | None = None) -> Source:
        """Hash the file or directory at `path`. `key` defaults to the base name of `location`."""
        path = Path(os.path.abspath(path))  # noqa: PTH100, since links must stay as they are
        path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        return cls(key or Path(location).name, compute_path_digest(path), str(path), location)

    @classmethod
    def from_pattern(cls, pattern: Path, location: str, project: Path) -> Source:
        """Hash the files that match the absolute `pattern`.

        `location` is used only if the pattern is outside `project`.
        """
        if pattern.is_relative_to(root := glob.escape(str(project))):
            pattern = pattern.relative_to(root)
            location = str(pattern)
        return cls(
            location, _compute_pattern_digest(pattern), str(pattern), location, is_pattern=True
        )

    @property
    def has_changed(self) -> bool:
        """Whether the content on disk is missing or no longer matches `digest`."""
        if self.is_pattern:
            return _compute_pattern_digest(Path(self.path)) != self.digest
        return not Path(self.path).exists() or compute_path_digest(Path(self.path)) != self.digest

    def list_files(self) -> Iterator[tuple[str, Path]]:
        """Yield (path in an archive, path on disk) for each file."""
        root, location = Path(self.path), Path(self.place)
        files = expand_pattern(root) if self.is_pattern else _walk_files(root)
        if self.is_pattern:
            root, location = _get_pattern_root(root), _get_pattern_root(location)
        return ((str(location / path.relative_to(root)), path) for path in files)


@dataclass(frozen=True)
class Sources:
    """The files and distributions that a simulator or a plugin depends on."""

    files: tuple[Source, ...]
    distributions: dict[str, str]
    """The version of each distribution, by name."""

    prefix: str = exclude_from_digest()
    """The `sys.prefix` of the Python environment in which those versions are installed."""

    adaptations: tuple[str, ...] = declare_neutral(())
    """A simulator's `EnvInfo.adaptations`, or a learner's `TrainingChanges`."""

    notices: tuple[str, ...] = field(default=(), metadata={"unnamed": True})
    """A simulator's `Dynamics.notices`."""

    def merge(self, other: Sources) -> Sources:
        """Return the union with `other`, without the notices."""
        return Sources(
            tuple(dict.fromkeys((*self.files, *other.files))),
            self.distributions | other.distributions,
            self.prefix or other.prefix,
            self.adaptations + other.adaptations,
        )

    def list_changes(self) -> list[str]:
        """Return the paths of the changed files and the names of the changed distributions."""
        names = [source.path for source in self.files if source.has_changed]
        if self.prefix == sys.prefix:  # under conda, jobs run in another environment
            versions = self.distributions.items()
            names += [name for name, version in versions if get_installed_version(name) != version]
        return names


NO_SOURCES = Sources((), {}, "")


def compute_path_digest(path: Path) -> str:
    """Return the digest of a file or directory. That of a Python file ignores its comments."""
    if path.is_dir():
        return compute_digest(
            [(str(file.relative_to(path)), compute_path_digest(file)) for file in _walk_files(path)]
        )
    if not path.is_file():
        message = f"{path} does not exist (looked for {path.absolute()})."
        raise UserError(message, code="file-not-found")
    if path.suffix == ".py":
        return compute_content_digest(str(path), path.read_bytes())
    return _get_checksum(path)


def _get_checksum(path: Path) -> str:
    """Return a file's checksum. It is cached for large files, as each job verifies them twice."""
    status = path.stat()
    if status.st_size < _MIN_CACHED_BYTES:
        return compute_file_checksum(path)
    key = compute_digest(str(path.resolve()))
    state = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    match read_cache_entry("checksums", key):
        case [cached_state, str(cached_checksum)] if cached_state == state:
            return cached_checksum
    write_cache_entry("checksums", key, json.dumps([state, result := compute_file_checksum(path)]))
    return result


def expand_pattern(pattern: Path) -> Iterator[Path]:
    """Yield the matching files, except the project's results, configs and installed packages."""
    project = Path.cwd()
    project_files = {project / "Snakefile", project / layout.CONFIG}
    for path in map(Path, sorted(glob.glob(str(pattern), recursive=True))):  # noqa: PTH207
        is_installed = not {"site-packages", "__pycache__"}.isdisjoint(path.parts)
        is_run = (project / path).is_relative_to(project / layout.resolve_path(layout.RUNS))
        is_generated = is_run or layout.is_generated(project, project / path)
        if path.is_file() and not (is_installed or is_generated or project / path in project_files):
            yield path


def _get_pattern_root(pattern: Path) -> Path:
    """Return the directory before the first wildcard."""
    literal_parts = takewhile(
        lambda part: not glob.has_magic(_ESCAPE.sub("", part)), pattern.parts[:-1]
    )
    return Path(*(_ESCAPE.sub(r"\1", part) for part in literal_parts))


def _compute_pattern_digest(pattern: Path) -> str:
    root = _get_pattern_root(pattern)
    return compute_digest(
        [(str(p.relative_to(root)), compute_path_digest(p)) for p in expand_pattern(pattern)]
    )


def _walk_files(path: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield `path`, or the files below it, except bytecode. Follow links, but not into cycles."""
    if path.is_file() and path.suffix != ".pyc":
        yield path
    elif path.is_dir() and (real := path.resolve()) not in ancestors:
        for child in sorted(path.iterdir()):
            yield from _walk_files(child, (*ancestors, real))
