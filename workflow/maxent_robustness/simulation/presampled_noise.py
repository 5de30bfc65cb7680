"""Applies white noise through the rollout's `sensor_noise` buffer, which the actor adds.

This serves a controller without compiled memory that has no other disturbance. It is the common
case, and its samples for a whole batch of episodes are a single array operation.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import BoolArray, Float32Array, Float64Array
from maxent_robustness.systems.gym.frame_stack import ErrorHistory, FrameStack


class PresampledNoise:
    """Fills `buffer` (steps, environments, components) before each run of the rollout."""

    def __init__(self, std: Float64Array, buffer: Float32Array | Float64Array) -> None:
        self.std, self._errors = std, buffer

    def fill_block(self, normal_samples: NDArray[Any]) -> None:
        """Compute the errors from samples (steps, active environments, sensors).

        The errors have the precision of the samples: float32 in training, float64 in evaluation.
        """
        errors = self.std * normal_samples
        self._errors[:, : errors.shape[1]] = errors.astype(normal_samples.dtype, copy=False)


class StackedNoise(PresampledNoise):
    """For a frame stack, in which each reading keeps its error as it moves to older frames.

    The older frames depend on where episodes start, so `buffer` is filled by `advance_step`.
    """

    def __init__(self, std: Float64Array, buffer: Float32Array, stack: FrameStack) -> None:
        step_count, env_count, _ = buffer.shape
        # In float64, so that an error is rounded once, after its frame's gain is applied.
        reading_errors = np.zeros((step_count, env_count, len(stack.newest)))
        super().__init__(std, reading_errors)
        self._buffer = buffer
        self.history = ErrorHistory(stack, env_count)
        self.is_first_step: BoolArray = np.ones(env_count, bool)
        self._next_reading_errors: NDArray[Any] | None = None
        self.next_errors = np.zeros(0)
        """After `fill_next_block` and a run: the errors of the observation that follows each
        step, if its episode continued."""

    def fill_next_block(self, normal_samples: NDArray[Any]) -> None:
        """Set independent samples for the newest frame of `next_errors`."""
        self._next_reading_errors = self.std * normal_samples
        self.next_errors = np.zeros(self._buffer.shape)

    def advance_step(self, step: int) -> None:
        self._buffer[step] = self.history.append(self._errors[step], self.is_first_step)
        self.is_first_step[:] = False
        if self._next_reading_errors is not None:
            errors = self._next_reading_errors[step][:, None]
            self.next_errors[step] = self.history.compute_next_errors(errors, False)[:, 0]
