"""Wrappers of SLURM's commands. Only a `clusters` argument other than None needs accounting.

`clusters` is a value of SLURM's `--clusters`: one name, a comma-separated list, or "all". None
selects the local cluster.
"""

import os
import re
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from snakemake_executor_plugin_maxent_slurm import adapter

CLUSTER_RESOURCES = ("cluster", "clusters", "slurm_cluster")
"""The Snakemake resources that select clusters, in the SLURM plugin's order of precedence."""

_COMMAND_TIMEOUT_SECONDS = 60
_SBATCH_TIMEOUT_SECONDS = 300  # sbatch itself retries for 120 s while the controller is busy

# These filter jobs and partitions, change the output format, or make scancel prompt.
_IGNORED_BY_QUERIES = re.compile(r"(SQUEUE|SCANCEL|SINFO)_.*|SLURM_CLUSTERS")
# These run a job several times, block until it ends, or divert SLURM's messages from its log.
_IGNORED_BY_SBATCH = re.compile(r"SBATCH_(ARRAY_INX|WAIT|ERROR)")

# From src/common/slurm_errno.c and print_db_notok in SLURM's source.
_CONNECTION_ERROR = re.compile(
    r"Unable to (contact|connect)|timed out|Connection (refused|reset)|Zero Bytes|try again"
    r"|Communication \w+ failure|Message (send|receive) failure|Unexpected message received"
    r"|standby mode|Rate limit exceeded|temporarily unavailable|problem talking to the database"
)
_SUBMIT_LIMIT_ERROR = re.compile(r"MaxSubmit|GrpSubmit")


class JobId(NamedTuple):
    """A job's number and cluster. Numbers are unique only within one cluster."""

    number: str
    cluster: str | None


class JobStatus(NamedTuple):
    """A job's columns in the output of squeue."""

    state: str
    partitions: str = ""
    reason: str = ""
    comment: str = ""


class CommandError(Exception):
    """A SLURM command failed or timed out. The message includes its stderr."""

    def __init__(self, message: object, *, has_timed_out: bool = False) -> None:
        super().__init__(message)
        self.has_timed_out = has_timed_out

    @property
    def is_connection_error(self) -> bool:
        """Whether the request or its response was lost. The request may have taken effect."""
        return self.has_timed_out or bool(_CONNECTION_ERROR.search(str(self)))

    @property
    def is_submit_limit_error(self) -> bool:
        """Whether the user has reached a limit on the number of submitted jobs."""
        return bool(_SUBMIT_LIMIT_ERROR.search(str(self)))


def get_clusters(resources: Mapping[str, object]) -> str | None:
    """Return the clusters that sbatch submits to, given a job's `resources` and the environment."""
    candidates = [resources.get(name) for name in CLUSTER_RESOURCES]
    candidates += [os.environ.get("SLURM_CLUSTERS"), os.environ.get("SBATCH_CLUSTERS")]
    return next((str(candidate) for candidate in candidates if candidate), None)


def submit_job(command: str, script: str | None, clusters: str | None) -> JobId:
    """Run the shell command `sbatch --parsable ...`, with `script` as its stdin."""
    # With `exec`, a timeout kills sbatch and not only its shell.
    arguments = ["/bin/sh", "-c", f"exec {command}"]
    try:
        output = _run_process(arguments, _IGNORED_BY_SBATCH, _SBATCH_TIMEOUT_SECONDS, script)
    except CommandError as error:
        raise CommandError(f"sbatch failed: {error}", has_timed_out=error.has_timed_out) from None
    if match := re.search(r"^(\d+);(\S+)$", output, re.MULTILINE):
        return JobId(match[1], match[2])
    return JobId(adapter.parse_job_number(output), clusters)


def cancel_job(name: str, job_id: JobId) -> None:
    """Cancel the job `job_id`, provided that its name is `name`."""
    _run_command("scancel", job_id.cluster, f"--name={name}", job_id.number)


def cancel_jobs(name: str, clusters: str | None) -> None:
    """Cancel all jobs called `name`."""
    _run_command("scancel", clusters, f"--name={name}")


def query_jobs(name: str, clusters: str | None) -> dict[JobId, JobStatus]:
    """Return the user's jobs named `name`, including finished ones and hidden partitions."""
    # With --me, the controller sends only this user's jobs. squeue applies --name afterwards.
    options = ["--me", "--all", "--noheader", "--states=all", f"--name={name}"]
    output = _run_command("squeue", clusters, *options, "--format=%i|%T|%P|%r|%k")
    statuses, cluster = {}, clusters
    for line in output.splitlines():
        if line.startswith("CLUSTER: "):
            cluster = line.removeprefix("CLUSTER: ").strip()
        elif len(fields := line.strip().split("|", 4)) == 5:
            statuses[JobId(fields[0], cluster)] = JobStatus(*fields[1:])
    return statuses


def get_partition_limit(partitions: str | None, clusters: str | None) -> int | None:
    """Return the lowest time limit of the comma-separated `partitions`, in minutes.

    Without `partitions`, use those that sbatch defaults to. Return None if there is no limit or
    sinfo fails.
    """
    try:
        output = _run_command("sinfo", clusters, "--all", "--noheader", "--format=%P|%l")
    except CommandError:
        return None
    partitions = partitions or os.environ.get("SBATCH_PARTITION")
    limits = []
    for line in output.splitlines():
        name, _, limit = line.strip().partition("|")
        if partitions:
            is_selected = name.removesuffix("*") in partitions.split(",")
        else:
            is_selected = name.endswith("*")
        if is_selected and (minutes := _parse_minutes(limit)):
            limits.append(minutes)
    return min(limits, default=None)


def _parse_minutes(duration: str) -> int | None:
    """Parse [days-][hours:]minutes:seconds."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", duration)):
        return None
    days, hours, minutes = (int(part or 0) for part in match.groups())
    return (24 * days + hours) * 60 + minutes


def _run_command(program: str, clusters: str | None, *options: str) -> str:
    cluster_options = [f"--clusters={clusters}"] if clusters else []
    arguments = [program, *cluster_options, *options]
    return _run_process(arguments, _IGNORED_BY_QUERIES, _COMMAND_TIMEOUT_SECONDS)


def _run_process(
    arguments: list[str],
    ignored_variables: re.Pattern[str],
    timeout_seconds: float,
    stdin: str | None = None,
) -> str:
    environment = {
        name: value for name, value in os.environ.items() if not ignored_variables.fullmatch(name)
    }
    try:
        process = subprocess.run(
            arguments,
            input=stdin or "",
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_seconds,
        )
    except subprocess.TimeoutExpired:
        message = f"no response within the timeout of {timeout_seconds:g} s"
        raise CommandError(message, has_timed_out=True) from None
    except OSError as error:
        raise CommandError(error) from None
    if process.returncode:
        raise CommandError(" ".join(process.stderr.split()))
    return process.stdout
