"""Recognise a study that an earlier release finished, so that it is archived without a rerun."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from maxent_robustness.config.fields import AUTO
from maxent_robustness.config.loader import read_config_file
from maxent_robustness.config.resolver import resolve_study, resolve_system
from maxent_robustness.config.schema import StudyConfig, SystemConfig
from maxent_robustness.config.writer import to_config_entry
from maxent_robustness.errors import UserError
from maxent_robustness.storage.checksum import compute_file_checksum
from maxent_robustness.study import layout
from maxent_robustness.study.cache.sources import compute_path_digest
from maxent_robustness.study.cache.syntax import compute_syntax_digest
from maxent_robustness.study.migrations.provenance import (
    get_legacy_settings_path,
)
from maxent_robustness.study.planning.freshness import Freshness
from maxent_robustness.study.records import Published
from maxent_robustness.version import __version__

_DEFAULTS_OF_0_2: dict[str, Any] = {"noise": (0.05, 0.1, 0.2), "regulator_action_weight": 1.0}
_EVALUATION_DEFAULTS_BY_RELEASE = {
    "0.1.0": _DEFAULTS_OF_0_2 | {"discount": 0.99},
    "0.2.0": _DEFAULTS_OF_0_2,
}


def is_finished_by_earlier_release(freshness: Freshness) -> bool:
    """Return whether an earlier release published the planned study, and its files are intact.

    The settings and the user's files must also be unchanged since then.
    """
    published = freshness.published
    if published is None or published.code_version == __version__ or not freshness.is_intact():
        return False
    with suppress(UserError):
        stored_study = resolve_study(read_config_file(freshness.directory / layout.CONFIG))
        stored_systems = _resolve_as_published(stored_study, published)
        if stored_systems == _resolve_as_published(freshness.plan.study, published):
            return _has_unchanged_sources(published) and _has_unchanged_legacy_sources(published)
    return False


def _resolve_as_published(study: StudyConfig, published: Published) -> list[SystemConfig]:
    """Return the systems as the release that published the study would have resolved them."""
    defaults = _EVALUATION_DEFAULTS_BY_RELEASE.get(published.code_version, {})
    systems = []
    for system in study.systems:
        entry: dict[str, Any] = to_config_entry(system) | system.requested | {"resources": {}}
        evaluation = entry["evaluation"]
        entry["evaluation"] = evaluation | {
            key: value for key, value in defaults.items() if evaluation[key] == AUTO
        }
        if defaults and entry["training"]["adapt_to_system"] == AUTO:  # releases 0.1 and 0.2
            entry["training"] = entry["training"] | {"adapt_to_system": False}
        systems.append(resolve_system(entry, {}))
    return systems


def _has_unchanged_sources(published: Published) -> bool:
    return all(
        compute_path_digest(Path(path)) == expected for path, expected in published.sources.items()
    )


def _has_unchanged_legacy_sources(published: Published) -> bool:
    """Compare the user's files with the digests that release 0.1 kept in each run's settings."""
    settings_paths = {
        get_legacy_settings_path(run_directory)
        for runs in published.policies.values()
        for _, _, run_directory in runs
    }
    for settings_path in filter(Path.exists, settings_paths):
        for name, expected in json.loads(settings_path.read_bytes())["files"].items():
            is_user_file = not name.startswith("maxent_robustness:")
            if is_user_file and _compute_legacy_file_digest(Path(name)) != expected:
                return False
    return True


def _compute_legacy_file_digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    return (
        compute_syntax_digest(path.read_bytes())
        if path.suffix == ".py"
        else compute_file_checksum(path)
    )
