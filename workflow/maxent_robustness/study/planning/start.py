"""The steps between planning and the first job. A dry run writes no results."""

import os
import time
from contextlib import suppress

from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.storage.atomic import write_text
from maxent_robustness.storage.transaction import STAGING_DIRECTORY, replace_files
from maxent_robustness.study import layout, records
from maxent_robustness.study.cache.values import compute_digest, to_json
from maxent_robustness.study.planning.graph import Graph
from maxent_robustness.study.planning.names import check_config_names
from maxent_robustness.study.planning.plan import Plan
lazy from maxent_robustness.systems.checks import check_environment


def start_study(plan: Plan, graph: Graph) -> None:
    """Run the remaining checks, record the start, and store what the jobs will read."""
    for system in plan.study.systems:
        check_config_names(system)
    _check_unprobed_systems(plan)
    # The runs are claimed before they exist, so that `clean` keeps them.
    directory = layout.resolve_path(layout.get_study_directory(plan.study.name))
    records.write_record(directory, records.STARTED, runs=plan.claimed_paths, graph=graph.digest)
    write_specifications(plan)
    write_text(layout.resolve_path(layout.get_graph_path(graph.digest)), to_json(graph))
    _reset_future_mtimes(plan)


def write_specifications(plan: Plan) -> None:
    """Store each job's specification. Jobs read these, since the config may change meanwhile."""
    for output, job in plan.jobs_by_output.items():
        if output == job.output_names[0]:
            path = layout.resolve_path(layout.get_specification_path(output))
            text = to_json({"rule": job.rule, "job": job})
            if not path.is_file() or path.read_text(errors="replace") != text:
                write_text(path, text, durable=False)


def _check_unprobed_systems(plan: Plan) -> None:
    """Run the systems without user code for a few episodes. The probe has run the others."""
    if all(layout.resolve_path(gather.baselines).exists() for gather in plan.gathers):
        return
    for system in plan.study.systems:
        if system.resources.check_first and not get_system_profile(system.env).runs_user_code:
            check_environment(system.environment, system.evaluation.starts)


def register_shared_runs() -> None:
    """If runs/ is a link, tell `clean` in the project that owns it about this one.

    Every start calls this, even one with nothing to do.
    """
    runs, results = (
        layout.resolve_path(layout.RUNS).resolve(),
        layout.resolve_path(layout.RESULTS).absolute(),
    )
    if runs.parent != results:
        pointer = os.path.relpath(results, runs)
        with suppress(OSError):  # the runs are shared read-only
            write_text(
                layout.resolve_path(layout.SHARING_POINTERS) / compute_digest(pointer), pointer
            )


def recover_study_directory(name: str) -> None:
    """Resolve the links that a killed publish step left, since Snakemake fails on a broken one.

    No file's content changes, so a dry run may do this too.
    """
    directory = layout.resolve_path(layout.get_study_directory(name))
    if (directory / STAGING_DIRECTORY).exists():
        with suppress(OSError):  # the directory is read-only
            replace_files(directory, {})


def _reset_future_mtimes(plan: Plan) -> None:
    """Backdate results from a clock that ran ahead: Snakemake rejects outputs older than inputs."""
    now = time.time()
    for path in map(layout.resolve_path, plan.jobs_by_output):
        with suppress(OSError):
            if path.stat().st_mtime > now:
                os.utime(path, (now - 1, now - 1))
