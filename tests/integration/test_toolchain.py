"""`make` stops before it installs anything if Python or the C compiler is unsuitable."""

import os
import shutil
import sys

import pytest

from support.helpers import ROOT, run_process


@pytest.fixture
def clone(tmp_path):
    for name in ("Makefile", "pyproject.toml", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("tools", "envs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    return tmp_path


def test_make_reports_required_python_version(clone):
    (clone / ".python-version").write_text("3.99\n")
    output = run_process(clone, "make", "quick", f"PYTHON={sys.executable}", check=False)
    assert "needs Python 3.99" in output and "pyenv install 3.99" in output
    assert not (clone / ".venv").exists()


def test_make_keeps_venv_of_other_python_version(clone):
    run_process(clone, sys.executable, "-m", "venv", "--without-pip", ".venv")
    (clone / ".python-version").write_text("3.99\n")
    assert "Delete or rename .venv" in run_process(clone, "make", "test", check=False)
    assert (clone / ".venv" / "pyvenv.cfg").exists()


def test_make_reports_missing_compiler(clone):
    environment = {**os.environ, "CC": "absent-compiler"}
    output = run_process(
        clone, "make", "quick", f"PYTHON={sys.executable}", check=False, env=environment
    )
    assert "`absent-compiler` was not found" in output and not (clone / ".venv").exists()
