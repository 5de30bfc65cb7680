"""Find an agent's files: in RL Zoo's layout, or one zip next to its `VecNormalize` statistics.

RL Zoo's layout is:

    Hopper-v3_1/Hopper-v3.zip
    Hopper-v3_1/Hopper-v3/{config.yml, args.yml, vecnormalize.pkl}
"""

import pickle
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from maxent_robustness.controllers.importers.sb3_header import read_header
from maxent_robustness.controllers.importers.zoo_config import read_zoo_config
from maxent_robustness.errors import UserError

_PICKLE_SUFFIXES = ".pkl", ".pickle", ".p", ""
_STEP_SUFFIX = re.compile(r"_(\d+)_steps$")


class AgentFiles(NamedTuple):
    """An agent's policy file, and what the other files in its directory say about it."""

    file: Path
    normalisation: str | None = None
    """The path of the statistics, "none" if it needs none, or None if that is unknown."""

    seed: int | None = None
    has_time_feature: bool = False
    env_options: Any = None
    companion_paths: tuple[Path, ...] = ()
    """The other files and directories that loading the agent reads."""

    later_statistics: Path | None = None
    """A file of statistics that may have been saved later in training than the agent."""


def find_agent(path: Path) -> AgentFiles:
    """Locate the agent at `path`, which is a directory or a policy file.

    For a zip in RL Zoo's layout, the rest of its directory is used too.
    """
    directory = path if path.is_dir() else path.parent
    config_paths = sorted(directory.glob("*/config.yml"))
    config_directories = [
        config.parent for config in config_paths if config.with_name("args.yml").is_file()
    ]
    if path.suffix == ".py":
        raise UserError(
            f"{path.name} is a Python file, so name the controller in it, as in {path.name}:PID",
            code="policy-is-python-file",
        )
    if path.is_dir():
        file = _find_single_policy(path, [entry.name for entry in config_directories])
    else:
        file = path
        zoo_model_pattern = r"best_model|rl_model_\d+_steps"
        config_directories = [
            entry
            for entry in config_directories
            if entry.name == file.stem or re.fullmatch(zoo_model_pattern, file.stem)
        ]
    if file.suffix.lower() == ".nc":
        return AgentFiles(file)
    if len(config_directories) == 1:
        return _describe_zoo_agent(file, config_directories[0])
    statistics = _find_checkpoint_statistics(file)
    if not statistics and path.is_dir():
        statistics = _find_statistics_beside(file)
    if len(statistics) > 1:
        raise UserError(
            "the directory contains several statistics files "
            f"({', '.join(entry.name for entry in statistics)}). Pass the zip itself, and one of "
            "them as `normalisation`",
            code="ambiguous-statistics",
        )
    if not statistics:
        return AgentFiles(file)
    is_intermediate = file.stem == "best_model" or _parse_step(file) is not None
    if is_intermediate and _parse_step(statistics[0]) is None:
        return AgentFiles(file, later_statistics=statistics[0])
    return AgentFiles(file, str(statistics[0]), companion_paths=(statistics[0],))


def _find_checkpoint_statistics(file: Path) -> list[Path]:
    """Return the file that `CheckpointCallback` saved with this checkpoint, if there is one."""
    stem, is_checkpoint = _STEP_SUFFIX.subn(r"_vecnormalize\g<0>", file.stem)
    path = file.with_name(f"{stem}.pkl")
    return [path] if is_checkpoint and path.is_file() else []


def _find_statistics_beside(file: Path) -> list[Path]:
    """Return the files named after the agent's training step, or else those that name no step."""
    candidates = (path for path in file.parent.iterdir() if path.suffix.lower() in _PICKLE_SUFFIXES)
    steps = {path: _parse_step(path) for path in sorted(filter(_is_statistics_file, candidates))}
    agent_step = _parse_step(file) or read_header(file).step
    matching_paths = [path for path, step in steps.items() if step == agent_step]
    return matching_paths or [path for path, step in steps.items() if step is None]


def _parse_step(path: Path) -> int | None:
    match = _STEP_SUFFIX.search(path.stem)
    return int(match[1]) if match else None


def _is_statistics_file(path: Path) -> bool:
    """Return whether `path` starts like a pickled `VecNormalize`."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                prefix = file.read(128)
            return prefix.startswith(pickle.PROTO) and b"VecNormalize" in prefix
    return False


def _find_single_policy(directory: Path, env_names: list[str]) -> Path:
    """Return the only policy file, preferring those named "policy" or after an environment."""
    files = sorted(path for path in directory.iterdir() if path.suffix.lower() in (".zip", ".nc"))
    files = [file for file in files if file.stem in (*env_names, "policy")] or files
    if len(files) != 1:
        listing = ", ".join(file.name for file in files[:4]) or "none"
        raise UserError(
            f"the directory must contain exactly one .zip or .nc policy (found {listing})",
            code="not-exactly-one-policy",
        )
    return files[0]


def _describe_zoo_agent(file: Path, config_directory: Path) -> AgentFiles:
    """Return the settings and the statistics of a zip in RL Zoo's layout."""
    config = read_zoo_config(config_directory)
    agent = AgentFiles(
        file,
        normalisation="none",
        seed=config.seed,
        has_time_feature=config.has_time_feature,
        env_options=config.env_options,
        companion_paths=(config_directory,),
    )
    if not config.normalises_observations:
        return agent
    if paths := _find_checkpoint_statistics(file):
        return agent._replace(
            normalisation=str(paths[0]), companion_paths=(config_directory, paths[0])
        )
    statistics = config_directory / "vecnormalize.pkl"
    if _is_older_than_statistics(file, config_directory):
        return agent._replace(normalisation=None, later_statistics=statistics)
    return agent._replace(normalisation=str(statistics))


def _is_older_than_statistics(file: Path, config_directory: Path) -> bool:
    """Return whether vecnormalize.pkl may be from a later training step than `file`.

    RL Zoo overwrites it with each new best model, and again with the final model.
    """
    final_model = file.with_name(f"{config_directory.name}.zip")
    if not final_model.is_file():
        return file.stem != "best_model"
    return file != final_model and read_header(file).step != read_header(final_model).step
