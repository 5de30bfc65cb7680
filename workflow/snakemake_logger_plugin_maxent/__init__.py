"""A Snakemake logger that prints only progress, failures and findings.

profiles/default enables it. Snakemake's log file remains complete. A dry run, `--verbose`,
`--printshellcmds` and `--debug-dag` print Snakemake's usual output.
"""

import atexit
import logging
import os
import shutil
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import yaml
from platformdirs import user_cache_path
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
lazy from maxent_robustness.config.parsing import describe_syntax_error
lazy from maxent_robustness.study.job_logs import TrainingFailures, read_error_line

from snakemake_logger_plugin_maxent import adapter
from snakemake_logger_plugin_maxent.config_check import check_config_files
lazy from snakemake_logger_plugin_maxent.progress import ProgressBars, ProgressLines

_MAX_REDIRECTED_FAILURE_COUNT = 6
_RULES_WITHOUT_PROGRESS = ("all", "archive")
_TRAINING_RULE = "train"


def _ensure_cache_directory() -> None:
    """Use a temporary cache directory if the user's is not writable.

    Snakemake exits if it cannot create a directory there, also in a cluster job.
    """
    try:
        (directory := user_cache_path("snakemake")).mkdir(parents=True, exist_ok=True)
        os.rmdir(tempfile.mkdtemp(dir=directory))  # noqa: PTH106
    except OSError, RuntimeError, KeyError:
        os.environ["XDG_CACHE_HOME"] = fallback = tempfile.mkdtemp(prefix="cache-")
        atexit.register(shutil.rmtree, fallback, ignore_errors=True)


_ensure_cache_directory()  # a cluster job imports this plugin, but creates no handler


class LogHandler(LogHandlerBase):
    """Replaces Snakemake's terminal output."""

    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        self._progress: ProgressLines | None = None
        self._rules_by_job_id: dict[int, str] = {}
        self._training_logs_by_job_id: dict[int, Path] = {}
        self._failures: set[str] = set()
        self._is_interrupted = False
        self._nothing_to_do_suffix = ""
        self._stream = sys.stdout if getattr(self.common_settings, "stdout", False) else sys.stderr
        # A filter, since handlers run in another thread and cannot access the current exception.
        logging.getLogger(adapter.LOGGER_NAME).addFilter(_locate_yaml_error)
        check_config_files(sys.argv[1:])

    @property
    def writes_to_stream(self) -> bool:
        settings = self.common_settings
        return not (
            settings.dryrun or settings.verbose or settings.printshellcmds or settings.debug_dag
        )

    def emit(self, record: logging.LogRecord) -> None:
        """Update the progress display, or print the record unless it is routine."""
        if not self.writes_to_stream:
            return
        fields, event = vars(record), getattr(record, "event", None)
        if event == LogEvent.RUN_INFO:
            self._start_progress(record)
        elif event == LogEvent.JOB_INFO:
            job = adapter.parse_job_event(record)
            self._rules_by_job_id[job.job_id] = job.rule
            if job.rule == _TRAINING_RULE and job.logs:
                self._training_logs_by_job_id[job.job_id] = Path(job.logs[0])
            if self._progress:
                self._progress.start_job(job.rule)
        elif event == LogEvent.JOB_FINISHED and self._progress:
            job_id = adapter.get_finished_job_id(record)
            if (rule := self._rules_by_job_id.get(job_id)) in self._progress.totals:
                self._progress.finish_job(rule, job_id)
            self._report_training_failure(job_id)
        elif event == LogEvent.JOB_ERROR:
            self._report_failure(adapter.parse_job_event(record))
        elif "if_nothing_to_do" in fields:
            self._nothing_to_do_suffix = fields["if_nothing_to_do"]
        elif fields.get("is_conclusion"):
            self.close()
            self._write_line(record.getMessage())
        elif event in (None, LogEvent.ERROR):
            text, is_running = self.format(record).strip(), self._progress is not None
            should_print = record.levelno >= logging.WARNING or not is_running
            if text.startswith(adapter.INTERRUPT_PREFIX):
                self._is_interrupted, should_print = True, True
            elif text.startswith(adapter.NOTHING_TO_DO_PREFIX):
                text += self._nothing_to_do_suffix
            if text and should_print and not adapter.is_routine_message(text):
                self._write_line(text)

    def _start_progress(self, record: logging.LogRecord) -> None:
        self._write_line(record.getMessage().strip())
        totals = {
            name: n
            for name, n in adapter.get_job_counts(record).items()
            if name not in _RULES_WITHOUT_PROGRESS
        }
        display = ProgressBars if self._stream.isatty() else ProgressLines
        self._progress = display(totals, self._stream)

    @cached_property
    def _training_failures(self) -> TrainingFailures:
        return TrainingFailures()

    def _report_training_failure(self, job_id: int) -> None:
        log = self._training_logs_by_job_id.pop(job_id, None)
        if log and (warning := self._training_failures.read_new_warning(log)):
            self._write_line(warning)

    def _report_failure(self, job: adapter.JobEvent) -> None:
        log = Path(job.logs[0]) if job.logs else None
        cause = log and read_error_line(log)
        # When a group fails, all its members are reported.
        if self._is_interrupted or (job.is_group_member and not cause):
            return
        cause = cause or "The job was killed, or wrote no output."
        if self._progress:
            self._progress.fail_job(job.rule, job.job_id)
        if cause not in self._failures:  # retries and a group's members fail in the same way
            self._failures.add(cause)
            if self._stream.isatty() or len(self._failures) <= _MAX_REDIRECTED_FAILURE_COUNT:
                self._write_line(f"Error in rule {job.rule}: {cause}\n  Log: {log}")

    def _write_line(self, text: str) -> None:
        if self._progress:
            self._progress.write_line(text)
        else:
            print(text, file=self._stream, flush=True)

    def close(self) -> None:
        if self._progress:
            self._progress.close()
        self._progress = None


def _locate_yaml_error(record: logging.LogRecord) -> bool:
    """Add the file and line to a YAML syntax error in a `--configfile`, which Snakemake omits.

    It reads that file before the Snakefile, so the workflow cannot report the error itself.
    """
    error = sys.exception()
    while error is not None and not getattr(error, "problem_mark", None):
        error = error.__context__
    if isinstance(error, yaml.MarkedYAMLError) and record.levelno >= logging.ERROR:
        assert error.problem_mark
        record.msg = describe_syntax_error(Path(error.problem_mark.name), error)
    return True
