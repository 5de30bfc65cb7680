"""Replace the Python objects in a config mapping with names that a job can load."""

import os
import pickle
import re
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from maxent_robustness.config.references import make_slug
from maxent_robustness.config.validation import format_suggestion
from maxent_robustness.errors import CorruptFileError, UserError, prefix_errors
from maxent_robustness.storage.checksum import read_trailer
from maxent_robustness.study import layout, objects
lazy from maxent_robustness.controllers.factory import to_controller
lazy from maxent_robustness.controllers.policy import Policy
lazy from maxent_robustness.controllers.policy_writer import create_policy_table
lazy from maxent_robustness.storage import netcdf
lazy from maxent_robustness.study.object_pickle import compute_digest, pickle_by_value

_MAX_NAME_LENGTH = 32
_OBJECT_KEYS = ("env", "controller", "path", "policies", "kind")
_TREATMENT_EXAMPLE = '{"name": "mine", "controller": function}'


class ObjectReplacer:
    """Saves policies as NetCDF in `output_directory`, and pickles other objects to `scratch`."""

    def __init__(self, output_directory: Path, scratch: Path) -> None:
        self._output_directory, self._scratch = output_directory, scratch

    def replace_objects(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy of `config` with only the values that YAML has."""
        config = self._replace_shared_objects(config, "")
        if "systems" in config:
            config["systems"] = [
                self._replace_system(entry, f"systems[{index}].")
                for index, entry in enumerate(_wrap_in_list(config["systems"]))
            ]
        return {key: _convert_to_plain(value, str(key)) for key, value in config.items()}

    def _replace_system(self, entry: Any, prefix: str) -> Any:
        if entry is None or isinstance(entry, str | int | float):
            return entry
        values = self._replace_shared_objects(
            entry if isinstance(entry, Mapping) else {"env": entry}, prefix
        )
        env = values.get("env")
        if isinstance(env, gymnasium.Env):
            if unusable := (values.get("options") or {}).keys() - {"max_episode_steps"}:
                raise UserError(
                    f"{prefix}options.{min(unusable)}: an environment instance takes only "
                    "max_episode_steps. Pass its class to set other options.",
                    code="invalid-value",
                )
            name = type(env.unwrapped).__name__
        elif callable(env):
            name = _get_name(env)
        elif hasattr(env, "step"):
            raise UserError(
                f"{prefix}env: a {type(env).__name__} is not a gymnasium.Env. Pass a single "
                "environment.",
                code="invalid-value",
            )
        else:
            name = None
        if name:
            with prefix_errors(f"{prefix}env: "):
                values["env"] = self._store_code(env, name)
            values.setdefault("name", make_slug(name))
        if "policies" in values:
            with prefix_errors(f"{prefix}policies: "):
                values["policies"] = list(
                    map(self._replace_path, _wrap_in_list(values["policies"]))
                )
        return values

    def _replace_shared_objects(self, section: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        """Handle the keys that both the top level and an entry of `systems` can have."""
        values = dict(section)
        for key in values.keys() & {"training", "evaluation"}:
            if isinstance(values[key], Mapping):
                values[key] = self._replace_kinds(values[key], f"{prefix}{key}.")
        if values.get("treatments"):
            values["treatments"] = []
            for index, entry in enumerate(_wrap_in_list(section["treatments"])):
                with prefix_errors(f"{prefix}treatments[{index}]: "):
                    values["treatments"].append(self._replace_treatment(entry))
        return values

    def _replace_kinds(self, section: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        """Return `section` with the classes in its lists of disturbances replaced."""
        values = dict(section)
        for key in ("disturbances", "scenario"):
            if values.get(key):
                with prefix_errors(f"{prefix}{key}: "):
                    values[key] = list(map(self._replace_disturbance, _wrap_in_list(values[key])))
        return values

    def _replace_disturbance(self, entry: Any) -> Any:
        entry = {"kind": entry} if isinstance(entry, type) else entry
        if not (isinstance(entry, Mapping) and isinstance(kind := entry.get("kind"), type)):
            return entry
        name = entry.get("name") or make_slug(kind.__name__)
        return {**entry, "kind": self._store_code(kind, kind.__name__), "name": name}

    def _replace_treatment(self, entry: Any) -> Any:
        if isinstance(entry, Mapping):
            return self._replace_controller(self._replace_kinds(entry, ""))
        if entry is None or isinstance(entry, str | int | float):
            return entry  # the resolver reports it
        raise UserError(
            f"should be a mapping such as {_TREATMENT_EXAMPLE} (got {_get_name(entry)}).",
            code="invalid-value",
        )

    def _replace_controller(self, treatment: dict[str, Any]) -> dict[str, Any]:
        if treatment.get("path") is not None:
            treatment["path"] = list(map(self._replace_path, _wrap_in_list(treatment["path"])))
        value = treatment.get("controller")
        if value is None or isinstance(value, str):
            return treatment
        controller = to_controller(value, treatment.get("options"))
        if isinstance(controller, Policy) and "path" not in treatment:
            del treatment["controller"]
            return treatment | {"path": [self._save_policy(controller)]}
        # A Stable-Baselines3 model is checked here, where it still has its environment.
        is_model = hasattr(value, "get_vec_normalize_env")
        reference = self._store_code(controller if is_model else value, _get_name(value))
        return treatment | {"controller": reference}

    def _replace_path(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return (
                {**value, "path": self._replace_path(value["path"])} if "path" in value else value
            )
        if value is None or isinstance(value, str | os.PathLike | int | float):
            return value
        if not isinstance(policy := to_controller(value), Policy):
            raise UserError(
                f"{_get_name(value)} has no weights to save, so it cannot replace a path. Pass it "
                "as a treatment's `controller`.",
                code="invalid-value",
            )
        return self._save_policy(policy)

    def _save_policy(self, policy: Policy) -> str:
        """Return the file's path, which is relative if it is in the working directory."""
        # Not the file's checksum, which also depends on the libraries that are imported.
        name = f"{layout.SAVED_POLICIES}/{compute_digest(create_policy_table(policy))}.nc"
        path = layout.resolve_path(name, self._output_directory).absolute()
        if not _is_intact(path):
            netcdf.write_table(path, create_policy_table(policy), {})
        return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)

    def _store_code(self, value: object, name: str) -> str:
        """Pickle `value`, and return the `module:Name` by which a job loads it."""
        try:
            content, digest = pickle_by_value(value)
        except Exception as error:
            raise UserError(
                f"{name} cannot be pickled for a job's process ({type(error).__name__}: {error}). "
                "Pass a class or a function that creates what cannot be pickled, or put the code "
                "in a file and write file.py:Name.",
                code="object-not-picklable",
            ) from error
        if isinstance(value, gymnasium.Env):  # each call of this factory returns a new copy
            content = pickle.dumps(partial(objects.copy_instance, content))
        identifier = re.sub(r"\W", "", name, flags=re.ASCII).lstrip("_0123456789")
        identifier = f"{identifier[:_MAX_NAME_LENGTH] or 'object'}_{digest}"
        path = objects.get_pickle_path(self._scratch, identifier)
        path.parent.mkdir(exist_ok=True)
        search_path = [str(Path(entry).absolute()) for entry in sys.path]
        path.write_bytes(pickle.dumps((search_path, content)))
        return f"{objects.__name__}:{identifier}"


def _is_intact(path: Path) -> bool:
    try:
        return read_trailer(path).notes is not None
    except OSError, CorruptFileError:
        return False


def _get_name(value: object) -> str:
    inner = value.func if isinstance(value, partial) else value
    return str(getattr(inner, "__name__", type(inner).__name__))


def _wrap_in_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _convert_to_plain(value: Any, key: str) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {name: _convert_to_plain(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_convert_to_plain(item, f"{key}[{index}]") for index, item in enumerate(value)]
    if value is None or isinstance(value, str | int | float):
        return value
    hint = format_suggestion(key.rpartition(".")[2], _OBJECT_KEYS)
    if not hint and "treatments[" in key:
        hint = f" A treatment has the form {_TREATMENT_EXAMPLE}."
    raise UserError(
        f"{key}: got an object of type {type(value).__name__}, but only the keys "
        f"{', '.join(_OBJECT_KEYS)} take Python objects.{hint} Other keys take a number, string, "
        "list or mapping, and file.py:Name for code.",
        code="invalid-value",
    )
