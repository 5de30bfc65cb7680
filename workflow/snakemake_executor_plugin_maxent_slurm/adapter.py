"""The undocumented interfaces of Snakemake and its SLURM plugin that this executor uses.

No other module of this package imports that plugin or accesses its private attributes.
pyproject.toml bounds its version, and tests/cluster/test_adapters.py checks these interfaces.
"""

import copy
import shlex
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as upstream
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_executor_plugin_slurm.utils import get_job_wildcards, set_gres_string
from snakemake_executor_plugin_slurm.validation import (
    validate_or_get_slurm_job_id,
    validate_slurm_extra,
)
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface

type Job = Any
"""A Snakemake job or group job. The public `JobExecutorInterface` lacks `log` and `jobs`."""

COMMON_SETTINGS = upstream.common_settings
BaseSettings = upstream.ExecutorSettings


class BaseExecutor(upstream.Executor):
    """The SLURM plugin's executor, with public names for the internals that a subclass needs."""

    def __init__(self, workflow: Any, logger: Any) -> None:
        workflow.executor_settings.status_command = None  # disables its advice on sacct and squeue
        super().__init__(workflow, logger)
        # Let sbatch choose the default partition. The base class would pass the local cluster's.
        self._fallback_partition = ""

    @property
    def run_name(self) -> str:
        """The SLURM job name that all jobs of this run share."""
        return self.run_uuid

    def get_log_directory(self, job: Job) -> Path:
        """Return the directory for the SLURM logs of `job`."""
        return self.slurm_logdir / _get_job_label(job) / get_job_wildcards(job)

    def get_account_option(self, job: Job) -> str:
        """Return sbatch's account option. Raise a WorkflowError if sacctmgr or sshare fails."""
        return next(self.get_account_arg(job))

    def get_partition_option(self, job: Job, max_minutes: int) -> str:
        """Return sbatch's partition option, or "" for the default partition."""
        return self.get_partition_arg(_CappedJob(job, max_minutes))

    def format_sbatch_command(
        self, job: Job, *, account_option: str, partition_option: str, max_minutes: int, token: str
    ) -> str:
        """Return the sbatch command without its script. The job's comment ends with `token`."""
        label, wildcards = _get_job_label(job), get_job_wildcards(job)
        description = f"{label}_wildcards_{wildcards}" if wildcards else label
        parameters = {
            "run_uuid": self.run_name,
            "slurm_logfile": self.get_log_directory(job) / "%j.log",
            "comment_str": f"{description}:{token}",
            "account": account_option,
            "partition": partition_option,
            "workdir": self.workflow.workdir_init,
        }
        settings = self.workflow.executor_settings
        command = get_submit_command(
            _CappedJob(job, max_minutes), parameters, settings, self._failed_nodes
        )
        return command + set_gres_string(job)

    def report_submission_from_thread(self, info: SubmittedJobInfo) -> None:
        """Report a submitted job to Snakemake's event loop, from a submission thread."""
        self._report_job_submission_threadsafe(info)

    def report_error_from_thread(self, info: SubmittedJobInfo, message: str) -> None:
        """Report a failed submission to Snakemake's event loop, from a submission thread."""
        self._report_job_error_threadsafe(info, message)

    def schedule_submission(self, job: Job) -> None:
        """Call `run_job` in a submission thread."""
        self._job_submission_executor.submit(self.run_job, job)

    def stop_submissions(self) -> None:
        """Discard the scheduled submissions, and wait for the running ones."""
        self._job_submission_executor.shutdown(cancel_futures=True)


class _CappedJob:
    """A proxy of a job with a lower runtime. The resources of a group job cannot be changed."""

    def __init__(self, job: Job, max_minutes: int) -> None:
        self.job, self.resources = job, copy.copy(job.resources)
        if self.resources.get("runtime"):
            self.resources.runtime = min(self.resources.runtime, max_minutes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.job, name)


def check_extra_options(job: Job) -> None:
    """Raise a WorkflowError if the resource `slurm_extra` sets an option that the plugin sets."""
    validate_slurm_extra(job)


def parse_partitions(partition_option: str) -> str | None:
    """Return the comma-separated partitions in a result of `get_partition_option`, if any."""
    return shlex.split(partition_option)[-1] if partition_option else None


def parse_job_number(output: str) -> str:
    """Return the job number in sbatch's `output`, which may also hold a site's own messages."""
    return validate_or_get_slurm_job_id(output.strip(), output)


def is_accounting_error(error: Exception) -> bool:
    """Return whether `error` comes from the plugin's account check, which runs sacctmgr."""
    return "sacctmgr" in str(error)


def list_members(job: Job) -> list[Job]:
    """Return the jobs of a group job, or else `job` itself."""
    return list(job.jobs) if job.is_group() else [job]


def _get_job_label(job: JobExecutorInterface) -> str:
    return f"group_{job.name}" if job.is_group() else f"rule_{job.name}"
