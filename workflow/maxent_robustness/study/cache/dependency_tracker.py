"""Turn a process's access log into the user's code and data files that its results depend on."""

import glob
import os
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from traceback import walk_stack

from platformdirs import user_cache_path

from maxent_robustness.storage.cache import get_cache_directory
from maxent_robustness.study import layout
from maxent_robustness.study.cache.access_log import (
    DATA_KINDS,
    Access,
    AccessKind,
    Recorder,
    get_absolute_path,
    get_file_state,
    read_accesses,
    start_recording,
)
from maxent_robustness.study.cache.code import PACKAGE_DIRECTORY
from maxent_robustness.study.cache.distributions import get_provider_versions
from maxent_robustness.study.cache.sources import Source

_SIMULATOR_MODULE_FILES = {
    str(PACKAGE_DIRECTORY / "systems" / "gym" / name) for name in ("factory.py", "vector_env.py")
}
_TOOL_DIRECTORIES = {".cache", ".git", ".snakemake"}


class DependencyTracker:
    """Tracks the files and distributions that the user's code loads, from its construction on.

    File accesses are appended to the log at `log_path`. Those in `machine_code_directory`, which
    is numba's cache, are ignored.
    """

    def __init__(self, log_path: Path, machine_code_directory: Path) -> None:
        self._simulator_modules: set[str] = set()
        """The modules that were imported while an environment was created or stepped."""

        self.project, self._modules_before = Path.cwd(), set(sys.modules)
        log_path.parent.mkdir(parents=True, exist_ok=True)
        log_path.touch()
        caches = [str(get_cache_directory()), str(machine_code_directory)]
        with suppress(RuntimeError, KeyError):  # there may be no home directory
            caches.append(str(user_cache_path()))
        self.recorder = Recorder(
            str(log_path.absolute()), str(self.project), caches, time.time_ns()
        )
        start_recording(self.recorder)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        """Record the module if a simulator imports it. The other finders then locate it."""
        if any(
            frame.f_code.co_filename in _SIMULATOR_MODULE_FILES for frame, _ in walk_stack(None)
        ):
            self._simulator_modules.add(name)

    def get_distribution_versions(self) -> dict[str, str]:
        """Return the version of each distribution that the simulator has imported."""
        return get_provider_versions(self._simulator_modules & sys.modules.keys())

    def list_sources(self, declared: Collection[Source]) -> list[Source]:
        """Return the files that were loaded and not modified, except the `declared` ones."""
        files = self.get_files(declared)
        return [
            replace(source, is_rewritten=self.project / source.path in files.rewritten)
            for source in files.create_sources(files.loaded - files.modified)
        ]

    def get_files(self, declared: Collection[Source]) -> AccessedFiles:
        """Return the files accessed so far. `declared` are those that the job already lists."""
        modules = (sys.modules[name] for name in set(sys.modules) - self._modules_before)
        names = [getattr(module, "__dict__", {}).get("__file__") for module in modules]
        for name in names:
            self.recorder.record(AccessKind.CODE, name)
        accesses = read_accesses(Path(self.recorder.log_path))
        accesses += _list_mujoco_assets(accesses)
        return AccessedFiles(accesses, self.recorder, declared)


class AccessedFiles:
    """The user's files in an access log, classified as code, data and output.

    Each file keeps the path by which it was accessed, since a symbolic link may later point
    elsewhere. The links among the `declared` sources determine the locations in an archive.
    """

    def __init__(
        self, accesses: list[Access], recorder: Recorder, declared: Collection[Source]
    ) -> None:
        self.recorder, self.project = recorder, recorder.project
        self._accesses = accesses
        known = {(self.project / source.path).resolve(): source for source in declared}
        self._declared = {*known, *(self.project / source.path for source in declared)}
        self._locations = _find_locations(self.project, known)
        self.code = self._find_code()
        self.data = self.select_files(*DATA_KINDS) - self.code
        self.loaded = self.code | self.data
        self.written = self.select_files(AccessKind.WRITE)
        self.first_accesses: dict[Path, Access] = {}
        # A command that names a file may write it before Python first reads it.
        for access in sorted(accesses, key=lambda access: access.kind == AccessKind.HINT):
            self.first_accesses.setdefault(Path(access.path), access)
        accessed = self.loaded | self.written | self.select_files(AccessKind.HINT)
        touched = self.written | set(filter(self._has_new_state, accessed))
        self.rewritten = set(filter(self._has_same_content, touched))
        """The files that were read first, and then written without a change of content."""

        self.modified = touched - self.rewritten

    def select_paths(self, *kinds: AccessKind) -> set[Path]:
        """Return all paths with an access of one of these kinds."""
        return {Path(access.path) for access in self._accesses if access.kind in kinds}

    def select_files(self, *kinds: AccessKind) -> set[Path]:
        """Return the user's existing files with an access of one of these kinds."""
        return {path for path in self.select_paths(*kinds) if self.is_data_file(path)}

    def is_data_file(self, path: Path) -> bool:
        """Return whether `path` is an existing file of the user, other than bytecode."""
        return os.path.isfile(path) and path.suffix != ".pyc" and self.is_data_path(path)  # noqa: PTH113

    def is_data_path(self, path: Path) -> bool:
        """Return whether `path` is the user's: no library file, tool setting or study result."""
        if self.recorder.is_library_path(str(path)) or layout.is_generated(self.project, path):
            return False
        if path.parent.suffix in (".dist-info", ".egg-info"):
            return False
        if path.is_relative_to(self.project):
            return _TOOL_DIRECTORIES.isdisjoint(path.relative_to(self.project).parts)
        home = Path(os.path.expanduser("~"))  # noqa: PTH111, which does not raise without a home
        is_setting = path.is_relative_to(home) and str(path.relative_to(home)).startswith(".")
        return not is_setting and _TOOL_DIRECTORIES.isdisjoint(path.parts)

    def is_declared(self, path: Path) -> bool:
        """Return whether `path` is a declared source, or is inside one."""
        real = path.resolve()
        return not self._declared.isdisjoint((real, *real.parents, *path.parents))

    def _has_new_state(self, path: Path) -> bool:
        state, first_access = get_file_state(path), self.first_accesses.get(path)
        return self.recorder.is_recent(state) or bool(first_access and first_access.state != state)

    def _has_same_content(self, path: Path) -> bool:
        return path in self.first_accesses and self.first_accesses[path].has_same_content()

    def get_location(self, path: Path) -> str:
        """Return the `Source.place` of an absolute path."""
        base = next(filter(self._locations.__contains__, path.parents), None)
        return str(path if base is None else self._locations[base] / path.relative_to(base))

    def create_sources(self, paths: Iterable[Path]) -> list[Source]:
        """Return a source for each undeclared path, in an order that survives a project's move."""
        sources = []
        for path in paths:
            if not self.is_declared(path):
                location = self.get_location(path)
                # Data files in different directories often have equal names.
                has_path_key = path not in self.code and not Path(location).is_absolute()
                sources.append(Source.from_path(path, location, location if has_path_key else None))
        return sorted(sources, key=lambda source: (source.key, source.digest))

    def list_patterns(self) -> Iterator[Path]:
        """Yield an absolute glob pattern for the files that each directory listing can find."""
        yield from self.select_paths(AccessKind.GLOB)
        for directory in filter(Path.is_dir, self.select_paths(AccessKind.LIST)):
            root = Path(glob.escape(str(directory)))
            names = [p.relative_to(directory) for p in self.data if p.is_relative_to(directory)]
            # The files that were read show which names the code selects from the listing.
            yield from {root.joinpath(*["*"] * (len(n.parts) - 1), f"*{n.suffix}") for n in names}
            if not names and not self.project.is_relative_to(directory):
                yield root / "*"
        for directory in filter(Path.is_dir, self.select_paths(AccessKind.HINT)):
            is_in_project = not Path(self.get_location(directory)).is_absolute()
            if is_in_project and not any(p.is_relative_to(directory) for p in self.loaded):
                yield Path(glob.escape(str(directory)), "**", "*")

    def _find_code(self) -> set[Path]:
        def is_user_file(path: Path) -> bool:
            return os.path.isfile(path) and not self.recorder.is_library_path(str(path))  # noqa: PTH113

        paths = sorted(
            filter(is_user_file, self.select_paths(AccessKind.CODE)), key=Path.is_symlink
        )
        # A shared library that another one links to appears only in the memory map. The map also
        # has the cluster's libraries, so only those in the user's directories count.
        user_directories = {self.project, *(path.resolve().parent for path in paths)}
        linked = (
            p
            for p in _list_mapped_libraries()
            if not user_directories.isdisjoint(p.parents) and is_user_file(p)
        )
        return set(
            {path.resolve(): path for path in (*map(_find_library_link, linked), *paths)}.values()
        )


def _list_mujoco_assets(accesses: list[Access]) -> list[Access]:
    """Return the includes, meshes and textures of the models that MuJoCo was given."""
    find_assets = getattr(sys.modules.get("mujoco"), "mju_getXMLDependencies", None)
    assets: list[Path] = []
    for access in accesses:
        if (
            find_assets
            and access.kind == AccessKind.NATIVE
            and access.path.endswith((".xml", ".mjcf"))
        ):
            with suppress(Exception):  # it is some other XML file
                assets += map(get_absolute_path, find_assets(access.path))
    return [Access(AccessKind.NATIVE, str(path), get_file_state(path), False) for path in assets]


def _find_library_link(library: Path) -> Path:
    """Return the link by which programs load `library`, such as libx.so.1 for libx.so.1.2."""
    links = (p for p in library.parent.iterdir() if p.is_symlink() and p.resolve() == library)
    return max(links, key=lambda link: len(link.name), default=library)


def _list_mapped_libraries() -> Iterator[Path]:
    """Yield the files that are mapped as executable in this process. Only Linux lists them."""
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
            if len(fields := line.split(maxsplit=5)) == 6 and "x" in fields[1]:
                yield Path(fields[5])


def _find_locations(project: Path, declared: dict[Path, Source]) -> dict[Path, Path]:
    """Map real directories to the relative paths by which the project reaches them."""
    links = (child for child in project.iterdir() if child.is_symlink() and child.is_dir())
    locations = {
        link.resolve(): Path(link.name) for link in links if project not in link.resolve().parents
    }
    for real, source in declared.items():
        if source.key.endswith(".py") and not Path(source.place).is_absolute():
            locations[real.parent] = Path(source.place).parent
    return locations | {project: Path()}
