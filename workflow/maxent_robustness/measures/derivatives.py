"""Exact derivatives of the mean network at many observations, without per-sample gradients.

For one sample, a dense layer's gradient is the outer product of its delta and its input, so the
squared norm, including the bias, is |delta|² (|input|² + 1). The forward and backward passes use
NumPy in float64, because importing torch takes longer than all the measures of a policy.
"""

from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.mlp_policy import LOG_STD_RANGE, QUADRATIC
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.numerics.activation_values import (
    differentiate_activation,
    evaluate_activation,
)

_VALUES_PER_CHUNK = 2**18


class Derivatives(NamedTuple):
    """Derivative norms, each with one value per observation. theta is the network's parameters."""

    fisher_trace: Float64Array
    """sum_j |grad_theta mean_j|² / std_j² + 2 |grad_theta log std_j|², or NaN with no std."""

    unscaled_trace: Float64Array
    """sum_j |grad_theta mean_j|²"""

    jacobian_norm: Float64Array
    """The spectral norm of d(mean action)/d(observation), in the environment's units."""


def compute_derivatives(
    policy: Policy, observations: Float64Array, *, jacobian: bool = True
) -> Derivatives:
    """Return the derivative norms at `observations`, which have shape (batch, inputs).

    `jacobian=False` skips the slowest part, and leaves `jacobian_norm` NaN.
    """
    chunk_size = max(4, _VALUES_PER_CHUNK // (sum(policy.sizes) * policy.sizes[-1]))
    results = np.full((3, len(observations)), np.nan)
    for offset in range(0, len(observations), chunk_size):
        chunk = slice(offset, offset + chunk_size)
        forward_pass = ForwardPass(policy, observations[chunk])
        squared_norms, jacobians = forward_pass.differentiate_means()
        results[1, chunk] = squared_norms.sum(axis=1)
        if policy.is_stochastic:
            information = (
                squared_norms / forward_pass.compute_std() ** 2
                + 2 * forward_pass.differentiate_log_std()
            )
            results[0, chunk] = information.sum(axis=1)
        if jacobian:
            results[2, chunk] = compute_spectral_norms(jacobians)
    return Derivatives(*results)


def compute_spectral_norms(matrices: Float64Array) -> Float64Array:
    """Return the largest singular value of each of `matrices` (batch, rows, columns)."""
    return np.sqrt(np.linalg.eigvalsh(matrices @ matrices.swapaxes(1, 2))[:, -1].clip(0))


class ForwardPass:
    """The mean network's intermediate values for a batch of flat observations."""

    def __init__(self, policy: Policy, observations: Float64Array) -> None:
        self.policy, scaling, limit = policy, policy.scaling, policy.scaling.observation_clip
        scaled = (observations - scaling.observation_mean.ravel()) / scaling.observation_std.ravel()
        self.inputs, self.preactivations = [scaled.clip(-limit, limit)], []
        for index, (weights, biases) in enumerate(policy.layers):
            self.preactivations.append(self.inputs[-1] @ weights.T.astype(float) + biases)
            if index < len(policy.activations):
                self.inputs.append(
                    evaluate_activation(policy.activations[index], self.preactivations[-1])
                )
        means = self.preactivations[-1].clip(-policy.output_limit, policy.output_limit)
        self.outputs = np.tanh(means) if policy.squashed else means

    def compute_actions(self) -> Float64Array:
        """Return the mean actions (batch, actions), before clipping to the action bounds."""
        scaling = self.policy.scaling
        return scaling.action_centre.ravel() + scaling.action_scale.ravel() * self.outputs

    def compute_std(self) -> Float64Array:
        """Return the Gaussian's standard deviations (batch, actions), in output units."""
        if (head := self.policy.std_head) is None:
            return np.exp(np.asarray(self.policy.log_std, float)) * np.ones_like(self.outputs)
        if head.kind == QUADRATIC:
            return np.sqrt(self.inputs[-1] ** 2 @ head.weights.T + head.biases)
        return np.exp((self.inputs[-1] @ head.weights.T + head.biases).clip(*LOG_STD_RANGE))

    def differentiate_means(self) -> tuple[Float64Array, Float64Array]:
        """Return |grad_theta mean|² for each output, and the Jacobians of the actions.

        The shapes are (batch, actions) and (batch, actions, sensors). The Jacobians are in the
        environment's units. With memory, they have a column for each sensor at each lag.
        """
        policy = self.policy
        is_unclipped = abs(self.preactivations[-1]) < policy.output_limit
        squared_norms, jacobians = self._backpropagate(policy.layers[-1][0][None].astype(float))
        squared_norms += _compute_squared_norms(self.inputs[-1])[:, None] + 1
        tanh_slopes = 1 - self.outputs**2 if policy.squashed else 1
        if policy.noise_after_tanh:
            squared_norms *= tanh_slopes**2
        slopes = policy.scaling.action_scale.ravel() * is_unclipped * tanh_slopes
        jacobians = slopes[..., None] * jacobians[..., : policy.sizes[0] - policy.has_clock]
        if policy.memory:
            jacobians = jacobians @ policy.memory.observation_jacobian
        return squared_norms * is_unclipped, jacobians

    def differentiate_log_std(self) -> Float64Array | float:
        """Return |grad_theta log std|² (batch, actions), or 0 if the std is constant.

        A state-dependent std depends on theta through the hidden layers that it shares with the
        mean.
        """
        if (head := self.policy.std_head) is None:
            return 0.0
        std = self.compute_std()[..., None]
        if head.kind == QUADRATIC:
            return self._backpropagate(head.weights * self.inputs[-1][:, None] / std**2)[0]
        min_std, max_std = np.exp(LOG_STD_RANGE)
        is_unclipped = (min_std < std) & (std < max_std)
        return self._backpropagate(head.weights * is_unclipped.astype(float))[0]

    def _backpropagate(self, gradients: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Propagate `gradients` (batch, outputs, features) back from the last layer's inputs.

        Return the squared gradient norms over the hidden layers' parameters, and the derivatives
        with respect to the observation.
        """
        policy, squared_norms = self.policy, np.zeros(self.outputs.shape)
        for index in reversed(range(len(policy.layers) - 1)):
            slopes = differentiate_activation(
                policy.activations[index], self.preactivations[index], self.inputs[index + 1]
            )
            deltas, weights = gradients * slopes[:, None], policy.layers[index][0].astype(float)
            squared_norms += _compute_squared_norms(deltas) * (
                _compute_squared_norms(self.inputs[index])[:, None] + 1
            )
            gradients = (deltas.reshape(-1, len(weights)) @ weights).reshape(
                *squared_norms.shape, -1
            )
        is_unclipped = abs(self.inputs[0]) < policy.scaling.observation_clip
        input_slopes = is_unclipped / policy.scaling.observation_std.ravel()
        return squared_norms, gradients * input_slopes[:, None]


def _compute_squared_norms(values: Float64Array) -> Float64Array:
    return np.einsum("...i,...i->...", values, values)
