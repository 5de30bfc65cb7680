"""Classification of SLURM's job states and pending reasons.

The reasons are those of src/common/job_state_reason.c in SLURM's source. Where the controller has
stored a description of the reason, squeue prints that instead.
"""

import re
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from snakemake_executor_plugin_maxent_slurm.slurm import JobStatus

PENDING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"}
INTERRUPTED = {"TIMEOUT", "PREEMPTED", "NODE_FAIL"}
TERMINAL = INTERRUPTED | {
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "BOOT_FAIL",
    "OUT_OF_MEMORY",
    "DEADLINE",
    "REVOKED",
    "SPECIAL_EXIT",
}
PURGED = "PURGED"
"""Not a SLURM state: squeue no longer lists the job."""

_ROUTINE_REASON = re.compile(
    r"None|Priority|Resources|BeginTime|Prolog|Cleaning|SchedDefer|Nodes required .*|"
)
# The controller never releases these jobs by itself.
_HELD_REASON = re.compile(r"DependencyNeverSatisfied|JobHoldMaxRequeue|.*requeued.held")
# The request violates a configured limit, whatever the state of nodes and other jobs.
_LIMIT_REASON = re.compile(r"PartitionTimeLimit|MaxMemPerLimit|QOSMin\w+|\w+Per(Job|Node)\w*")
# The controller clears these when associations or groups are reloaded (InvalidAccount, InvalidQOS,
# *NotAllowed), nodes return (Partition*), or node features change (BadConstraints).
_BLOCKED_REASON = re.compile(
    r"Invalid(Account|QOS)|(Account|QOS)NotAllowed|Partition(NodeLimit|CpuLimit|Config)"
    r"|BadConstraints|.*(permitted to|can't).use.this.partition.*"
)


class ReasonKind(Enum):
    """Whether a pending job can be expected to start."""

    ROUTINE = auto()
    """Normal scheduling."""

    UNUSUAL = auto()
    """Expected to clear, such as a usage limit or a partition that is down."""

    BLOCKED = auto()
    """Either temporary or permanent. SLURM does not distinguish the two."""

    PERMANENT = auto()
    """The job cannot start unless it or the cluster's configuration is changed."""


def classify_reason(status: JobStatus) -> ReasonKind:
    """Classify the reason why a job is pending. A job that is not pending is `ROUTINE`."""
    if status.state not in PENDING or _ROUTINE_REASON.fullmatch(status.reason):
        return ReasonKind.ROUTINE
    if _HELD_REASON.fullmatch(status.reason):
        return ReasonKind.PERMANENT
    if _LIMIT_REASON.fullmatch(status.reason):
        # With several partitions, the reason applies only to the last one that was tested.
        return ReasonKind.BLOCKED if "," in status.partitions else ReasonKind.PERMANENT
    if _BLOCKED_REASON.fullmatch(status.reason):
        return ReasonKind.BLOCKED
    return ReasonKind.UNUSUAL


def read_state_from_log(log: Path) -> str | None:
    """Return the terminal state that a job's SLURM log reports, or None.

    SLURM writes a line like "*** JOB 7 ON n1 CANCELLED AT 2027-01-02T10:00:00 DUE TO TIME LIMIT".
    """
    causes = {"TIME LIMIT": "TIMEOUT", "PREEMPTION": "PREEMPTED", "NODE FAILURE": "NODE_FAIL"}
    with suppress(OSError):
        text = log.read_text(errors="replace")
        if match := re.search(r"CANCELLED AT \S+(?: DUE TO ([A-Z ]+[A-Z]))?", text):
            return causes.get(match[1], "CANCELLED")
    return None
