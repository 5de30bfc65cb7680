"""Module names for users' files that cannot be imported under their own name.

A file named like another module, such as `signal.py`, must not replace that module. Its module
name encodes its path instead. A child process that unpickles one of its functions imports this
module first, as the parent of that name, and so installs the finder that decodes the path.
"""

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path

__path__: list[str] = []  # makes this module a package, with no submodules on disk


def get_module_name(path: Path) -> str:
    """Return a module name that encodes the absolute `path`."""
    return f"{__name__}.file_{os.fsencode(path).hex()}"


def create_spec(name: str, path: Path) -> ModuleSpec:
    """Return the spec of a module called `name` whose source is at `path`."""
    spec = ModuleSpec(name, SourceFileLoader(name, str(path)), origin=str(path))
    spec.has_location = True
    return spec


class _EncodedPathFinder:
    """Finds the modules that `get_module_name` has named."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if (encoded_path := name.removeprefix(f"{__name__}.file_")) == name:
            return None
        return create_spec(name, Path(os.fsdecode(bytes.fromhex(encoded_path))))


sys.meta_path.append(_EncodedPathFinder())
