"""What a run prints, and what `status` reads from its files."""

import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from maxent_robustness.study.status import print_status

from support.helpers import BIN, ROOT, TINY, merge_config, run_command, run_snakemake
from support.private_slurm import wait_until

UNSTABLE_SYSTEM = {
    "name": "hot",
    "env": "lorenz",
    "alphas": 0,
    "options": {"time_step": 1, "substeps": 1},
}


def test_redirected_output_is_short_and_ends_with_the_findings(finished_study, study):
    lines = (finished_study / "printed.txt").read_text().splitlines()
    assert len(lines) < 45 and max(map(len, lines)) < 300
    last_lines = "\n".join(lines[-14:])
    assert "A reduced study: 1 seed instead of 10" in last_lines
    assert (
        "Lorenz: No policy controls" in last_lines
        and "Report: results/tiny/report.html" in last_lines
    )
    again = run_snakemake(study, TINY)
    assert "Nothing to be done" in again and "Report: results/tiny/report.html" in again
    full = next(finished_study.glob(".snakemake/log/*.log")).read_text()
    assert full.count("rule evaluate:") == 4


def test_terminal_and_status_show_progress_failure_and_interrupt(study, monkeypatch, capsys):
    monkeypatch.chdir(study)
    endless = {"name": "long", "env": "lorenz", "alphas": 0, "training": {"steps": 1e9}}
    Path("study.yaml").write_text(
        yaml.safe_dump(merge_config(TINY, systems=[UNSTABLE_SYSTEM, endless, "lorenz"]))
    )
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    os.set_blocking(screen, False)
    arguments = BIN / "snakemake", "-c2", "-s", ROOT / "Snakefile", "--configfile", "study.yaml"
    output = bytearray()

    def read_terminal():
        with suppress(OSError):
            output.extend(os.read(screen, 1 << 16))
        return output.decode(errors="replace")

    def read_status():
        print_status(None)
        return capsys.readouterr().out

    with subprocess.Popen(
        arguments, stdout=terminal, stderr=terminal, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: "train.log" in read_terminal(), "the failure")
            wait_until(
                lambda: read_terminal() and re.search(r"train +2 +1 +1 +0", read_status()),
                "the other run",
            )
            wait_until(
                lambda: read_terminal() and list(study.rglob("checkpoint.npz")), "a checkpoint"
            )
        finally:
            os.killpg(process.pid, signal.SIGINT)
            wait_until(lambda: read_terminal() and process.poll() is not None, "the end")
    assert (
        re.search(r"train [^\r\n]*\d/2 +\S+ left", read_terminal())
        and "Traceback" not in read_terminal()
    )
    assert "Error in rule train: Training diverged for system hot" in read_terminal()
    assert not [
        log
        for log in study.rglob("*.log")
        if "Traceback" in log.read_text()
        and "results" in log.parts
        and "cli import run" not in log.read_text()  # Ctrl-C came before the job could handle it
    ]
    assert re.search(r"(?s)train +2 +0 +[12] +[01].*train failed", read_status())


def test_status_of_a_finished_study_and_of_a_killed_job(study, monkeypatch, capsys):
    monkeypatch.chdir(study)
    print_status("tiny")
    assert re.search(
        r"(?s)evaluate +4 +0 +0 +0.*Report: results/tiny/report.html", capsys.readouterr().out
    )
    killed, never_run = Path().glob("results/runs/*/*/*/measures-*.nc")
    for path in (killed, never_run, never_run.with_suffix(".log")):
        path.unlink()
    killed.with_suffix(".log").write_text("process 1 on another node\n")
    print_status("tiny")
    assert re.search(r"measure +0 +1 +0 +1", capsys.readouterr().out)
    os.utime(killed.with_suffix(".log"), (1e9, 1e9))
    print_status("tiny")
    assert re.search(r"(?s)measure +0 +0 +1 +1.*It was killed", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["redraw", "."], "archive"),
        (["train", "config.yaml"], "[unknown-job]"),
        (["gather", "/"], "[unknown-job]"),
        (["status"], "[study-not-found]"),
    ],
)
def test_invalid_path_prints_an_error_without_traceback(arguments, message, tmp_path):
    (tmp_path / "config.yaml").write_text("seeds: 1")
    output = run_command(tmp_path, *arguments, check=False)
    assert message in output and "Traceback" not in output
