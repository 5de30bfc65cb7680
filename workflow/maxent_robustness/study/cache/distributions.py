"""The installed distributions that provide a simulator's modules, and their versions."""

import json
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
lazy from importlib import metadata

lazy from packaging.requirements import InvalidRequirement, Requirement
lazy from packaging.utils import canonicalize_name

from maxent_robustness.storage.cache import read_cache_entry, write_cache_entry
from maxent_robustness.study.cache.values import compute_digest


def get_provider_versions(modules: Collection[str]) -> dict[str, str]:
    """Return the version of each distribution that provides one of `modules`.

    This package's own dependencies are excluded. The exception is Gymnasium, if `modules` includes
    one of its environments.
    """
    providers = _find_third_party_providers() if modules else {}
    names = {name for module in modules for name in providers.get(module.split(".")[0], ())}
    if any(module.startswith("gymnasium.envs.") for module in modules):
        names.add("gymnasium")
    return {name: str(get_installed_version(name)) for name in sorted(names)}


def get_installed_version(distribution: str) -> str | None:
    """Return the installed version of `distribution`, or None if it is not installed.

    A distribution that was installed from a directory or from git can change without a new version
    number, so the digest of its code files is appended.
    """
    try:
        installed = metadata.distribution(distribution)
    except metadata.PackageNotFoundError:
        return None
    if installed.read_text("direct_url.json") is None:
        return installed.version
    code = [file for file in installed.files or () if file.suffix in (".py", ".so", ".dylib")]
    hashes = sorted(file.hash.value for file in code if file.hash)
    return f"{installed.version}+{compute_digest(hashes)}"


def _find_third_party_providers() -> dict[str, list[str]]:
    """Map each top-level module to its distributions, without this package's dependencies.

    The result is cached, since reading every distribution's file list would double a short job.
    """
    metadata_paths = (path for entry in sys.path for path in Path(entry).glob("*.*-info"))
    key = compute_digest(sorted((str(path), path.stat().st_mtime_ns) for path in metadata_paths))
    if (cached := read_cache_entry("packages", key)) is not None:
        return cached
    dependencies = _find_dependencies("maxent-robustness")
    providers = {
        module: sorted({str(canonicalize_name(name)) for name in names if name} - dependencies)
        for module, names in metadata.packages_distributions().items()
    }
    write_cache_entry("packages", key, json.dumps(providers))
    return providers


def _find_dependencies(distribution: str) -> set[str]:
    """Return the canonical names of `distribution` and of its transitive dependencies."""
    names: set[str] = set()
    pending = [distribution]
    while pending:
        if (name := canonicalize_name(pending.pop())) not in names:
            names.add(name)
            pending += _list_requirements(name)
    return names


def _list_requirements(distribution: str) -> Iterator[str]:
    """Yield the names that `distribution` requires on any platform, without those of its extras."""
    with suppress(metadata.PackageNotFoundError):
        for line in metadata.requires(distribution) or ():
            with suppress(InvalidRequirement):  # metadata from before PEP 508
                requirement = Requirement(line)
                if "extra ==" not in str(requirement.marker):
                    yield requirement.name
