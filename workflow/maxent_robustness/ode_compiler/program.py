"""Cache the machine code of a group of functions, in memory and on disk.

The key is the digest of the functions' `Closure`, so editing anything that they reference causes a
recompilation. Compilation failures are cached too, but only in memory.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from maxent_robustness.numerics.cache_files import create_cache_file, has_valid_checksum
from maxent_robustness.numerics.function_pointers import Signature
from maxent_robustness.numerics.jit import get_machine_code_directory
from maxent_robustness.numerics.numba_runtime import (
    deserialize_library,
    global_compiler_lock,
    serialize_library,
)
from maxent_robustness.ode_compiler.capture import Closure
from maxent_robustness.ode_compiler.errors import NotCompilableError
lazy from maxent_robustness.ode_compiler.linker import link_functions


class _Program(NamedTuple):
    closure: Closure
    library: Any
    """The numba code library, which owns the machine code."""

    addresses: tuple[int, ...]


class _Failure(NamedTuple):
    closure: Closure
    message: str


# Both are keyed by digest. An entry keeps its closure alive, so that no object whose `id` entered
# the digest is freed and its `id` reused.
_programs: dict[str, _Program] = {}
_failures: dict[str, _Failure] = {}


def capture_closure(functions: Sequence[Callable[..., None]]) -> Closure:
    """Return the closure of `functions`. Raise `NotCompilableError` if it cannot be read."""
    closure = Closure()
    try:
        closure.copy((np.__version__, *functions))
    except NotCompilableError:
        raise
    except Exception as error:  # from a user's property, or from infinitely nested attributes
        raise NotCompilableError(
            f"Reading a value that the functions reference raised {error!r:.200}."
        ) from error
    return closure


@global_compiler_lock
def compile_functions(
    functions: Sequence[Callable[..., None]], signatures: Sequence[Signature]
) -> tuple[int, ...]:
    """Return the address of each function's machine code, compiling it unless it is cached.

    `signatures` holds each function's argument types, which must all be arrays. Kernels call the
    addresses with `function_pointers.call`. Raise `NotCompilableError` if any function cannot be
    compiled, and `UserError` if one draws unseeded random numbers.
    """
    closure = capture_closure(functions)
    if closure.digest in _failures:
        raise NotCompilableError(_failures[closure.digest].message)
    if closure.digest not in _programs:
        path = get_machine_code_directory() / "programs" / closure.digest
        symbols = [f"program_{closure.digest}_{index}" for index in range(len(functions))]
        library = _read_library(path)
        is_cache_miss = library is None
        if is_cache_miss:
            try:
                library = link_functions(functions, signatures, symbols)
            except NotCompilableError as error:
                _failures[closure.digest] = _Failure(closure, str(error))
                raise
        addresses = tuple(map(library.get_pointer_to_function, symbols))
        # A dynamic global is an address in this process, such as that of a large constant array.
        if is_cache_miss and closure.has_stable_digest and not library.has_dynamic_globals:
            _write_library(path, library)
        _programs[closure.digest] = _Program(closure, library, addresses)
    return _programs[closure.digest].addresses


def _read_library(path: Path) -> Any:
    """Return the cached code library, or None if its file is missing or corrupt."""
    return deserialize_library(path.read_bytes()) if has_valid_checksum(path) else None


def _write_library(path: Path, library: Any) -> None:
    with suppress(OSError), create_cache_file(path) as file:
        file.write(serialize_library(library))
