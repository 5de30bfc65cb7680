"""Aggregate the results of a system's jobs into its cubes."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from maxent_robustness.analysis import datasets as cubes
from maxent_robustness.analysis.disturbance_datasets import (
    DisturbanceTables,
    create_disturbance_cube,
)
from maxent_robustness.analysis.scenario_dataset import create_scenario_cube
from maxent_robustness.analysis.table_stack import merge_measure_tables
from maxent_robustness.config.writer import to_config_entry
from maxent_robustness.controllers.policy_reader import read_policy
from maxent_robustness.progress import track_progress
from maxent_robustness.storage import netcdf
from maxent_robustness.storage.table import Table
from maxent_robustness.study import layout
from maxent_robustness.study.cache.values import to_json
from maxent_robustness.study.jobs.execute import JobContext
from maxent_robustness.study.jobs.specifications import Gather, GatherDisturbance, GatherScenario
from maxent_robustness.study.migrations.datasets import upgrade_baselines, upgrade_evaluation
from maxent_robustness.version import FORMAT_VERSION, TREATMENTS_FORMAT_VERSION

_ORIGINS = {"cpu": "CPUs", "simulator_version": "versions of the simulator"}
_UNKNOWN = "not recorded"


def write_cubes(job: Gather, context: JobContext) -> None:
    for path, cube in zip(job.outputs, build_cubes(job), strict=True):
        context.write(path, cube)


def build_cubes(
    job: Gather, is_available: Callable[[str], bool] = lambda path: True
) -> list[Table]:
    """Return the robustness, measures and training cubes.

    Files that are not available leave missing values. The list is empty if there is no evaluation
    or there are no baselines.
    """
    system, evaluations, measures, histories = job.system, {}, {}, {}
    origins: list[dict[str, Any]] = []
    run_records: list[dict[str, Any]] = []

    trained_labels = system.trainings.keys()

    def read_table(path: str, is_selected: Callable[[str], bool] = lambda name: True) -> Table:
        table = netcdf.read_table(layout.resolve_path(path), is_selected)
        origins.append({key: table.attrs.get(key, _UNKNOWN) for key in _ORIGINS})
        return table

    for cell in track_progress(
        [cell for cell in job.cells if is_available(cell.run.get_policy_path())], "policies"
    ):
        key = cell.label, cell.seed
        header = read_table(cell.run.get_policy_path(), lambda name: name == "bias_0")
        if cell.label in trained_labels and (record := _read_run_record(header)):
            treatment_index = list(system.overrides_by_label).index(cell.label)
            run_records.append({"treatment_index": treatment_index, "seed": cell.seed, **record})
        if header.variables and (
            history := read_policy(layout.resolve_path(cell.run.get_policy_path())).history
        ):
            curves = history.variables.items()
            histories[key] = Table({name: row for name, row in curves if row.dims == ("step",)})
        for level, path in zip(system.evaluation.levels, cell.evaluations, strict=True):
            if is_available(path):
                evaluations[*key, level] = upgrade_evaluation(read_table(path))
        measures[key] = merge_measure_tables(
            [read_table(path) for path in cell.measures if is_available(path)]
        )
    if not evaluations or not is_available(job.baselines):
        return []

    planned = [(cell.label, cell.seed) for cell in job.cells]
    baselines = upgrade_baselines(read_table(job.baselines))
    datasets = (
        cubes.create_robustness_cube(system, planned, evaluations, baselines),
        cubes.create_measures_cube(system, planned, measures),
        cubes.create_training_cube(system, planned, histories),
    )
    if run_records:
        datasets[-1].attrs["runs"] = to_json(run_records)
    settings = {key: value for key, value in to_config_entry(system).items() if key != "resources"}
    attrs: dict[str, Any] = {"settings": to_json(settings), **_summarize_origins(origins)}
    if system.axis != "alpha":
        attrs["format_version"] = TREATMENTS_FORMAT_VERSION
    return [Table.from_xarray(dataset.assign_attrs(attrs)) for dataset in datasets]


def _read_run_record(policy: Table) -> dict[str, Any]:
    """Return the settings that a policy's training measured, and its diagnosis if it failed."""
    record = json.loads(policy.attrs.get("settings", "{}"))
    return {key: record[key] for key in ("measured", "diagnosis") if key in record}


def write_disturbance_cube(job: GatherDisturbance, context: JobContext) -> None:
    context.write(
        job.outputs[0],
        build_disturbance_cube(job, netcdf.read_table(layout.resolve_path(job.robustness))),
    )


def build_disturbance_cube(
    job: GatherDisturbance,
    robustness: Table,
    is_available: Callable[[str], bool] = lambda path: True,
) -> Table:
    def read_table(paths: dict[Any, str]) -> dict[Any, Table]:
        return {
            key: netcdf.read_table(layout.resolve_path(path))
            for key, path in paths.items()
            if is_available(path)
        }

    levels, cells = job.disturbance.levels, {(cell.label, cell.seed): cell for cell in job.cells}
    findings = DisturbanceTables(
        read_table(
            {
                (*key, level): path
                for key in cells
                for level, path in zip(levels, cells[key].evaluations, strict=True)
            }
        ),
        read_table({key: path for key in cells for path in cells[key].measures}),
        read_table(dict(zip(levels, job.baselines, strict=True))),
    )
    cube = create_disturbance_cube(robustness.to_xarray(), job.disturbance, list(cells), findings)
    attrs = {"settings": robustness.attrs["settings"], "format_version": TREATMENTS_FORMAT_VERSION}
    return Table.from_xarray(cube.assign_attrs(attrs))


def write_scenario_cube(job: GatherScenario, context: JobContext) -> None:
    robustness = netcdf.read_table(layout.resolve_path(job.robustness))
    context.write(job.outputs[0], build_scenario_cube(job, robustness))


def build_scenario_cube(
    job: GatherScenario, robustness: Table, is_available: Callable[[str], bool] = lambda path: True
) -> Table:
    policies = {
        (cell.label, cell.seed): netcdf.read_table(layout.resolve_path(path))
        for cell in job.cells
        for path in filter(is_available, cell.evaluations)
    }
    baselines = netcdf.read_table(layout.resolve_path(job.baselines))
    cube = create_scenario_cube(robustness.to_xarray(), policies, baselines)
    attrs = {"settings": robustness.attrs["settings"], "format_version": FORMAT_VERSION}
    return Table.from_xarray(cube.assign_attrs(attrs))


def _summarize_origins(files: Iterable[dict[str, Any]]) -> dict[str, str]:
    """Return the attributes that list the CPUs and simulator versions behind the results."""
    attrs, notes = {}, []
    for key, plural in _ORIGINS.items():
        values = sorted({file[key] for file in files})
        attrs[key] = "; ".join(values)
        if len(values) > 1:
            verb = "came" if len(set(values) - {_UNKNOWN}) > 1 else "may have come"
            notes.append(f"Its runs {verb} from different {plural}: {attrs[key]}.")
    return {**attrs, "mixed_origins": " ".join(notes)}
