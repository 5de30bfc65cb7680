"""Adapter for the private numba interfaces that define, cache, load and call kernels.

An interface is private if it is outside numba's documented API and `numba.extending`. Only this
module and `numba_compiler` import such interfaces, and tests/unit/numerics/test_numba_contract.py
fails if a numba release changes one.

Every simulation job imports this module. A job whose kernels are cached must not import numba's
implementations of Python and NumPy (`numba.np.arrayobj` and others, which import SciPy), because
that import takes a third of a short job's time.
"""

import pickle
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, BinaryIO, override

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.caching import Cache, FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
lazy from numba.np.arrayobj import populate_array

from maxent_robustness.numerics.cache_files import create_cache_file, has_valid_checksum

__all__ = [
    "KERNEL_OPTIONS",
    "NO_ALLOCATION_OPTIONS",
    "Dispatcher",
    "cgutils",
    "deserialize_library",
    "emit_array_view",
    "emit_data_pointer",
    "emit_indirect_call",
    "enable_disk_cache",
    "extend_default_cache_key",
    "get_function_address",
    "global_compiler_lock",
    "serialize_library",
]

NO_ALLOCATION_OPTIONS = {"_nrt": False}
"""JIT options that disable numba's memory runtime (NRT): no allocation and no reference counts."""

KERNEL_OPTIONS = {**NO_ALLOCATION_OPTIONS, "error_model": "numpy", "no_cfunc_wrapper": True}
"""JIT options of a kernel. Division by zero gives inf or NaN, and no C wrapper is generated."""


def enable_disk_cache(dispatcher: Dispatcher, directory: Path) -> None:
    """Cache the machine code of `dispatcher` under `directory`, if that is writable."""
    previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
    try:
        with suppress(RuntimeError):  # numba found no writable directory
            cache = _KernelCache(dispatcher.py_func)
            # numba's fallback directories do not depend on the source digest, so could be stale.
            if cache.cache_path.startswith(numba.config.CACHE_DIR):
                dispatcher._cache = cache  # type: ignore[attr-defined]
    finally:
        numba.config.CACHE_DIR = previous_directory


def extend_default_cache_key(get_key: Callable[[], str]) -> None:
    """Add `get_key()` to the key of every numba function cache except those of kernels."""

    def get_index_key(self: FunctionCache, signature: Any, codegen: Any) -> Any:
        default_key = Cache._index_key(self, signature, codegen)
        return default_key if isinstance(self, _KernelCache) else (default_key, get_key())

    FunctionCache._index_key = get_index_key


class _KernelCache(FunctionCache):
    """A function cache that verifies its files and loads them without initialising the compiler."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _ChecksummedCacheFile

    @override
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # The base class first calls `target_context.refresh()`, which imports all of numba's
        # implementations. Only code that uses numba's memory runtime needs that.
        return self._load_overload(signature, target_context)

    @override
    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):  # if the disk is full, the next job compiles again
            super().save_overload(signature, compile_result)


class _ChecksummedCacheFile(IndexDataCacheFile):
    """The index and data files of one function. A corrupt file counts as missing."""

    @override
    def _load_index(self) -> dict[Any, str]:
        return super()._load_index() if has_valid_checksum(self._index_path) else {}

    @override
    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if has_valid_checksum(self._data_path(name)) else None

    @override
    def _open_for_write(self, path: str) -> AbstractContextManager[BinaryIO]:
        return create_cache_file(path)


def get_function_address(dispatcher: Any, signature: tuple[types.Type, ...]) -> int:
    """Return the address of the machine code for `signature`, compiling or loading it if needed.

    The function at that address has numba's calling convention, not C's.
    """
    dispatcher.compile(signature)
    compile_result = dispatcher.overloads[signature]
    return compile_result.library.get_pointer_to_function(compile_result.fndesc.llvm_func_name)


def serialize_library(library: Any) -> bytes:
    """Return the object code of a finalised numba code library."""
    return pickle.dumps(library.serialize_using_object_code())


def deserialize_library(data: bytes) -> Any:
    """Load a result of `serialize_library`, after initialising the memory runtime that it calls."""
    rtsys.initialize(cpu_target.target_context)
    return cpu_target.target_context.codegen().unserialize_library(pickle.loads(data))


def emit_indirect_call(
    context: Any,
    builder: ir.IRBuilder,
    address: ir.Value,
    argument_types: Sequence[types.Type],
    arguments: Sequence[ir.Value],
) -> ir.Value:
    """Emit a call of the void numba function at `address`. The result is false if it raised."""
    convention = context.call_conv
    function_type = convention.get_function_type(types.none, argument_types)
    function = builder.inttoptr(address, function_type.as_pointer())
    status, _ = convention.call_function(builder, function, types.none, argument_types, arguments)
    return status.is_ok


def emit_data_pointer(
    context: Any, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value
) -> ir.Value:
    """Emit the pointer to the first element of `array`."""
    return context.make_array(array_type)(context, builder, array).data


def emit_array_view(
    context: Any,
    builder: ir.IRBuilder,
    array_type: types.Array,
    data: ir.Value,
    shape: Sequence[ir.Value],
    strides: Sequence[ir.Value],
    item_size: ir.Value,
) -> ir.Value:
    """Emit an array that does not own `data`. `strides` and `item_size` are in bytes."""
    view = context.make_array(array_type)(context, builder)
    populate_array(view, data, shape, strides, item_size, None)
    return view._getvalue()
