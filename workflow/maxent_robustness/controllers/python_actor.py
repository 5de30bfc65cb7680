"""The actor of a controller that has no compiled kernel. It calls `compute_action` in Python."""

from collections.abc import Callable
from contextlib import suppress
from types import CodeType
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from maxent_robustness.arrays import BoolArray, Float64Array, IntArray
from maxent_robustness.controllers.actor import Signals
from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.wall_clock import ShiftedClock, record_clock_reads
from maxent_robustness.errors import SimulatorError, UserError
from maxent_robustness.plugins import describe_exception

_MAX_REPLAYED_STEPS = 200
_MAX_LISTED_READS = 3
_FLOAT32_TOLERANCE = 1e-5
_ROW_COUPLING_TOLERANCE = 1e-2
"""It is loose, since an iterative solver may continue until all rows have converged."""

_STATE_LEAK = (
    "it keeps memory across episodes or uses unseeded random numbers. Keep its memory and its "
    "generator in the result of `create_state`, or set them up in `__init__` of a plain class."
)


class PythonActor:
    """Holds one controller state per episode, or one per batch if the controller takes batches."""

    feature_count: int | None = None

    def __init__(self, controller: Controller, observation_space: Box, action_space: Box) -> None:
        self.controller, self._observation_shape = controller, observation_space.shape
        is_float = np.issubdtype(observation_space.dtype, np.floating)
        self._dtype = np.dtype(observation_space.dtype if is_float else float)
        self._low, self._high = action_space.low.ravel(), action_space.high.ravel()
        self._elapsed_steps, self._seeds = 0, range(0)
        self._is_running = np.zeros(0, bool)
        self._states: list[Any] = []
        self._log: list[tuple[Float64Array, Float64Array]] = []
        """The observations and actions of the first state, for `check_repeatability`."""

        self._first_episode_steps = 0
        """The number of logged steps during which the first episode was running."""

    def start_episodes(self, seeds: range, is_running: BoolArray) -> None:
        self._seeds, self._is_running, self._log = seeds, is_running, []
        self._first_episode_steps = 0
        state_count = 1 if self.controller.takes_batches else len(seeds)
        self._states = [self._create_state(len(seeds)) for _ in range(state_count)]

    def reset_states(self, mask: BoolArray) -> None:
        """Do nothing, since `start_episodes` creates the states."""

    def set_elapsed_steps(self, step_count: int) -> None:
        self._elapsed_steps = step_count

    def act(self, step: int, signals: Signals) -> None:
        readings = signals.observations[step] + signals.sensor_noise[step]
        actions = signals.actions[step]
        if self.controller.takes_batches:
            groups = [(0, slice(len(self._seeds)))]
        else:
            indices = np.flatnonzero(self._is_running).tolist()
            groups = [(index, slice(index, index + 1)) for index in indices]
        for index, rows in groups:
            try:
                actions[rows], self._states[index] = self._call_controller(
                    readings[rows], self._states[index], self._dtype
                )
                if np.isnan(actions[rows][self._is_running[rows]]).any():
                    raise UserError("it returned an action that is NaN", code="nan-action")
            except Exception as error:
                step_number = self._elapsed_steps + step + 1
                context = f"at step {step_number} of episode {self._seeds[index]}"
                raise self._wrap_error(error, context) from error
            if index == 0 and len(self._log) < _MAX_REPLAYED_STEPS:
                self._log.append((readings[rows], actions[rows].copy()))
                self._first_episode_steps += int(self._is_running[0])
        signals.outputs[step] = actions
        actions[:] = actions.clip(self._low, self._high)

    def compute_response(self, observations: Float64Array, env_indices: IntArray) -> Float64Array:
        actions = self.compute_initial_actions(observations, "near an observation")
        return actions.clip(self._low, self._high)

    def has_hidden_memory(self, observations: Float64Array, actions: Float64Array) -> bool:
        rows = slice(len(self._seeds))
        is_running, response = (
            self._is_running[rows],
            self.compute_response(observations[rows], np.arange(len(self._seeds))),
        )
        return not is_close(response[is_running], actions[rows][is_running])

    def compute_initial_actions(self, observations: Float64Array, context: str) -> Float64Array:
        """Return the unclipped action for each row of `observations`, each from a new state.

        `context` says in an error message where the controller failed.
        """
        groups = [observations] if self.controller.takes_batches else observations[:, None]
        # float64 comes first, since rounding to float32 would blur finite differences.
        for dtype in dict.fromkeys((np.dtype(float), self._dtype)):
            try:
                return np.concatenate(
                    [
                        self._call_controller(rows, self._create_state(len(rows)), dtype)[0]
                        for rows in groups
                    ]
                )
            except Exception as error:
                failure = self._wrap_error(error, context)
        raise failure

    def check_repeatability(self) -> None:
        """Raise a UserError unless a new state repeats the logged actions, at any speed."""
        try:
            with record_clock_reads() as clock_reads:
                is_repeatable = self._replay_log(lambda: None)
        except SimulatorError:
            raise
        except Exception as error:
            raise self._wrap_error(error, "when an episode was run again") from error
        if clock_reads and not (is_repeatable and self._is_independent_of_clock(set(clock_reads))):
            message = (
                f"The controller {self.controller.name} reads the wall clock "
                f"({'; '.join(list(clock_reads.values())[:_MAX_LISTED_READS])}), and returns other "
                "actions when the same episode is run at another speed. Simulated time does not "
                "follow the wall clock: give the controller the system's time step, as in "
                "simple-pid's `pid(y, dt=time_step)`."
            )
            if not is_repeatable:
                message += f" If its actions do not depend on the clock, {_STATE_LEAK}"
            raise UserError(message, code="controller-reads-clock")
        if not is_repeatable:
            raise UserError(
                f"The controller {self.controller.name} returns other actions when an episode is "
                f"run again, so {_STATE_LEAK}",
                code="controller-not-repeatable",
            )
        if self.controller.takes_batches and len(self._seeds) > 1:
            self._check_row_independence()

    def _check_row_independence(self) -> None:
        """Raise a UserError if the first row's actions depend on the other rows' observations.

        The batch keeps its size, so a generator that is seeded per batch repeats its samples.
        """
        log, state = self._log[: self._first_episode_steps], self._create_state(len(self._seeds))
        replayed_actions = []
        try:
            for observations, _ in log:
                copies = np.repeat(observations[:1], len(observations), axis=0)
                actions, state = self._call_controller(copies, state, self._dtype)
                replayed_actions.append(actions[0])
        except Exception as error:
            raise self._wrap_error(error, "on a batch of equal observations") from error
        expected = np.array([actions[0] for _, actions in log])
        if not is_close(np.array(replayed_actions), expected, _ROW_COUPLING_TOLERANCE):
            raise UserError(
                f"The controller {self.controller.name} takes batches, but the actions of one row "
                "depend on the observations of the others. Each row is a separate episode, so "
                "compute its action from that row alone.",
                code="controller-mixes-rows",
            )

    def _replay_log(self, before_step: Callable[[], None]) -> bool:
        """Return whether a new state gives the logged actions for the logged observations."""
        state, replayed_actions = self._create_state(len(self._seeds)), []
        for observations, _ in self._log:
            before_step()
            actions, state = self._call_controller(observations, state, self._dtype)
            replayed_actions.append(actions)
        return is_close(np.array(replayed_actions), np.array([actions for _, actions in self._log]))

    def _is_independent_of_clock(self, readers: set[CodeType]) -> bool:
        with suppress(Exception), ShiftedClock(readers) as clock:
            return self._replay_log(clock.advance_time)
        return False  # it raised an exception only under the shifted clock

    def _create_state(self, batch_size: int) -> Any:
        try:
            if self.controller.takes_batches:
                return self.controller.create_state(batch_size)
            return self.controller.create_state()
        except Exception as error:
            raise self._wrap_error(error, "to start") from error

    def _call_controller(
        self, observations: Float64Array, state: Any, dtype: np.dtype[Any]
    ) -> tuple[Float64Array, Any]:
        """Return the actions (rows, actions) and the next state, after checking their form."""
        row_count, takes_batches = len(observations), self.controller.takes_batches
        batch = observations.astype(dtype).reshape(row_count, *self._observation_shape)
        result: Any = self.controller.compute_action(batch if takes_batches else batch[0], state)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise UserError(
                f"`compute_action` returned a {type(result).__name__}, not (action, state)",
                code="invalid-action",
            )
        action, state = result
        if action is None:
            raise UserError("it returned None, not an action", code="invalid-action")
        actions = np.array(action.detach().numpy() if hasattr(action, "detach") else action, float)
        has_rows = not takes_batches or actions.shape[:1] == (row_count,)
        if actions.size != row_count * len(self._low) or not has_rows:
            expected = (row_count, *self._low.shape) if takes_batches else self._low.shape
            raise UserError(
                f"it returned actions of shape {actions.shape}, not {expected}",
                code="invalid-action",
            )
        return actions.reshape(row_count, -1), state

    def _wrap_error(self, error: Exception, context: str) -> SimulatorError:
        if isinstance(error, UserError):
            cause, code = str(error).rstrip("."), error.code
        else:
            cause, code = describe_exception(error), "controller-failed"
        return SimulatorError(
            f"The controller {self.controller.name} failed {context}: {cause}.", code=code
        )


def is_close(
    actual: Float64Array, expected: Float64Array, relative_tolerance: float = _FLOAT32_TOLERANCE
) -> bool:
    """Return whether the arrays agree, relative to each component's largest magnitude."""
    magnitudes = np.where(np.isfinite(expected), abs(expected), 0)
    tolerance = relative_tolerance * magnitudes.reshape(-1, expected.shape[-1]).max(axis=0)
    return bool(np.isclose(actual, expected, 0, tolerance, equal_nan=True).all())
