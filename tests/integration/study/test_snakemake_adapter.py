"""The contract with Snakemake's private interfaces, and with the Snakefiles of earlier releases."""

import re

import yaml

from support.helpers import BIN, ROOT, TINY, parse_job_counts, run_process

ADAPTER_SNAKEFILE = """
from pathlib import Path
from maxent_robustness.study.snakemake_adapter import SnakemakeAdapter

adapter = SnakemakeAdapter(workflow)
assert not (adapter.is_cluster_job or adapter.is_dry_run or adapter.uses_conda)
assert not adapter.replaces_base_config
assert adapter.snakefile.name == "Snakefile"
assert [path.name for path in adapter.config_paths] == ["mine.yaml"]
assert adapter.config_assignments == ["seeds=1.10"]

def get_inputs(wildcards):
    assert adapter.targets == {"both"} and adapter.forced_rules == {"both"}
    assert adapter.get_default_resource("slurm_partition") == "short"
    assert adapter.get_default_resource("clusters") == "" and adapter.max_job_minutes is None
    adapter.set_group_size("small", 2)
    assert (adapter.get_group_size("assess"), adapter.get_group_size("small")) == (28, 2)
    adapter.force_outputs(["kept.txt"])
    assert adapter.is_any_forced(["kept.txt"]) and not adapter.is_any_forced(["other.txt"])
    adapter.disable_backups(["kept.txt"])
    return []

onstart:
    assert workflow.scheduler.job_rate_limiter
    adapter.remove_default_rate_limit()
    assert workflow.scheduler.job_rate_limiter is None

rule both:
    input: "kept.txt"

rule overwrite:
    input: get_inputs
    output: update("kept.txt")
    shell: "echo new > {output}; false"
"""

RELEASED_SNAKEFILE = """
from maxent_robustness.study.project import RULES

include: RULES / "plan.smk"
include: RULES / "targets.smk"
include: RULES / "training.smk"
include: RULES / "evaluation.smk"
include: RULES / "analysis.smk"

rule all:
    default_target: True
    input:
        EVERYTHING,
"""
RULE_NAMES = """
    all archive baselines disturb disturb_baselines draw evaluate evaluate_scenario find_tolerance
    gather gather_disturbance gather_scenario import_policy judge measure pack partial publish
    recommend report scenario_baselines train
""".split()  # noqa: SIM905


def test_adapter_works_with_the_installed_snakemake(tmp_path):
    (tmp_path / "Snakefile").write_text(ADAPTER_SNAKEFILE)
    (tmp_path / "mine.yaml").write_text("name: mine")
    (tmp_path / "kept.txt").write_text("old\n")
    arguments = "both -c1 --forcerun both --configfile mine.yaml --config seeds=1.10"
    arguments += " --default-resources slurm_partition=short --group-components assess=28"
    output = run_process(tmp_path, BIN / "snakemake", *arguments.split(), check=False)
    assert "Error in rule overwrite" in output and "AssertionError" not in output, output
    assert (tmp_path / "kept.txt").read_text() == "new\n"


def test_rule_files_use_the_workflow_object_only_to_create_the_adapter():
    for path in (ROOT / "workflow/rules").glob("*.smk"):
        assert not re.search(r"\bworkflow\.\w", path.read_text()), path


def test_released_snakefile_has_the_same_rules(tmp_path):
    (tmp_path / "Snakefile").write_text(RELEASED_SNAKEFILE)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(TINY))
    listing = run_process(tmp_path, BIN / "snakemake", "--list-rules")
    assert sorted(re.findall(r"^(\w+)(?: \(|$)", listing, re.M)) == RULE_NAMES
    assert "train (Train one policy.)" in listing
    assert parse_job_counts(run_process(tmp_path, BIN / "snakemake", "-n"))["train"] == 2
