"""The layout of an observation that holds a history of sensor readings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import BoolArray, Float64Array, IntArray
from maxent_robustness.errors import UserError


@dataclass(frozen=True, eq=False)
class FrameStack:
    """Maps each component of the flat observation to a sensor and a lag.

    A component that a wrapper adds outside the stack is a sensor with a single frame.
    """

    newest: NDArray[np.intp]
    """Per sensor: the index of the component that holds its newest reading."""

    sensor_indices: NDArray[np.intp]
    lags: NDArray[np.intp]
    gains: Float64Array
    """Per component: its scale relative to the sensor's newest component."""

    sensor_names: tuple[str, ...]
    repeats_first_reading: bool
    """Whether the frames before an episode's start are its first reading, or else constants."""

    @property
    def component_names(self) -> list[str]:
        """The names: `speed` for the newest reading, and `speed[t-2]` for one with lag 2."""
        return [
            f"{self.sensor_names[sensor]}[t-{lag}]" if lag else self.sensor_names[sensor]
            for sensor, lag in zip(self.sensor_indices, self.lags, strict=True)
        ]

    def broadcast_newest(self, deviations: Float64Array) -> Float64Array:
        """Return each component's standard deviation, given those of the newest components."""
        return deviations[self.newest][self.sensor_indices] * abs(self.gains)

    def check_weights(self, weights: Float64Array) -> None:
        """Raise a UserError unless all frames of a sensor have the same weight."""
        if (weights != weights[self.newest][self.sensor_indices]).any():
            raise UserError(
                "the frames of one sensor have different weights, but a sensor is disturbed before "
                f"FrameStackObservation. Give one weight per sensor: {len(self.newest)} in all.",
                code="unequal-frame-weights",
            )


class ErrorHistory:
    """Propagates each reading's error through the frames, for a batch of environments.

    An error is the disturbed reading minus the true one. `is_first` marks the environments whose
    episode starts with that reading.
    """

    def __init__(self, stack: FrameStack, env_count: int) -> None:
        self.stack = stack
        self.errors = np.zeros((env_count, stack.lags.max() + 1, len(stack.newest)))
        """The error of each stored reading, with shape (environments, lags, sensors)."""

    def append(
        self, errors: Float64Array, is_first: BoolArray, mask: BoolArray | slice = slice(None)
    ) -> Float64Array:
        """Store errors (environments, sensors), and return those of the stacked observations.

        Only the environments in `mask` change.
        """
        self.errors[mask] = self._shift_frames(errors[:, None], is_first, slice(None))[mask, 0]
        return self._to_components(self.errors)

    def compute_next_errors(
        self,
        errors: Float64Array,
        is_first: BoolArray | bool,
        env_indices: IntArray | slice = slice(None),
    ) -> Float64Array:
        """Return the result of `append` for each candidate, without storing the errors.

        `errors` has shape (environments, candidates, sensors), for those at `env_indices`.
        """
        return self._to_components(self._shift_frames(errors, is_first, env_indices))

    def _shift_frames(
        self, errors: Float64Array, is_first: BoolArray | bool, env_indices: IntArray | slice
    ) -> Float64Array:
        newest = errors[:, :, None]
        padding = newest if self.stack.repeats_first_reading else np.zeros_like(newest)
        older = np.where(
            np.reshape(is_first, (-1, 1, 1, 1)), padding, self.errors[env_indices, None, :-1]
        )
        return np.concatenate([newest, older], axis=2)

    def _to_components(self, errors: Float64Array) -> Float64Array:
        return self.stack.gains * errors[..., self.stack.lags, self.stack.sensor_indices]
