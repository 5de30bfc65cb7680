"""The PPO update: all epochs and minibatches of one batch, in a single kernel call.

The arithmetic is that of Stable-Baselines3's `PPO.train`, with the backward pass written out.
The policy π(a|s) is a Gaussian with mean μ(s) and a state-independent standard deviation σ, and
V(s) is the critic. The loss of a minibatch of N samples is

    L = -mean(min(ρ A, clip(ρ, 1 - ε, 1 + ε) A)) - α H + c mean((V(s) - R)²)

    ρ = π(a|s) / π_old(a|s)            probability ratio to the policy that collected the batch
    H = Σ_j (log σ_j + ½ log 2πe)      entropy; j indexes the components of the action

A is the advantage, standardised within the minibatch, and R is the return. ε is `clip_range`,
α is `alpha` and c is `value_coefficient`. With z = (a - μ) / σ, the derivatives per sample are

    ∂L/∂log π = -ρ A / N if ρ A ≤ A + ε |A|, else 0
    ∂L/∂μ_j   = ∂L/∂log π · z_j / σ_j
    ∂L/∂V     = 2 c (V - R) / N

and for the minibatch

    ∂L/∂log σ_j = Σ_samples ∂L/∂log π · (z_j² - 1) - α

A minibatch is processed in chunks of `COLUMN_COUNT` samples, with one SIMD column per sample.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import Float32Array, Float64Array
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.adam import GRADIENT, PARAMETERS, AdamSettings, apply_adam_step
from maxent_robustness.numerics.elementary import LOG_SQRT_2PI
from maxent_robustness.numerics.jit import entry_kernel, kernel
from maxent_robustness.numerics.mlp import (
    COLUMN_COUNT,
    INPUT_COUNT,
    OFFSET,
    OUTPUT_ROW,
    Layout,
    run_mlp_backward,
    run_mlp_forward,
)
from maxent_robustness.numerics.simd import fma, load, store

# A sample is one row: the critic's inputs, which start with the actor's, the action, and then
# these three scalars.
LOG_PROBABILITY, ADVANTAGE, RETURN = -3, -2, -1
SCALAR_COUNT = 3

STATISTICS = ("policy_loss", "value_loss", "approximate_kl", "clip_fraction", "gradient_norm")
POLICY_LOSS, VALUE_LOSS, APPROXIMATE_KL, CLIP_FRACTION, GRADIENT_NORM = range(5)


class Coefficients(NamedTuple):
    """The constants α, ε and c of the loss."""

    alpha: float
    clip_range: float
    value_coefficient: float


@kernel
def _compute_advantage_scaling(
    samples: Float32Array, minibatch: NDArray[np.int64]
) -> tuple[float, float]:
    """Return the mean of the minibatch's advantages, and 1 / their unbiased standard deviation.

    A minibatch of one sample is not standardised.
    """
    if len(minibatch) == 1:
        return 0.0, 1.0
    mean = sum_of_squares = 0.0
    for index in minibatch:
        mean += samples[index, ADVANTAGE]
    mean /= len(minibatch)
    for index in minibatch:
        sum_of_squares += (samples[index, ADVANTAGE] - mean) ** 2
    return mean, 1 / (math.sqrt(sum_of_squares / (len(minibatch) - 1)) + 1e-8)


@kernel
def _differentiate_policy_loss(
    means: Float32Array,
    chunk: Float32Array,
    count: int,
    weight: float,
    log_std: Float32Array,
    log_std_gradient: Float32Array,
    clip_range: float,
    statistics: Float64Array,
) -> None:
    """Overwrite `means` with ∂L/∂μ, and add the surrogate's ∂L/∂log σ to `log_std_gradient`.

    `chunk` holds the actions and scalars of `count` samples, one per column. Its row of log
    probabilities is overwritten. `weight` is 1 / N. The chunk's parts of the policy loss, of the KL
    divergence mean(ρ - 1 - log ρ) and of the clip fraction are added to `statistics`.
    """
    zero = simd.zeros(means, COLUMN_COUNT)
    log_prob_offset = (len(chunk) + LOG_PROBABILITY) * COLUMN_COUNT
    log_ratios = zero - load(zero, chunk, log_prob_offset)
    for j in range(len(log_std)):
        offset = j * COLUMN_COUNT
        z = (load(zero, chunk, offset) - load(zero, means, offset)) * math.exp(-log_std[j])
        log_ratios = log_ratios - fma(z * z, 0.5, log_std[j] + LOG_SQRT_2PI)
        store(means, offset, z)
    store(chunk, log_prob_offset, log_ratios)

    log_prob_gradients = chunk[LOG_PROBABILITY]  # holds log ρ, which ∂L/∂log π overwrites
    loss = kl_divergence = clipped_count = 0.0
    for column in range(count):
        log_ratio, advantage = log_prob_gradients[column], chunk[ADVANTAGE, column]
        ratio = math.exp(log_ratio)
        surrogate, max_surrogate = advantage * ratio, advantage + abs(advantage) * clip_range
        log_prob_gradients[column] = -weight * surrogate * (surrogate <= max_surrogate)
        loss -= min(surrogate, max_surrogate)
        kl_divergence += ratio - 1 - log_ratio
        clipped_count += abs(ratio - 1) > clip_range
    for column in range(count, COLUMN_COUNT):
        log_prob_gradients[column] = 0
    statistics[POLICY_LOSS] += weight * loss
    statistics[APPROXIMATE_KL] += weight * kl_divergence
    statistics[CLIP_FRACTION] += weight * clipped_count

    log_prob_gradient = load(zero, chunk, log_prob_offset)
    for j in range(len(log_std)):
        z = load(zero, means, j * COLUMN_COUNT)
        log_std_gradient[j] += simd.sum_lanes(log_prob_gradient * fma(z, z, -1.0))
        store(means, j * COLUMN_COUNT, log_prob_gradient * z * math.exp(-log_std[j]))


@kernel
def _differentiate_value_loss(
    values: Float32Array, returns: Float32Array, count: int, weight: float
) -> float:
    """Overwrite `values` with ∂L/∂V, and return Σ (V - R)² over the first `count` columns.

    `weight` is c / N.
    """
    zero = simd.zeros(values, COLUMN_COUNT)
    store(values, 0, load(zero, values, 0) - load(zero, returns, 0))
    for column in range(count, COLUMN_COUNT):
        values[column] = 0
    errors = load(zero, values, 0)
    store(values, 0, errors * (2 * weight))
    return simd.sum_lanes(errors * errors)


@entry_kernel
def run_epochs(
    optimiser_state: Float32Array,
    adam_steps: int,
    actor: Layout,
    critic: Layout,
    log_std_offset: int,
    samples: Float32Array,
    permutations: NDArray[np.int64],
    minibatch_size: int,
    coefficients: Coefficients,
    adam: AdamSettings,
    buffers: tuple[Float32Array, Float32Array],
    chunk: Float32Array,
    statistics: Float64Array,
) -> int:
    """Train on `samples` for one epoch per row of `permutations`, and return the new `adam_steps`.

    Each row of `optimiser_state` holds the actor, the critic and, from `log_std_offset`, log σ.
    `buffers` are the activations of the actor and the critic, and may be one array if their inputs
    are equal. `chunk` is scratch space (action size + `SCALAR_COUNT`, `COLUMN_COUNT`). The sum of
    each of `STATISTICS` over the minibatches is added to `statistics`.
    """
    parameters, gradient = optimiser_state[PARAMETERS], optimiser_state[GRADIENT]
    input_size = samples.shape[1] - len(chunk)
    log_std_end = log_std_offset + len(chunk) - SCALAR_COUNT
    log_std = parameters[log_std_offset:log_std_end]
    log_std_gradient = gradient[log_std_offset:log_std_end]
    activations, critic_activations = buffers
    outputs, values = (
        activations[actor[-1, OUTPUT_ROW] :],
        critic_activations[critic[-1, OUTPUT_ROW]],
    )
    # The actor's inputs are copied from the critic's, unless they are the same memory.
    copied_size = actor[0, INPUT_COUNT] if actor[0, INPUT_COUNT] < input_size else 0
    zero = simd.zeros(activations, COLUMN_COUNT)
    for epoch in range(len(permutations)):
        for minibatch_start in range(0, len(samples), minibatch_size):
            minibatch = permutations[epoch, minibatch_start : minibatch_start + minibatch_size]
            weight = 1 / len(minibatch)
            advantage_mean, advantage_scale = _compute_advantage_scaling(samples, minibatch)
            for j in range(len(log_std)):
                log_std_gradient[j] = -coefficients.alpha
            for chunk_start in range(0, len(minibatch), COLUMN_COUNT):
                count = min(COLUMN_COUNT, len(minibatch) - chunk_start)
                for column in range(count):
                    offset = minibatch[chunk_start + column] * samples.shape[1]
                    for row in range(input_size):
                        store(
                            critic_activations,
                            row * COLUMN_COUNT + column,
                            load(0.0, samples, offset + row),
                        )
                    for row in range(len(chunk)):
                        value = load(0.0, samples, offset + input_size + row)
                        store(chunk, row * COLUMN_COUNT + column, value)
                    advantage = chunk[ADVANTAGE, column]
                    chunk[ADVANTAGE, column] = (advantage - advantage_mean) * advantage_scale
                for offset in range(0, copied_size * COLUMN_COUNT, COLUMN_COUNT):
                    store(activations, offset, load(zero, critic_activations, offset))

                # Compute all columns, so that unused ones keep no deltas of the previous pass.
                run_mlp_forward(parameters, actor, activations, activations.shape[1])
                _differentiate_policy_loss(
                    outputs,
                    chunk,
                    count,
                    weight,
                    log_std,
                    log_std_gradient,
                    coefficients.clip_range,
                    statistics,
                )
                run_mlp_backward(parameters, gradient, actor, activations, chunk_start > 0)

                run_mlp_forward(parameters, critic, critic_activations, activations.shape[1])
                statistics[VALUE_LOSS] += weight * _differentiate_value_loss(
                    values, chunk[RETURN], count, weight * coefficients.value_coefficient
                )
                run_mlp_backward(parameters, gradient, critic, critic_activations, chunk_start > 0)
            adam_steps += 1
            statistics[GRADIENT_NORM] += apply_adam_step(
                optimiser_state, adam_steps, adam, critic[0, OFFSET]
            )
    return adam_steps
