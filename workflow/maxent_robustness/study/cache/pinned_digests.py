"""Pinned digests of files that a simulator both reads and writes, such as a growing cache.

Such a file enters the simulator's identity because the first probe did not modify it. If a job or
a later probe does, every result would become stale. Its digest is therefore pinned to the planned
value until the simulator's code changes.
"""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from maxent_robustness.storage.atomic import write_text
from maxent_robustness.study import layout
from maxent_robustness.study.cache.sources import Source, Sources
from maxent_robustness.study.cache.values import compute_digest, to_json


def get_record_path(source: Source) -> Path:
    """Return the path of the file that stores the pinned digest of `source`."""
    return layout.resolve_path(f"{layout.REWRITTEN}/{compute_digest(source.place)}.json")


def pin_digest(source: Source, loaded: Iterable[Source], project: Path) -> None:
    """Pin the digest of `source` until a Python file in `loaded` changes.

    Python files and shared libraries are never pinned.
    """
    code = {other.place: other.digest for other in loaded if other.place.endswith(".py")}
    if not {".py", ".so"}.intersection(Path(source.place).suffixes):
        write_text(project / get_record_path(source), to_json([source.digest, code]))


def pin_changed_outputs(sources: Sources, outputs: Collection[str]) -> None:
    """Pin those `sources` that have changed and are among the absolute paths in `outputs`."""
    project = Path.cwd()
    for source in sources.files:
        is_output = str(project / source.path) in outputs
        if is_output and get_pinned_digest(source, sources) != source.digest and source.has_changed:
            pin_digest(source, sources.files, project)


def get_pinned_digest(source: Source, sources: Sources) -> str | None:
    """Return the pinned digest, or None if there is none or the code in `sources` has changed."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        pinned_digest, code = json.loads(get_record_path(source).read_bytes())
        if all(code.get(other.place, other.digest) == other.digest for other in sources.files):
            return pinned_digest
    return None


def apply_pins(sources: Sources, declared: Iterable[Source]) -> Sources:
    """Return `sources` with the pinned digests. A file under `depends_on` is never pinned."""
    declared = tuple(declared)
    discovered = (
        replace(source, digest=get_pinned_digest(source, sources) or source.digest)
        for source in sources.files[len(declared) :]
    )
    ordered = sorted(discovered, key=lambda source: (source.key, source.digest))
    return replace(sources, files=(*declared, *ordered))


def list_changes(sources: Sources) -> list[str]:
    """Return the changed files and distributions, except the files whose digest is pinned."""
    files = (s for s in sources.files if get_pinned_digest(s, sources) != s.digest)
    return replace(sources, files=tuple(files)).list_changes()
