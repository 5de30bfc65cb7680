"""The entry point for `python -m maxent_robustness`, and for running this file as a script.

As a script it needs no installed package. A job in a conda environment runs it that way, so that
it gets that environment's libraries and exactly the code that was planned.
"""

import importlib.util
import sys
from pathlib import Path

if "maxent_robustness" not in sys.modules:
    _spec = importlib.util.spec_from_file_location(
        "maxent_robustness", Path(__file__).with_name("__init__.py")
    )
    assert _spec and _spec.loader
    sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[_spec.name])

if __name__ == "__main__":
    from maxent_robustness.cli import run

    run()
