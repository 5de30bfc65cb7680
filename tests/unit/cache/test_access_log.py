"""The tables by which the access log classifies a call stack."""

from pathlib import Path

import pytest
from maxent_robustness.study.cache import access_log, code, dependency_tracker


@pytest.mark.parametrize(
    "name",
    [
        access_log._JOB_MODULES,
        *access_log._CONTROLLER_MODULES,
        *access_log._LOADER_MODULES,
        *sorted(dependency_tracker._SIMULATOR_MODULE_FILES),
        str(Path(access_log._STARTUP_DIRECTORY, "sitecustomize.py")),
    ],
    ids=lambda name: Path(name).name,
)
def test_each_path_in_the_tables_is_source_code_of_the_package(name):
    """A stale path matches no stack frame, so a user's files would silently not be tracked."""
    path = Path(name)
    assert path.is_relative_to(code.PACKAGE_DIRECTORY)
    assert (path if path.suffix == ".py" else path / "__init__.py").is_file()
