"""Activation functions and their derivatives against PyTorch."""

import numpy as np
import pytest
import torch
from maxent_robustness.numerics.activation_values import (
    differentiate_activation,
    evaluate_activation,
)
from maxent_robustness.numerics.activations import ACTIVATIONS, expand_activation_names


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_values_derivatives_and_slope_bound_match_torch(name):
    x = np.linspace(-12, 12, 2000).reshape(40, 50)  # excludes the kink at 0
    inputs = torch.tensor(x, requires_grad=True)
    outputs = getattr(torch.nn, ACTIVATIONS[name].torch_name)()(inputs)
    outputs.sum().backward()
    values = evaluate_activation(name, x)
    np.testing.assert_allclose(values, outputs.detach().numpy(), atol=1e-13)
    np.testing.assert_allclose(
        differentiate_activation(name, x, values), inputs.grad.numpy(), atol=1e-8
    )
    assert inputs.grad.abs().max() <= ACTIVATIONS[name].max_slope


def test_single_activation_name_applies_to_all_hidden_layers():
    assert expand_activation_names("tanh", 2) == ["tanh", "tanh"]
    assert expand_activation_names("tanh,relu", 2) == ["tanh", "relu"]
