"""The commands that `--help` lists, the hidden ones, and the lines of a job's log."""

import re

import pytest
from maxent_robustness import cli
from maxent_robustness.errors import DivergenceError
from maxent_robustness.plugins import load_reference
from maxent_robustness.study import job_logs
from maxent_robustness.study.jobs.specifications import JOB_TYPES


def read_help(capsys, *arguments):
    with pytest.raises(SystemExit):
        cli.main([*arguments, "--help"])
    return capsys.readouterr().out


def test_help_lists_only_the_commands_that_users_run(capsys):
    assert re.findall(r"^    (\w+) ", read_help(capsys), re.M) == [
        "init",
        "run",
        "audit",
        "export",
        "status",
        "clean",
        "verify",
        "restore",
        "redraw",
    ]


@pytest.mark.parametrize("rule", JOB_TYPES)
def test_job_type_has_a_hidden_command_and_an_implementation(rule, capsys):
    job_type = JOB_TYPES[rule]
    assert job_type.get_description()[:20] in read_help(capsys, rule)
    assert callable(load_reference(job_type.implementation))


def test_every_command_names_a_function():
    for command in (cli._COMMANDS | cli._HIDDEN_COMMANDS).values():
        assert callable(load_reference(command.function))


@pytest.mark.parametrize("later_output", ["", "the simulator has closed\n"])
def test_error_is_read_back_from_the_log_with_its_code(tmp_path, later_output):
    line = job_logs.format_error(DivergenceError("weights [0]\nare not finite"))
    (path := tmp_path / "job.log").write_text(f"step 1\n{job_logs.ERROR}{line}\n{later_output}")
    error = job_logs.read_error(path)
    assert type(error) is DivergenceError and str(error) == "weights [0]\nare not finite"
    assert job_logs.read_error_line(path) == "weights [0] are not finite [training-diverged]"
    assert job_logs.read_job_state(path) == "failed"
