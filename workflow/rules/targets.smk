# The targets, and one rule for each job type. `snakemake --list-rules` describes them.
import re

from maxent_robustness.study import layout, project
from maxent_robustness.study.jobs.specifications import JOB_TYPES

EVERYTHING = [layout.get_report_path(GRAPH.name), *GRAPH.results]


wildcard_constraints:
    study=re.escape(GRAPH.name),
    family="[^/]+",
    alpha="[^/]+",
    seed=rf"\d+|{layout.UNKNOWN}",
    level="[^/]+",
    disturbance="[^/]+",
    digest="[0-9a-f]+",


rule archive:
    """The whole study in results/<name>.tar.gz."""
    input:
        layout.get_archive_path(GRAPH.name),


for job_type in JOB_TYPES.values():

    rule:
        name:
            job_type.snakemake_rule
        input:
            get_input_function(job_type),
        output:
            get_outputs(job_type),
        log:
            layout.get_log_path(get_log_stem(job_type)),
        benchmark:
            layout.get_benchmark_path(get_log_stem(job_type))
        wildcard_constraints:
            **job_type.wildcard_constraints,
        priority: job_type.priority
        group:
            get_group_function(job_type)
        localrule: job_type.is_local
        conda:
            str(project.CONDA_ENVIRONMENT)
        threads: get_threads_function(job_type)
        resources:
            **get_resource_functions(job_type),
        params:
            command=job_type.rule,
            first_output=lambda wildcards, output: output[0],
        shell:
            "maxent-robustness {params.command} {params.first_output:q} --threads {threads} "
            "> {log:q} 2>&1"

    SNAKEMAKE.set_rule_description(job_type.snakemake_rule, job_type.get_description())
