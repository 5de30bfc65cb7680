"""Calls the `sense` and `actuate` hooks of one disturbance that is written in Python."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from maxent_robustness.arrays import BoolArray, Float64Array, IntArray
from maxent_robustness.controllers.python_actor import is_close
from maxent_robustness.disturbances.base import Disturbance
from maxent_robustness.disturbances.episode_rng import EpisodeRng
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.errors import SimulatorError, UserError
from maxent_robustness.plugins import describe_exception
from maxent_robustness.systems.system import System

Hook = Literal["sense", "actuate"]

type Respond = Callable[[IntArray, Float64Array], Float64Array]
"""`Disturbance.respond`, with the indices of the instance's environments as its first argument."""

_CHECKED_STEP_COUNT = 20


class DisturbanceHookError(UserError):
    """A disturbance raised an exception, or returned an invalid array, during an episode."""

    code = "disturbance-failed"


class _HookCall(NamedTuple):
    """One call of a hook, reduced to the row of the last episode."""

    hook: Hook
    step: int
    argument: Float64Array
    result: Float64Array


class _Group(NamedTuple):
    """The episodes that one instance serves."""

    disturbance: Disturbance
    env_indices: IntArray
    seeds: list[int]
    is_running: BoolArray
    """Per episode. The rows of the others are computed, but not applied."""

    calls: list[_HookCall]


class PythonStage:
    """Keeps one instance for each group of episodes that have the same start and the same level.

    So a `Disturbance` sees one fixed batch, one level and one step counter, even in training.
    """

    def __init__(
        self, spec: DisturbanceSpec, list_index: int, system: System, respond: Respond
    ) -> None:
        self._spec, self._list_index, self._system, self._respond = (
            spec,
            list_index,
            system,
            respond,
        )
        self._groups: list[_Group] = []

    def reset(self, mask: BoolArray, seeds: Mapping[int, int]) -> None:
        """End the episodes in `mask`, and start those of `seeds`, by environment index."""
        for group in self._groups:
            group.is_running[mask[group.env_indices]] = False
        self._groups = [group for group in self._groups if group.is_running.any()]
        levels = {
            env: self._spec.sample_level(seed, self._list_index) for env, seed in seeds.items()
        }
        for level, envs in groupby(sorted(seeds, key=levels.__getitem__), levels.__getitem__):
            if level:
                env_indices = np.array(list(envs))
                group_seeds = [seeds[env] for env in env_indices.tolist()]
                disturbance = self._start_instance(level, env_indices, group_seeds)
                is_running = np.ones(len(env_indices), bool)
                self._groups.append(_Group(disturbance, env_indices, group_seeds, is_running, []))

    def apply_hook(
        self, hook: Hook, values: Float64Array, episode_steps: IntArray, is_skipped: BoolArray
    ) -> None:
        """Change `values` (environments, channels) in place, except where `is_skipped`."""
        for group in self._groups:
            running_envs = group.env_indices[group.is_running]
            if is_skipped[running_envs[0]]:
                continue
            group.disturbance.step = int(episode_steps[running_envs[0]])
            rows = values[group.env_indices]
            result = _call_group(group, hook, rows)
            if hook == "actuate":
                result = np.where(self._spec.actuator_weights, result, rows)
            values[running_envs] = result[group.is_running]

    def check_independence(self) -> None:
        """Raise a UserError if the disturbance treats the last episode differently when alone.

        The last episode is the most likely to differ if rows share a random number generator.
        """
        if not self._groups or self._spec.kind.needs_response:  # rounding can change its choice
            return
        group = self._groups[-1]
        disturbance = self._start_instance(
            group.disturbance.level, group.env_indices[-1:], group.seeds[-1:]
        )
        for call in group.calls:
            disturbance.step = call.step
            if not is_close(_call_hook(disturbance, call.hook, call.argument), call.result):
                raise UserError(
                    f"The disturbance {type(disturbance).__name__} gives another result for an "
                    "episode that runs alone. Keep its rows independent, initialise its state in "
                    "`start`, and sample only from `self.random`.",
                    code="disturbance-not-repeatable",
                )

    def _start_instance(
        self, level: float, env_indices: IntArray, seeds: Sequence[int]
    ) -> Disturbance:
        disturbance = self._spec.create_instance(self._system, level)
        disturbance.random = EpisodeRng(
            seeds, self._list_index, is_antithetic=self._spec.is_antithetic
        )
        disturbance.step, disturbance.respond = 0, partial(self._respond, env_indices)
        try:
            disturbance.start()
        except Exception as error:
            raise _create_hook_error(disturbance, "start", describe_exception(error)) from error
        return disturbance


def _call_group(group: _Group, hook: Hook, rows: Float64Array) -> Float64Array:
    disturbance, is_running = group.disturbance, group.is_running
    result = _call_hook(disturbance, hook, rows)
    if (
        np.isnan(result).any()
        and np.isnan(result[is_running]).any()
        and np.isfinite(rows[is_running]).all()
    ):
        raise _create_hook_error(disturbance, hook, "it returned NaN")
    if disturbance.step < _CHECKED_STEP_COUNT and is_running[-1]:
        group.calls.append(_HookCall(hook, disturbance.step, rows[-1:].copy(), result[-1:].copy()))
    return result


def _call_hook(disturbance: Disturbance, hook: Hook, rows: Float64Array) -> Float64Array:
    try:
        returned = getattr(disturbance, hook)(rows.copy())
        result = np.asarray(returned, float)
    except SimulatorError:  # the controller failed in `respond`
        raise
    except Exception as error:
        raise _create_hook_error(disturbance, hook, describe_exception(error)) from error
    if result.shape != rows.shape:
        actual = "None" if returned is None else f"the shape {result.shape}"
        cause = f"it returned {actual}, but must return an array like its argument, {rows.shape}"
        raise _create_hook_error(disturbance, hook, cause)
    return result


def _create_hook_error(disturbance: Disturbance, method_name: str, cause: str) -> UserError:
    return DisturbanceHookError(
        f"The disturbance {type(disturbance).__name__} failed in `{method_name}`, at level "
        f"{disturbance.level:g} and step {disturbance.step + 1}: {cause}.",
    )
