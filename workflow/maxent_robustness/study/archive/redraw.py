"""Regenerate the verdicts, figures and report from the cubes of an archive or a study directory."""

import html
import json
import tempfile
from contextlib import suppress
from pathlib import Path

from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.config.loader import read_config_file
from maxent_robustness.config.schema import SCENARIO
from maxent_robustness.config.writer import format_config
from maxent_robustness.errors import UserError
from maxent_robustness.storage import netcdf
from maxent_robustness.study import layout
from maxent_robustness.study.archive.verify import extract_members, read_verified_manifest
from maxent_robustness.study.jobs.publish import write_files
from maxent_robustness.study.jobs.report import read_cubes, render_summary_files
from maxent_robustness.study.migrations.results import pin_standard_training


def redraw_study(source: Path, into: Path | None) -> None:
    """Write the report of `source`, an archive or a study directory, to the directory `into`.

    `into` defaults to <study>-redrawn for an archive, and otherwise to `source`.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        study_directory = source
        if source.is_file():
            study_directory = _extract_study(source, Path(temporary_directory))
            into = into or Path(f"{study_directory.name}-redrawn")
        into = into or source
        is_same_directory = into.resolve() == study_directory.resolve()
        if not is_same_directory and (into / "cubes").exists():
            raise UserError(
                f"--into: {into} holds the cubes of a study. Choose another directory.",
                code="output-exists",
            )
        name, systems = _read_study(study_directory, source)
        choices = _read_recommendations(study_directory, systems)
    # The config comes from the cubes, since the one beside them may be older than they are.
    config = format_config(name, [pin_standard_training(cubes.settings) for cubes in systems])
    files = render_summary_files(name, systems, config, (), choices)
    if not is_same_directory:
        files |= choices
    if (into / layout.CONFIG).exists() and not _is_config_generated(into):
        del files[layout.CONFIG]
        print(f"kept   {into / layout.CONFIG}")
    write_files(into, files)
    print(f"wrote  {into / layout.REPORT}")


def _extract_study(archive_path: Path, directory: Path) -> Path:
    """Extract only the study's own directory below `directory`, and return its path."""
    manifest = read_verified_manifest(archive_path)
    prefix = f"{layout.get_study_directory(manifest['name'])}/"
    names = {name for name in manifest["sha256"] if name.startswith(prefix)}
    extract_members(archive_path, directory, names)
    return directory / prefix


def _read_study(directory: Path, source: Path) -> tuple[str, list[Cubes]]:
    """Return the study's name and the cubes of each system, in the config's order if readable."""
    stored_systems = sorted(
        path.parent.name for path in directory.glob(layout.get_cube_paths("*")[0])
    )
    if not stored_systems:
        raise UserError(
            f"{source} is neither an archive nor a study directory with cubes.",
            code="study-not-found",
        )
    name, configured_systems = directory.resolve().name, []
    with suppress(OSError, UserError, KeyError, TypeError):
        values = read_config_file(directory / layout.CONFIG)
        name, configured_systems = values["name"], [entry["name"] for entry in values["systems"]]
    cube_paths = {
        system: _list_cube_paths(directory, system)
        for system in dict.fromkeys([*configured_systems, *stored_systems])
        if system in stored_systems
    }
    return name, read_cubes(cube_paths)


def _list_cube_paths(directory: Path, system: str) -> list[Path]:
    """Return the paths of the system's three main cubes, and of the others that exist."""
    main_cubes = layout.get_cube_paths(system)
    attrs = netcdf.read_table(directory / main_cubes[0], lambda name: False).attrs
    settings = json.loads(attrs["settings"])["evaluation"]
    extra_names = [Path(entry["name"]).name for entry in settings.get("disturbances", ())]
    if settings.get("scenario"):
        extra_names.append(SCENARIO)
    names = layout.get_cube_paths(system, extra_names)
    return [directory / name for name in names if name in main_cubes or (directory / name).exists()]


def _read_recommendations(directory: Path, systems: list[Cubes]) -> dict[str, bytes]:
    """Return the files of each system's recommendation, which cannot be derived from its cubes."""
    return {
        name: (directory / name).read_bytes()
        for cubes in systems
        for name in (
            layout.get_choice_path(cubes.name),
            layout.get_recommended_policy_path(cubes.name),
        )
        if (directory / name).exists()
    }


def _is_config_generated(directory: Path) -> bool:
    """Return whether config.yaml in `directory` is generated: the report beside it quotes it."""
    with suppress(OSError, ValueError):
        config = (directory / layout.CONFIG).read_text("utf-8")
        report = (directory / layout.REPORT).read_text("utf-8")
        return f"<pre>{config}</pre>" in html.unescape(report)
    return False
