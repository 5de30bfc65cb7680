"""Select and lock the directory that stands for `results/`."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

from maxent_robustness.errors import UserError
from maxent_robustness.progress import log
from maxent_robustness.study import layout


def get_variable_value(directory: Path) -> str:
    """Return the value of `layout.OUTPUT_DIRECTORY_VARIABLE` that selects `directory`."""
    is_default = directory.resolve() == Path(layout.RESULTS).resolve()
    return "" if is_default else str(directory.resolve())


@contextmanager
def select_output_directory(directory: Path) -> Iterator[None]:
    """Make `layout.resolve_path` use `directory` in the block."""
    previous_value = os.environ.get(layout.OUTPUT_DIRECTORY_VARIABLE)
    os.environ[layout.OUTPUT_DIRECTORY_VARIABLE] = get_variable_value(directory)
    try:
        yield
    finally:
        del os.environ[layout.OUTPUT_DIRECTORY_VARIABLE]
        if previous_value is not None:
            os.environ[layout.OUTPUT_DIRECTORY_VARIABLE] = previous_value


@contextmanager
def enter_project_view(directory: Path) -> Iterator[None]:
    """Change to a directory with the working directory's files, whose results/ is `directory`.

    It consists of symbolic links. `clean` and the archive need it, since they treat the user's
    files and the results as one tree. It is not for a user's code, which may write or use "..".
    """
    if not get_variable_value(directory):
        yield
        return
    with tempfile.TemporaryDirectory() as view:
        for child in Path.cwd().iterdir():
            # The studies in the project's own results/ may use the runs in `directory`.
            name = ".default-results" if child.name == layout.RESULTS else child.name
            Path(view, name).symlink_to(child)
        Path(view, layout.RESULTS).symlink_to(directory.resolve())
        with chdir(view), select_output_directory(Path(layout.RESULTS)):
            yield


@contextmanager
def lock_exclusively(directory: Path) -> Iterator[None]:
    """Wait until no other run uses `directory`, and lock it for the block.

    The kernel releases the lock when its holder exits, so a killed run leaves none.
    """
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        if not _try_lock(descriptor, fcntl.LOCK_EX):
            log.warning("Waiting for another run in %s to end.", directory)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def lock_shared(directory: Path) -> None:
    """Exclude `run_study` from `directory` until this process exits, but not other Snakemakes."""
    directory.mkdir(parents=True, exist_ok=True)
    if not _try_lock(descriptor := os.open(directory, os.O_RDONLY), fcntl.LOCK_SH):
        os.close(descriptor)
        raise UserError(
            f"`run_study` or `maxent-robustness run` is using {directory}. Wait for it to end.",
            code="output-directory-locked",
        )


def _try_lock(descriptor: int, mode: int) -> bool:
    """Return False if another process holds a conflicting lock."""
    # Some cluster file systems have no locks. Every write is atomic there too.
    with suppress(OSError):
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
