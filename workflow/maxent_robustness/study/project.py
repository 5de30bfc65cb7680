"""The template of a project directory: the Snakefile, the config and the profiles."""

import sys
from pathlib import Path

from maxent_robustness.storage.atomic import write_text
from maxent_robustness.study.cache.code import PACKAGE_DIRECTORY

# A wheel holds a copy of these files. A clone has them at its root.
TEMPLATE = (
    PACKAGE_DIRECTORY / "project"
    if (PACKAGE_DIRECTORY / "project").is_dir()
    else PACKAGE_DIRECTORY.parents[1]
)
RULES = TEMPLATE / "workflow" / "rules"
CONDA_ENVIRONMENT = TEMPLATE / "envs" / "environment.yaml"
LAUNCHER = PACKAGE_DIRECTORY / "__main__.py"
COMMAND = (sys.executable, "-P", str(LAUNCHER))

_TEMPLATE_PATTERNS = (
    "Snakefile",
    "config.yaml",
    "slurm/*.yaml",
    "profiles/default/*.yaml",
    "workflow/studies/*.yaml",
    "workflow/studies/*.py",
)


def init_project(directory: Path, excluded_path: Path | None = None) -> None:
    """Copy the template to `directory`, except the path `besides`. No file is overwritten."""
    for source in (
        path for pattern in _TEMPLATE_PATTERNS for path in sorted(TEMPLATE.glob(pattern))
    ):
        if (path := directory / source.relative_to(TEMPLATE)) != excluded_path:
            write_if_missing(path, source.read_text(encoding="utf-8"))


def write_if_missing(path: Path, text: str) -> None:
    """Write `text` unless `path` exists, and print which happened."""
    if path.exists() or path.is_symlink():
        print(f"kept   {path}")
    else:
        write_text(path, text)
        print(f"wrote  {path}")
