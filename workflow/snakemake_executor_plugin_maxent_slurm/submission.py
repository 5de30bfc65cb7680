"""The state of one sbatch call, and the files through which its job reports to the executor."""

import shlex
import uuid
from contextlib import suppress
from pathlib import Path

from snakemake_executor_plugin_maxent_slurm import slurm

UNKNOWN_JOB_NUMBER = "unknown"


class Submission:
    """One attempt to submit a job. Its exit and revocation files are in `directory`."""

    def __init__(
        self, directory: Path, log_directory: Path, clusters: str | None, checkpoint: Path | None
    ) -> None:
        self.token = uuid.uuid4().hex
        """Part of the job's comment. It identifies the job if sbatch returns no job ID."""

        self.requested_clusters = clusters
        self.job_id = slurm.JobId(UNKNOWN_JOB_NUMBER, clusters)
        self.log_directory = log_directory
        self.first_terminal_state: tuple[str, float] | None = None
        """The state, and the monotonic time at which it was first seen."""

        self.blocked_since: float | None = None
        self._exit_file = directory / f"{self.token}.exit"
        self._revocation_file = directory / f"{self.token}.revoked"
        self._checkpoint = checkpoint
        self._initial_checkpoint_mtime = self._get_checkpoint_mtime()

    @property
    def log_file(self) -> Path:
        return self.log_directory / f"{self.job_id.number}.log"

    @property
    def has_new_checkpoint(self) -> bool:
        """Whether the job has saved a checkpoint since this submission."""
        return self._get_checkpoint_mtime() != self._initial_checkpoint_mtime

    def wrap_command(self, command: str) -> str:
        """Return a script that runs `command` unless revoked, and records its exit status."""
        exit_file = shlex.quote(str(self._exit_file))
        revocation_file = shlex.quote(str(self._revocation_file))
        return (
            f"test ! -e {revocation_file} && {command} && echo 0 > {exit_file} "
            f"|| {{ echo 1 > {exit_file}; exit 1; }}"
        )

    def read_exit_status(self) -> int | None:
        """Return 0 or 1 once the job's script has finished, and otherwise None."""
        with suppress(OSError, ValueError):
            return int(self._exit_file.read_text())
        return None

    def find_job(self, name: str) -> slurm.JobId | None:
        """Return the job's ID if SLURM accepted it, although sbatch reported no ID."""
        for job_id, status in slurm.query_jobs(name, self.requested_clusters).items():
            if self.token in status.comment:
                return job_id
        has_run = self.read_exit_status() is not None  # and SLURM has purged its record
        return self.job_id if has_run else None

    def revoke(self) -> None:
        """Make the job exit at once if it starts later, so that it cannot race its replacement.

        A busy controller can process an sbatch request after sbatch has timed out, and scancel
        can fail.
        """
        with suppress(OSError):
            self._revocation_file.touch()

    def _get_checkpoint_mtime(self) -> int | None:
        with suppress(OSError):
            return self._checkpoint.stat().st_mtime_ns if self._checkpoint else None
        return None
