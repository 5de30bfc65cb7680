"""Run a user's code in a subprocess, to check it and to find the files and packages it loads."""

import glob
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from maxent_robustness.config.registry import list_system_profiles
from maxent_robustness.config.schema import (
    AppliedDisturbance,
    ControllerConfig,
    EnvironmentConfig,
    EvaluationConfig,
)
from maxent_robustness.errors import UserError
from maxent_robustness.plugins import load_reference
from maxent_robustness.storage.cache import read_cache_entry, write_cache_entry
from maxent_robustness.study.cache import code
from maxent_robustness.study.cache.access_log import AccessKind, get_file_state
from maxent_robustness.study.cache.dependency_tracker import AccessedFiles
from maxent_robustness.study.cache.pinned_digests import apply_pins, pin_changed_outputs
from maxent_robustness.study.cache.sources import Source, Sources, expand_pattern
from maxent_robustness.study.cache.values import compute_digest, from_json, to_json
from maxent_robustness.study.error_files import raise_saved_error, save_error
from maxent_robustness.study.jobs.execute import start_tracking_user_code
from maxent_robustness.study.planning.names import check_component_names, check_plugin_names
from maxent_robustness.study.planning.resources import Size
from maxent_robustness.study.project import COMMAND
from maxent_robustness.systems.system import get_system
lazy from maxent_robustness.controllers.factory import load_controller
lazy from maxent_robustness.controllers.python_actor import PythonActor
lazy from maxent_robustness.evaluation.checks import check_evaluation, check_levels
lazy from maxent_robustness.simulation.disturbance_entries import check_list
lazy from maxent_robustness.simulation.list_trial import try_list
lazy from maxent_robustness.simulation.sensor_statistics import get_constant_inputs, get_spread
lazy from maxent_robustness.simulation.simulator import Simulator
lazy from maxent_robustness.simulation.termination import infer_termination
lazy from maxent_robustness.systems.checks import check_environment
lazy from maxent_robustness.systems.compiled.ode import Ode
lazy from maxent_robustness.systems.compiled.trial_episodes import compute_trial_fingerprint

_IGNORED_VARIABLES = re.compile("_|OLDPWD|SHLVL|MAXENT_.*|PYTEST_.*")
_FREQUENTLY_EDITED_SUFFIXES = (".py", ".yaml", ".yml", ".log", ".out")
_MAX_OUTPUT_LENGTH = 4000


@dataclass(frozen=True)
class Request:
    reference: str
    environment: EnvironmentConfig | None
    """None for a learner, a measure or a disturbance."""

    runs: bool
    """False if the code may only be imported on this machine."""

    declared: tuple[Source, ...]
    controller: ControllerConfig | None
    evaluation: EvaluationConfig | None
    """If `controller` or `evaluation` is set, that is checked in place of the environment."""

    training_lists: dict[str, tuple[AppliedDisturbance, ...]]
    """The disturbance lists that are checked with `evaluation`, by their key paths."""


@dataclass(frozen=True)
class TrainingChanges:
    """What training does on this system that release 0.2 did not. It enters the jobs' digests."""

    without_noise: tuple[str, ...] = ()
    with_noise: tuple[str, ...] = ()
    """For training with `observation_noise`."""


@dataclass(frozen=True)
class Watched:
    """The glob patterns where a new or modified file can change which data the code reads."""

    patterns: tuple[str, ...]
    outputs: tuple[str, ...]
    """The files that the code wrote."""

    @classmethod
    def from_files(cls, files: AccessedFiles) -> Watched:
        tried = filter(files.is_data_path, files.select_paths(AccessKind.READ, AccessKind.NATIVE))
        directories = {files.project, *(path.parent for path in tried)}
        patterns = {Path(glob.escape(str(directory)), "*") for directory in directories}
        patterns.update(filter(files.is_data_path, files.list_patterns()))
        outputs = files.modified | files.rewritten
        return cls((*sorted(map(str, patterns)),), (*sorted(map(str, outputs)),))

    def merge(self, other: Watched) -> Watched:
        return Watched(self.patterns + other.patterns, self.outputs + other.outputs)

    def compute_digest(self) -> str:
        paths = {path for pattern in set(self.patterns) for path in expand_pattern(Path(pattern))}
        return compute_digest(
            [
                (path, None if path.suffix in _FREQUENTLY_EDITED_SUFFIXES else get_file_state(path))
                for path in sorted(paths - set(map(Path, self.outputs)))
            ]
        )


@dataclass(frozen=True)
class Response:
    sources: Sources
    built_in: tuple[str, ...]
    """The stages of the built-in systems that the code imports."""

    size: Size
    watched: Watched
    surroundings: str
    """The digest of the modules and packages that an import could find."""

    behaviour: str
    """The digest of an episode of a user's equations."""

    training_changes: TrainingChanges


class _Properties(NamedTuple):
    """The parts of a `Response` that depend on what kind of code is probed."""

    size: Size = Size()
    adaptations: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    behaviour: str = ""
    training_changes: TrainingChanges = TrainingChanges()


def create_declared_source(name: str, key: str | None = None) -> Source:
    """Return the source for a path that the config names."""
    path = Path(name).expanduser()
    relative_path = os.path.relpath(path)
    is_outside = Path(relative_path).parts[:1] == ("..",)
    return Source.from_path(path, os.path.abspath(path) if is_outside else relative_path, key)  # noqa: PTH100


def probe_code(
    reference: str,
    environment: EnvironmentConfig | None,
    data: Sequence[Source] = (),
    runs: bool = False,
    controller: ControllerConfig | None = None,
    evaluation: EvaluationConfig | None = None,
    planned: Sequence[Sources] = (),
    training_lists: Mapping[str, tuple[AppliedDisturbance, ...]] | None = None,
) -> Response:
    """Probe the code that `reference` names, or return the cached response.

    The cache is valid until a file, a directory or a package version behind it changes. `data`
    holds the files of `depends_on`. The files in `planned`, from earlier probes, are pinned if this
    probe modifies them.
    """
    source = reference.rpartition(":")[0]
    entry = [create_declared_source(source)] if source.endswith(".py") else []
    request = Request(
        reference,
        environment,
        runs,
        (*entry, *data),
        controller,
        evaluation,
        dict(training_lists or {}),
    )
    variables = {k: v for k, v in sorted(os.environ.items()) if not _IGNORED_VARIABLES.fullmatch(k)}
    context = (
        str(Path.cwd()),
        sys.executable,
        variables,
        code.read_record(),
        code.get_identities("train"),
    )
    key = compute_digest([request, context])
    with suppress(OSError, ValueError, TypeError, KeyError):
        cached_response, watched_digest = read_cache_entry("probes", key)
        response = from_json(Response, cached_response)
        is_current = watched_digest == response.watched.compute_digest()
        is_current &= response.surroundings == _digest_importable_modules(response.sources)
        if is_current and not response.sources.list_changes():
            return replace(response, sources=apply_pins(response.sources, request.declared))
    if (response := _run_probe(request)).watched.outputs:  # the next run may read them
        first_watched, response = response.watched, _run_probe(request)
        response = replace(response, watched=first_watched.merge(response.watched))
    for sources in planned:
        pin_changed_outputs(sources, response.watched.outputs)
    if response.behaviour and _run_probe(request).behaviour != response.behaviour:
        raise UserError(
            f"{reference} is another system each time that it is loaded, so no two jobs would "
            "agree. Seed the generator that its random constants come from.",
            code="nondeterministic-system",
        )
    write_cache_entry("probes", key, to_json([response, response.watched.compute_digest()]))
    return replace(response, sources=apply_pins(response.sources, request.declared))


def _digest_importable_modules(sources: Sources) -> str:
    """Return a digest that changes with a new module or package, which an import may then find."""
    directories = {Path.cwd(), *(Path(source.path).absolute().parent for source in sources.files)}
    directories |= {Path(entry) for entry in sys.path if entry.endswith("-packages")}
    patterns = "*.py", "*.so", "*.dist-info", "*/__init__.py"
    return compute_digest(
        sorted(str(p) for f in directories for pattern in patterns for p in f.glob(pattern))
    )


def _run_probe(request: Request) -> Response:
    with tempfile.TemporaryDirectory() as scratch:
        request_path, log_path = Path(scratch, "request.json"), Path(scratch, "probe.log")
        request_path.write_text(to_json(request))
        with log_path.open("wb") as log_file:  # a simulator's subprocesses could keep a pipe open
            command = [*COMMAND, "probe", str(request_path)]
            status = subprocess.call(
                command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file
            )
        if status == 0:
            return from_json(Response, json.loads(request_path.read_bytes()))
        raise_saved_error(Path(scratch))
        raise UserError(
            f"{request.reference} exited with status {status}.\n"
            f"{log_path.read_text(errors='replace')[-_MAX_OUTPUT_LENGTH:]}",
            code="probe-crashed",
        )


def handle_request(request_path: Path) -> None:
    """Run a probe in this process, and overwrite the request's file with the response."""
    with save_error(request_path.parent):
        request = from_json(Request, json.loads(request_path.read_bytes()))
        request_path.write_text(to_json(_create_response(request, request_path.parent)))


def _create_response(request: Request, scratch: Path) -> Response:
    loaded = start_tracking_user_code(scratch, scratch / "accesses")
    properties = _run_user_code(request)
    files = (*request.declared, *loaded.list_sources(request.declared))
    sources = Sources(
        files,
        loaded.get_distribution_versions(),
        sys.prefix,
        properties.adaptations,
        properties.notices,
    )
    return Response(
        sources,
        _list_wrapped_stages(),
        properties.size,
        Watched.from_files(loaded.get_files(request.declared)),
        _digest_importable_modules(sources),
        properties.behaviour,
        properties.training_changes,
    )


def _list_wrapped_stages() -> tuple[str, ...]:
    """Return the stages of the built-in systems whose code this process has imported."""
    profiles = list_system_profiles()
    return tuple(
        stage
        for profile in profiles
        if profile.dynamics_factory and profile.dynamics_factory.split(":")[0] in sys.modules
        for stage in profile.code_stages
    )


def _run_user_code(request: Request) -> _Properties:
    environment = request.environment
    if request.evaluation and environment:
        if not request.runs:
            check_levels(request.evaluation)
            for key_path, entries in request.training_lists.items():
                check_list(entries, key_path)
            return _Properties()
        check_evaluation(environment, request.evaluation)
        for key_path, entries in request.training_lists.items():
            try_list(entries, get_system(environment), request.evaluation, key_path)
        return _Properties(training_changes=_find_training_changes(environment, request.evaluation))
    if environment is None or (request.controller and not request.runs):
        check_plugin_names(load_reference(request.reference))
    elif request.controller:
        _check_controller(request.controller, environment)
    else:
        return (_run_environment if request.runs else _import_environment)(environment)
    return _Properties()


def _run_environment(environment: EnvironmentConfig) -> _Properties:
    step_seconds = check_environment(environment)
    traits = get_system(environment).info
    check_component_names(traits)
    size = Size(
        traits.component_count,
        traits.max_episode_length or Size.episode_steps,
        traits.isolation.process_per_env,
        step_seconds,
        traits.action_space.low.size,
        traits.has_bounded_actions,
    )
    if dynamics := traits.dynamics:
        behaviour = compute_digest(compute_trial_fingerprint(dynamics))
        return _Properties(size, traits.adaptations, dynamics.notices, behaviour)
    return _Properties(size, traits.adaptations)


def _import_environment(environment: EnvironmentConfig) -> _Properties:
    """Return what is known without running an episode, for `check_first: false`."""
    size = Size()
    with suppress(Exception):  # it need not work on this machine; jobs record what else they load
        factory = get_system(environment).factory.load_entry_point()
        size = replace(
            size, episode_steps=get_system(environment).factory.time_limit or size.episode_steps
        )
        # Equations run anywhere, and their substeps must enter the digests.
        if isinstance(factory, Ode) and (dynamics := get_system(environment).dynamics):
            return _Properties(size, dynamics.adaptations, dynamics.notices)
    return _Properties(size)


def _find_training_changes(
    environment: EnvironmentConfig, evaluation: EvaluationConfig
) -> TrainingChanges:
    changes = ["a failure penalty"] if infer_termination(environment).rewards_failure else []
    without_noise = tuple(changes)
    with Simulator(get_system(environment), 1) as simulator:
        if get_constant_inputs(simulator).any():
            changes.append("no noise on its constant inputs")
        if evaluation.noise_units == "spread" and get_spread(simulator).is_truncated:
            changes.append("the spread before it runs away")
    return TrainingChanges(without_noise, tuple(changes))


def _check_controller(coded: ControllerConfig, environment: EnvironmentConfig) -> None:
    """Run the controller for one step only, since each step may solve an optimization problem."""
    with (
        Simulator(get_system(environment), 1) as simulator,
        closing(get_system(environment).create_env()) as env,
    ):
        actor = simulator.create_actor(load_controller(coded))
        if isinstance(actor, PythonActor):
            actor.compute_initial_actions(env.reset(seed=0)[0].reshape(1, -1), "at its first step")
