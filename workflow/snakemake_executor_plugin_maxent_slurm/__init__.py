"""Snakemake's SLURM executor, with fault handling. slurm/config.yaml selects it.

The SLURM plugin builds the sbatch command, so its resources and options apply. This subclass runs
that command and polls the jobs. Each job writes its exit status to a file, which outlasts SLURM's
record of the job and any outage of the controller.
"""

import re
import shlex
import threading
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from maxent_robustness.study import job_logs
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from snakemake_executor_plugin_maxent_slurm import adapter, orphans, slurm, states
from snakemake_executor_plugin_maxent_slurm.adapter import Job
from snakemake_executor_plugin_maxent_slurm.submission import Submission

common_settings = adapter.COMMON_SETTINGS

_POLL_INTERVAL_SECONDS = 2
_QUERY_INTERVAL_SECONDS = 15
_OUTAGE_MESSAGE = "SLURM's controller does not respond"
_SUBMIT_LIMIT_MESSAGE = (
    "SLURM's limit on submitted jobs is reached, so `jobs` in the profile is too high"
)
_ADVICE_BY_STATE = {
    "TIMEOUT": " Only a training job that has saved a checkpoint is resubmitted. "
    "Choose a partition with more time, or less work per job.",
    "OUT_OF_MEMORY": " For a custom simulator, raise resources.environment_mb.",
}


@dataclass
class ExecutorSettings(adapter.BaseSettings):
    """The SLURM plugin's options and this executor's own, each as `--maxent-slurm-<name>`."""

    array_jobs: str | None = field(
        default=None, metadata={"help": "Not supported. Use `group-components` in the profile."}
    )
    max_minutes: int = field(
        default=1440,
        metadata={"help": "Maximum time limit of a job. The partition's limit also applies."},
    )
    outage_minutes: float = field(
        default=15,
        metadata={"help": "Timeout for an unresponsive controller, after which its jobs fail."},
    )
    blocked_minutes: float = field(
        default=1440,
        metadata={
            "help": "Timeout for a job that is pending for a reason that may be permanent, "
            "such as InvalidAccount or PartitionNodeLimit."
        },
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.array_jobs:
            raise WorkflowError(
                f"maxent-slurm-array-jobs is {self.array_jobs!r}, but this executor does not "
                "support job arrays. Remove the option. To submit fewer jobs, raise "
                "`group-components` in the profile."
            )


class Executor(adapter.BaseExecutor):
    """Submits and polls jobs, tolerates controller outages, and resubmits interrupted training."""

    def __init__(self, workflow: Any, logger: Any) -> None:
        # These come first, since the base class starts the thread that reads them.
        self._partition_limits: dict[tuple[str | None, str | None], int] = {}
        self._last_query_time = time.monotonic()
        self._outage_starts: dict[str | None, float] = {}
        self._logged_warnings: set[str] = set()
        self._closing = threading.Event()
        super().__init__(workflow, logger)
        for message in orphans.cancel_orphaned_jobs():  # else two jobs could write one result
            self._warn_once(message)
        self._run_record = orphans.RunRecord(self.run_name)

    def additional_general_args(self) -> str:
        """Disable `srun` in jobs. It would need the controller, and start Snakemake once more."""
        return ""

    def run_job(self, job: Job) -> None:
        """Submit `job`, and retry while the controller is unavailable. Runs in a worker thread."""
        try:
            while not self._closing.is_set():
                if submission := self._try_submit(job):
                    number = submission.job_id.number
                    self.logger.info(
                        f"Job {job.jobid} has been submitted with SLURM jobid {number} "
                        f"(log: {submission.log_file})."
                    )
                    info = SubmittedJobInfo(job, number, aux={"submission": submission})
                    self.report_submission_from_thread(info)
                    return
        except Exception as error:  # the thread pool would discard it, and Snakemake would hang
            message = f"Job submission failed: {error}"
            if adapter.is_accounting_error(error):
                message = f"If this cluster has no accounting, remove slurm_account. {message}"
            _append_error_to_logs(job, message)
            self.report_error_from_thread(SubmittedJobInfo(job), f"{message} ")

    def _try_submit(self, job: Job) -> Submission | None:
        """Call sbatch once. Return None if no job was created and the call can be repeated."""
        clusters = slurm.get_clusters(job.resources)
        self._run_record.add_clusters(clusters)
        submission = Submission(
            Path(self.tmpdir),
            self.get_log_directory(job),
            clusters,
            Path(job.output[0]).with_name("checkpoint.npz") if job.name == "train" else None,
        )
        job_id = None
        try:
            job_id = slurm.submit_job(*self._build_sbatch_call(job, submission), clusters)
        except slurm.CommandError as error:
            job_id = self._recover_job_id(submission, error)
        finally:
            if job_id is None:
                submission.revoke()
        if job_id is None:
            return None
        submission.job_id = job_id
        self._run_record.add_clusters(job_id.cluster)
        self._outage_starts.pop(clusters, None)
        return submission

    def _build_sbatch_call(self, job: Job, submission: Submission) -> tuple[str, str | None]:
        """Return the shell command and its stdin."""
        settings = self.workflow.executor_settings
        adapter.check_extra_options(job)
        try:
            account_option = self.get_account_option(job)
        except WorkflowError as error:  # it runs sacctmgr and sshare, which an outage affects too
            raise slurm.CommandError(error) from None
        partition_option = self.get_partition_option(job, settings.max_minutes)
        partitions = adapter.parse_partitions(partition_option)
        submission.log_directory.mkdir(parents=True, exist_ok=True)
        command = self.format_sbatch_command(
            job,
            account_option=account_option,
            partition_option=partition_option,
            max_minutes=self._get_max_minutes(partitions, submission.requested_clusters),
            token=submission.token,
        )
        script = submission.wrap_command(self.format_job_exec(job))
        self.logger.debug(f"sbatch call: {command}\nsbatch script: {script}")
        if settings.pass_command_as_script:
            return f"{command} /dev/stdin", f"#!/bin/sh\n{script}\n"
        return f"{command} --wrap={shlex.quote(script)}", None

    def _get_max_minutes(self, partitions: str | None, clusters: str | None) -> int:
        max_minutes = self.workflow.executor_settings.max_minutes
        key = partitions, clusters
        if limit := self._partition_limits.get(key) or slurm.get_partition_limit(*key):
            self._partition_limits[key] = limit
        return min(limit or max_minutes, max_minutes)

    def _recover_job_id(
        self, submission: Submission, error: slurm.CommandError
    ) -> slurm.JobId | None:
        """After sbatch failed with `error`, return the ID of the job that it created, if any.

        Raise `error` if it is permanent, or if it has lasted for `outage_minutes`.
        """
        if not (error.is_connection_error or error.is_submit_limit_error):
            raise error
        cause = _SUBMIT_LIMIT_MESSAGE if error.is_submit_limit_error else _OUTAGE_MESSAGE
        while self._tolerate_outage(cause, submission.requested_clusters):
            if self._closing.wait(_QUERY_INTERVAL_SECONDS) or error.is_submit_limit_error:
                return None
            with suppress(slurm.CommandError):
                return submission.find_job(self.run_name)
        raise error

    def _tolerate_outage(self, cause: str, clusters: str | None) -> bool:
        """Record a failed request. Return whether the outage is shorter than `outage_minutes`."""
        minutes = self.workflow.executor_settings.outage_minutes
        self._warn_once(f"{cause}. Waiting for up to {minutes:g} minutes.")
        start_time = self._outage_starts.setdefault(clusters, time.monotonic())
        return time.monotonic() - start_time < 60 * minutes

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            self.logger.warning(message)

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        """Report or resubmit the jobs that have ended, and yield the others."""
        self.next_seconds_between_status_checks = _POLL_INTERVAL_SECONDS
        statuses, outages = {}, {}
        if active_jobs and time.monotonic() > self._last_query_time + _QUERY_INTERVAL_SECONDS:
            # One query per cluster, so that an outage of one does not affect the others' jobs.
            for cluster in {info.aux["submission"].job_id.cluster for info in active_jobs}:
                try:
                    statuses[cluster] = slurm.query_jobs(self.run_name, cluster)
                    self._outage_starts.pop(cluster, None)
                except slurm.CommandError as error:
                    if not self._tolerate_outage(_OUTAGE_MESSAGE, cluster):
                        outages[cluster] = error
                        with suppress(slurm.CommandError):
                            slurm.cancel_jobs(self.run_name, cluster)
            self._last_query_time = time.monotonic()
            self._run_record.path.touch()
        for info in active_jobs:
            submission = info.aux["submission"]
            job_id, status = submission.job_id, None
            if job_id.cluster in statuses:
                # A submit limit does not time out while jobs that count towards it are active.
                self._outage_starts.pop(submission.requested_clusters, None)
                status = statuses[job_id.cluster].get(job_id, slurm.JobStatus(states.PURGED))
            if self._update_job(info, status):
                continue
            if job_id.cluster in outages:
                self._fail_job(
                    info, f"was abandoned because {_OUTAGE_MESSAGE} ({outages[job_id.cluster]})."
                )
            else:
                yield info

    def _update_job(self, info: SubmittedJobInfo, status: slurm.JobStatus | None) -> bool:
        """Return whether the SLURM job has ended. An ended job is reported or resubmitted.

        `status` is None if squeue was not called in this poll, or failed.
        """
        submission = info.aux["submission"]
        exit_status = submission.read_exit_status()
        if exit_status == 0 or (status and status.state == "COMPLETED"):
            if not self.workflow.executor_settings.keep_successful_logs:
                submission.log_file.unlink(missing_ok=True)
            self.report_job_success(info)
            return True
        if status is None:
            return False
        if status.state in states.TERMINAL or status.state == states.PURGED:
            return self._handle_terminal_state(info, status.state, exit_status is not None)
        submission.first_terminal_state = None
        return self._handle_pending_reason(info, status)

    def _handle_pending_reason(self, info: SubmittedJobInfo, status: slurm.JobStatus) -> bool:
        """Cancel a job that cannot start, and return whether it was cancelled."""
        submission, kind = info.aux["submission"], states.classify_reason(status)
        warning = f"Jobs are pending, for the reason {status.reason}."
        if kind is states.ReasonKind.PERMANENT:
            message = f"can never start, for the reason {status.reason}."
            if re.search("Time|Wall|Minutes", status.reason):
                message += " Lower maxent-slurm-max-minutes."
        elif kind is states.ReasonKind.BLOCKED:
            minutes = self.workflow.executor_settings.blocked_minutes
            timeout = f"{minutes:g} minutes (maxent-slurm-blocked-minutes)"
            self._warn_once(f"{warning} They are cancelled if it persists for {timeout}.")
            submission.blocked_since = submission.blocked_since or time.monotonic()
            if time.monotonic() - submission.blocked_since < 60 * minutes:
                return False
            message = f"was pending for {timeout}, for the reason {status.reason}."
        else:
            submission.blocked_since = None
            if kind is states.ReasonKind.UNUSUAL:
                self._warn_once(warning)
            return False
        with suppress(slurm.CommandError):
            slurm.cancel_job(self.run_name, submission.job_id)
        self._partition_limits.clear()  # they may have been lowered
        self._fail_job(info, message)
        return True

    def _handle_terminal_state(self, info: SubmittedJobInfo, state: str, has_exited: bool) -> bool:
        """Report or resubmit a job that did not succeed. Return False during its grace period."""
        submission, now = info.aux["submission"], time.monotonic()
        submission.first_terminal_state = submission.first_terminal_state or (state, now)
        state, start_time = submission.first_terminal_state
        # SLURM may requeue a preempted job, and an exit file may appear late on a shared disk.
        grace_seconds = {
            "PREEMPTED": 1,
            "NODE_FAIL": 1,
            states.PURGED: self.workflow.execution_settings.latency_wait,
        }
        if now - start_time < grace_seconds.get(state, 0) and not has_exited:
            return False
        if state == states.PURGED:
            default_state = "FAILED" if has_exited else states.PURGED
            state = states.read_state_from_log(submission.log_file) or default_state
        is_resumable = state in states.INTERRUPTED or state == states.PURGED
        if is_resumable and submission.has_new_checkpoint:
            self.logger.info(f"SLURM job {info.external_jobid}: {state}. Resubmitting it.")
            self.schedule_submission(info.job)
        elif state == states.PURGED:
            self._fail_job(info, "did not finish, and SLURM has purged its record.")
        else:
            self._fail_job(info, f"ended as {state}.{_ADVICE_BY_STATE.get(state, '')}", state)
        return True

    def _fail_job(self, info: SubmittedJobInfo, cause: str, state: str | None = None) -> None:
        """Report a job as failed. `state` is its terminal SLURM state, if it has reached one."""
        submission, message = info.aux["submission"], f"SLURM job {info.external_jobid} {cause}"
        submission.revoke()
        log = submission.log_file
        errors = (
            job_logs.read_error_line(Path(member.log[0]))
            for member in _list_members_with_logs(info.job)
        )
        if state != "FAILED" or not any(errors):  # otherwise the job has logged the error
            _append_error_to_logs(info.job, f"{message} See {log}" if log.exists() else message)
        self.report_job_error(info, msg=f"{message} ", aux_logs=[str(log)])

    def cancel(self) -> None:
        """Cancel by job name, after the running sbatch calls have returned."""
        self._closing.set()
        self.stop_submissions()
        for clusters in self._run_record.clusters:
            with suppress(slurm.CommandError):  # the next run cancels them as orphans
                slurm.cancel_jobs(self.run_name, clusters)
        self.shutdown()

    def shutdown(self) -> None:
        self._closing.set()
        super().shutdown()


def _list_members_with_logs(job: Job) -> list[Job]:
    return [member for member in adapter.list_members(job) if member.log]


def _append_error_to_logs(job: Job, message: str) -> None:
    """Append `message` to the logs of unfinished members. The terminal and `status` read them."""
    for member in _list_members_with_logs(job):
        log = Path(member.log[0])
        if not all(Path(output).exists() for output in member.output) or not job.is_group():
            with suppress(OSError):
                log.parent.mkdir(parents=True, exist_ok=True)
                with log.open("a") as file:
                    print(f"\n{job_logs.ERROR}{message}", file=file)
