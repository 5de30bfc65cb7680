"""Make a Python process that a job has started append to that job's access log.

`access_log.start_recording` puts this directory on `PYTHONPATH`. Any Python 3 may import this file.
"""

import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

_DIRECTORY = Path(__file__).parent
_RECORDER_PYTHON_VERSION = (3, 15)


def _execute_module(spec: Any) -> Any:
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _start_recording() -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry) != _DIRECTORY]
    shadowed = PathFinder.find_spec("sitecustomize")
    if shadowed is not None:
        _execute_module(shadowed)
    if sys.version_info >= _RECORDER_PYTHON_VERSION:
        # Loaded by path, since importing the package would import Gymnasium and NumPy.
        path = _DIRECTORY.parent / "access_log.py"
        spec = importlib.util.spec_from_file_location("_maxent_access_log", path)
        _execute_module(spec).continue_recording()


if __name__ == "sitecustomize":
    _start_recording()
