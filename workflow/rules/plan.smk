# Plans the study. It defines GRAPH, which the rules read, and the handlers of the workflow's events.
import os
import shlex
import sys
import sysconfig

from maxent_robustness.config.loader import find_base_config, read_config
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.errors import UserError
from maxent_robustness.study import layout, project
from maxent_robustness.study.job_logs import format_error
from maxent_robustness.study.output_directory import lock_shared
from maxent_robustness.study.planning.freshness import Freshness
from maxent_robustness.study.planning.graph import Graph
from maxent_robustness.study.planning.plan import create_plan
from maxent_robustness.study.planning.start import (
    register_shared_runs,
    recover_study_directory,
    start_study,
)
from maxent_robustness.study.snakemake_adapter import SnakemakeAdapter
from maxent_robustness.study.status import format_failure, format_success

GRAPH_VARIABLE = "MAXENT_ROBUSTNESS_GRAPH"
SNAKEMAKE = SnakemakeAdapter(workflow)

try:
    if SNAKEMAKE.is_cluster_job:
        # A cluster job reads the Snakefile again, perhaps after the config was edited.
        GRAPH = Graph.load(os.environ[GRAPH_VARIABLE])
    else:
        # Snakemake's `config` has lost the spelling of values and their line numbers.
        config_paths = SNAKEMAKE.config_paths
        if not SNAKEMAKE.replaces_base_config:
            config_paths.insert(0, find_base_config(SNAKEMAKE.snakefile, config_paths))
        PLAN = create_plan(resolve_study(read_config(config_paths, SNAKEMAKE.config_assignments)))
        GRAPH, FRESHNESS = Graph.from_plan(PLAN), Freshness(PLAN)
        if not SNAKEMAKE.is_dry_run:
            register_shared_runs()
        recover_study_directory(GRAPH.name)
        os.environ.update({GRAPH_VARIABLE: GRAPH.digest})
except (UserError, OSError) as error:
    sys.exit(f"Error in the config, so no job was started.\n{format_error(error)}")
except KeyboardInterrupt:
    sys.exit("Interrupted, so no job was started.")


envvars:
    GRAPH_VARIABLE,


onstart:
    try:
        lock_shared(layout.resolve_path(layout.RESULTS))
        start_study(PLAN, GRAPH)
    except (UserError, OSError) as error:
        sys.exit(f"No job was started.\n{format_error(error)}")
    SNAKEMAKE.remove_default_rate_limit()


onsuccess:
    logger.info(format_success(GRAPH, SNAKEMAKE.targets), extra={"is_conclusion": True})


onerror:
    logger.error(format_failure(GRAPH), extra={"is_conclusion": True})


if SNAKEMAKE.uses_conda:
    launcher = shlex.quote(str(project.LAUNCHER)).replace("{", "{{").replace("}", "}}")
    shell.prefix('set -euo pipefail; maxent-robustness() {{ python -P %s "$@"; }}; ' % launcher)
else:
    # Use the command that is installed with this Snakemake, even if its environment is not active.
    os.environ.update(PATH=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


include: "common.smk"
