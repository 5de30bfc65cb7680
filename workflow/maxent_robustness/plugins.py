"""Import the objects that a configuration references as `file.py:Name` or `module:Name`."""

import importlib.util
import inspect
import sys
import traceback
import warnings
from annotationlib import Format
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from maxent_robustness import user_modules
from maxent_robustness.errors import UserError

warnings_as_errors_sources: set[str] = set()
"""The sources whose import turned all warnings into errors.

That filter is removed after the import, and applied again only while their environments step.
"""

_ERROR_FILTER = ("error", None, Warning, None, 0)
_MAX_LISTED_NAMES = 8


def import_source(source: str) -> ModuleType:
    """Import a Python file, or a module that is installed or in the working directory."""
    # Python's bytecode cache misses an edit of equal length within the same second.
    previous_bytecode_flag = sys.dont_write_bytecode
    sys.dont_write_bytecode = previous_bytecode_flag or not source.startswith("maxent_robustness.")
    was_strict = _ERROR_FILTER in warnings.filters
    try:
        if source.endswith(".py"):
            path = Path(source).expanduser().resolve()
            if not path.is_file():
                message = f"{source} does not exist (looked for {path})."
                raise UserError(message, code="file-not-found")
            return _import_file(path, path.read_bytes())
        _append_to_sys_path(Path.cwd())
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{source} needs the module {error.name}, which is not installed.",
            code="missing-dependency",
        ) from None
    finally:
        sys.dont_write_bytecode = previous_bytecode_flag
        if _ERROR_FILTER in warnings.filters and not was_strict:
            warnings.filters.remove(_ERROR_FILTER)  # type: ignore[attr-defined]
            warnings_as_errors_sources.add(source)


def load_reference(reference: str) -> Any:
    """Return the object that `reference` names as `file.py:Name` or `module:Name`."""
    source, _, name = reference.rpartition(":")
    module = import_source(source)
    if not hasattr(module, name):
        defined = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__
        ]
        hint = f" It defines {', '.join(defined[:_MAX_LISTED_NAMES])}." if defined else ""
        raise UserError(f"{source} defines no {name}.{hint}", code="name-not-found")
    return getattr(module, name)


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature, even if an annotation names what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)


def describe_exception(error: BaseException) -> str:
    """Return the type and message of `error`, and the last line of its traceback in user code.

    If the traceback has no user code, the last line in an installed library is used.
    """
    frames = traceback.extract_tb(error.__traceback__)
    package = Path(__file__).parent
    external_frames = [f for f in frames if not Path(f.filename).is_relative_to(package)]
    user_frames = [f for f in external_frames if "site-packages" not in f.filename]
    location = ""
    if candidates := user_frames or external_frames:
        location = f" ({Path(candidates[-1].filename).name}, line {candidates[-1].lineno})"
    return f"{type(error).__name__}: {error!s:.500}{location}"


@cache
def _import_file(path: Path, code: bytes) -> ModuleType:
    """Execute `code` as the module at `path`. The cache key includes it, so an edit reloads."""
    _append_to_sys_path(path.parent)
    name = path.stem if _is_importable_by_stem(path) else user_modules.get_module_name(path)
    spec = user_modules.create_spec(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(code, path, "exec"), module.__dict__)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


def _is_importable_by_stem(path: Path) -> bool:
    """Return whether the file's stem is an unused module name that imports this file."""
    if "." in path.stem or path.stem in sys.modules or path.stem in sys.stdlib_module_names:
        return False
    spec = PathFinder.find_spec(path.stem)
    return spec is not None and spec.origin is not None and Path(spec.origin).resolve() == path


def _append_to_sys_path(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
