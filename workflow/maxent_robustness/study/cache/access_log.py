"""A log of the files that a user's code accesses, in a process and in its Python subprocesses.

Audit events report what Python opens. Native libraries raise none, so `sys.monitoring` reports the
paths that they are called with. This module imports only the standard library, since
`startup/sitecustomize.py` loads it into other interpreters.
"""

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import StrEnum, auto
from functools import lru_cache
from pathlib import Path, PurePath
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple
lazy import glob
lazy import shlex
lazy import shutil
lazy from urllib.parse import unquote, urlsplit

_ENVIRONMENT_VARIABLE = "MAXENT_ROBUSTNESS_ACCESS_LOG"
_PACKAGE = Path(__file__).parents[2]
_STARTUP_DIRECTORY = str(Path(__file__).with_name("startup"))
_MONITORING_TOOL_ID = 4
_MAX_PATH_LENGTH = 4096
_MAX_CHECKSUM_BYTES = 1 << 25
"""Larger files are compared by size and mtime only, since each process hashes what it reads."""

_SYSTEM_DIRECTORIES = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/System",
    "/Library",
    "/dev",
    "/proc",
    "/sys",
    "/etc",
    "/run/user",
    "/var/cache",
    "/var/log",
)
_PREFIX_ENTRIES = ("bin", "share", "pyvenv.cfg")
_CONDA_PREFIX_ENTRIES = ("lib", "libexec", "etc", "ssl", "fonts", "conda-meta")
_INSTALLATION_NAMES = {"site-packages", "dist-packages", "__pycache__"}

# The innermost relevant frame on the call stack decides whose access it is. Accesses by the job
# modules are the job's own. Loader modules defer to their caller, except the controller modules,
# which call the user's code. Accesses by any other module of this package count as the user's.
_JOB_MODULES = str(_PACKAGE / "study")
_CONTROLLER_MODULES = tuple(
    str(_PACKAGE / "controllers" / name) for name in ("callable.py", "python_actor.py")
)
_LOADER_MODULES = tuple(
    str(_PACKAGE / name)
    for name in ("controllers", "simulation", "storage", "numerics", "ode_compiler")
)
_IMPORT_MODULES = ("importlib", "_frozen_importlib", "pkgutil", "zipimport", "site")


class AccessKind(StrEnum):
    """How a path was accessed."""

    CODE = auto()
    """Imported, executed, or loaded as a shared library."""

    READ = auto()
    UPDATE = auto()
    """Opened for reading and writing."""

    WRITE = auto()
    NATIVE = auto()
    """Passed to a native library, which may read or write it."""

    HINT = auto()
    """Named in an option, a command or a call. It may never be opened."""

    LIST = auto()
    """A directory that was listed without a pattern."""

    GLOB = auto()


DATA_KINDS = frozenset({AccessKind.READ, AccessKind.UPDATE, AccessKind.NATIVE})


class FileState(NamedTuple):
    """The size in bytes and the modification time of a file."""

    size: int
    modified_ns: int


class Access(NamedTuple):
    """One line of the log."""

    kind: AccessKind
    path: str
    """Absolute, with symbolic links unresolved. For `Kind.GLOB` it is a pattern."""

    state: FileState | None
    """The state at the first access, or None if the path did not exist."""

    was_recent: bool
    """Whether it had been modified since the recording started."""

    checksum: str | None = None
    """A data file's checksum before the access. None if `was_recent`, or if the file is large."""

    def has_same_content(self) -> bool:
        """Return whether the file still matches `checksum`. Without a checksum it does not."""
        return self.checksum is not None and self.checksum == _compute_checksum(self.path)


def _compute_checksum(name: str) -> str | None:
    with suppress(OSError, ValueError):
        if (path := Path(name)).is_file() and path.stat().st_size <= _MAX_CHECKSUM_BYTES:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def get_file_state(path: str | Path) -> FileState | None:
    """Return the file's current state, or None if it cannot be accessed."""
    with suppress(OSError, ValueError):
        status = Path(path).stat()
        return FileState(status.st_size, status.st_mtime_ns)
    return None


def get_absolute_path(path: str | Path) -> Path:
    """Return the normalized absolute path, without resolving symbolic links."""
    return Path(os.path.abspath(path))  # noqa: PTH100, since links must stay as they are


def read_accesses(log_path: Path) -> list[Access]:
    """Return the first access of each kind to each path."""
    accesses: dict[tuple[str, str], Access] = {}
    for line in log_path.read_bytes().splitlines() if log_path.exists() else ():
        with suppress(ValueError):  # a killed process may have left an incomplete line
            kind, path, state, was_recent, checksum = json.loads(line)
            access = Access(
                AccessKind(kind), path, state and FileState(*state), was_recent, checksum
            )
            accesses.setdefault((kind, path), access)
    return list(accesses.values())


class Recorder:
    """Appends the first access of each kind to each path to the file at `log_path`.

    It ignores the files of the system, of libraries and in `cache_directories`. Files modified
    after `start_time_ns`, a value of `time.time_ns()`, are marked as recent.
    """

    def __init__(
        self, log_path: str, project: str, cache_directories: Iterable[str], start_time_ns: int
    ) -> None:
        self.log_path, self.project = log_path, Path(project)
        self.cache_directories = list(cache_directories)
        self.start_time_ns = start_time_ns
        self.on_write: Callable[[Path], None] = lambda path: None
        self.is_library_path = lru_cache(maxsize=1 << 14)(self._is_library_path)
        self._recorded: set[tuple[AccessKind, str]] = set()
        directories = map(Path, (*_SYSTEM_DIRECTORIES, *self.cache_directories))
        self._library_directories = set(
            map(Path.resolve, (*directories, *self._list_prefixes(), _PACKAGE))
        )

    def _list_prefixes(self) -> Iterator[Path]:
        """Yield Python's installation directories. The project itself may be `sys.prefix`."""
        for prefix in (Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()):
            if prefix != self.project:
                yield prefix
                continue
            yield from (prefix / name for name in _PREFIX_ENTRIES)
            if (prefix / "conda-meta").is_dir():
                yield from (prefix / name for name in _CONDA_PREFIX_ENTRIES)

    def _is_library_path(self, name: str) -> bool:
        if name.startswith("<") or not _INSTALLATION_NAMES.isdisjoint(name.split(os.sep)):  # noqa: PTH206
            return True
        if name.startswith(("/proc/", "/dev/")):  # /dev/stdout and /proc/self/fd/ are links
            return not PurePath(name).is_relative_to(self.project)
        path = Path(name).resolve()
        directories = self._library_directories.intersection((path, *path.parents))
        if path.is_relative_to(self.project):  # which may itself lie in /usr/src, for example
            directories -= set(self.project.parents)
        return bool(directories)

    def is_recent(self, state: FileState | None) -> bool:
        """Return whether `state` dates from after the start of the recording."""
        return bool(state and self.start_time_ns <= state.modified_ns <= time.time_ns())

    def record(self, kind: AccessKind, name: object) -> None:
        """Log an access to `name`, unless it is a library's file or a file descriptor."""
        if not isinstance(name, str | bytes | os.PathLike):
            return
        path = str(get_absolute_path(os.fsdecode(name)))
        if (kind, path) in self._recorded or path == self.log_path or self.is_library_path(path):
            return
        self._recorded.add((kind, path))
        state = get_file_state(path)
        is_recent = self.is_recent(state)
        checksum = _compute_checksum(path) if kind in DATA_KINDS and not is_recent else None
        line = json.dumps(Access(kind, path, state, is_recent, checksum)) + "\n"
        # Not kept open, since a daemon may close and reuse the descriptors that it inherits.
        with suppress(FileNotFoundError):  # the job has ended
            descriptor = os.open(self.log_path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, line.encode())
            finally:
                os.close(descriptor)
        if kind == AccessKind.WRITE:
            self.on_write(Path(path))

    def handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Log the accesses in an audit event."""
        for kind, name in _parse_event(event, arguments):
            if kind == AccessKind.CODE or self._is_user_access(kind, sys._getframe(2)):
                self.record(kind, name)

    def handle_call(self, code: CodeType, function: Any, argument: str | bytes | PurePath) -> bool:
        """Log a call whose first argument is a file. Return whether to monitor its next call."""
        module = getattr(function, "__module__", None) or type(function).__module__
        is_ctypes = type(function).__module__ == "ctypes" and not isinstance(function, type)
        if str(module).partition(".")[0] in sys.stdlib_module_names and not is_ctypes:
            return False
        constructor = function.__init__ if issubclass(type(function), type) else function
        kind = (
            AccessKind.HINT
            if isinstance(constructor, FunctionType | MethodType)
            else AccessKind.NATIVE
        )
        if kind == AccessKind.HINT and self.is_library_path(code.co_filename):
            return False
        name = os.fsdecode(argument)
        if len(name) < _MAX_PATH_LENGTH and os.path.isfile(name):  # noqa: PTH113, which is faster
            if self._is_user_access(kind, sys._getframe(2)):
                self.record(kind, name)
            return True
        return "." in name or os.sep in name

    def _is_user_access(self, kind: AccessKind, frame: FrameType | None) -> bool:
        """Return whether the user's code caused the access, and not the job or an import."""
        is_listing = kind in (AccessKind.LIST, AccessKind.GLOB)
        while frame is not None:
            file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
            if file.startswith(_JOB_MODULES):
                return False
            if is_listing and module.startswith(_IMPORT_MODULES) and self.is_library_path(file):
                return False
            if kind == AccessKind.LIST and module == "glob":  # logged with its pattern
                return False
            if file.startswith(str(_PACKAGE)):
                if file in _CONTROLLER_MODULES or not file.startswith(_LOADER_MODULES):
                    return True
            elif not self.is_library_path(file):
                return True
            frame = frame.f_back
        return True  # a library's thread or subprocess


def _parse_event(event: str, arguments: tuple[Any, ...]) -> Iterator[tuple[AccessKind, Any]]:
    """Yield (kind, path) for each access in an audit event."""
    match event:
        case "exec":  # also modules that never enter sys.modules
            if not (name := getattr(arguments[0], "co_filename", "<")).startswith("<"):
                yield AccessKind.CODE, name
        case "ctypes.dlopen":
            yield AccessKind.CODE, arguments[0]
        case "import":  # has a file only for an extension module
            yield AccessKind.CODE, arguments[1]
        case "open":
            name, _, flags = arguments
            if flags & os.O_ACCMODE == os.O_WRONLY or flags & (os.O_TRUNC | os.O_APPEND):
                yield AccessKind.WRITE, name
            elif flags & os.O_ACCMODE == os.O_RDWR:
                yield AccessKind.UPDATE, name
            else:
                yield AccessKind.CODE if str(name).endswith(".py") else AccessKind.READ, name
        case "os.rename" | "os.link":
            yield AccessKind.WRITE, arguments[1]
        case "sqlite3.connect":
            yield AccessKind.NATIVE, _get_database_path(os.fsdecode(arguments[0]))
        case "os.listdir" | "os.scandir":
            yield AccessKind.LIST, "." if arguments[0] is None else arguments[0]
        case "glob.glob/2":
            pattern, is_recursive, root, _ = arguments
            pattern = os.fsdecode(pattern)
            yield _parse_glob(root or ".", pattern if is_recursive else pattern.replace("**", "*"))
        case "pathlib.Path.glob":
            yield _parse_glob(*arguments)
        case "subprocess.Popen":
            yield from _parse_command(arguments[2] or ".", list(map(os.fsdecode, arguments[1])))
        case "os.system":
            yield from _parse_command(".", [os.fsdecode(arguments[0])])


def _get_database_path(database: str) -> str:
    return unquote(urlsplit(database).path) if database.startswith("file:") else database


def _parse_glob(root: Any, pattern: Any) -> tuple[AccessKind, Path]:
    escaped_root = glob.escape(str(get_absolute_path(os.fsdecode(root))))
    return AccessKind.GLOB, Path(escaped_root, pattern)


def _parse_command(directory: Any, command: list[str]) -> Iterator[tuple[AccessKind, Any]]:
    """Yield the programs and scripts of a command, and the other files that it names."""
    tokens = list(command)
    with suppress(ValueError):  # one may be a command line for a shell
        tokens += [token for line in command for token in shlex.split(line)]
    for token in tokens:
        path = Path(os.fsdecode(directory), token)
        if token.endswith((".py", ".sh", ".jl", ".m", ".R", ".jar")) or (
            os.path.isfile(path) and os.access(path, os.X_OK)  # noqa: PTH113, which takes any text
        ):
            yield AccessKind.CODE, path
        elif os.path.isfile(path := Path(os.fsdecode(directory), token.rpartition("=")[2])):  # noqa: PTH113
            yield AccessKind.HINT, path
    yield AccessKind.CODE, shutil.which(command[0])


_EVENTS = frozenset(
    {
        "exec",
        "ctypes.dlopen",
        "import",
        "open",
        "os.rename",
        "os.link",
        "sqlite3.connect",
        "os.listdir",
        "os.scandir",
        "glob.glob/2",
        "pathlib.Path.glob",
        "subprocess.Popen",
        "os.system",
    }
)
"""The audit events that `_parse_event` handles."""

_recorder: Recorder | None = None


def _handle_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _recorder is not None:
        with suppress(OSError, ValueError, TypeError, IndexError):  # the call itself reports them
            _recorder.handle_event(event, arguments)


def _handle_call(code: CodeType, offset: int, function: Any, argument: Any) -> Any:
    if _recorder is not None and issubclass(type(argument), str | bytes | PurePath):
        with suppress(Exception):  # `function` may be any proxy object
            if _recorder.handle_call(code, function, argument):
                return None
    return sys.monitoring.DISABLE  # this call site then runs at full speed


@lru_cache(maxsize=1)
def _install_hooks() -> None:
    sys.addaudithook(_handle_event)
    with suppress(ValueError):  # another tool has this id
        sys.monitoring.use_tool_id(_MONITORING_TOOL_ID, "maxent-robustness")
        sys.monitoring.register_callback(
            _MONITORING_TOOL_ID, sys.monitoring.events.CALL, _handle_call
        )
        sys.monitoring.set_events(_MONITORING_TOOL_ID, sys.monitoring.events.CALL)


def start_recording(recorder: Recorder) -> None:
    """Record in this process, in its forks and in the Python interpreters that it starts."""
    global _recorder
    _recorder = recorder
    _install_hooks()
    sys.monitoring.restart_events()
    os.environ[_ENVIRONMENT_VARIABLE] = json.dumps(
        [
            recorder.log_path,
            str(recorder.project),
            recorder.cache_directories,
            recorder.start_time_ns,
        ]
    )
    entries = [_STARTUP_DIRECTORY, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, entries)))


def continue_recording() -> None:
    """Record into the log of the process that started this interpreter."""
    if _ENVIRONMENT_VARIABLE in os.environ:
        start_recording(Recorder(*json.loads(os.environ[_ENVIRONMENT_VARIABLE])))


def stop_recording() -> None:
    """Stop recording here and in later subprocesses. The hooks stay installed but inactive."""
    global _recorder
    _recorder = None
    os.environ.pop(_ENVIRONMENT_VARIABLE, None)
