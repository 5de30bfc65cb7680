"""Read a pickle as plain data, without importing or calling anything that it names.

Each global becomes a placeholder that records its arguments and state. NumPy arrays are rebuilt
from the recorded bytes.
"""

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Placeholder:
    """A placeholder for a pickled global, or for the result of calling one."""

    qualified_name = ""
    """The global's `module.name`."""

    arguments: tuple[Any, ...] = ()
    state: Any = None
    items: dict[Any, Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Placeholder:
        instance = super().__new__(cls)
        instance.arguments, instance.items = arguments, {}
        return instance

    def __call__(self, *arguments: Any) -> Placeholder:
        return Placeholder(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: Any) -> None:
        """Discard the items of a list subclass. No importer reads such a list."""


# The Python implementation, because the C one allocates as much memory as a file requests.
class _InertUnpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return type("Placeholder", (Placeholder,), {"qualified_name": f"{module}.{name}"})

    def persistent_load(self, reference: Any) -> Any:
        return reference

    def get_extension(self, code: int) -> None:
        raise ValueError(f"extension code {code} is not supported")


def read_pickle(content: bytes) -> Any:
    """Unpickle `content` with `Placeholder` placeholders. Raise a ValueError if it is invalid."""
    try:
        for _ in pickletools.genops(content):  # checks each declared length against the content
            pass
        return _InertUnpickler(io.BytesIO(content), encoding="latin1").load()
    except Exception as error:
        raise ValueError(f"the pickle is invalid or truncated ({type(error).__name__})") from None


def to_array(value: Any) -> NDArray[Any]:
    """Convert a pickled numeric array, a NumPy scalar or a Python number to an array."""
    if isinstance(value, int | float):
        return np.array(value)
    factory = value.qualified_name.rpartition(".")[2]
    if factory == "_reconstruct":
        _, shape, dtype, is_fortran, content = value.state
    elif factory == "_frombuffer":
        content, dtype, shape, order = value.arguments[:4]
        is_fortran = order == "F"
    elif factory == "scalar":
        (dtype, content), shape, is_fortran = value.arguments, (), False
    else:
        raise ValueError(f"expected a NumPy array, got {value.qualified_name:.60}")
    if not re.fullmatch(r"[<>|=][fiub]\d", type_code := dtype.state[1] + dtype.arguments[0]):
        raise ValueError(f"expected an array of numbers, got dtype {type_code:.20}")
    if isinstance(content, Placeholder):  # protocol 2 encodes bytes as text
        content = content.arguments[0].encode("latin1")
    return np.frombuffer(content, type_code).reshape(shape, order="F" if is_fortran else "C")


def to_mapping(value: Any) -> dict[Any, Any]:
    """Return the items of a pickled dict or OrderedDict as a dict."""
    return value if isinstance(value, dict) else value.items
