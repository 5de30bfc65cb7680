"""Compute the tables, the figures and the report from the cubes."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.storage import netcdf
from maxent_robustness.study import layout
from maxent_robustness.study.jobs.execute import JobContext, read_bundles
from maxent_robustness.study.jobs.specifications import Draw, Judge, Report
from maxent_robustness.study.migrations.datasets import upgrade_cube, upgrade_failures
lazy from maxent_robustness.analysis.effects import create_effects_table
lazy from maxent_robustness.analysis.ranking import create_ranking_table
lazy from maxent_robustness.reporting.figures.registry import render_figures
lazy from maxent_robustness.reporting.html.page import render_report
lazy from maxent_robustness.reporting.text.findings import render_findings
lazy from maxent_robustness.reporting.text.verdicts import create_verdicts_table

Files = dict[str, bytes]
"""Contents by path in the study's directory.

A figure with nothing to show is empty, so that publishing removes an earlier one of that name.
"""


def write_tables(job: Judge, context: JobContext) -> None:
    context.write_bundle(_create_tables(read_cubes(job.cubes)))


def write_figures(job: Draw, context: JobContext) -> None:
    results = _collect_results(job.study, read_cubes(job.cubes), read_bundles(job.bundles))
    context.write_bundle(_render_figures(results))


def write_report(job: Report, context: JobContext) -> None:
    files = read_bundles(job.bundles)
    context.write_bundle(
        _render_page(_collect_results(job.study, read_cubes(job.cubes), files), files, job.config)
    )


def render_summary_files(
    name: str,
    systems: list[Cubes],
    config: str,
    absent: Sequence[str] = (),
    choices: Files | None = None,
) -> Files:
    """Return the tables, the figures and the report in one call.

    `config` is the YAML text, `absent` names the systems that have no results yet, and `choices`
    holds the files of the `recommend` jobs.
    """
    files = _create_tables(systems)
    results = replace(
        _collect_results(name, systems, files | (choices or {})), missing_systems=tuple(absent)
    )
    files |= _render_figures(results)
    return files | _render_page(results, files, config)


def read_cubes(paths: Mapping[str, Iterable[str | Path]]) -> list[Cubes]:
    """Read each system's three main cubes, then its disturbances', and last its scenario's."""

    def read_system(name: str) -> Cubes:
        robustness, measures, training, *others = (
            netcdf.read_table(layout.resolve_path(str(path))).to_xarray() for path in paths[name]
        )
        scenario = others.pop() if others and "disturbance" not in others[-1].attrs else None
        disturbances = {cube.attrs["disturbance"]: upgrade_failures(cube) for cube in others}
        return Cubes(name, upgrade_cube(robustness), measures, training, disturbances, scenario)

    return list(map(read_system, paths))


def _create_tables(systems: list[Cubes]) -> Files:
    tables = {
        layout.EFFECTS: create_effects_table(systems),
        layout.VERDICTS: create_verdicts_table(systems),
        layout.RANKING: create_ranking_table(systems),
    }
    return {
        name: table.to_csv(index=False, lineterminator="\n").encode()
        for name, table in tables.items()
    }


def _collect_results(name: str, systems: list[Cubes], files: Files) -> Results:
    tables = layout.EFFECTS, layout.VERDICTS, layout.RANKING
    effects, verdicts, ranking = (parse_table(files[table]) for table in tables)
    texts = {cubes.name: files.get(layout.get_choice_path(cubes.name)) for cubes in systems}
    choices = {system: json.loads(text) for system, text in texts.items() if text}
    return Results(name, systems, effects, verdicts, ranking, choices)


def parse_table(content: bytes) -> pd.DataFrame:
    """Parse a CSV table. A name such as "None" or "1.10" stays a string."""
    text_columns = "system", "quantity", "reason", "treatment", "disturbance"
    dtypes = dict.fromkeys(text_columns, str)
    table = pd.read_csv(io.BytesIO(content), dtype=dtypes, keep_default_na=False, na_values=[""])
    return table.fillna(dict.fromkeys(text_columns, ""))


def _render_figures(results: Results) -> Files:
    return {f"figures/{name}": content for name, content in render_figures(results)}


def _render_page(results: Results, files: Files, config: str) -> Files:
    images = {Path(name).stem: png for name, png in files.items() if png and name.endswith(".png")}
    page = render_report(results, images, config)
    return {
        layout.CONFIG: config.encode(),
        layout.REPORT: page.encode(),
        layout.FINDINGS: render_findings(results).encode(),
    }
