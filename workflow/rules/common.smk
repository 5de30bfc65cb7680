# The functions that turn a job type into the directives of its rule.
import functools
import sys

from snakemake_executor_plugin_maxent_slurm import slurm

from maxent_robustness.study import layout
from maxent_robustness.study.jobs.specifications import Archive, Partial
from maxent_robustness.study.migrations.upgrades import is_finished_by_earlier_release
from maxent_robustness.study.planning.notices import list_notices
from maxent_robustness.study.status import format_findings

EVALUATION_GROUP = "assess"  # the name in users' SLURM profiles
MAX_GROUP_MINUTES = 120


def get_node(job_type, wildcards):
    output = job_type.get_output_patterns(GRAPH.name, GRAPH.systems)[0].format(**wildcards)
    if output not in GRAPH.nodes:
        sys.exit(f"{output} is not an output of the study {GRAPH.name}.")
    return GRAPH.nodes[output]


def get_outputs(job_type):
    """Return the output patterns. Snakemake must not delete files with fixed names before a job."""
    patterns = job_type.get_output_patterns(GRAPH.name, GRAPH.systems)
    return list(patterns) if job_type.has_trailer else [update(pattern) for pattern in patterns]


def get_log_stem(job_type):
    return layout.get_log_stem(
        job_type.rule, job_type.get_output_patterns(GRAPH.name, GRAPH.systems)[0]
    )


def get_input_function(job_type):
    return lambda wildcards: get_inputs(get_node(job_type, wildcards))


def get_inputs(node):
    """Return the job's inputs, so that their content decides whether it runs, not their dates.

    A stale job is forced, and an input that will not be recomputed is marked `ancient`.
    """
    if not node.job_type.has_trailer:
        SNAKEMAKE.disable_backups(node.outputs)
    inputs = GRAPH.list_available_evaluations() if node.job_type is Partial else list(node.inputs)
    if SNAKEMAKE.is_cluster_job:
        return inputs
    if node.job_type is Archive and is_archive_of_earlier_release(node):
        inputs = []
    if inputs:
        log_notices()
    if FRESHNESS.is_stale(node.outputs[0]):
        SNAKEMAKE.force_outputs(node.outputs)
    return [path if FRESHNESS.needs_run(path, is_forced) else ancient(path) for path in inputs]


def is_archive_of_earlier_release(node):
    """Return whether the only request is to archive a study that an earlier release finished."""
    is_only_target = SNAKEMAKE.targets <= {"archive", *node.outputs} and not SNAKEMAKE.forced_rules
    return is_only_target and is_finished_by_earlier_release(FRESHNESS)


def is_forced(job):
    return SNAKEMAKE.is_any_forced(job.outputs) or job.snakemake_rule in SNAKEMAKE.forced_rules


@functools.cache
def log_notices():
    """Log the plan's warnings once, and only if Snakemake builds a graph of jobs."""
    for notice in list_notices(FRESHNESS):
        logger.warning(notice)
    if not SNAKEMAKE.is_dry_run and not FRESHNESS.is_stale(layout.get_report_path(GRAPH.name)):
        logger.info("", extra={"if_nothing_to_do": format_findings(GRAPH)})


def get_threads_function(job_type):
    return lambda wildcards: get_node(job_type, wildcards).threads


def get_resource_functions(job_type):
    """Return the functions for the time and the memory. Each retry doubles both."""

    def get_minutes(wildcards, attempt):
        return get_node(job_type, wildcards).minutes * 2 ** (attempt - 1)

    def get_mb(wildcards, attempt):
        return get_node(job_type, wildcards).mb * 2 ** (attempt - 1)

    return {} if job_type.is_local else {"runtime": get_minutes, "mem_mb": get_mb}


def get_group_function(job_type):
    """Return the function that selects the profile's group, or a smaller one for a slow job."""

    def get_group(wildcards):
        max_size = SNAKEMAKE.get_group_size(EVALUATION_GROUP)
        if SNAKEMAKE.is_cluster_job or max_size is None:
            return None
        size = max(get_max_group_minutes() // get_node(job_type, wildcards).minutes, 1)
        if size >= max_size:
            return EVALUATION_GROUP
        SNAKEMAKE.set_group_size(group := f"{EVALUATION_GROUP}{size}", size)
        return group

    return get_group if job_type.is_evaluation else None


@functools.cache
def get_max_group_minutes():
    """Return the time limit of a group. The executor's settings exist only once jobs are built."""
    names = ("slurm_partition", *slurm.CLUSTER_RESOURCES)
    resources = {name: SNAKEMAKE.get_default_resource(name) for name in names}
    limit = slurm.get_partition_limit(resources["slurm_partition"], slurm.get_clusters(resources))
    return min(filter(None, [MAX_GROUP_MINUTES, limit, SNAKEMAKE.max_job_minutes]))
