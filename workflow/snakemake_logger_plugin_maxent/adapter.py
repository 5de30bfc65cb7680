"""The undocumented interfaces of Snakemake that this logger uses.

These are the name of its logger, the fields of its log records, and the text of those messages
that have no event type. tests/cluster/test_adapters.py checks them.
"""

import logging
import re
from typing import NamedTuple

LOGGER_NAME = "snakemake.logging"

INTERRUPT_PREFIX = "Terminating processes on user request"
NOTHING_TO_DO_PREFIX = "Nothing to be done"
ROUTINE_PREFIXES = (
    "Using ",
    "Building DAG",
    "Assuming ",
    "Provided ",
    "Rules claiming",
    "Conda environments",
    "Singularity ",
    "host:",
    "SLURM run ID",
    "No SLURM account",
    "Unable to guess",
    "Guessed SLURM",
    "No account was given",
    "Exception in run_job",
    "Cleaning up SLURM",
    "RuleException",
    "Exiting because",
    "At least one job",
    "Shutting down",
    "Elapsed time",
)
"""The messages of Snakemake and its SLURM plugin that the terminal omits."""

# These have a variable part, or are missing from some of the supported versions of Snakemake.
_ROUTINE_PATTERN = re.compile(
    r"Job .* has been submitted|WorkflowError:\nAt least one job|Job failed, going on"
)


class JobEvent(NamedTuple):
    """The fields of a JOB_INFO or JOB_ERROR record."""

    job_id: int
    rule: str
    logs: list[str]
    is_group_member: bool


def is_routine_message(text: str) -> bool:
    """Return whether the terminal omits the message `text`."""
    return text.startswith(ROUTINE_PREFIXES) or bool(_ROUTINE_PATTERN.match(text))


def parse_job_event(record: logging.LogRecord) -> JobEvent:
    """Return the job that a JOB_INFO or JOB_ERROR record describes."""
    fields = vars(record)
    logs, is_group_member = list(fields["log"] or ()), bool(fields["indent"])
    return JobEvent(fields["jobid"], fields["rule_name"], logs, is_group_member)


def get_finished_job_id(record: logging.LogRecord) -> int:
    """Return the job ID of a JOB_FINISHED record."""
    return vars(record)["job_id"]


def get_job_counts(record: logging.LogRecord) -> dict[str, int]:
    """Return the number of scheduled jobs of each rule, from a RUN_INFO record."""
    return {rule: count for rule, count in vars(record)["stats"].items() if rule != "total"}
