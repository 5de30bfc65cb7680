"""The table of supported activation functions. This module does not import numba.

Training supports tanh and ReLU. The others occur only in imported policies.
"""

from typing import NamedTuple


class Activation(NamedTuple):
    """Properties of one activation function."""

    torch_name: str
    """The class in `torch.nn` that computes it with default arguments."""

    max_slope: float = 1.0
    """An upper bound on the magnitude of its derivative, which is a Lipschitz constant."""


ACTIVATIONS = {
    "identity": Activation("Identity"),
    "tanh": Activation("Tanh"),
    "relu": Activation("ReLU"),
    "leaky_relu": Activation("LeakyReLU"),
    "elu": Activation("ELU"),
    "selu": Activation("SELU", 1.76),
    "gelu": Activation("GELU", 1.13),
    "silu": Activation("SiLU", 1.1),
    "mish": Activation("Mish", 1.09),
    "softplus": Activation("Softplus"),
    "sigmoid": Activation("Sigmoid", 0.25),
}
# Kernels identify an activation function by its code, which is its index in ACTIVATIONS.
IDENTITY, TANH, RELU, LEAKY_RELU, ELU, SELU, GELU, SILU, MISH, SOFTPLUS, SIGMOID = range(11)


def get_activation_code(name: str) -> int:
    """Return the integer that identifies the activation function `name` in kernels."""
    return list(ACTIVATIONS).index(name)


def expand_activation_names(activation: str, hidden_layer_count: int) -> list[str]:
    """Return the name of each hidden layer's activation function.

    `activation` is one name for all layers, or a comma-separated name per layer.
    """
    names = activation.split(",")
    return names * hidden_layer_count if len(names) == 1 else names
