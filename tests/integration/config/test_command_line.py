"""Configs as Snakemake and `maxent-robustness audit` receive them."""

import pytest
import yaml
from maxent_robustness.cli import main

from support.configs import create_nested_aliases
from support.helpers import (
    BIN,
    ROOT,
    TINY,
    merge_config,
    parse_job_counts,
    run_process,
    run_snakemake,
)


def test_snakemake_reads_windows_files_and_config_arguments(study):
    text = yaml.safe_dump(merge_config(TINY, systems="LORENZ", seeds=5)).replace("\n", "\r\n")
    (study / "windows.yaml").write_bytes(text.encode("utf-8-sig"))
    arguments = "seeds=1", "alphas=[1e-2,0]", "training={steps: 4.096e3, normalise_rewards: false}"
    output = run_snakemake(study, {}, "-n", "--config", *arguments, overlays=["windows.yaml"])
    assert not parse_job_counts(output).keys() & {"train", "evaluate", "measure", "gather"}


def test_snakemake_reports_an_unknown_key_and_starts_no_job(tmp_path):
    output = run_snakemake(tmp_path, {"training": {"step": 1}}, check=False)
    assert "training.step:" in output and "steps?" in output
    assert "Traceback" not in output and not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("seeds: 1\nalphas: [0, 1\ntraining: {}", ["YAML", "line 2"]),
        ("training: &t {hidden: *t}", ["line 1", "*t", "&t"]),
        (create_nested_aliases("{x: *, y: *}"), ["100,000"]),
    ],
    ids=["syntax error", "recursive alias", "nested aliases"],
)
def test_overlay_is_checked_before_snakemake_merges_it(text, values, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    arguments = "-n", "-s", ROOT / "Snakefile", "--configfile", "mine.yaml"
    output = run_process(tmp_path, BIN / "snakemake", *arguments, check=False)
    assert all(value in output for value in ("mine.yaml", *values)), output
    assert "Traceback" not in output


def test_snakemake_shows_the_nested_form_of_a_dotted_key(tmp_path):
    output = run_snakemake(tmp_path, {}, "-n", "--config", "training.steps=1", check=False)
    assert "--config 'training={steps: 1}'" in output and "Traceback" not in output


def test_directory_option_reads_the_config_in_that_directory(tmp_path):
    (tmp_path / "config.yaml").write_text("systems: [lorenz]\nalphas: [0]\nseeds: 3")
    output = run_process(ROOT, BIN / "snakemake", "-n", "--directory", tmp_path)
    assert parse_job_counts(output)["train"] == 3


@pytest.mark.parametrize(
    "arguments",
    [
        ["--noise", "0,05"],
        ["--option", "g=9,81"],
        ["--disturbance", "bias=0,05"],
        ["--disturbance", "bias=0,1"],
        ["--episodes", "1.000"],
    ],
    ids=" ".join,
)
def test_audit_rejects_ambiguous_numbers(arguments, tmp_path, capsys):
    command = ["audit", "pid.py:Pid", "--env", "Pendulum-v1", "--out", str(tmp_path)]
    assert main([*command, *arguments]) == 1
    assert "separator" in capsys.readouterr().err
