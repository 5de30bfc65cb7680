"""Write and read the lines of a job's log that give its state: running, finished or failed."""

import logging
import os
import re
import socket
import stat
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from maxent_robustness.errors import CorruptFileError, DivergenceError, SimulatorError, UserError
from maxent_robustness.plugins import describe_exception
from maxent_robustness.progress import TRAINING_FAILURE_PREFIX, log

FINISHED, ERROR, INTERRUPTED = "finished", "error: ", "interrupted"
INTERRUPTED_STATUS = 130

_HEARTBEAT_INTERVAL_SECONDS, _HEARTBEAT_TIMEOUT_SECONDS = 20, 120
_TAIL_BYTES, _MAX_MESSAGE_LENGTH = 1 << 16, 600
_ERROR_TYPES = {
    error_type.code: error_type
    for error_type in (CorruptFileError, DivergenceError, SimulatorError)
}


def run_with_logging(function: Callable[[], object], *, is_job: bool) -> int:
    """Call `function`, log how it ended to standard error, and return an exit status.

    An error ends the log as "error: <message> [<code>]". Only an unexpected exception gets a
    traceback, and in a job also one from the user's simulator.
    """
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    if is_job:
        _start_heartbeat()
    try:
        function()
    except KeyboardInterrupt:
        log.error(INTERRUPTED)
        return INTERRUPTED_STATUS
    except Exception as exception:
        if not isinstance(exception, UserError | OSError):
            log.exception("An unexpected exception was raised.")
        elif is_job and isinstance(exception, SimulatorError):
            cause, notes = exception.__cause__, getattr(exception, "__notes__", [])
            log.info("".join(traceback.format_exception(cause) if cause else notes))
        log.error("%s%s", ERROR, format_error(exception))
        return 1
    if is_job:
        log.info(FINISHED)
    return 0


def convert_to_user_error(exception: Exception) -> UserError:
    """Return an error with a message and a code for any exception."""
    if isinstance(exception, UserError):
        return exception
    if isinstance(exception, OSError):
        code = "file-not-found" if isinstance(exception, FileNotFoundError) else "os-error"
        return UserError(str(exception), code=code)
    return UserError(describe_exception(exception), code="unexpected-exception")


def create_error(message: str, code: str) -> UserError:
    """Return an instance of the subclass of `UserError` that has this `code`, if there is one."""
    return _ERROR_TYPES.get(code, UserError)(message, code=code)


def format_error(exception: Exception) -> str:
    """Return the message, followed by the code in square brackets."""
    error = convert_to_user_error(exception)
    return f"{error} [{error.code}]"


def _start_heartbeat() -> None:
    """Log where this job runs, and update the log's modification time for as long as it does."""
    log.info("process %d on %s", os.getpid(), socket.gethostname())

    def touch_log() -> None:
        with suppress(OSError):
            while stat.S_ISREG(os.fstat(2).st_mode):
                time.sleep(_HEARTBEAT_INTERVAL_SECONDS)
                os.utime(2)

    threading.Thread(target=touch_log, daemon=True).start()


def read_tail(path: Path) -> str:
    """Return the end of a log after a newline, or an empty string if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return "\n" + file.read().decode(errors="replace")
    return ""


def read_error(path: Path) -> UserError | None:
    """Return the error that the log ends with, if any. Its code is "job-failed" if it has none."""
    _, separator, text = read_tail(path).rpartition(f"\n{ERROR}")
    if not separator or f"\n{FINISHED}\n" in text:
        return None
    if match := re.match(r"(?s)(.*) \[([a-z0-9]+(?:-[a-z0-9]+)*)\]\n", text):
        return create_error(match[1], match[2])
    return UserError(text.strip(), code="job-failed")


def read_error_line(path: Path) -> str | None:
    """Return the job's error message and code on one line, or None if it logged no error."""
    if (error := read_error(path)) is None:
        return None
    return f"{' '.join(str(error).split())[:_MAX_MESSAGE_LENGTH]} [{error.code}]"


class TrainingFailures:
    """Selects the warnings of finished training jobs for the terminal: one per system and cause."""

    def __init__(self) -> None:
        self._reported: set[tuple[str, str]] = set()

    def read_new_warning(self, path: Path) -> str | None:
        """Return the warning in the log at `path`, unless a similar one was returned before."""
        pattern = rf"^{TRAINING_FAILURE_PREFIX} system ([^,]*), .* \[([a-z-]+)\]$"
        match = re.search(pattern, read_tail(path), re.MULTILINE)
        if match is None or (key := (match[1], match[2])) in self._reported:
            return None
        self._reported.add(key)
        return match[0]


def read_job_state(path: Path) -> Literal["running", "failed", "missing"]:
    """Return the state of a job whose outputs do not exist, from its log at `path`."""
    tail = read_tail(path)
    if read_error(path):
        return "failed"
    if not tail.strip() or f"\n{FINISHED}\n" in tail or tail.endswith(f"{INTERRUPTED}\n"):
        return "missing"
    return "running" if is_alive(path) else "failed"


def is_alive(path: Path) -> bool:
    """Return whether the file was modified within the heartbeat's timeout.

    If its first line names a process on this host, that process must also exist.
    """
    with suppress(OSError), path.open(errors="replace") as file:
        header = re.match(r"process (\d+) on (.*)", file.readline())
        if header and header[2] == socket.gethostname():
            with suppress(PermissionError):  # it belongs to another user
                os.kill(int(header[1]), 0)
        return time.time() - path.stat().st_mtime < _HEARTBEAT_TIMEOUT_SECONDS
    return False
