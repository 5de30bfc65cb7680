"""Jobs that outlive the Snakemake process which submitted them, as when an ssh connection drops.

Each run keeps a file that has the name of its jobs and lists their clusters. It updates the file's
modification time while it runs.
"""

import os
import socket
import threading
from contextlib import suppress
from pathlib import Path

from maxent_robustness.study.job_logs import is_alive

from snakemake_executor_plugin_maxent_slurm import slurm

_RUNS_DIRECTORY = Path(".snakemake", "slurm_runs")
_CLUSTERS_PREFIX = "clusters="


class RunRecord:
    """The file through which a later run can cancel the jobs called `name`."""

    def __init__(self, name: str) -> None:
        self.path = _RUNS_DIRECTORY / name
        self.clusters: set[str | None] = set()
        self._lock = threading.Lock()
        _RUNS_DIRECTORY.mkdir(parents=True, exist_ok=True)
        self.path.write_text(f"process {os.getpid()} on {socket.gethostname()}\n")

    def add_clusters(self, clusters: str | None) -> None:
        """Record a value of `--clusters` that this run submits to."""
        with self._lock:
            if clusters not in self.clusters:
                with self.path.open("a") as file:
                    print(f"{_CLUSTERS_PREFIX}{clusters or ''}", file=file)
                self.clusters.add(clusters)


def cancel_orphaned_jobs() -> list[str]:
    """Cancel the jobs of dead runs. Return an error message for each scancel that failed."""
    errors: list[str] = []
    for path in _RUNS_DIRECTORY.glob("*"):
        if is_alive(path):
            continue
        previous_error_count = len(errors)
        for clusters in _read_clusters(path):
            try:
                slurm.cancel_jobs(path.name, clusters)
            except slurm.CommandError as error:
                errors.append(f"Could not cancel an earlier run's jobs, named {path.name}: {error}")
        if len(errors) == previous_error_count:  # otherwise the next run tries again
            path.unlink(missing_ok=True)
    return errors


def _read_clusters(path: Path) -> list[str | None]:
    """Return the recorded clusters, or the default ones for a file that lists none."""
    lines = []
    with suppress(OSError):
        lines = path.read_text().splitlines()[1:]
    recorded = [line.removeprefix(_CLUSTERS_PREFIX) or None for line in lines]
    return recorded or [slurm.get_clusters({})]
