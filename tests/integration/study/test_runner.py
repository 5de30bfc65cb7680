"""`mr.run_study` and `maxent-robustness run`: the jobs and files of Snakemake, without it."""

import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import matplotlib
import maxent_robustness as mr
import numpy as np
import pandas as pd
import pytest
import yaml
from maxent_robustness.cli import main
from maxent_robustness.errors import DivergenceError
from maxent_robustness.study.output_directory import lock_exclusively

from support.errors import assert_error
from support.helpers import BIN, TINY, merge_config, parse_job_counts, run_snakemake
from support.private_slurm import wait_until

SUMMARY_JOBS = dict.fromkeys(["gather", "recommend", "judge", "draw", "report", "publish"], 1)
CONTROLLER_CODE = "from gains import GAIN\n\ndef control(y):\n    return -GAIN * y\n"


@pytest.fixture(autouse=True)
def enter_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_published_files(directory):
    """Return the study's files and results, without logs."""
    paths = [*directory.glob("runs/**/*.nc"), *directory.glob("systems/**/*.nc")]
    paths += [p for p in directory.glob("tiny/**/*.*") if "logs" not in p.parts]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def get_process_state():
    return (
        Path.cwd(),
        dict(os.environ),
        list(sys.path),
        list(sys.meta_path),
        sys.dont_write_bytecode,
        list(logging.getLogger("maxent_robustness").handlers),
        logging.getLogger("maxent_robustness").level,
        matplotlib.get_backend(auto_select=False),
        random.getstate(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        signal.getsignal(signal.SIGINT),
        sys.monitoring.get_tool(4),
    )


def test_any_directory_gets_the_bytes_that_snakemake_writes(finished_study, tmp_path, capsys):
    directory = tmp_path / "deep" / "my [output]"
    result = mr.run_study(TINY, "deep/my [output]", archive=True)
    policy_jobs = {"train": 2, "evaluate": 4, "measure": 2, "baselines": 1}
    assert result.job_counts == policy_jobs | SUMMARY_JOBS | {"archive": 1}
    assert "16 of 16" in capsys.readouterr().err
    assert os.listdir() == ["deep"]  # noqa: PTH208
    assert read_published_files(directory) == read_published_files(finished_study / "results")
    assert result.report_path == directory / "tiny/report.html"
    expected_ranking = pd.read_csv(directory / "tiny/ranking.csv")
    assert result.ranking["treatment"].tolist() == expected_ranking["treatment"].tolist()
    assert list(result.datasets["lorenz"]) == ["robustness", "measures", "training"]
    assert result.datasets["lorenz"]["robustness"]["alpha"].values.tolist() == [0, 0.01]

    state = get_process_state()
    assert mr.run_study(TINY, directory).job_counts == {}
    assert get_process_state() == state

    assert main(["verify", str(directory / "tiny.tar.gz")]) == 0
    with (
        tarfile.open(directory / "tiny.tar.gz") as actual,
        tarfile.open(finished_study / "results/tiny.tar.gz") as expected,
    ):
        assert actual.getnames() == expected.getnames()
    assert main(["status", "-o", str(directory)]) == 0
    assert f"Report: {result.report_path}" in capsys.readouterr().out

    shutil.move(directory, "results")
    assert "Nothing to be done" in run_snakemake(tmp_path, TINY, "-n")


def test_runner_continues_the_results_of_snakemake(study, capsys):
    shutil.rmtree("results/.summaries")
    assert mr.run_study(TINY).job_counts == {}

    shutil.move("results", "other")
    Path("mine.yaml").write_text(yaml.safe_dump(merge_config(TINY, alphas=[0])))
    assert main(["run", "mine.yaml", "-o", "other", "-c", "1"]) == 0
    output = capsys.readouterr()
    assert "6 of 6" in output.err and "Report: other/tiny/report.html" in output.out
    assert main(["clean", "-o", "other", "--delete"]) == 0
    remaining = [path.parent.parent.name for path in study.glob("other/runs/*/*/*/policy.nc")]
    assert remaining == ["alpha=0"]


def test_project_config_is_the_base_as_for_snakemake(study):
    assert main(["init"]) == 0
    Path("config.yaml").write_text(yaml.safe_dump(TINY))
    Path("mine.yaml").write_text("seeds: [0]")
    assert mr.run_study("mine.yaml").job_counts == mr.run_study({"seeds": [0]}).job_counts == {}


def test_edit_of_an_imported_file_between_calls_gives_new_results():
    Path("mine.py").write_text(CONTROLLER_CODE)
    config = merge_config(TINY, treatments=[{"name": "p", "controller": "mine.py:control"}])
    costs = []
    for gain in (1, 2):
        Path("gains.py").write_text(f"GAIN = {gain}")
        result = mr.run_study(config, ".")
        costs.append(result.datasets["lorenz"]["robustness"]["cost"].values.squeeze())
        expected = mr.evaluate(lambda y, gain=gain: -gain * y, "lorenz", **TINY["evaluation"])
        np.testing.assert_array_equal(costs[-1], expected["cost"].values.squeeze())
    assert not np.array_equal(*costs) and "baselines" not in result.job_counts
    assert "gains" not in sys.modules


def test_failed_job_raises_one_error_and_keeps_other_results(study):
    config = merge_config(TINY, alphas=[0, 0.01, 0.1, 1e300])
    with assert_error("training-diverged", "1e+300", "train.log", error_type=DivergenceError):
        mr.run_study(config)
    assert len(list(study.glob("results/runs/*/alpha=0.1/seed=0/**/*.nc"))) == 5
    assert (
        parse_job_counts(run_snakemake(study, merge_config(TINY, alphas=[0, 0.1]), "-n"))
        == SUMMARY_JOBS
    )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_signal_stops_all_jobs_and_keeps_the_checkpoint(tmp_path, signal_number):
    config = merge_config(TINY, alphas=[0], training={"steps": 10**9})
    Path("mine.yaml").write_text(yaml.safe_dump(config))
    command = [BIN / "maxent-robustness", "run", "mine.yaml"]

    def read_log():
        return "".join(path.read_text() for path in tmp_path.rglob("train.log"))

    for is_resumed in (False, True) if signal_number == signal.SIGINT else (False,):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                wait_until(lambda: list(tmp_path.rglob("checkpoint.npz")), "a checkpoint")
                if is_resumed:
                    wait_until(lambda: "Resuming" in read_log(), "the second run")
            finally:
                process.send_signal(signal_number)
            assert "Traceback" not in process.stderr.read()
        assert process.returncode in (130, -signal.SIGKILL)
        wait_until(lambda: read_log().endswith("interrupted\n"), "the job's end")


def test_locked_directory_delays_a_run_and_stops_snakemake(study):
    Path("mine.yaml").write_text(yaml.safe_dump(TINY))
    command = [BIN / "maxent-robustness", "run", "mine.yaml"]
    with lock_exclusively(Path("results")):
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert "Waiting" in process.stderr.readline()
        output = run_snakemake(study, merge_config(TINY, seeds=2), check=False)
        assert "[output-directory-locked]" in output
        assert process.poll() is None
    assert "nothing to do" in process.communicate()[1] and process.returncode == 0


@pytest.mark.parametrize(
    ("config", "options", "code", "value"),
    [
        ("missing.yaml", {}, "file-not-found", "missing.yaml"),
        (3, {}, "invalid-value", "config"),
        (TINY, {"cores": 0}, "invalid-value", "cores"),
        (TINY, {"output_directory": __file__}, "invalid-value", "output_directory"),
        ({"training": {"learner": object()}}, {}, "invalid-value", "training.learner"),
    ],
)
def test_invalid_argument_writes_nothing(config, options, code, value):
    with assert_error(code, value):
        mr.run_study(config, **options)
    assert not os.listdir()  # noqa: PTH208


def test_error_code_survives_the_probe_and_the_runner(capsys):
    Path("mine.py").write_text(
        "import maxent_robustness as mr\nraise mr.UserError('error: [a]\\nb', code='my-cause')"
    )
    Path("mine.yaml").write_text("systems: [mine.py:Plant]")
    with assert_error("my-cause", "systems[0].env: error: [a]\nb"):
        mr.run_study("mine.yaml")
    assert main(["run", "mine.yaml"]) == 1
    assert capsys.readouterr().err.endswith("b [my-cause]\n")
