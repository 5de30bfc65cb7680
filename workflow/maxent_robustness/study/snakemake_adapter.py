"""Every use that the rule files make of Snakemake's `workflow` object.

Its attributes are not a public interface. tests/integration/study/test_snakemake_adapter.py checks
them against the installed version, and pyproject.toml bounds that version.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

_DEFAULT_RATE_LIMIT = (100, 1)
"""Snakemake's default `--max-jobs-per-timespan`, as jobs and seconds."""


class SnakemakeAdapter:
    """Reads `workflow` at each call, since Snakemake creates its parts after the Snakefile runs."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

    @property
    def is_cluster_job(self) -> bool:
        """Whether this Snakemake process runs one submitted job, on a compute node."""
        return bool(self._workflow.remote_exec)

    @property
    def is_dry_run(self) -> bool:
        return bool(self._workflow.output_settings.dryrun)

    @property
    def uses_conda(self) -> bool:
        methods = self._workflow.deployment_settings.deployment_method
        return any(method.name == "CONDA" for method in methods)

    @property
    def snakefile(self) -> Path:
        return Path(self._workflow.main_snakefile)

    @property
    def config_paths(self) -> list[Path]:
        """The arguments of `--configfile`."""
        return list(self._workflow.config_settings.configfiles)

    @property
    def config_assignments(self) -> list[str]:
        """The arguments of `--config`, as they were typed."""
        return list(self._workflow.config_settings.config_args or [])

    @property
    def replaces_base_config(self) -> bool:
        return bool(self._workflow.config_settings.replace_workflow_config)

    @property
    def targets(self) -> set[str]:
        return set(self._workflow.dag_settings.targets)

    @property
    def forced_rules(self) -> set[str]:
        return {rule.name for rule in self._workflow.dag.forcerules}

    @property
    def max_job_minutes(self) -> int | None:
        """The limit of this package's SLURM executor, or None under another executor."""
        return getattr(self._workflow.executor_settings, "max_minutes", None)

    def is_any_forced(self, paths: Iterable[str]) -> bool:
        return not self._workflow.dag.forcefiles.isdisjoint(paths)

    def force_outputs(self, paths: Iterable[str]) -> None:
        """Run the job that writes `paths`, as if they were arguments of `--forcerun`."""
        self._workflow.dag.forcefiles.update(paths)

    def get_default_resource(self, name: str) -> str:
        """Return the text of an entry of `--default-resources`, or an empty string."""
        resource = self._workflow.resource_settings.default_resources.get(name)
        return str(getattr(resource, "raw", None) or "").strip("'\"")

    def get_group_size(self, group: str) -> int | None:
        """Return the entry of `--group-components` for `group`."""
        return getattr(self._workflow.group_settings, "group_components", {}).get(group)

    def set_group_size(self, group: str, size: int) -> None:
        settings = self._workflow.group_settings
        settings.group_components = {**settings.group_components, group: size}

    def set_rule_description(self, rule: str, description: str) -> None:
        """Set what `--list-rules` shows. A rule's own docstring must be a string literal."""
        self._workflow.get_rule(rule).docstring = description

    def remove_default_rate_limit(self) -> None:
        """Remove the default limit on jobs per second, which this workflow never reaches.

        Under any limit, each finished job leaves a timer that wakes the scheduler every second, so
        the scheduler's CPU time grows with the square of the number of jobs.
        """
        scheduler = self._workflow.scheduler
        limiter = scheduler.job_rate_limiter
        if limiter and (limiter.max_jobs, limiter.timespan) == _DEFAULT_RATE_LIMIT:
            scheduler.job_rate_limiter = None

    def disable_backups(self, outputs: Iterable[str]) -> None:
        """Keep Snakemake from restoring or deleting these `update()` outputs after a failure.

        Their jobs replace them atomically, together with files that no rule declares. Snakemake's
        restore is neither atomic nor complete. Call this from an input function: the persistence
        object does not exist earlier.
        """
        persistence, paths = self._workflow.persistence, set(map(Path, outputs))
        backup_output, restore_output = persistence.backup_output, persistence.restore_output
        persistence.backup_output = lambda path: path in paths or backup_output(path)
        persistence.restore_output = lambda path: path in paths or restore_output(path)
