"""`mr.run_study`: a whole study from Python, with the same jobs and files as Snakemake."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

lazy import pandas as pd
lazy import xarray as xr

from maxent_robustness.config.loader import (
    CONFIG_FILE_NAME,
    apply_overlay,
    read_config,
)
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.config.schema import StudyConfig
from maxent_robustness.errors import UserError
from maxent_robustness.study import layout
from maxent_robustness.study.config_objects import ObjectReplacer
from maxent_robustness.study.launcher import launch_runner
from maxent_robustness.study.output_directory import lock_exclusively
from maxent_robustness.study.runner import RunRequest
lazy from maxent_robustness.storage import netcdf
lazy from maxent_robustness.study.jobs.report import parse_table

_SNAKEFILES = ("Snakefile", "workflow/Snakefile")


@dataclass(frozen=True, eq=False)
class StudyResult:
    """The results of `run_study`. They are in memory, so a later run does not change them.

    Parameters
    ----------
    ranking : pandas.DataFrame
        The contents of ranking.csv: a row for each treatment and baseline of each system.
    datasets : dict of dict of xarray.Dataset
        The cubes by system name, then by "robustness", "measures", "training" or the name of a
        disturbance.
    report_path : pathlib.Path
        The absolute path of report.html. The study's other files are in the same directory.
    findings : str
        The summary that ends a run on the command line.
    job_counts : dict of int
        The number of jobs of each rule that this call ran. It is empty if all were current.

    Examples
    --------
    >>> result = mr.run_study("mine.yaml")
    >>> result.datasets["lorenz"]["robustness"]["excess_risk"].mean("seed")
    """

    ranking: pd.DataFrame = field(repr=False)
    datasets: dict[str, dict[str, xr.Dataset]] = field(repr=False)
    report_path: Path
    findings: str = field(repr=False)
    job_counts: dict[str, int]


def run_study(
    config: Mapping[str, Any] | str | os.PathLike[str],
    output_directory: str | os.PathLike[str] = layout.RESULTS,
    *,
    cores: int | None = None,
    archive: bool = False,
    progress: bool = True,
) -> StudyResult:
    """Run the jobs of a study whose results are missing or stale, and return its results.

    Snakemake runs the same jobs into the same files, so either can continue the other's results.
    The jobs run in separate processes. After Ctrl-C or a failure, the next call resumes.

    Parameters
    ----------
    config : mapping or path
        The keys of config.yaml, or a YAML file with them. Relative paths start at the working
        directory. If that has a Snakefile and a config.yaml, `config` is merged over the latter,
        as `--configfile` is. In a mapping, a system or its `env` may be an `mr.ode`, a Gymnasium
        environment, its class or a factory. A treatment's `controller` may be any controller, and a
        disturbance's `kind` a subclass of `mr.Disturbance`.
    output_directory : path, default "results"
        The directory that Snakemake calls `results`. A call waits while another run uses it.
    cores : int, optional
        The number of cores for jobs. The default is all that this process may use.
    archive : bool, default False
        Whether to also write `<output_directory>/<name>.tar.gz`.
    progress : bool, default True
        Whether to show the progress on standard error.

    Returns
    -------
    StudyResult
        The ranking, the datasets and the path of the report.

    Raises
    ------
    UserError
        If the config is invalid or a job fails. Jobs that do not depend on a failed one still run.

    Examples
    --------
    >>> config = {
    ...     "name": "damping",
    ...     "systems": ["Pendulum-v1"],
    ...     "treatments": [{"name": "damper", "controller": lambda y: -y[2]}],
    ... }
    >>> mr.run_study(config, "results").ranking
    """
    core_count, directory = get_core_count(cores), _resolve_output_directory(output_directory)
    with tempfile.TemporaryDirectory(prefix="maxent-robustness-") as scratch:
        study = resolve_study(_load_config(config, ObjectReplacer(directory, Path(scratch))))
        request = RunRequest(study, core_count, archive)
        with lock_exclusively(directory):
            job_counts = launch_runner(request, directory, Path(scratch), show_progress=progress)
            return _read_result(study, directory, job_counts)


def _resolve_output_directory(value: str | os.PathLike[str]) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UserError(
            f"output_directory: must be a path (got {value!r:.60}).", code="invalid-value"
        )
    directory = Path(value).expanduser().absolute()
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    if not existing.is_dir():
        raise UserError(f"output_directory: {existing} is not a directory.", code="invalid-value")
    return directory


def get_core_count(cores: int | None) -> int:
    """Return `cores` after checking it, or the number of available cores if it is None."""
    if cores is None:
        return os.process_cpu_count() or 1
    if isinstance(cores, bool) or not isinstance(cores, Integral) or cores < 1:
        raise UserError(f"cores: must be a positive integer (got {cores!r}).", code="invalid-value")
    return int(cores)


def _load_config(
    config: Mapping[str, Any] | str | os.PathLike[str], replacer: ObjectReplacer
) -> dict[str, Any]:
    # Without a Snakefile, a config.yaml may belong to any other program.
    is_project = Path(CONFIG_FILE_NAME).is_file() and any(map(Path.is_file, map(Path, _SNAKEFILES)))
    base_paths = [Path(CONFIG_FILE_NAME)] if is_project else []
    if isinstance(config, Mapping):
        values = replacer.replace_objects(config)
        return apply_overlay(read_config(base_paths), values)
    if not isinstance(config, str | os.PathLike):
        raise UserError(
            f"config: must be a mapping or the path of a YAML file (got {config!r:.60}).",
            code="invalid-value",
        )
    if not (path := Path(config).expanduser()).is_file():
        raise UserError(
            f"config: {config} is not a file (looked for {path.absolute()}).", code="file-not-found"
        )
    return read_config([*base_paths, path])


def _read_result(
    study: StudyConfig, output_directory: Path, job_counts: dict[str, int]
) -> StudyResult:
    directory = layout.resolve_path(layout.get_study_directory(study.name), output_directory)
    datasets = {}
    for system in study.systems:
        names = layout.get_cube_paths(system.name, system.evaluation.extra_cube_names)
        datasets[system.name] = {
            Path(name).stem: netcdf.read_table(directory / name).to_xarray() for name in names
        }
    return StudyResult(
        ranking=parse_table((directory / layout.RANKING).read_bytes()),
        datasets=datasets,
        report_path=directory / layout.REPORT,
        findings=(directory / layout.FINDINGS).read_text("utf-8"),
        job_counts=job_counts,
    )
