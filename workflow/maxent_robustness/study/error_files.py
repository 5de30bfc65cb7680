"""Pass an error, with its code, from a subprocess to its parent through a file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from maxent_robustness.study.job_logs import convert_to_user_error, create_error

_FILE_NAME = "error.json"


@contextmanager
def save_error(directory: Path) -> Iterator[None]:
    """Write any exception of the block to `directory`, and let it propagate."""
    try:
        yield
    except Exception as exception:
        error = convert_to_user_error(exception)
        (directory / _FILE_NAME).write_text(json.dumps({"message": str(error), "code": error.code}))
        raise


def raise_saved_error(directory: Path) -> None:
    """Raise the error that `save_error` wrote to `directory`, if there is one."""
    if (path := directory / _FILE_NAME).exists():
        raise create_error(**json.loads(path.read_bytes()))
