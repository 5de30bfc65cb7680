"""A policy's scaling and filters in float32, as the C and ONNX exports store it."""

from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import Float32Array, Float64Array
from maxent_robustness.controllers.memory import Memory
from maxent_robustness.controllers.mlp_policy import MlpPolicy


class Float32Scaling(NamedTuple):
    """The arrays of a `Scaling`, flattened. A bound outside float32's range becomes infinite.

    The field names are also the names of the arrays in the generated C.
    """

    mean: Float32Array
    mean_rest: Float32Array
    """The rounding error of `mean`, which matters if `mean` is much larger than `std`."""

    std: Float32Array
    centre: Float32Array
    scale: Float32Array
    low: Float32Array
    high: Float32Array
    nominal_action: Float32Array

    @classmethod
    @np.errstate(over="ignore")
    def from_policy(cls, policy: MlpPolicy) -> Float32Scaling:
        scaling = policy.scaling
        mean = scaling.observation_mean
        return cls(
            mean=_flatten_to_float32(mean),
            mean_rest=_flatten_to_float32(mean - mean.astype(np.float32)),
            std=_flatten_to_float32(scaling.observation_std),
            centre=_flatten_to_float32(scaling.action_centre),
            scale=_flatten_to_float32(scaling.action_scale),
            low=_flatten_to_float32(scaling.action_low),
            high=_flatten_to_float32(scaling.action_high),
            nominal_action=_flatten_to_float32(policy.nominal_action),
        )


class Float32Filters(NamedTuple):
    """The filters of a `Memory`, in a form that float32 evaluates without cancellation.

    An observation filter's output is its `filter_sums` times the new observation, plus its
    `observation_filters` applied to the earlier observations minus the new one.
    """

    filter_sums: Float32Array
    observation_filters: Float32Array
    action_filters: Float32Array
    initial_action: Float32Array

    @classmethod
    def from_memory(cls, memory: Memory) -> Float32Filters:
        filters = memory.observation_filters
        arrays = filters.sum(axis=1), filters[:, 1:], memory.action_filters, memory.initial_action
        return cls(*(array.astype(np.float32) for array in arrays))


def _flatten_to_float32(array: Float64Array) -> Float32Array:
    return array.ravel().astype(np.float32)
