"""The SAC update, repeated many times in a single kernel call.

The arithmetic is that of Stable-Baselines3's `SAC.train`, with the backward pass written out.
The actor outputs the means μ(s) and then log σ(s), which is clipped to `LOG_STD_RANGE`. With
ξ ~ N(0, I), j indexing the components of the action, and δ = `_SQUASH_EPSILON`,

    u = μ + σ ξ,  a = tanh u
    log π(a|s) = -Σ_j (½ ξ_j² + log σ_j + ½ log 2π + log(1 - a_j² + δ))

Each update takes a minibatch of N transitions (s, a, s', r, m), where r is the scaled reward, and
m is 1 if the value of s' is bootstrapped and else 0. It performs these steps, in which γ is
`discount`, τ is `target_smoothing` and Q' are the target critics:

1. Critics, with a' ~ π(·|s'):

       y   = r + γ m (min(Q'₁, Q'₂)(s', a') - α log π(a'|s'))
       L_Q = ½ Σ_k mean((Q_k(s, a) - y)²)
       ∂L_Q/∂Q_k = (Q_k - y) / N

2. Target critics: θ' ← θ' + τ (θ - θ').

3. Actor, with a new a ~ π(·|s) and Q = min(Q₁, Q₂)(s, a):

       L_π = mean(α log π(a|s) - Q)
       ∂L_π/∂μ_j     = (2 α a_j / (1 - a_j² + δ) - ∂Q/∂a_j) (1 - a_j²) / N
       ∂L_π/∂log σ_j = σ_j ξ_j ∂L_π/∂μ_j - α / N,  or 0 where log σ_j is clipped

4. Temperature, if α is tuned, with the entropy H = -mean(log π(a|s)):

       L_α = (H - target_entropy) log α
       ∂L_α/∂log α = H - target_entropy

Two aids change these equations. With `compresses_values`, the critics predict h(Q), where
h(v) = sign(v) log(1 + |v|), and y = h(r + γ m (h⁻¹(min(Q'₁, Q'₂)) - α log π)). An `ActionMap`
shifts and scales u before the tanh, and the critics and log π measure the action in its unit.

A minibatch is processed in chunks of `COLUMN_COUNT` samples, with one SIMD column per sample.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import Float32Array, Float64Array
from maxent_robustness.controllers.mlp_policy import LOG_STD_RANGE
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.adam import GRADIENT, PARAMETERS, AdamSettings, apply_adam_step
from maxent_robustness.numerics.elementary import LOG_SQRT_2PI, clip, exp, log, tanh
from maxent_robustness.numerics.jit import entry_kernel, kernel
from maxent_robustness.numerics.mlp import (
    COLUMN_COUNT,
    INPUT_COUNT,
    OUTPUT_ROW,
    Layout,
    backpropagate_to_inputs,
    run_mlp_backward,
    run_mlp_forward,
)
from maxent_robustness.numerics.simd import LANES, Vector, fma, load, store, where_less
from maxent_robustness.training.sac.action_map import ActionMap

# A transition is one row: the observation, the action, the next observation, and these scalars.
REWARD, CONTINUES = -2, -1
# The rows of `scaling`. A stored observation x enters the networks as
# clip((x - SHIFT) * FACTOR, ±LIMIT).
SHIFT, FACTOR, LIMIT = range(3)

STATISTICS = ("policy_loss", "value_loss", "entropy", "log_std", "alpha")
POLICY_LOSS, VALUE_LOSS, ENTROPY, LOG_STD, ALPHA = range(5)

_MIN_LOG_STD, _MAX_LOG_STD = LOG_STD_RANGE
_SQUASH_EPSILON = 1e-6


class Coefficients(NamedTuple):
    """The constants of the losses.

    `reward_factor` converts a stored reward to a scaled one. `alpha` is in units of the scaled
    reward, and is ignored if `is_tuned`.
    """

    alpha: float
    is_tuned: bool
    target_entropy: float
    reward_factor: float
    discount: float
    target_smoothing: float
    compresses_values: bool


class Networks(NamedTuple):
    """The layouts of the networks, and the Adam states that hold their parameters."""

    actor: Layout
    critics: tuple[Layout, Layout]
    actor_state: Float32Array
    critic_state: Float32Array
    target_parameters: Float32Array
    """The parameters of both target critics."""

    log_alpha_state: Float32Array
    action_map: ActionMap


class Scratch(NamedTuple):
    """Preallocated buffers, with one column for each sample of a chunk."""

    actor_activations: Float32Array
    critic_activations: tuple[Float32Array, Float32Array]
    chunks: Float32Array
    """The minibatch, of shape (chunks, transition size + 1, `COLUMN_COUNT`).

    The last row of a chunk is each sample's weight: 1 / N, or 0 in an unused column.
    """

    input_gradients: Float32Array
    """The gradient of min(Q₁, Q₂) / N with respect to the critics' inputs."""

    squashing: Float32Array
    """A row of 1 - a² for each action component, and then a row of σ ξ for each."""


@kernel
def _count_observations(networks: Networks) -> int:
    """Return the size of a stored observation. The actor reads its first components only."""
    return networks.critics[0][0, INPUT_COUNT] - len(networks.action_map.gains)


@kernel
def _load_chunk(
    replay: Float32Array,
    indices: NDArray[np.int64],
    scaling: Float32Array,
    observation_size: int,
    chunk: Float32Array,
) -> None:
    """Copy the `replay` rows at `indices` to the columns of `chunk`, and scale s and s'."""
    transition_size, zero = replay.shape[1], simd.zeros(chunk, COLUMN_COUNT)
    for column in range(len(indices)):
        for row in range(transition_size):
            value = load(0.0, replay, indices[column] * transition_size + row)
            store(chunk, row * COLUMN_COUNT + column, value)
    for first_row in (0, transition_size + REWARD - observation_size):
        for j in range(observation_size):
            offset = (first_row + j) * COLUMN_COUNT
            scaled = (load(zero, chunk, offset) - scaling[SHIFT, j]) * scaling[FACTOR, j]
            # Zero the unused columns, which would otherwise be scaled again at every update.
            scaled = where_less(0.0, load(zero, chunk, transition_size * COLUMN_COUNT), scaled, 0.0)
            store(chunk, offset, clip(scaled, -scaling[LIMIT, j], scaling[LIMIT, j]))


@kernel
def _compress_values(values: Vector) -> Vector:
    """Return h(`values`): `training.aids.compress_values` for a SIMD vector."""
    magnitudes = log(where_less(values, 0.0, 1.0 - values, values + 1.0))
    return where_less(values, 0.0, 0.0 - magnitudes, magnitudes)


@kernel
def _expand_values(values: Vector) -> Vector:
    """Return h⁻¹(`values`)."""
    magnitudes = exp(where_less(values, 0.0, 0.0 - values, values)) - 1.0
    return where_less(values, 0.0, 0.0 - magnitudes, magnitudes)


@kernel
def _copy_rows(
    source: Float32Array, first_row: int, row_count: int, destination: Float32Array
) -> None:
    """Copy `row_count` rows of `source`, from `first_row`, to the first rows of `destination`."""
    zero = simd.zeros(source, COLUMN_COUNT)
    for row in range(row_count):
        store(destination, row * COLUMN_COUNT, load(zero, source, (first_row + row) * COLUMN_COUNT))


@kernel
def _sample_actions(
    networks: Networks,
    scratch: Scratch,
    chunk: Float32Array,
    first_row: int,
    normal_samples: Float32Array,
) -> Vector:
    """Sample actions for the observations at `first_row` of `chunk`, and return log π.

    The observations and actions are written to the input rows of both critics' activations, and
    the terms that the actor's gradient needs to `scratch.squashing`.
    """
    activations = scratch.actor_activations
    action_size = len(normal_samples)
    observation_size = _count_observations(networks)
    zero, mean_offset = (
        simd.zeros(activations, COLUMN_COUNT),
        networks.actor[-1, OUTPUT_ROW] * COLUMN_COUNT,
    )
    _copy_rows(chunk, first_row, networks.actor[0, INPUT_COUNT], activations)
    run_mlp_forward(
        networks.actor_state[PARAMETERS], networks.actor, activations, activations.shape[1]
    )
    for inputs in scratch.critic_activations:
        _copy_rows(chunk, first_row, observation_size, inputs)
    log_probability = zero - action_size * LOG_SQRT_2PI
    centres, units, gains, biases = networks.action_map
    for j in range(action_size):
        offset, normal_sample = j * COLUMN_COUNT, load(zero, normal_samples, j * COLUMN_COUNT)
        log_std = load(zero, activations, mean_offset + action_size * COLUMN_COUNT + offset)
        log_std = clip(log_std, _MIN_LOG_STD, _MAX_LOG_STD)
        noise = exp(log_std) * normal_sample
        sample = load(zero, activations, mean_offset + offset) + noise
        unsquashed = sample * gains[j] + biases[j]
        # Compute 1 - tanh² u as 4 e / (1 + e)² with e = exp(-2 |u|), which avoids cancellation.
        # It is set to 0 for |u| > 12, where it could make a gradient denormal.
        magnitude = where_less(unsquashed, 0.0, 0.0 - unsquashed, unsquashed)
        exponential = exp(magnitude * -2.0)
        tanh_derivative = exponential * 4.0 / ((exponential + 1.0) * (exponential + 1.0))
        tanh_derivative = where_less(12.0, magnitude, 0.0, tanh_derivative)
        log_probability = log_probability - fma(normal_sample * normal_sample, 0.5, log_std)
        slope = (tanh_derivative + _SQUASH_EPSILON) * (gains[j] / units[j])
        log_probability = log_probability - log(slope)
        store(scratch.squashing, offset, tanh_derivative)
        store(scratch.squashing, action_size * COLUMN_COUNT + offset, noise)
        action = (tanh(unsquashed) - centres[j]) * (1 / units[j])
        for inputs in scratch.critic_activations:
            store(inputs, observation_size * COLUMN_COUNT + offset, action)
    return log_probability


@kernel
def _evaluate_critic(parameters: Float32Array, critic: Layout, activations: Float32Array) -> Vector:
    """Return Q for the observations and actions in the input rows of `activations`."""
    run_mlp_forward(parameters, critic, activations, activations.shape[1])
    return load(
        simd.zeros(activations, COLUMN_COUNT), activations, critic[-1, OUTPUT_ROW] * COLUMN_COUNT
    )


@kernel
def _compute_critic_gradient(
    networks: Networks,
    scratch: Scratch,
    chunk: Float32Array,
    normal_samples: Float32Array,
    alpha: float,
    coefficients: Coefficients,
    accumulate: bool,
) -> float:
    """Backpropagate L_Q for one chunk, and return the chunk's part of L_Q.

    The gradient is added to the stored one if `accumulate`, and otherwise replaces it.
    """
    critics = networks.critics
    activations = scratch.critic_activations
    state = networks.critic_state
    zero = simd.zeros(chunk, COLUMN_COUNT)
    transition_size = len(chunk) - 1
    input_size = critics[0][0, INPUT_COUNT]
    log_probability = _sample_actions(networks, scratch, chunk, input_size, normal_samples)
    q1 = _evaluate_critic(networks.target_parameters, critics[0], activations[0])
    q2 = _evaluate_critic(networks.target_parameters, critics[1], activations[1])
    next_value = where_less(q2, q1, q2, q1)
    if coefficients.compresses_values:
        next_value = _expand_values(next_value)
    soft_value = next_value - log_probability * alpha
    discount = (
        load(zero, chunk, (transition_size + CONTINUES) * COLUMN_COUNT) * coefficients.discount
    )
    reward = (
        load(zero, chunk, (transition_size + REWARD) * COLUMN_COUNT) * coefficients.reward_factor
    )
    target = fma(discount, soft_value, reward)
    if coefficients.compresses_values:
        target = _compress_values(target)
    weights = load(zero, chunk, transition_size * COLUMN_COUNT)
    loss = 0.0
    _copy_rows(chunk, 0, input_size, activations[1])
    for critic in critics:
        td_error = _evaluate_critic(state[PARAMETERS], critic, activations[1]) - target
        store(activations[1], critic[-1, OUTPUT_ROW] * COLUMN_COUNT, td_error * weights)
        run_mlp_backward(state[PARAMETERS], state[GRADIENT], critic, activations[1], accumulate)
        loss += 0.5 * simd.sum_lanes(td_error * td_error * weights)
    return loss


@kernel
def _compute_actor_gradient(
    networks: Networks,
    scratch: Scratch,
    chunk: Float32Array,
    normal_samples: Float32Array,
    alpha: float,
    accumulate: bool,
    statistics: Float64Array,
) -> float:
    """Backpropagate L_π for one chunk, and return the chunk's part of the entropy H.

    The gradient is added to the stored one if `accumulate`, and otherwise replaces it. The chunk's
    parts of L_π and of the mean log σ are added to `statistics`.
    """
    critics = networks.critics
    activations = scratch.critic_activations
    input_gradients = scratch.input_gradients
    zero, parameters = simd.zeros(chunk, COLUMN_COUNT), networks.critic_state[PARAMETERS]
    observation_size, action_size = _count_observations(networks), len(normal_samples)
    weights = load(zero, chunk, (len(chunk) - 1) * COLUMN_COUNT)
    log_probability = _sample_actions(networks, scratch, chunk, 0, normal_samples)
    q1 = _evaluate_critic(parameters, critics[0], activations[0])
    q2 = _evaluate_critic(parameters, critics[1], activations[1])
    q2_weights = where_less(q2, q1, weights, 0.0)
    for index in (1, 0):
        offset = critics[index][-1, OUTPUT_ROW] * COLUMN_COUNT
        store(activations[index], offset, q2_weights if index else weights - q2_weights)
        backpropagate_to_inputs(
            parameters,
            critics[index],
            activations[index],
            observation_size,
            input_gradients,
            index == 0,
        )
    min_q = where_less(q2, q1, q2, q1)
    statistics[POLICY_LOSS] += simd.sum_lanes((log_probability * alpha - min_q) * weights)

    outputs, mean_offset = scratch.actor_activations, networks.actor[-1, OUTPUT_ROW] * COLUMN_COUNT
    centres, units, gains, _ = networks.action_map
    for j in range(action_size):
        offset, log_std_offset = j * COLUMN_COUNT, (action_size + j) * COLUMN_COUNT
        tanh_derivative = load(zero, scratch.squashing, offset)
        noise = load(zero, scratch.squashing, log_std_offset)
        action = load(zero, activations[0], observation_size * COLUMN_COUNT + offset)
        action, entropy_factor = action * units[j] + centres[j], 2 * alpha * gains[j]
        log_prob_gradient = action * weights * entropy_factor / (tanh_derivative + _SQUASH_EPSILON)
        q_gradient = load(zero, input_gradients, observation_size * COLUMN_COUNT + offset)
        mean_gradient = (log_prob_gradient - q_gradient * (gains[j] / units[j])) * tanh_derivative
        log_std = load(zero, outputs, mean_offset + log_std_offset)
        log_std_gradient = mean_gradient * noise - weights * alpha
        log_std_gradient = where_less(log_std, _MIN_LOG_STD, 0.0, log_std_gradient)
        store(outputs, mean_offset + offset, mean_gradient)
        log_std_gradient = where_less(_MAX_LOG_STD, log_std, 0.0, log_std_gradient)
        store(outputs, mean_offset + log_std_offset, log_std_gradient)
        statistics[LOG_STD] += (
            simd.sum_lanes(clip(log_std, _MIN_LOG_STD, _MAX_LOG_STD) * weights) / action_size
        )
    state = networks.actor_state
    run_mlp_backward(state[PARAMETERS], state[GRADIENT], networks.actor, outputs, accumulate)
    return -simd.sum_lanes(log_probability * weights)


@kernel
def _update_targets(targets: Float32Array, parameters: Float32Array, tau: float) -> None:
    """Move `targets` towards `parameters` by the fraction `tau` (Polyak averaging)."""
    lane = simd.zeros(targets, LANES)
    for offset in range(0, len(targets), LANES):
        target = load(lane, targets, offset)
        store(targets, offset, fma(load(lane, parameters, offset) - target, tau, target))


@entry_kernel
def run_updates(
    networks: Networks,
    scratch: Scratch,
    adam_steps: int,
    replay: Float32Array,
    scaling: Float32Array,
    indices: NDArray[np.int64],
    normal_samples: Float32Array,
    coefficients: Coefficients,
    adam: AdamSettings,
    statistics: Float64Array,
) -> None:
    """Run one update for each row of `indices`, which selects a minibatch of `replay`.

    `normal_samples` holds ξ, with the shape (updates, 2, chunks, action size, `COLUMN_COUNT`).
    On its second axis, 0 is for the actor's loss and 1 is for the target y. `adam_steps` is the
    number of earlier updates. Each of `STATISTICS` is summed over the updates into `statistics`.
    """
    chunks, log_alpha_state = scratch.chunks, networks.log_alpha_state
    for index in range(len(indices)):
        step, alpha = adam_steps + index + 1, coefficients.alpha
        if coefficients.is_tuned:
            alpha = math.exp(log_alpha_state[PARAMETERS, 0])
        for chunk_index in range(len(chunks)):
            chunk_indices = indices[
                index, chunk_index * COLUMN_COUNT : (chunk_index + 1) * COLUMN_COUNT
            ]
            _load_chunk(
                replay, chunk_indices, scaling, _count_observations(networks), chunks[chunk_index]
            )
        for chunk_index in range(len(chunks)):
            statistics[VALUE_LOSS] += _compute_critic_gradient(
                networks,
                scratch,
                chunks[chunk_index],
                normal_samples[index, 1, chunk_index],
                alpha,
                coefficients,
                chunk_index > 0,
            )
        apply_adam_step(networks.critic_state, step, adam, 0)
        _update_targets(
            networks.target_parameters,
            networks.critic_state[PARAMETERS],
            coefficients.target_smoothing,
        )
        entropy = 0.0
        for chunk_index in range(len(chunks)):
            entropy += _compute_actor_gradient(
                networks,
                scratch,
                chunks[chunk_index],
                normal_samples[index, 0, chunk_index],
                alpha,
                chunk_index > 0,
                statistics,
            )
        apply_adam_step(networks.actor_state, step, adam, networks.actor_state.shape[1])
        if coefficients.is_tuned:
            log_alpha_state[GRADIENT, 0] = entropy - coefficients.target_entropy
            apply_adam_step(log_alpha_state, step, adam, 0)
        statistics[ENTROPY] += entropy
        statistics[ALPHA] += alpha
