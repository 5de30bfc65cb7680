"""Read config files and `--config` arguments, and merge them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from maxent_robustness.config.axis import drop_replaced_axis
from maxent_robustness.config.overridable import drop_overridden_settings
from maxent_robustness.config.parsing import check_config_assignment, parse_yaml
from maxent_robustness.errors import UserError

CONFIG_FILE_NAME = "config.yaml"


def find_base_config(snakefile: Path, overlay_paths: Iterable[Path]) -> Path:
    """Return the working directory's config.yaml, or else the one beside `snakefile`.

    A file that is passed as `--configfile` is an overlay, and so is not also the base.
    """
    local_path = Path(CONFIG_FILE_NAME).absolute()
    if local_path.exists() and not any(map(local_path.samefile, overlay_paths)):
        return local_path
    return snakefile.with_name(CONFIG_FILE_NAME)


def read_config(paths: Iterable[Path], assignments: Sequence[str] = ()) -> dict[str, Any]:
    """Merge each file over those before it, then the `KEY=VALUE` arguments of `--config`."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        check_config_assignment(assignment)
        key, value = parse_assignment("--config", assignment)
        overrides = merge_values(overrides, {key: value})
    config: dict[str, Any] = {}
    for layer in (*map(read_config_file, paths), overrides):
        config = apply_overlay(config, layer)
    return config


def apply_overlay(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `overlay` over `base`. Its top-level settings also replace an overridable system's."""
    config = drop_replaced_axis(base, overlay)
    if isinstance(entries := config.get("systems"), list):
        config["systems"] = [drop_overridden_settings(entry, overlay) for entry in entries]
    return merge_values(config, overlay)


def parse_assignment(flag: str, assignment: str, section: tuple[str, ...] = ()) -> tuple[str, Any]:
    """Parse the argument `KEY=VALUE` of `flag` as that key of the config's `section`."""
    key, separator, text = assignment.partition("=")
    origin = f"{flag} {assignment:.80}"
    if not separator:
        raise UserError(
            f"{origin}: should be NAME=VALUE, with the value as in YAML.", code="invalid-assignment"
        )
    return key, parse_yaml(text, origin, (*section, key))


def merge_values(base: Any, overrides: Any) -> Any:
    """Merge mappings recursively, and replace any other value of `base` by that of `overrides`.

    None, which is how YAML reads an empty section, leaves a mapping unchanged.
    """
    if isinstance(base, Mapping) and isinstance(overrides, Mapping | None):
        merged = dict(base)
        for key, value in (overrides or {}).items():
            merged[key] = merge_values(base.get(key), value)
        return merged
    return overrides


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the mapping in the YAML file at `path`. An empty file gives an empty mapping."""
    values = parse_yaml(path.read_bytes(), path)
    if not isinstance(values, dict | None):
        raise UserError(
            f"{path}: should be `key: value` lines (got {values!r:.60}).", code="invalid-value"
        )
    return values or {}
