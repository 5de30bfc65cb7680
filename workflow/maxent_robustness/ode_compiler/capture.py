"""Copy Python functions together with every value that they reference, and hash the copy.

numba freezes the globals of a function when it compiles it, and cannot call undecorated helpers.
`Closure` therefore follows the references of a function (globals, closure cells, defaults and
attributes) transitively, and builds a snapshot in which each helper can be compiled. The snapshot's
digest is the cache key of the machine code, so an edit in any file, or a reassigned global in a
notebook, causes a recompilation.
"""

import dis
import hashlib
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from enum import Enum
from numbers import Number
from pathlib import Path
from types import CellType, CodeType, FunctionType, LazyImportType, MethodType, ModuleType
from typing import Any, NamedTuple, override

import numpy as np
from numba.extending import is_jitted

from maxent_robustness.ode_compiler.errors import NotCompilableError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# numba either implements or rejects the members of these packages, so they are not copied.
_LIBRARY_PACKAGES = {"numpy", "scipy", "numba", *sys.stdlib_module_names} - {"__main__"}
# Immutable types whose `repr` identifies the value.
_ATOMIC_TYPES = (
    Number,
    np.generic,
    np.dtype,
    str,
    bytes,
    Enum,
    slice,
    range,
    type(None),
    type(...),
)


class _MemoEntry(NamedTuple):
    position: int
    """The number of earlier entries. Unlike the object's `id`, it is the same in every process."""

    original: object
    """Kept alive so that its `id` is not reused."""

    copy: Any


class Closure:
    """The transitive closure of the values passed to `copy`, and its digest.

    `decorate` is applied to the copy of each function, and may return a numba dispatcher.
    """

    def __init__(self, decorate: Callable[[FunctionType], Any] = lambda function: function) -> None:
        self._decorate, self._hash = decorate, hashlib.sha256()
        self._memo: dict[Hashable, _MemoEntry] = {}
        self.functions: list[FunctionType] = []
        """The undecorated copies, in the order in which they were first referenced."""

        self.has_jitted_function = False
        self.has_stable_digest = True
        """False if an object entered the digest by its `id`, because its content cannot be hashed.
        The digest is then valid only in this process, and only while this closure exists."""

    @property
    def digest(self) -> str:
        """The hexadecimal digest of everything that has been copied so far."""
        return self._hash.hexdigest()[:24]

    def copy(self, value: Any, attribute_names: tuple[str, ...] = ()) -> Any:
        """Return a snapshot of `value`, and add its content to the digest.

        `attribute_names` are the names that the referencing code may look up on `value`. Lists
        become tuples, and objects become modules, since numba treats both as constants.
        """
        if isinstance(value, LazyImportType):  # a `lazy import` that has not been used yet
            value = _resolve_lazy_import(value)
        if is_jitted(value):  # it is recompiled with bounds checks
            value, self.has_jitted_function = value.py_func, True
        if isinstance(value, _ATOMIC_TYPES):
            self._update_digest(type(value).__name__, value)
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            value = value.copy()
            self._update_digest(
                value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
            )
        elif isinstance(value, tuple | list):
            return self._copy_sequence(value, attribute_names)
        elif _is_library_object(value):
            self._update_digest(getattr(value, "__module__", ""), value.__name__)
        elif isinstance(value, FunctionType):
            return self._copy_function(value)
        elif isinstance(value, MethodType):
            return self._copy_function(_convert_method_to_function(value))
        elif type(value) is dict:  # it does not compile, but its content identifies the system
            if self._lookup_copy(id(value)) is None:
                self._store_copy(id(value), value, value)
                self._copy_sequence(tuple(value.items()), attribute_names)
        elif _is_namespace(value):
            return self._copy_namespace(value, attribute_names)
        else:
            self._store_copy(("object", id(value)), value, value)
            self._update_digest("object", id(value))
            self.has_stable_digest = False
        return value

    def _update_digest(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode())

    def _lookup_copy(self, key: Hashable) -> Any:
        """Return the memoised copy and hash a back reference to it, or return None."""
        if key not in self._memo:
            return None
        self._update_digest("again", self._memo[key].position)
        return self._memo[key].copy

    def _store_copy(self, key: Hashable, original: object, copy: Any) -> None:
        self._memo[key] = _MemoEntry(len(self._memo), original, copy)

    def _copy_sequence(self, items: Any, attribute_names: tuple[str, ...]) -> tuple[Any, ...]:
        """Return a tuple or named tuple of copies. A list of ints and floats becomes all floats."""
        self._update_digest(len(items), getattr(items, "_fields", None))
        copies = [self.copy(item, attribute_names) for item in items]
        if hasattr(items, "_fields"):
            return type(items)(*copies)
        # numba can index a tuple by a variable only if all items have the same type.
        item_types = set(map(type, items))
        is_mixed = float in item_types and item_types <= {int, float, np.int64, np.float64}
        return tuple(map(float, copies) if is_mixed and isinstance(items, list) else copies)

    def _copy_function(self, function: FunctionType) -> Any:
        """Return a decorated function with the same code, and copies of what that references."""
        if (decorated := self._lookup_copy(id(function))) is not None:
            return decorated
        code, namespace = function.__code__, {"__name__": "compiled", "__builtins__": __builtins__}
        cells = tuple(CellType() for _ in code.co_freevars)
        defaults = self.copy(function.__defaults__)
        copy = FunctionType(code, namespace, function.__name__, defaults, cells)
        copy.__kwdefaults__ = {
            name: self.copy(value) for name, value in (function.__kwdefaults__ or {}).items()
        }
        self.functions.append(copy)
        # Memoise before following the references, which may lead back to this function.
        decorated = self._decorate(copy)
        self._store_copy(id(function), function, decorated)
        attribute_names = getattr(function, "attribute_names", ()) + _list_names(code)
        for block in walk_code(code):
            constants = [item for item in block.co_consts if not isinstance(item, CodeType)]
            self._update_digest(block.co_code, block.co_exceptiontable, block.co_names, constants)
            self._update_digest(block.co_argcount, block.co_varnames, block.co_freevars)
            for instruction in dis.get_instructions(block):
                name = instruction.argval
                is_new_global = instruction.opname == "LOAD_GLOBAL" and name not in namespace
                if is_new_global and name in function.__globals__:
                    self._update_digest(name)
                    namespace[name] = self.copy(function.__globals__[name], attribute_names)
        for cell, original_cell in zip(cells, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                cell.cell_contents = self.copy(original_cell.cell_contents, attribute_names)
        return decorated

    def _copy_namespace(self, owner: object, attribute_names: tuple[str, ...]) -> ModuleType:
        """Return a module with copies of the attributes of `owner` that compiled code may read."""
        key = id(owner), attribute_names
        if (module := self._lookup_copy(key)) is not None:
            return module
        module = ModuleType(getattr(owner, "__name__", type(owner).__name__))
        self._store_copy(key, owner, module)
        for name in sorted({*attribute_names, *_iter_data_attributes(owner)}):
            if not name.startswith("__") and hasattr(owner, name):
                self._update_digest(name)
                setattr(module, name, self.copy(getattr(owner, name), attribute_names))
        return module


class _InterpretedClosure(Closure):
    """Copies only the values that lead to a jitted function, and shares all others."""

    @override
    def copy(self, value: Any, attribute_names: tuple[str, ...] = ()) -> Any:
        probe = Closure()
        with suppress(Exception):  # the interpreter may never read the value that raised
            probe.copy(value, attribute_names)
        return super().copy(value, attribute_names) if probe.has_jitted_function else value


def unwrap_jitted_helpers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, or a copy of it that calls the Python source of its jitted helpers.

    A helper that the user decorated with `numba.njit` would not check its indices.
    """
    return _InterpretedClosure().copy(function)


def is_package_function(function: Callable[..., Any]) -> bool:
    """Return whether `function` is defined in this package, as opposed to a user's code."""
    return _PACKAGE_DIRECTORY in Path(function.__code__.co_filename).parents


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and, recursively, the code objects of the functions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def _resolve_lazy_import(proxy: LazyImportType) -> Any:
    try:
        return proxy.resolve()
    except ImportError as error:
        raise NotCompilableError(f"A `lazy import` failed: {error}.") from error


def _list_names(code: CodeType) -> tuple[str, ...]:
    """Return the global and attribute names that `code` and its nested functions use."""
    return tuple(sorted({name for block in walk_code(code) for name in block.co_names}))


def _iter_data_attributes(owner: object) -> Iterator[str]:
    """Yield the names of the public attributes that hold scalars or arrays, except for a module.

    These are copied even if the referencing function does not name them, because it may pass
    `owner` to a helper that does.
    """
    for name in () if isinstance(owner, ModuleType) else dir(owner):
        with suppress(Exception):  # a property may raise
            if not name.startswith("_") and isinstance(
                getattr(owner, name), (*_ATOMIC_TYPES, np.ndarray)
            ):
                yield name


def _convert_method_to_function(method: MethodType) -> Any:
    """Return a plain function that calls `method`, with the instance in a closure cell."""
    function, owner = method.__func__, method.__self__

    def call_method(*arguments: Any) -> Any:
        return function(owner, *arguments)

    # The wrapper's code does not name the attributes that the method reads from `owner`.
    call_method.attribute_names = _list_names(method.__code__)  # type: ignore[attr-defined]
    return call_method


def _is_library_object(value: object) -> bool:
    """Return whether `value` is a module, function or class of one of `_LIBRARY_PACKAGES`."""
    if isinstance(value, ModuleType):  # a user's module may shadow one of the standard library
        path = getattr(value, "__file__", None) or sys.base_prefix
        is_installed = path.startswith((sys.prefix, sys.base_prefix)) or "-packages" in path
        return is_installed and value.__name__.partition(".")[0] in _LIBRARY_PACKAGES
    if isinstance(value, np.ufunc):
        return True
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    is_module_member = getattr(module, str(getattr(value, "__name__", "")), None) is value
    return is_module_member and _is_library_object(module)


def _is_namespace(value: object) -> bool:
    """Return whether compiled code can use `value` only by reading its attributes."""
    if isinstance(value, np.ndarray | np.random.Generator | dict | set):
        return False
    return isinstance(value, ModuleType | type) or not callable(value)
