"""Identify the operations around a torch module's linear layers from their recorded values."""

from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.importers.torch_tracing import LinearCall
from maxent_robustness.errors import UserError
from maxent_robustness.numerics.activation_values import evaluate_activation
from maxent_robustness.numerics.activations import ACTIVATIONS

CALLABLE_HINT = "To evaluate it anyway, pass a function of the observation as the controller."


class OutputStage(NamedTuple):
    """The map from the last linear layer's outputs z to the action: centre + scale * f(z)."""

    call_index: int
    """The index of that layer among the recorded calls."""

    is_squashed: bool
    """Whether f is tanh. Otherwise it is the identity."""

    scale: Float64Array
    centre: Float64Array


def is_close(actual: Float64Array, expected: Float64Array, tolerance: float = 1e-5) -> bool:
    """Return whether the arrays agree within `tolerance` times the largest expected magnitude."""
    if actual.shape != expected.shape:
        return False
    return bool((abs(actual - expected) <= tolerance * abs(expected).max() + 1e-12).all())


def _fit_affine_map(x: Float64Array, y: Float64Array) -> tuple[Float64Array, Float64Array] | None:
    """Return the slope and offset per column that map `x` to `y`, or None if there are none."""
    if x.shape != y.shape:
        return None
    if is_close(x, y, 1e-6):
        return np.ones(x.shape[1]), np.zeros(x.shape[1])
    centred = x - x.mean(axis=0)
    with np.errstate(all="ignore"):
        slope = (centred * y).sum(axis=0) / (centred**2).sum(axis=0)
    offset = y.mean(axis=0) - slope * x.mean(axis=0)
    return (slope, offset) if slope.all() and is_close(slope * x + offset, y) else None


def find_output_stage(
    calls: list[LinearCall], module_outputs: Float64Array, low: Float64Array, high: Float64Array
) -> OutputStage:
    """Find the last of `calls` that determines the actions, whose bounds are `low` and `high`."""
    for index, layer in reversed(list(enumerate(calls))):
        if layer.outputs.shape != module_outputs.shape:
            continue
        if is_close(layer.outputs.clip(low, high), module_outputs.clip(low, high), 1e-7):
            return OutputStage(index, False, np.ones(len(low)), np.zeros(len(low)))
        for squashed in (True, False):
            if fit := _fit_affine_map(
                np.tanh(layer.outputs) if squashed else layer.outputs, module_outputs
            ):
                return OutputStage(index, squashed, *fit)
    raise UserError(
        "The result of `module` is not the output of a linear layer, even allowing for a tanh "
        f"and a scaling after it. {CALLABLE_HINT}",
        code="unsupported-output-stage",
    )


def find_layer_chain(calls: list[LinearCall], last_index: int) -> tuple[list[int], list[str]]:
    """Return the indices of the calls that lead to `last_index`, and the activations between.

    The search runs backwards and skips calls that belong to a critic or to another head.
    """
    chain, names = [last_index], list[str]()
    for index in reversed(range(last_index)):
        for name in ACTIVATIONS:
            if is_close(
                evaluate_activation(name, calls[index].outputs), calls[chain[0]].inputs, 2e-6
            ):
                chain.insert(0, index)
                names.insert(0, name)
                break
    return chain, names


def infer_observation_clip(saturated_inputs: Float64Array) -> float:
    """Return the limit at which normalised observations are clipped, or inf if they are not.

    `saturated_inputs` are the first layer's inputs for extremely large observations.
    """
    largest = float(abs(saturated_inputs).max())
    return largest if (abs(saturated_inputs) == largest).mean() > 0.9 else np.inf


def fit_input_scaling(samples: Float64Array, inputs: Float64Array, limit: float) -> Float64Array:
    """Return the slopes and the offsets, as two rows, that map `samples` to `inputs`.

    `inputs` are those of the first layer. Values that are clipped at `limit` are excluded.
    """
    fits = []
    for sensor, scaled in zip(samples.T, inputs.T, strict=False):
        is_unclipped = abs(scaled) < limit
        fits.append(
            _fit_affine_map(sensor[is_unclipped, None], scaled[is_unclipped, None])
            if is_unclipped.sum() > 2
            else None
        )
    if samples.shape != inputs.shape or None in fits:
        supported = ", ".join(activation.torch_name for activation in ACTIVATIONS.values())
        raise UserError(
            "A linear layer of `module` receives neither the scaled observation nor a supported "
            f"activation of the previous layer ({supported}). {CALLABLE_HINT}",
            code="unsupported-architecture",
        )
    return np.array(fits)[..., 0].T
