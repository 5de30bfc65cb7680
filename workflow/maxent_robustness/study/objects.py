"""The Python objects that were passed to `run_study`, as attributes of this module.

A job names one as `maxent_robustness.study.objects:<name>_<digest>`, like any user's code. Its
pickle exists only during that call, in a temporary directory that an environment variable names.
No pickle is stored with the results, so no stored config or archive can cause one to be loaded.
"""

import os
import pickle
import sys
from functools import cache
from pathlib import Path
from typing import Any

from maxent_robustness.errors import UserError

OBJECT_DIRECTORY_VARIABLE = "MAXENT_ROBUSTNESS_OBJECT_DIRECTORY"


def get_pickle_path(directory: Path, name: str) -> Path:
    return directory / "objects" / f"{name}.pickle"


def copy_instance(content: bytes) -> Any:
    """Return a new copy of an environment instance, from its pickle."""
    return pickle.loads(content)


@cache
def __getattr__(name: str) -> Any:
    if name.startswith("__") or not name.isidentifier():
        raise AttributeError(name)
    directory = os.environ.get(OBJECT_DIRECTORY_VARIABLE)
    if not directory or not (path := get_pickle_path(Path(directory), name)).is_file():
        raise UserError(
            f"{name} was a Python object in a call of `run_study`, and is not stored. Pass the "
            "object to `run_study` again, or put its code in a file and write file.py:Name.",
            code="object-not-available",
        )
    search_path, content = pickle.loads(path.read_bytes())
    sys.path += [entry for entry in search_path if entry not in sys.path]
    try:
        return pickle.loads(content)
    except Exception as error:
        raise UserError(
            f"{name} cannot be unpickled in a job's process ({type(error).__name__}: {error}). "
            "Put its code in a file, and write file.py:Name.",
            code="object-not-picklable",
        ) from error
