"""Estimates of the time and memory that a job requests from a cluster, from its settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from maxent_robustness.config.algorithms import ALGORITHMS
from maxent_robustness.config.limits import MAX_RECORDED_COMPONENTS, count_history_filters
from maxent_robustness.config.registry import count_devices
from maxent_robustness.config.schema import AppliedDisturbance, SystemConfig, TrainingConfig

# The rates are those of one fast core. The margin covers a slower node.
_MARGIN = 5
_SECONDS_PER_WEIGHT = 1e-10
"""For one sample through one weight, forwards and backwards."""
_SB3_SLOWDOWN = 60
_STARTUP_MINUTES = 1
_SEARCHED_RUNS, _INTEGER_GRID_RUNS, _PLANT_GRID_RUNS = 30, 80, 120
"""The levels that a tolerance search evaluates to bracket it, and those of the grids it scans."""
_BASE_MB, _TORCH_MB = 500, 400
_PROCESS_MB = 150
_PYTHON_HOOK_SECONDS = 5e-4
_VARIANT_STEPS = 1000
"""Creating an episode's own plant takes at most as long as this many steps."""


@dataclass(frozen=True)
class Size:
    """The dimensions and speed of an environment. The defaults are for one that was not run."""

    components: int = 64
    """The observation's components plus the action's."""

    episode_steps: int = 1000
    needs_processes: bool = False
    step_seconds: float | None = None
    """The time per step of a compiled system, and None for any other."""

    actions: int = 64
    has_bounded_actions: bool = True


def get_builtin_size(options: dict[str, Any]) -> Size:
    sensors, actions = (count_devices(options.get(key, 3)) for key in ("sensors", "actuators"))
    seconds = 1e-6 * options["substeps"] * options.get("points", 16) / 64
    return Size(sensors + actions, options["max_episode_steps"], False, seconds, actions)


class Request(NamedTuple):
    """The resources for a job's first attempt. Each retry doubles the time and the memory."""

    threads: int
    minutes: int
    mb: int


class _BaseLoad(NamedTuple):
    """The terms that the estimates of all simulation jobs share."""

    weight_count: int
    step_seconds: float
    episode_seconds: float
    evaluation_seconds: float
    """For all test episodes at one level."""

    mb: float


@dataclass(frozen=True)
class Estimator:
    """The resource estimates for the jobs of one `system`, in a study of `systems`.

    `runs_python` says whether a job's controller is Python code, which may run a solver.
    """

    systems: tuple[SystemConfig, ...]
    system: SystemConfig
    size: Size

    def estimate_training(self, training: TrainingConfig) -> Request:
        size, load = self.size, self._compute_load(training=training)
        weights, mb = load.weight_count, load.mb
        algorithm = ALGORITHMS[training.algorithm]
        passes = algorithm.estimate_passes_per_step(training)
        mb += algorithm.estimate_buffer_mb(
            training, size.components * count_history_filters(training.history)
        )
        update_seconds = passes * weights * _SECONDS_PER_WEIGHT
        if training.learner != "native":
            update_seconds, mb = update_seconds * _SB3_SLOWDOWN, mb + _TORCH_MB
        validations = training.steps / max(training.validation_interval, training.batch_size) + 1
        step_seconds = load.step_seconds + self._estimate_list_seconds(training.disturbances, load)
        seconds = training.steps * (step_seconds + update_seconds)
        seconds += validations * training.validation_episodes * load.episode_seconds
        mb += training.batch_size * (8 * training.epochs + 40 * size.components) / 1e6
        mb += weights * 40 * (training.snapshots + 4) / 1e6
        return self._create_request(load._replace(mb=mb), seconds)

    def estimate_import(self, runs_python: bool) -> Request:
        return self._create_request(self._compute_load(runs_python), 0)._replace(threads=1)

    def estimate_evaluation(self, runs_python: bool) -> Request:
        load = self._compute_load(runs_python)
        return self._create_request(load, load.evaluation_seconds)

    def estimate_baselines(self) -> Request:
        """Only a compiled system has a regulator, which is evaluated at every noise level."""
        load, has_regulator = self._compute_load(), self.size.step_seconds is not None
        run_count = 1 + (len(self.system.evaluation.levels) if has_regulator else 0)
        return self._create_request(load, run_count * load.evaluation_seconds)

    def estimate_disturbance(self, kind: str, run_count: float, runs_python: bool) -> Request:
        """Return the request for `run_count` evaluations under a disturbance of this `kind`."""
        size, load = self.size, self._compute_load(runs_python)
        # The worst case calls the controller for every sensor, and so may a user's kind.
        calls_per_step = 4 * size.components if kind == "worst_case" or ":" in kind else 0
        call_seconds = load.weight_count * _SECONDS_PER_WEIGHT
        if runs_python:
            call_seconds = self.system.resources.step_seconds
        slowdown = 1 + calls_per_step * call_seconds * size.episode_steps / load.episode_seconds
        return self._create_request(load, run_count * load.evaluation_seconds * slowdown)

    def estimate_scenario(self, controller_count: int, runs_python: bool) -> Request:
        """Each controller runs under the whole list, and without each of its entries."""
        load = self._compute_load(runs_python)
        run_count = controller_count * (len(self.system.evaluation.scenario) + 1)
        return self._create_request(load, run_count * self._estimate_ranked_run_seconds(load))

    def _estimate_ranked_run_seconds(self, load: _BaseLoad) -> float:
        """Return the time for all test episodes in the scenario, if there is one."""
        seconds = self._estimate_list_seconds(self.system.evaluation.scenario, load)
        return load.evaluation_seconds * (
            1 + seconds * self.size.episode_steps / load.episode_seconds
        )

    def _estimate_list_seconds(
        self, entries: Sequence[AppliedDisturbance], load: _BaseLoad
    ) -> float:
        """Return the time that a disturbance list adds to each step."""
        seconds = 0.0
        for entry in entries:
            if entry.kind == "worst_case" or ":" in entry.kind:
                seconds += (
                    _PYTHON_HOOK_SECONDS
                    + 4 * self.size.components * load.weight_count * _SECONDS_PER_WEIGHT
                )
            if entry.kind == "parameter" or ":" in entry.kind:
                seconds += (
                    _VARIANT_STEPS * load.step_seconds / self.size.episode_steps + load.step_seconds
                )
        return seconds

    def estimate_measures(self, is_extra: bool, runs_python: bool) -> Request:
        load, measures = self._compute_load(runs_python), self.system.measures
        steps, snapshots = self.size.episode_steps, self._get_largest_training().snapshots
        rollouts = measures.rollout_episodes * (3 * measures.perturbations + snapshots + 100)
        episodes = measures.score_episodes if is_extra else measures.episodes
        derivative_seconds = 50 * steps * load.weight_count * _SECONDS_PER_WEIGHT
        seconds = rollouts * load.episode_seconds
        seconds += episodes * (load.episode_seconds + derivative_seconds)
        mb = _TORCH_MB + (100 * episodes * steps + 40 * load.weight_count * snapshots) / 1e6
        if is_extra:  # it may keep every observation
            mb += 24 * measures.episodes * steps * self.size.components / 1e6
        return self._create_request(load._replace(mb=load.mb + mb), seconds)

    def estimate_recommendation(self, runs_python: bool) -> Request:
        load = self._compute_load(runs_python)
        request = self._create_request(load, 8 * self._estimate_ranked_run_seconds(load))
        return request._replace(mb=request.mb + self.estimate_summary().mb)

    def estimate_summary(self) -> Request:
        """Return the request for a job that reads the cubes of all `systems`."""
        files = episodes = 0
        for system in self.systems:
            count = (
                len(system.overrides_by_label) * len(system.seeds) * system.evaluation.level_count
            )
            files += count
            episodes += count * system.evaluation.episodes * len(system.evaluation.starts)
        seconds = 15 * len(self.systems) + 0.02 * files
        return _add_margin(1, seconds, 2 * _BASE_MB + 0.1 * files + episodes / 5e3)

    def _get_largest_training(self) -> TrainingConfig:
        trainings = self.system.trainings.values()
        return max(trainings, key=lambda other: sum(other.hidden), default=self.system.training)

    def _compute_load(
        self, runs_python: bool = False, training: TrainingConfig | None = None
    ) -> _BaseLoad:
        """Pass `training` for a training job. Other jobs allow for the system's largest policy."""
        system, size, resources = self.system, self.size, self.system.resources
        is_training, training = training is not None, training or self._get_largest_training()
        input_count = size.components * count_history_filters(training.history)
        weight_count = sum(a * b for a, b in pairwise([input_count, *training.hidden, 32]))
        if size.step_seconds is not None:
            step_seconds, mb = size.step_seconds, float(_BASE_MB)
        else:
            env_count, noise_seconds = training.environments + 8, 3e-8 * size.components
            step_seconds = resources.step_seconds / resources.threads + noise_seconds
            mb = _BASE_MB * resources.threads + resources.environment_mb * env_count
            if size.needs_processes:
                mb += _PROCESS_MB * (env_count if is_training else 1)
        if runs_python:
            step_seconds, mb = step_seconds + resources.step_seconds, mb + _TORCH_MB
        episode_seconds = size.episode_steps * (step_seconds + weight_count * _SECONDS_PER_WEIGHT)
        episode_count = system.evaluation.episodes * len(system.evaluation.starts)
        # Buffers: one block of steps of eight environments, and the recorded episodes.
        max_recorded = max(MAX_RECORDED_COMPONENTS // size.components, 1)
        recorded_count = 0 if is_training else min(max(system.measures.episodes, 16), max_recorded)
        mb += size.components * (800 * 24 + 48 * recorded_count * size.episode_steps) / 1e6
        return _BaseLoad(
            weight_count, step_seconds, episode_seconds, episode_count * episode_seconds, mb
        )

    def _create_request(self, load: _BaseLoad, seconds: float) -> Request:
        """Add the ten episodes that any simulation job may spend on checks."""
        total_seconds = 10 * load.episode_seconds + seconds
        return _add_margin(self.system.resources.threads, total_seconds, load.mb)


def estimate_search_runs(kind: str) -> int:
    """Return the evaluations in a search for a tolerance, if it scans its whole grid."""
    if kind == "parameter" or ":" in kind:  # a user's kind may change the plant
        return 2 * (_SEARCHED_RUNS + _PLANT_GRID_RUNS)  # the zero-action baseline runs as well
    return _SEARCHED_RUNS + (_INTEGER_GRID_RUNS if kind in ("delay", "action_delay") else 0)


def _add_margin(threads: int, seconds: float, mb: float) -> Request:
    return Request(threads, _STARTUP_MINUTES + math.ceil(_MARGIN * seconds / 60), math.ceil(mb))
