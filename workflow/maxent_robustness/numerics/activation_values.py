"""Activation functions and their derivatives in float64, for scalars and NumPy arrays."""

import math

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.numerics import activations
from maxent_robustness.numerics.jit import entry_kernel, kernel

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_FINITE_DIFFERENCE_STEP = 1e-6


@kernel
def apply_activation(code: int, x: float) -> float:
    """Return f(x) for the activation function with this `code`, with PyTorch's defaults."""
    if code == activations.TANH:
        return math.tanh(x)
    if code in (activations.RELU, activations.LEAKY_RELU):
        return x if x > 0 else x * (0.01 if code == activations.LEAKY_RELU else 0.0)
    if code == activations.ELU:
        return x if x > 0 else math.expm1(x)
    if code == activations.SELU:
        return _SELU_SCALE * (x if x > 0 else _SELU_ALPHA * math.expm1(x))
    if code == activations.GELU:
        return 0.5 * x * math.erfc(-x / math.sqrt(2))
    if code in (activations.SILU, activations.SIGMOID):
        return (x if code == activations.SILU else 1.0) / (1 + math.exp(-x))
    if code in (activations.SOFTPLUS, activations.MISH):
        softplus = max(x, 0.0) + math.log1p(math.exp(-abs(x)))
        return softplus if code == activations.SOFTPLUS else x * math.tanh(softplus)
    return x


@entry_kernel
def _apply_activation_in_place(code: int, values: Float64Array) -> None:
    for index in range(len(values)):
        values[index] = apply_activation(code, values[index])


def evaluate_activation(name: str, pre_activations: Float64Array) -> Float64Array:
    """Return the activation function `name` of each element of `pre_activations`."""
    if name == "tanh":  # NumPy's tanh is vectorised
        return np.tanh(pre_activations)
    values = np.array(pre_activations, float, order="C")
    _apply_activation_in_place(activations.get_activation_code(name), values.reshape(-1))
    return values


def differentiate_activation(
    name: str, pre_activations: Float64Array, values: Float64Array
) -> Float64Array:
    """Return the derivative of the activation function `name` at each pre-activation.

    `values` are the function's values there. The derivative is exact for tanh and ReLU, and a
    central difference for the others.
    """
    if name == "tanh":
        return 1 - values * values
    if name == "relu":
        return (pre_activations > 0).astype(float)
    upper = evaluate_activation(name, pre_activations + _FINITE_DIFFERENCE_STEP)
    lower = evaluate_activation(name, pre_activations - _FINITE_DIFFERENCE_STEP)
    return (upper - lower) / (2 * _FINITE_DIFFERENCE_STEP)
