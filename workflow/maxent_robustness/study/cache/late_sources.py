"""Late sources: files that a job read, but that planning did not detect.

They are not in the digest in the result's path. The result's checksum trailer lists them instead,
with the files that the job wrote. If a late source changes, the result is recomputed under the
same path, unless a job of the study wrote that file.
"""

import glob
import json
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from maxent_robustness.study import layout
from maxent_robustness.study.cache.access_log import AccessKind, get_file_state, read_accesses
from maxent_robustness.study.cache.dependency_tracker import AccessedFiles
from maxent_robustness.study.cache.sources import Source, expand_pattern
from maxent_robustness.study.cache.values import to_json

Notes = dict[str, Any]

_MAX_PATH_COUNT = 300
"""More paths than this are merged into patterns, since a trailer's length is limited."""

_UNKNOWN_DIGEST = ""
"""The digest of a source that changed after the job had read it. No content matches it."""


def create_notes(files: AccessedFiles) -> Notes:
    """Return the trailer notes `also_loaded` (late sources) and `also_written` (patterns)."""
    read = files.code | files.select_files(AccessKind.READ)
    hinted = files.select_files(AccessKind.HINT) - files.loaded
    outputs = files.modified & (files.written | hinted | files.select_files(AccessKind.UPDATE))
    # Another process changed these after the job had read them.
    edited = {
        path
        for path in (read & files.modified) - outputs
        if (access := files.first_accesses.get(path)) and access.state and not access.was_recent
    }
    generated = (files.modified - edited) | outputs
    inputs = {path for path in (files.loaded | hinted) - generated if not files.is_declared(path)}
    patterns = set(files.list_patterns())
    if len(inputs) > _MAX_PATH_COUNT:
        patterns |= set(map(Path, _merge_into_patterns(map(str, inputs - files.code))))
        inputs &= files.code | edited
    sources = [
        replace(source, digest=_UNKNOWN_DIGEST) if files.project / source.path in edited else source
        for source in files.create_sources(inputs)
    ]
    sources += filter(None, (_create_listing(files, p, generated) for p in sorted(patterns)))
    notes = {"also_loaded": json.loads(to_json(list(map(_make_portable, sources))))}
    if outputs:
        notes["also_written"] = _merge_into_patterns(map(files.get_location, outputs))
    return notes


def _create_listing(files: AccessedFiles, pattern: Path, generated: set[Path]) -> Source | None:
    """Return the source for a directory listing.

    Return None if `pattern` is declared, is not the user's data, or matches the simulator's output.
    """
    if not files.is_data_path(pattern) or files.is_declared(pattern):
        return None
    members = set(expand_pattern(pattern))
    has_new_member = any(
        files.recorder.is_recent(get_file_state(path)) for path in members - files.rewritten
    )
    if members & generated or (has_new_member and members.isdisjoint(files.data)):
        return None
    source = Source.from_pattern(pattern, files.get_location(pattern), files.project)
    return replace(source, digest=_UNKNOWN_DIGEST) if has_new_member else source


def _make_portable(source: Source) -> Source:
    """Name a file through the project's link to it, which is where an archive restores it."""
    is_linked = Path(source.place).resolve() == Path(source.path).resolve()
    return replace(source, path=source.place) if is_linked else source


def _merge_into_patterns(paths: Iterable[str]) -> list[str]:
    """Return at most `_MAX_PATH_COUNT` glob patterns that match all `paths`."""
    escaped = [PurePath(glob.escape(path)) for path in paths]
    patterns = set(escaped)
    for depth in range(1, max((len(path.parts) for path in escaped), default=0) + 1):
        if len(patterns) <= _MAX_PATH_COUNT:
            break
        patterns = {
            PurePath(*p.parts[:-depth], *["*"] * (min(depth, len(p.parts)) - 1), f"*{p.suffix}")
            for p in escaped
        }
    return sorted(map(str, patterns))[:_MAX_PATH_COUNT]


def list_written_patterns(notes: Iterable[Notes | None]) -> set[str]:
    """Return glob patterns of the files that the jobs with these trailer `notes` wrote."""
    return {pattern for note in notes for pattern in (note or {}).get("also_written", ())}


def list_late_sources(notes: Iterable[Notes | None]) -> set[Source]:
    """Return the late sources of the jobs with these trailer `notes`."""
    return {Source(**file) for note in notes for file in (note or {}).get("also_loaded", ())}


def is_output(source: Source, written_patterns: Collection[str]) -> bool:
    """Return whether a job wrote `source`, or a file that matches it."""
    return any(
        PurePath(source.place).full_match(pattern)
        or (source.is_pattern and PurePath(pattern).full_match(source.place))
        for pattern in written_patterns
    )


def is_edited(source: Source, written_patterns: Collection[str]) -> bool:
    """Return whether `source` has changed, although no job wrote it."""
    path = Path(source.path)
    # A file outside the project may exist only on the compute nodes.
    is_visible = not path.is_absolute() or any(source.list_files())
    return is_visible and source.has_changed and not is_output(source, written_patterns)


def has_changed_inputs(log_path: Path) -> bool:
    """Return whether a file that an interrupted job had read, but not generated, has changed."""
    accesses = read_accesses(log_path)
    written = {
        access.path for access in accesses if access.kind in (AccessKind.WRITE, AccessKind.UPDATE)
    }
    return any(
        access.kind in (AccessKind.CODE, AccessKind.READ)
        and not (access.was_recent or access.path in written or Path(access.path).is_dir())
        and access.state not in (None, get_file_state(access.path))
        and not access.has_same_content()
        and not layout.is_generated(Path.cwd(), Path(access.path))
        for access in accesses
    )
