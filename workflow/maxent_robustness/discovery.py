"""Finds decorated functions, so that a new measure or figure needs no registration."""

import importlib
import pkgutil
from typing import Any


def find_marked_functions(package: str, mark: str) -> list[Any]:
    """Return the functions that `package`'s modules define and that have the attribute `mark`."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    return [
        function
        for module in modules
        for function in vars(importlib.import_module(module.name)).values()
        if hasattr(function, mark) and function.__module__ == module.name
    ]
