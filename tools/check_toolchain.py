"""Exit with a message unless this interpreter can install the project. The Makefile runs it.

It runs on any Python 3.6 or later, so it uses no recent syntax.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

REQUIRED_VERSION = (Path(__file__).parents[1] / ".python-version").read_text().strip()


def check_python_version() -> None:
    version = sysconfig.get_python_version()
    if version == REQUIRED_VERSION:
        return
    if Path(sys.prefix).resolve() == Path(".venv").resolve():
        sys.exit(
            f".venv was created with Python {version}, but this project needs Python "
            f"{REQUIRED_VERSION}. Delete or rename .venv, and run make again."
        )
    sys.exit(
        f"This project needs Python {REQUIRED_VERSION}, but {sys.executable} is Python {version}.\n"
        f"Install it from https://www.python.org/downloads/, or with `uv python install "
        f"{REQUIRED_VERSION}` or `pyenv install {REQUIRED_VERSION}`.\n"
        f"Then run make again, with PYTHON=/path/to/python{REQUIRED_VERSION} if it is not on PATH."
    )


def check_c_compiler() -> None:
    """Preprocess Python.h with the compiler that pip would use."""
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC")
    command = [*shlex.split(compiler), "-E", "-I", sysconfig.get_path("include"), "-"]
    try:
        subprocess.run(command, input=b"#include <Python.h>\n", capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = "was not found" if isinstance(error, OSError) else "cannot compile Python.h"
        sys.exit(
            f"The C compiler `{compiler}` {reason}. Snakemake's dependency `immutables` has no "
            f"wheel for Python {REQUIRED_VERSION}, so pip must compile it.\n"
            "Install gcc and Python's headers (on macOS: `xcode-select --install`), or set CC to "
            "another compiler."
        )


if __name__ == "__main__":
    check_python_version()
    if "--compiler" in sys.argv:
        check_c_compiler()
