"""A policy's memory: linear filters over its last observations and actions.

A *window* is the state of one episode, as a flat array. It holds a flag that is 1 once the episode
has started, then the earlier observations, then the earlier actions, each with the newest first.
All zeros is the state at the start. The exported C and ONNX have the same layout.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.limits import count_history_filters
from maxent_robustness.controllers.scaling import InvalidPolicyError, to_array
from maxent_robustness.numerics.jit import entry_kernel, kernel

_WEIGHT_DECAY = 3
"""The logarithm of the ratio between the weights of the newest and the oldest step."""


@dataclass(frozen=True, eq=False)
class Memory:
    """Maps the last `length` observations, and the actions between them, to a network's inputs.

    Each filter is applied to each component. The inputs are the outputs of the first observation
    filter, then those of the next, and so on to the last action filter. Before an episode's start,
    the observations equal its first, and the actions equal `initial_action`.
    """

    observation_filters: Float64Array
    """Shape (filters, length). Column k is the weight of the observation k steps ago."""

    action_filters: Float64Array
    """Shape (filters, length - 1). Column k is the weight of the action k + 1 steps ago."""

    initial_action: Float64Array
    observation_shape: tuple[int, ...]

    def __post_init__(self) -> None:
        for name in ("observation_filters", "action_filters", "initial_action"):
            values = np.ascontiguousarray(to_array(getattr(self, name), np.float64, name))
            if not np.isfinite(values).all():
                raise InvalidPolicyError(f"The policy's {name} must be finite.")
            object.__setattr__(self, name, values.ravel() if name == "initial_action" else values)
        shapes = self.observation_filters.shape, self.action_filters.shape
        is_valid = len(shapes[0]) == len(shapes[1]) == 2 and min(*shapes[0], *shapes[1]) > 0
        if not is_valid or shapes[0][1] != shapes[1][1] + 1:
            raise InvalidPolicyError(
                f"The policy's filters have the shapes {shapes}, but need (filters, length) for "
                "the observations and (filters, length - 1) for the actions."
            )

    @classmethod
    def from_length(
        cls, length: int, observation_shape: tuple[int, ...], initial_action: Float64Array
    ) -> Self:
        """Return the filters that training uses.

        They fit a polynomial to each component's past. So the inputs are its smoothed value, rate,
        curvature and so on: few, nearly uncorrelated, and less noisy than differences.
        """
        observation_filters, action_filters = map(_create_polynomial_filters, (length, length - 1))
        return cls(observation_filters, action_filters, initial_action, observation_shape)

    @property
    def length(self) -> int:
        return self.observation_filters.shape[1]

    @property
    def sensor_count(self) -> int:
        return math.prod(self.observation_shape)

    @property
    def input_count(self) -> int:
        observation_inputs = len(self.observation_filters) * self.sensor_count
        return observation_inputs + len(self.action_filters) * len(self.initial_action)

    @property
    def window_size(self) -> int:
        return 1 + (self.length - 1) * (self.sensor_count + len(self.initial_action))

    @property
    def observation_jacobian(self) -> Float64Array:
        """The derivatives of the inputs with respect to all `length` observations."""
        jacobian = np.kron(self.observation_filters, np.eye(self.sensor_count))
        return np.pad(jacobian, ((0, self.input_count - len(jacobian)), (0, 0)))

    def create_arrays(self, windows: Float64Array) -> MemoryArrays:
        """Return the kernels' argument for `windows` (episodes, `window_size`), not a copy."""
        return MemoryArrays(
            self.observation_filters, self.action_filters, self.initial_action, windows
        )

    def compute_inputs(self, observations: Float64Array, windows: Float64Array) -> Float64Array:
        """Return the inputs for each row of the flat `observations`, and of `windows`."""
        inputs = np.empty((len(observations), self.input_count))
        arrays = self.create_arrays(np.ascontiguousarray(windows))
        encode_windows(arrays, np.ascontiguousarray(observations), inputs)
        return inputs

    def compute_next_windows(
        self, observations: Float64Array, actions: Float64Array, windows: Float64Array
    ) -> Float64Array:
        """Return copies of `windows` that have each recorded a row of the other two arrays."""
        arrays = self.create_arrays(np.array(windows, order="C"))
        advance_windows(arrays, np.ascontiguousarray(observations), np.ascontiguousarray(actions))
        return arrays.windows

    def list_windows(self, observations: Float64Array, actions: Float64Array) -> Float64Array:
        """Return the window before each step of one episode."""
        lags = np.arange(len(observations))[:, None] - np.arange(1, self.length)
        earlier_actions = np.where(lags[..., None] < 0, self.initial_action, actions[lags.clip(0)])
        parts = np.ones(len(lags)), observations[lags.clip(0)], earlier_actions
        windows = np.hstack([part.reshape(len(lags), -1) for part in parts])
        windows[0] = 0
        return windows


def _create_polynomial_filters(length: int) -> Float64Array:
    """Return the weights that give the coefficients of orthogonal polynomials over `length` steps.

    The fit weights recent steps more. The first filter is a mean, and the others sum to 0.
    """
    count = count_history_filters(length)
    ages = np.arange(length) / length
    root_weights = np.exp(-_WEIGHT_DECAY / 2 * ages)[:, None]
    basis = np.linalg.qr(root_weights * np.vander(ages, count, increasing=True)).Q
    filters = (root_weights * basis * np.sign(basis[0])).T
    filters[0] /= filters[0].sum()
    return filters


class MemoryArrays(NamedTuple):
    """The argument through which kernels read a `Memory`. It has no filters for no memory."""

    observation_filters: Float64Array
    action_filters: Float64Array
    initial_action: Float64Array
    windows: Float64Array


NO_MEMORY = MemoryArrays(np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0), np.zeros((0, 0)))


@kernel
def _pad_window(memory: MemoryArrays, window: Float64Array, observation: Float64Array) -> None:
    """Fill the window of an episode that has not started. Its flag stays 0."""
    lag_count, action_count = memory.action_filters.shape[1], len(memory.initial_action)
    action_offset = 1 + lag_count * len(observation)
    for lag in range(0 if window[0] else lag_count):
        for j in range(len(observation)):
            window[1 + lag * len(observation) + j] = observation[j]
        for j in range(action_count):
            window[action_offset + lag * action_count + j] = memory.initial_action[j]


@kernel
def _add_filtered(weights: Float64Array, rows: Float64Array, sums: Float64Array) -> None:
    """Add to `sums` the rows of the flat array `rows`, each times its element of `weights`."""
    for lag in range(len(weights)):
        weight = weights[lag]
        if weight:
            for j in range(len(sums)):
                sums[j] += weight * rows[lag * len(sums) + j]


@entry_kernel
def encode_windows(memory: MemoryArrays, observations: Float64Array, inputs: Float64Array) -> None:
    """Fill each row of `inputs` from a window and its new observation."""
    observation_filters, action_filters, initial_action, windows = memory
    sensor_count, action_count = observations.shape[1], len(initial_action)
    action_offset = 1 + action_filters.shape[1] * sensor_count
    for env in range(len(observations)):
        window, offset = windows[env], 0
        _pad_window(memory, window, observations[env])
        for j in range(inputs.shape[1]):
            inputs[env, j] = 0
        for index in range(len(observation_filters)):
            weights = observation_filters[index]
            sums = inputs[env, offset : offset + sensor_count]
            _add_filtered(weights[:1], observations[env], sums)
            _add_filtered(weights[1:], window[1:], sums)
            offset += sensor_count
        for index in range(len(action_filters)):
            weights = action_filters[index]
            _add_filtered(
                weights, window[action_offset:], inputs[env, offset : offset + action_count]
            )
            offset += action_count


@kernel
def _push_row(rows: Float64Array, newest: Float64Array) -> None:
    for index in range(len(rows) - 1, len(newest) - 1, -1):
        rows[index] = rows[index - len(newest)]
    for index in range(len(newest)):
        rows[index] = newest[index]


@entry_kernel
def advance_windows(
    memory: MemoryArrays, observations: Float64Array, actions: Float64Array
) -> None:
    """Record each episode's observation and the action for it, and drop the oldest."""
    action_offset = 1 + memory.action_filters.shape[1] * observations.shape[1]
    for env in range(len(observations)):
        window = memory.windows[env]
        _pad_window(memory, window, observations[env])
        window[0] = 1
        _push_row(window[1:action_offset], observations[env])
        _push_row(window[action_offset:], actions[env])
