"""Pickle a user's object by value, and compute a digest of its content.

The pickle holds the code of each function and class that is not installed, with its closure, its
defaults, the globals that it uses and the user's modules that it imports. Jobs run that pickle.
The digest covers the same data, except what varies between sessions, and the environment variables
that the code names. Where equal objects give different digests, jobs rerun.
"""

import dis
import hashlib
import io
import marshal
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.utils import EzPickle

# These may be editable installs, but jobs must see the same classes as this package.
_LIBRARIES = {"maxent_robustness", "cloudpickle", "gymnasium", "numba", "numpy", "torch"}
_LIBRARIES |= {"stable_baselines3", "sb3_contrib"}
_STANDARD_LIBRARY_DIRECTORY = sysconfig.get_path("stdlib")
_VOLATILE_CLASS_ATTRIBUTES = ("__firstlineno__", "__slotnames__")
_ENVIRONMENT_READERS = {"environ", "getenv"}
_MAX_EXPLICIT_SEED = 2**64
"""NumPy takes 128 bits from the operating system for a generator that is given no seed."""


def pickle_by_value(value: object) -> tuple[bytes, str]:
    """Return the pickle of `value`, and its digest."""
    with _register_user_modules():
        bundle = _ModuleBundle(value, {})
        while True:  # a module's functions may import further modules
            pickler = _ValuePickler(file := io.BytesIO())
            pickler.dump(bundle)
            if pickler.imported_modules.keys() <= bundle.modules.keys():
                return file.getvalue(), compute_digest(bundle)
            bundle.modules = dict(sorted(pickler.imported_modules.items()))


@dataclass
class _ModuleBundle:
    """Unpickles as `value`, after it has put `modules` where `import` finds them."""

    value: object
    modules: dict[str, ModuleType]

    def __reduce__(self) -> tuple[Any, ...]:
        return _install_modules, (self.value, self.modules)


def _install_modules(value: object, modules: dict[str, ModuleType]) -> object:
    sys.modules.update(modules)
    return value


def _find_imported_modules(code: CodeType, package: str) -> Iterator[tuple[str, ModuleType]]:
    """Yield the loaded user modules that `code` may import, absolutely or relative to `package`."""
    package_parts = package.split(".") if package else []
    for instruction in dis.get_instructions(code):
        if instruction.opname != "IMPORT_NAME":
            continue
        for depth in range(len(package_parts) + 1):
            parts = [*package_parts[:depth], *filter(None, instruction.argval.split("."))]
            for name in accumulate(parts, "{}.{}".format):
                if name != "__main__" and _is_user_module(name, sys.modules.get(name)):
                    yield name, sys.modules[name]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_imported_modules(constant, package)


@contextmanager
def _register_user_modules() -> Iterator[None]:
    """Pickle the user's modules by value, since their state in memory may differ from the file."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name not in registered and _is_user_module(name, module)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_user_module(name: str, module: object) -> bool:
    if type(module) is not ModuleType or module.__name__ != name:
        return False
    file = vars(module).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py"):
        return False
    if name.startswith("maxent_robustness.user_modules."):
        return True
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    is_standard = file.startswith(_STANDARD_LIBRARY_DIRECTORY)
    return not (is_installed or is_standard or name.partition(".")[0] in _LIBRARIES)


def _get_argument(value: object) -> object:
    return value


def _restore_attributes(instance: object, attributes: dict[str, Any]) -> None:
    vars(instance).update(attributes)


def _label_code(code: CodeType) -> CodeType:
    """Return `code` with its file's name in angle brackets, which error messages then show.

    With the real path, a job would track that file, although it runs the pickle.
    """
    constants = [_label_code(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    label = f"<{Path(code.co_filename).name.strip('<>')}>"
    return code.replace(co_filename=label, co_consts=tuple(constants))


class _ValuePickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.imported_modules: dict[str, ModuleType] = {}
        """The user's modules that the pickled functions import when they are called."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(_label_code(value)),)
        if isinstance(value, LazyImportType):
            return _get_argument, (value.resolve(),)
        if isinstance(value, EzPickle) and isinstance(value, gymnasium.Env):
            # EzPickle would call the constructor again, and lose every later change.
            return object.__new__, (type(value),), vars(value), None, None, _restore_attributes
        reduction = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduction is not NotImplemented:
            package = value.__globals__.get("__package__") or ""
            self.imported_modules.update(_find_imported_modules(value.__code__, package))
        return reduction


def compute_digest(value: object) -> str:
    """Return 12 hexadecimal digits that change with the content of `value`."""
    pickler = _DigestPickler(file := io.BytesIO())
    pickler.dump(value)
    if pickler.strings & _ENVIRONMENT_READERS:
        names = pickler.strings & os.environ.keys() - {"_"}  # a shell sets `_` for each command
        pickler.dump([(name, os.environ[name]) for name in sorted(names)])
    return hashlib.sha256(file.getvalue()).hexdigest()[:12]


class _DigestPickler(pickle._Pickler):
    """Writes what `_ValuePickler` does, without locations, random ids and the order of sets.

    Its output is only hashed. Only the pure Python pickler lets a subclass see built-in types.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
        self._value_pickler = _ValuePickler(io.BytesIO())
        self.dispatch_table = self._value_pickler.dispatch_table
        self.strings: set[str] = set()
        """All that were pickled, including the names and constants of code."""

    def memoize(self, value: object) -> None:
        if type(value) not in (str, bytes, tuple):  # whether equal ones are shared is incidental
            super().memoize(value)  # type: ignore[misc]

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        if type(value) is str:
            self.strings.add(value)
        is_set = type(value) in (set, frozenset)
        if is_set and value and all(type(item) in (str, bytes) for item in value):
            # String hashes are random in each process, and so is the order of such a set.
            value = (type(value), sorted(map(repr, value)))
        super().save(value, save_persistent_id)  # type: ignore[misc]

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.storage.TypedStorage:  # its pickle holds its address
            content = torch.empty(0, dtype=torch.uint8).set_(value._untyped_storage.cpu())
            return _get_argument, ((str(value.dtype), content.numpy().tobytes()),)
        if isinstance(value, gymnasium.Space):  # batching a space gives it an unseeded generator
            attributes = {k: None if _is_unseeded_rng(v) else v for k, v in vars(value).items()}
            return _get_argument, ((type(value), attributes),)
        if isinstance(value, CodeType):
            code = value.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
            return self.dispatch_table[CodeType](code)
        reduction = self._value_pickler.reducer_override(value)
        if reduction is NotImplemented or len(reduction) < 3:
            return reduction
        constructor, arguments, state, *remainder = reduction
        if isinstance(value, FunctionType):
            state[1].pop("_cloudpickle_submodules", None)  # depends on what else is imported
        elif isinstance(value, type):
            *arguments, _tracking_id, extra = arguments
            arguments = (*arguments, extra)
            for name in _VOLATILE_CLASS_ATTRIBUTES:
                state[0].pop(name, None)
        return constructor, arguments, state, *remainder


def _is_unseeded_rng(value: object) -> bool:
    if not isinstance(value, np.random.Generator):
        return False
    entropy = getattr(value.bit_generator.seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy >= _MAX_EXPLICIT_SEED
