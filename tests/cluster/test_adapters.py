"""Contract tests of the undocumented interfaces that the executor and logger plugins use.

A failure after an upgrade of Snakemake or its SLURM plugin names what the adapter must follow.
"""

import ast
import inspect
import json
import shlex
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
import snakemake
import snakemake.logging
import snakemake_executor_plugin_slurm as upstream
from snakemake.iocontainers import ResourceList
from snakemake_executor_plugin_maxent_slurm import adapter as executor_adapter
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_logger_plugin_maxent import adapter as logger_adapter

from support.helpers import run_process


def list_self_attributes(class_, context):
    """Return the attributes of `self` that the source of `class_` loads or stores."""
    return {
        node.attr
        for node in ast.walk(ast.parse(inspect.getsource(class_)))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, context)
        and getattr(node.value, "id", None) == "self"
    }


def test_upstream_executor_has_every_attribute_that_the_adapter_uses():
    used = list_self_attributes(executor_adapter.BaseExecutor, ast.Load | ast.Store)
    available = {*dir(executor_adapter.BaseExecutor), "workflow"}
    available |= list_self_attributes(upstream.Executor, ast.Store)
    assert "_failed_nodes" in used and used <= available
    assert "_fallback_partition" in list_self_attributes(upstream.Executor, ast.Load)
    assert "status_command" in upstream.ExecutorSettings.__dataclass_fields__


def test_upstream_reporting_methods_take_the_adapters_arguments():
    inspect.signature(upstream.Executor._report_job_submission_threadsafe).bind("self", "info")
    inspect.signature(upstream.Executor._report_job_error_threadsafe).bind("self", "info", "text")
    assert inspect.isgeneratorfunction(upstream.Executor.get_account_arg)


def test_only_the_adapter_imports_the_upstream_plugin():
    directory = Path(executor_adapter.__file__).parent
    files = [path.name for path in directory.glob("*.py") if upstream.__name__ in path.read_text()]
    assert files == ["adapter.py"]


def create_job(**resources):
    return SimpleNamespace(
        name="train",
        threads=1,
        resources=ResourceList(fromdict={"runtime": 60, "mem_mb": 100, **resources}),
        wildcards_dict={"seed": "3"},
        wildcards=["3"],
        is_group=lambda: False,
    )


def test_sbatch_command_has_the_name_log_comment_partition_and_capped_time():
    executor = object.__new__(executor_adapter.BaseExecutor)
    executor.run_uuid, executor.slurm_logdir, executor._failed_nodes = "run", Path("logs"), set()
    settings = upstream.ExecutorSettings()
    executor.workflow = SimpleNamespace(workdir_init="project", executor_settings=settings)
    executor._partitions, executor._fallback_partition = None, ""
    assert not executor.get_partition_option(create_job(), 5)
    job = create_job(slurm_partition="long,short")
    partition_option = executor.get_partition_option(job, 5)
    assert executor_adapter.parse_partitions(partition_option) == "long,short"
    command = executor.format_sbatch_command(
        job, account_option="", partition_option=partition_option, max_minutes=5, token="token"
    )
    options = dict(pairwise(shlex.split(command)))
    assert "--parsable" in options and options["--job-name"] == "run"
    assert options["--output"] == "logs/rule_train/3/%j.log"
    assert options["--comment"] == "rule_train_wildcards_3:token"
    assert (options["-p"], options["-t"], job.resources.runtime) == ("long,short", "5", 60)


def test_job_number_is_parsed_among_other_output():
    assert executor_adapter.parse_job_number("17\n") == "17"
    assert executor_adapter.parse_job_number("Welcome to the cluster\n17\n") == "17"


def test_extra_options_cannot_change_the_job_name():
    with pytest.raises(WorkflowError):
        executor_adapter.check_extra_options(create_job(slurm_extra="--job-name=other"))


def test_snakemake_logs_each_message_that_the_logger_recognizes():
    assert snakemake.logging.logger.name == logger_adapter.LOGGER_NAME
    directories = [Path(module.__file__).parent for module in (snakemake, upstream)]
    source = b"".join(path.read_bytes() for root in directories for path in root.rglob("*.py"))
    prefixes = [logger_adapter.INTERRUPT_PREFIX, logger_adapter.NOTHING_TO_DO_PREFIX]
    for prefix in (*prefixes, *logger_adapter.ROUTINE_PREFIXES):
        assert prefix.encode() in source, prefix


# Its handler passes Snakemake's own records through the adapter.
SNAKEFILE = """
import json, logging
from snakemake_logger_plugin_maxent import adapter

PARSERS = {
    "run_info": adapter.get_job_counts,
    "job_info": adapter.parse_job_event,
    "job_error": adapter.parse_job_event,
    "job_finished": adapter.get_finished_job_id,
}

def write_event(record):
    if (event := str(getattr(record, "event", ""))) in PARSERS:
        with open("events.jsonl", "a") as file:
            print(json.dumps([event, PARSERS[event](record)]), file=file)
    return True

logging.getLogger(adapter.LOGGER_NAME).addFilter(write_event)

rule fail:
    input: "result.txt"
    log: "fail.log"
    shell: "false"

rule succeed:
    output: "result.txt"
    shell: "touch {output}"
"""


def test_log_records_have_the_fields_that_the_logger_reads(tmp_path):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    run_process(
        tmp_path, sys.executable, "-m", "snakemake", "-c1", "--scheduler=greedy", check=False
    )
    events = list(map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines()))
    assert events[:5] == [
        ["run_info", {"succeed": 1, "fail": 1}],
        ["job_info", [1, "succeed", [], False]],
        ["job_finished", 1],
        ["job_info", [0, "fail", ["fail.log"], False]],
        ["job_error", [0, "fail", ["fail.log"], False]],
    ]
