"""The `maxent-robustness` command. Each subcommand is one function, imported when it is called."""

import argparse
import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from maxent_robustness.plugins import load_reference
from maxent_robustness.study import job_logs
from maxent_robustness.version import __version__
lazy from maxent_robustness.study.jobs.specifications import JOB_TYPES


class Command(NamedTuple):
    function: str
    """`module:function`, which takes the values of `arguments` in that order."""

    summary: str
    arguments: Sequence[str]
    """Keys of `_ARGUMENTS`."""


def _parse_cores(text: str) -> int | None:
    if text == "all":
        return None
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer or all (got {text})")
    return int(text)


_ARGUMENTS: dict[str, dict[str, Any]] = {
    "directory": {
        "type": Path,
        "nargs": "?",
        "default": Path(),
        "help": "default: the working directory",
    },
    "config": {
        "type": Path,
        "nargs": "?",
        "default": Path("config.yaml"),
        "help": "a YAML file, as for Snakemake's --configfile; default: config.yaml",
    },
    "--output-directory -o": {
        "type": Path,
        "default": Path("results"),
        "metavar": "DIRECTORY",
        "help": "default: results",
    },
    "--cores -c": {"type": _parse_cores, "metavar": "COUNT", "help": "for jobs; default: all"},
    "--archive": {"action": "store_true", "help": "also write the study's .tar.gz"},
    "file": {"type": Path, "help": "a study's .tar.gz"},
    "source": {"type": Path, "help": "a study's directory or .tar.gz"},
    "--into": {"type": Path, "help": "default: the study's directory, or <name>-redrawn"},
    "--delete": {"action": "store_true", "help": "also delete them"},
    "output": {"type": Path, "help": "the job's first output, as Snakemake names it"},
    "policy": {"type": Path, "help": "a policy.nc, a zip or an RL Zoo directory"},
    "target": {"type": Path, "help": "a name that ends in .c or .onnx"},
    "request": {"type": Path},
    "--threads": {"type": int, "default": 1, "help": "processes for a user's environment"},
    "controllers": {
        "nargs": "+",
        "metavar": "FILE_OR_DIRECTORY",
        "help": "a zip, a policy.nc, an RL Zoo directory, or file.py:Name",
    },
    "--env": {"required": True, "metavar": "ID", "help": "as `env` in a config"},
    "--option": {
        "action": "append",
        "default": [],
        "metavar": "NAME=VALUE",
        "help": "of the environment",
    },
    "--noise": {
        "nargs": "+",
        "metavar": "LEVEL",
        "help": "in the observation's units; default: fractions of each sensor's spread",
    },
    "--disturbance": {
        "nargs": "+",
        "default": [],
        "metavar": "KIND",
        "help": "also find the tolerance of these, as in: delay bias=0.1,0.2 parameter=g",
    },
    "--termination": {
        "choices": ["auto", "failure", "success"],
        "default": "auto",
        "help": "what an early termination means; default: a failure, unless the costs show a goal",
    },
    "--max-failure-rate": {
        "metavar": "RATE",
        "help": "limit for the 95%% upper bound of a controller's failure rate; default: 0.1",
    },
    "--set-points": {
        "nargs": "+",
        "default": [],
        "metavar": "NAME_OR_INDEX",
        "help": "inputs that are not sensors, and get no noise",
    },
    "--nominal-action": {
        "nargs": "+",
        "default": "auto",
        "metavar": "VALUE",
        "help": "of the baseline; default: 0, or the bounds' midpoint if they exclude 0",
    },
    "--episodes": {"default": "100", "help": "per noise level; default: 100"},
    "--normalisation": {"metavar": "FILE", "help": "VecNormalize's file for a lone zip, or none"},
    "--out --output-directory -o": {
        "type": Path,
        "metavar": "DIRECTORY",
        "help": "default: audit-<env>",
    },
    "study": {"nargs": "?", "help": "its name; default: all"},
}
_COMMANDS = {
    "init": Command(
        "maxent_robustness.study.project:init_project",
        "write the Snakefile, config and profiles",
        ["directory"],
    ),
    "run": Command(
        "maxent_robustness.study.commands:run_config",
        "run a study on this machine, without Snakemake",
        ["config", "--output-directory -o", "--cores -c", "--archive"],
    ),
    "audit": Command(
        "maxent_robustness.study.audit:audit_controllers",
        "evaluate given controllers under noise, with no config",
        [
            "controllers",
            "--env",
            "--option",
            "--noise",
            "--disturbance",
            "--termination",
            "--max-failure-rate",
            "--set-points",
            "--nominal-action",
            "--episodes",
            "--normalisation",
            "--out --output-directory -o",
            "--cores -c",
        ],
    ),
    "export": Command(
        "maxent_robustness.study.export:export_policy",
        "write a policy as C or ONNX",
        ["policy", "target", "--normalisation"],
    ),
    "status": Command(
        "maxent_robustness.study.status:print_status",
        "show which jobs are done, running, failed and missing",
        ["study", "--output-directory -o"],
    ),
    "clean": Command(
        "maxent_robustness.study.commands:clean_output_directory",
        "list the runs that no study uses",
        ["--output-directory -o", "--delete"],
    ),
    "verify": Command(
        "maxent_robustness.study.archive.verify:verify_archive",
        "check an archive's members",
        ["file"],
    ),
    "restore": Command(
        "maxent_robustness.study.archive.restore:restore_archive",
        "unpack an archive to extend it",
        ["file", "directory"],
    ),
    "redraw": Command(
        "maxent_robustness.study.archive.redraw:redraw_study",
        "recompute the verdicts, figures and report from the cubes",
        ["source", "--into"],
    ),
}
# This package runs these in its own subprocesses. Each job type is a hidden command too.
_HIDDEN_COMMANDS = {
    "probe": Command(
        "maxent_robustness.study.planning.probe:handle_request",
        "check a user's code, and list what it loads",
        ["request"],
    ),
    "serve": Command(
        "maxent_robustness.study.runner:serve_request", "run the jobs of run_study", ["request"]
    ),
}
_JOB_FUNCTION = "maxent_robustness.study.jobs.execute:run_job"


def _find_hidden_command(name: str) -> Command | None:
    if name in _COMMANDS or name.startswith("-"):
        return None
    if name in _HIDDEN_COMMANDS:
        return _HIDDEN_COMMANDS[name]
    if name in JOB_TYPES:
        return Command(_JOB_FUNCTION, JOB_TYPES[name].get_description(), ["output", "--threads"])
    return None


def _create_parser(commands: dict[str, Command]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="maxent-robustness",
        description="Train controllers, and evaluate their robustness. Run a study with `run`, or "
        "with Snakemake, which also runs it on a cluster.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for name, command in commands.items():
        subparser = subparsers.add_parser(name, help=command.summary, description=command.summary)
        for argument in command.arguments:
            subparser.add_argument(*argument.split(), **_ARGUMENTS[argument])
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or in the process's arguments, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    hidden_command = _find_hidden_command(argv[0]) if argv else None
    commands = {argv[0]: hidden_command} if hidden_command else _COMMANDS
    options = vars(_create_parser(commands).parse_args(argv))
    command = commands[name := options.pop("command")]
    values = [options[key.split()[0].lstrip("-").replace("-", "_")] for key in command.arguments]
    if is_job := command.function == _JOB_FUNCTION:
        values.insert(0, name)
    return job_logs.run_with_logging(
        lambda: load_reference(command.function)(*values), is_job=is_job
    )


def run() -> None:
    """Run the command line as a process, and exit."""
    # Garbage collection during imports and at exit would take a fifth of a short job.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)
