"""Unpack an archive into a project that can extend its study. No archived code is executed."""

import json
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

import yaml

from maxent_robustness.config.loader import merge_values, read_config_file
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.config.schema import AXES, SystemConfig
from maxent_robustness.config.writer import to_config_entry
from maxent_robustness.config.yaml_scalars import ConfigDumper
from maxent_robustness.errors import UserError
from maxent_robustness.storage import netcdf
from maxent_robustness.storage.checksum import compute_file_checksum
from maxent_robustness.study import layout, records
from maxent_robustness.study.archive.verify import extract_members, read_verified_manifest
from maxent_robustness.study.cache import code
from maxent_robustness.study.cache.distributions import get_installed_version
from maxent_robustness.study.layout import Run
from maxent_robustness.study.migrations.archives import is_legacy_run_current, read_legacy_runs
from maxent_robustness.study.migrations.results import predates_adaptation
from maxent_robustness.study.project import init_project, write_if_missing

type LabelledRuns = list[tuple[Any, int, Run]]
"""The label on the axis, the seed and the run of each of a system's policies."""


def restore_archive(file: Path, directory: Path) -> None:
    """Unpack the archive `file` into a project directory, and add a config and a Snakefile.

    No file is overwritten: one that differs from its member raises a UserError before any write.
    """
    manifest = read_verified_manifest(file)
    for name, expected_checksum in manifest["sha256"].items():
        if (directory / name).exists() and compute_file_checksum(
            directory / name
        ) != expected_checksum:
            raise UserError(
                f"{directory / name} exists and differs from the archive's file. Restore into "
                "another directory.",
                code="output-exists",
            )
    extract_members(
        file, directory, {name for name in manifest["sha256"] if not (directory / name).exists()}
    )
    with chdir(directory):
        config = _create_config(manifest)
    target = _choose_config_path(directory, manifest["name"], config)
    write_if_missing(target, config)
    init_project(directory, excluded_path=target)
    option = "" if target.name == layout.CONFIG else f" --configfile {target.name}"
    print(f"Edit {target}, then run `snakemake -c all{option}` in {directory}.")


def _create_config(manifest: dict[str, Any]) -> str:
    """Return the study's config as YAML, in which irreproducible policies are audited instead."""
    study_directory = Path(layout.get_study_directory(manifest["name"]))
    config_path = study_directory / layout.CONFIG
    values, runs_by_system = read_config_file(config_path), _read_runs(manifest, study_directory)
    # `clean` deletes only runs that have a settings directory in this project.
    for runs in runs_by_system.values():
        for _, _, run in runs:
            Path(layout.get_settings_path(run.directory)).mkdir(parents=True, exist_ok=True)
    has_new_defaults = _pin_changed_defaults(values, study_directory)
    systems = resolve_study(values).systems
    changed_systems = [
        system for system in systems if not _is_reproducible(system, runs_by_system[system.name])
    ]
    if not changed_systems:
        return _dump_config(values) if has_new_defaults else config_path.read_text(encoding="utf-8")
    print(
        f"The code or the simulator that trained the policies of {changed_systems[0].name} has "
        "changed. The config audits them as they are, under a new study name, so they are never "
        "mixed with newly trained ones."
    )
    values["name"] = f"{values['name'][:50]}-archived"
    for system, entry in zip(systems, values["systems"], strict=True):
        if system in changed_systems:
            _convert_to_audit(entry, system, runs_by_system[system.name])
    return _dump_config(values)


def _dump_config(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=ConfigDumper, sort_keys=False, allow_unicode=True)


def _pin_changed_defaults(values: dict[str, Any], directory: Path) -> bool:
    """Give a system its stored settings if "auto" now resolves to others. Return whether any did.

    The cubes hold the settings as they were resolved when the study ran.
    """
    has_pinned = False
    for system, entry in zip(resolve_study(values).systems, values["systems"], strict=True):
        cube = netcdf.read_table(
            directory / layout.get_cube_paths(system.name)[0], lambda name: False
        )
        stored, current = json.loads(cube.attrs["settings"]), to_config_entry(system)
        sections = {key: stored[key] for key in stored.get("requested", ())}
        if merge_values(current, sections) != current:
            entry.update(sections)
            has_pinned = True
        if system.training.adapt_to_system and predates_adaptation(stored["training"]):
            entry["training"] = entry.get("training", {}) | {"adapt_to_system": False}
            has_pinned = True
    return has_pinned


def _read_runs(manifest: dict[str, Any], study_directory: Path) -> dict[str, LabelledRuns]:
    """Return the runs of the archived study, by the name of their system."""
    if (legacy_runs := read_legacy_runs(manifest)) is not None:
        return legacy_runs
    if (published := records.read_published(study_directory)) is None:
        raise UserError(
            f"The archive's record of {study_directory} cannot be read.", code="corrupt-archive"
        )
    return {
        name: [
            (label, seed, run)
            for label, seed, path in policies
            if (run := Run.from_directory(path))
        ]
        for name, policies in published.policies.items()
    }


def _is_reproducible(system: SystemConfig, runs: LabelledRuns) -> bool:
    """Return whether the installed code and packages are those that trained the system's runs."""
    trainings = system.trainings
    for label, seed, run in runs:
        if label not in trainings:
            continue
        if made_by := _read_made_by(run):
            stored_versions = made_by["simulator"]["distributions"]
            if made_by["code"] != code.get_identities(*made_by["code"]):
                return False
            if stored_versions != {name: get_installed_version(name) for name in stored_versions}:
                return False
        elif not is_legacy_run_current(run, system, trainings[label], seed):
            return False
    return True


def _read_made_by(run: Run) -> dict[str, Any] | None:
    """Return the identities of the code and simulator that the run's policy records, if any."""
    with suppress(UserError, KeyError):
        return json.loads(
            netcdf.read_table(Path(run.get_policy_path()), lambda name: False).attrs["made_by"]
        )
    return None


def _convert_to_audit(entry: dict[str, Any], system: SystemConfig, runs: LabelledRuns) -> None:
    """Edit the config's `entry` in place, so that it evaluates the stored policies as files."""
    for key in (*AXES, "seeds"):
        entry.pop(key, None)
    entry["evaluation"] = {**entry.get("evaluation", {}), "policy": "best"}
    paths = [(label, run.get_policy_path(system.evaluation.policy)) for label, _, run in runs]
    if system.axis == "alpha":
        entry["policies"] = [path for _, path in paths]
    else:
        entry["treatments"] = [
            {"name": name, **settings}
            if "controller" in settings
            else {"name": str(name), "path": [path for label, path in paths if label == name]}
            for name, settings in system.overrides_by_label.items()
        ]


def _choose_config_path(directory: Path, study_name: str, config: str) -> Path:
    """Return the first of config.yaml, <study>.yaml, <study>-2.yaml... that is free or `config`."""
    stems = ("config", study_name, *(f"{study_name}-{number}" for number in range(2, 1000)))
    paths = (directory / f"{stem}.yaml" for stem in stems)
    return next(path for path in paths if not path.exists() or path.read_bytes() == config.encode())
