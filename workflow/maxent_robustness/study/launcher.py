"""Start `runner` in a new process, and show its progress.

Jobs install audit hooks, set environment variables, seed generators and import the user's modules.
In a separate process none of that reaches the caller, which may be a long-lived notebook.
"""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from maxent_robustness.errors import UserError
from maxent_robustness.progress import log
from maxent_robustness.study import job_logs, layout
from maxent_robustness.study.error_files import raise_saved_error
from maxent_robustness.study.objects import OBJECT_DIRECTORY_VARIABLE
from maxent_robustness.study.output_directory import get_variable_value
from maxent_robustness.study.project import COMMAND
from maxent_robustness.study.runner import RunRequest

_INTERRUPT_TIMEOUT_SECONDS = 10
_SECONDS_BETWEEN_LINES = 15
# Snakemake sets these for each job too. Jobs run side by side, so each gets one BLAS thread.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def launch_runner(
    request: RunRequest, output_directory: Path, scratch: Path, *, show_progress: bool
) -> dict[str, int]:
    """Run `request` to its end, and return the number of jobs that ran for each rule.

    `scratch` is a temporary directory for this call alone, which also holds its pickled objects.
    """
    request_path, log_path = scratch / "request.pickle", scratch / "runner.log"
    request_path.write_bytes(pickle.dumps(request))
    variables = os.environ | dict.fromkeys(_THREAD_VARIABLES, "1")
    variables[layout.OUTPUT_DIRECTORY_VARIABLE] = get_variable_value(output_directory)
    variables[OBJECT_DIRECTORY_VARIABLE] = str(scratch)
    variables.pop("MPLBACKEND", None)  # a notebook's backend may not import outside its kernel
    with (
        log_path.open("wb") as log_file,
        subprocess.Popen(
            [*COMMAND, "serve", str(request_path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            env=variables,
            start_new_session=True,  # so that Ctrl-C reaches the jobs once, through the runner
        ) as process,
    ):
        assert process.stdout
        try:
            job_counts = _follow_events(process.stdout, request.study.name, show_progress)
            process.wait()
        finally:
            _stop_runner(process)
    if process.returncode:
        raise_saved_error(scratch)
        raise UserError(
            f"The study's process exited with status {process.returncode}. Finished jobs are kept."
            f"{job_logs.read_tail(log_path)[-2000:]}",
            code="runner-crashed",
        )
    return job_counts


def _stop_runner(process: subprocess.Popen[bytes]) -> None:
    """Let the runner interrupt its jobs, then kill whatever remains of its process group."""
    assert process.stdin
    try:
        process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_INTERRUPT_TIMEOUT_SECONDS)
    finally:
        if process.returncode != 0:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _follow_events(lines: Iterable[bytes], name: str, show_progress: bool) -> dict[str, int]:
    finished: Counter[str] = Counter()
    progress = None
    try:
        for line in lines:
            match json.loads(line):
                case {"notice": text}:
                    log.warning("%s", text)
                case {"pending": rules} if show_progress and sys.stderr is not None:
                    progress = _Progress(name, rules)
                case {"finished": rule}:
                    finished[rule] += 1
                    if progress:
                        progress.advance(rule)
    finally:
        if progress:
            progress.close()
    return dict(finished)


class _Bar(tqdm):
    """A bar that leaves no monitor thread, and does not fix multiprocessing's start method."""

    monitor_interval = 0
    _lock = threading.RLock()


class _Progress:
    """A bar in a terminal or a notebook, and otherwise a line every few seconds."""

    def __init__(self, name: str, rules: list[str]) -> None:
        self._name, self._total, self._count = name, len(rules), 0
        is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = None
        if is_interactive and rules:
            self._bar = _Bar(total=len(rules), desc=name, unit="job")
        else:
            self._print_line()

    def advance(self, rule: str) -> None:
        self._count += 1
        if self._bar is not None:
            self._bar.set_postfix_str(rule, refresh=False)
            self._bar.update()
        elif self._count == self._total or time.monotonic() > self._next_line_time:
            self._print_line()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _print_line(self) -> None:
        text = f"{self._count} of {self._total} jobs done" if self._total else "nothing to do"
        print(f"{self._name}: {text}", file=sys.stderr, flush=True)
        self._next_line_time = time.monotonic() + _SECONDS_BETWEEN_LINES
