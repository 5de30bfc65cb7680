"""Locate the frames of a `FrameStackObservation` in an environment's final observation.

The stack's output is replaced by test values, so the wrappers outside it need not be known. Each
bit of a component's index selects the components that one probe changes.
"""

import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from gymnasium.spaces import unflatten
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from numpy.typing import NDArray

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.errors import SimulatorError, UserError
from maxent_robustness.plugins import describe_exception
from maxent_robustness.systems.gym.frame_stack import FrameStack
from maxent_robustness.systems.gym.generators import SharedGenerators
from maxent_robustness.systems.gymnasium_adapter import (
    Env,
    iter_layers,
)
from maxent_robustness.systems.spaces import ObservationLayout

_GAIN_STEP = 1e-2
_NOT_STACKED = -1


def detect_frame_stack(env: Env, name: str, *, in_fork: bool) -> FrameStack | None:
    """Return the layout of the frame stack of `env`, or None if it has none.

    The detection modifies and steps `env`. With `in_fork`, it does so in a forked process.
    """
    stacks = [
        layer
        for layer in iter_layers(env)
        if isinstance(layer, FrameStackObservation) and layer.stack_size > 1
    ]
    if not stacks:
        return None
    if len(stacks) > 1:
        raise UserError(
            f"{name} applies FrameStackObservation more than once. Apply it once, with a "
            "`stack_size` that covers the whole history.",
            code="nested-frame-stack",
        )
    return (_detect_in_fork if in_fork else _detect_layout)(env, stacks[0], name)


class _StackProbe:
    """Runs the wrappers outside a stack on chosen values of its flattened output."""

    def __init__(self, env: Env, stack: Any, name: str) -> None:
        self.name, self._space = name, stack.observation_space
        self.stacked, self.outer = (
            ObservationLayout(self._space, name),
            ObservationLayout(env.observation_space, name),
        )
        self.true_values = np.zeros(0)
        self._test_values: Float64Array | None = None
        self._env: Env = TransformObservation(stack, self._replace_observation, None)
        outer_layers: list[Any] = list(iter_layers(env))
        if stack_index := outer_layers.index(stack):
            outer_layers[stack_index - 1].env, self._env = self._env, env

    def observe(self, test_values: Float64Array | None) -> Float64Array:
        """Return the flat observation after one step. None keeps the stack's true output."""
        self._test_values = test_values
        space: Any = self._env.action_space
        SharedGenerators().seed(0)
        try:
            with np.errstate(all="ignore"):
                self._env.reset(seed=0)
                action = np.clip(0, space.low, space.high).astype(space.dtype)
                return self.outer.flatten(self._env.step(action)[0]).astype(float)
        except Exception as error:
            raise SimulatorError(
                f"{self.name} failed at step 1 of episode 0, in the check of its "
                f"FrameStackObservation: {describe_exception(error)}."
            ) from error

    def _replace_observation(self, observation: Any) -> Any:
        self.true_values = self.stacked.flatten(observation).astype(float)
        if self._test_values is None:
            return observation
        return unflatten(self._space, self._test_values.copy())


def _detect_layout(env: Env, stack: Any, name: str) -> FrameStack:
    probe, frame = (
        _StackProbe(env, stack, name),
        ObservationLayout(stack.env.observation_space, name),
    )
    frame_indices, frame_lags = _index_stacked_components(frame, stack.stack_size)
    probe.observe(None)
    base_values = probe.true_values[frame_lags == 0][frame_indices]
    sources = _find_sources(probe, base_values)
    is_stacked = sources != _NOT_STACKED
    component_indices = np.arange(len(sources))
    groups = np.where(is_stacked, frame_indices[sources], frame.space.low.size + component_indices)
    lags = np.where(is_stacked, frame_lags[sources], 0)
    by_lag = np.argsort(lags, kind="stable")
    _, first_indices, group_ranks = np.unique(
        groups[by_lag], return_index=True, return_inverse=True
    )
    newest_components = np.empty_like(component_indices)
    newest_components[by_lag] = by_lag[first_indices][group_ranks]
    newest, sensor_indices = np.unique(newest_components, return_inverse=True)

    steps = _GAIN_STEP * np.maximum(abs(base_values), 1)
    with np.errstate(all="ignore"):
        slopes = probe.observe(base_values + steps) - probe.observe(base_values)
        gains = slopes / slopes[newest_components]
    frame_names, outer_names = frame.names, probe.outer.names
    sensor_names = [str(index) for index in range(len(newest))]
    for sensor, component in enumerate(newest):
        if is_stacked[component] and frame_names:
            sensor_names[sensor] = frame_names[groups[component]]
        elif not is_stacked[component] and outer_names:
            sensor_names[sensor] = outer_names[component]
    return FrameStack(
        newest,
        sensor_indices,
        lags - lags[newest_components],
        np.where(np.isfinite(gains) & (gains != 0), gains, 1.0),
        tuple(sensor_names),
        stack.padding_type == "reset",
    )


def _index_stacked_components(
    frame: ObservationLayout, stack_size: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the index in the frame, and the lag, of each component of the flattened stack."""
    indices, lags, offset = [], [], 0
    for leaf in frame.leaves.values():  # each Box of a Dict is stacked separately, oldest first
        indices.append(np.tile(offset + np.arange(leaf.low.size), stack_size))
        lags.append(np.repeat(np.arange(stack_size)[::-1], leaf.low.size))
        offset += leaf.low.size
    return np.concatenate(indices), np.concatenate(lags)


def _find_sources(probe: _StackProbe, base_values: Float64Array) -> NDArray[np.intp]:
    """Return the stack's component on which each component of the observation depends."""
    low, high = probe.stacked.space.low.ravel(), probe.stacked.space.high.ravel()
    # A change of sign remains visible through a wrapper that clips.
    is_lowered = (base_values > np.maximum(low, 0)) | (base_values >= high)
    changed_values = np.clip(np.where(is_lowered, -1, 1) * (abs(base_values) + 1), low, high)
    changed_values += changed_values == base_values
    base, changed = probe.observe(base_values), probe.observe(changed_values)
    is_stacked = ~_is_equal(base, changed)
    sources, is_elementwise = np.zeros(len(base), np.intp), is_stacked.any()
    for bit in range((len(base_values) - 1).bit_length()):
        has_bit = np.arange(len(base_values)) >> bit & 1
        with_bit = probe.observe(np.where(has_bit, changed_values, base_values))
        without_bit = probe.observe(np.where(has_bit, base_values, changed_values))
        source_has_bit = ~_is_equal(with_bit, base)
        is_elementwise &= _is_equal(with_bit, np.where(source_has_bit, changed, base)).all()
        is_elementwise &= _is_equal(without_bit, np.where(source_has_bit, base, changed)).all()
        sources[source_has_bit] += 1 << bit
    if not is_elementwise or sources.max() >= len(base_values):
        raise UserError(
            f"A wrapper outside the FrameStackObservation of {probe.name} combines or delays its "
            "components, so sensor noise cannot be applied before the stack. Apply that wrapper "
            "before FrameStackObservation, or move its computation into the controller.",
            code="frame-stack-not-elementwise",
        )
    return np.where(is_stacked, sources, _NOT_STACKED)


def _is_equal(actual: Float64Array, expected: Float64Array) -> BoolArray:
    return np.isclose(actual, expected, rtol=0, atol=0, equal_nan=True)


def _detect_in_fork(env: Env, stack: Any, name: str) -> FrameStack:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    context = multiprocessing.get_context("fork")
    process = context.Process(target=_send_layout, args=(sender, env, stack, name))
    with receiver:
        with sender:
            process.start()
        try:
            result = receiver.recv()
        except EOFError:
            result = SimulatorError(
                f"The process of {name} died in its first step.", code="simulator-process-died"
            )
    process.join()
    if isinstance(result, UserError):
        raise result
    return result


def _send_layout(sender: Connection, env: Env, stack: Any, name: str) -> None:
    try:
        sender.send(_detect_layout(env, stack, name))
    except UserError as error:
        sender.send(error)
