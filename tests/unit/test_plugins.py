"""Users' files import as ordinary modules, and a bad reference is a user error."""

import inspect
import signal
import sys

import maxent_robustness as mr
import pytest
import torch
from maxent_robustness.plugins import describe_exception, import_source, load_reference

from support.errors import assert_error


@pytest.mark.parametrize("stem", ["signal", "a_unique_stem"])
def test_module_has_a_spec_and_replaces_no_other(tmp_path, stem):
    (path := tmp_path / f"{stem}.py").write_text("ORIGIN = __spec__.origin")
    module = import_source(str(path))
    assert module.ORIGIN == module.__file__ == str(path)
    assert sys.modules[module.__spec__.name] is module and sys.modules["signal"] is signal


@pytest.mark.parametrize(
    ("reference", "code", "value"),
    [
        ("missing.py:Plant", "file-not-found", "missing.py"),
        ("absent_package:Plant", "missing-dependency", "absent_package"),
        ("json:Plant", "name-not-found", "Plant"),
    ],
)
def test_bad_reference_names_what_is_missing(reference, code, value):
    with assert_error(code, value):
        load_reference(reference)


def test_exception_description_has_the_line_in_the_users_file(tmp_path):
    (path := tmp_path / "faulty_plant.py").write_text("\nraise KeyError('mass')")
    with pytest.raises(KeyError) as raised:
        import_source(str(path))
    assert describe_exception(raised.value) == "KeyError: 'mass' (faulty_plant.py, line 2)"


def test_public_functions_have_signatures_that_evaluate():
    methods = inspect.getmembers(mr.Policy, inspect.isroutine)
    functions = [getattr(mr, name) for name in mr.__all__ if name != "__version__"]
    functions += [method for name, method in methods if not name.startswith("_")]
    signatures = [inspect.signature(f) for f in functions if not inspect.isclass(f)]
    assert any(signature.return_annotation is torch.nn.Module for signature in signatures)
