"""Convert a torch MLP to a `Policy`, regardless of the class or function that contains it.

The module runs on sample observations while its linear layers are recorded. The operations before,
between and after those layers are identified from the recorded values, and the resulting policy
must reproduce the module's actions.
"""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.entries import resolve_system_like
from maxent_robustness.controllers.importers.torch_structure import (
    CALLABLE_HINT,
    find_layer_chain,
    find_output_stage,
    fit_input_scaling,
    infer_observation_clip,
    is_close,
)
from maxent_robustness.controllers.importers.torch_tracing import convert_to_array, trace_module
from maxent_robustness.controllers.mlp_policy import MlpPolicy
from maxent_robustness.controllers.policy_step import compute_mean_actions
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.errors import UserError
from maxent_robustness.systems.system import get_system

_RESET_COUNT, _SAMPLE_COUNT, _SATURATING_SCALE = 4, 512, 1e9


def import_torch_module(module: Any, system: Any, log_std: Any, noise_at: str | None) -> MlpPolicy:
    """Return the `Policy` that computes the same actions as `module`. See `Policy.from_torch`."""
    if noise_at not in (None, "last_layer", "action"):
        raise UserError(
            f'`noise_at` must be "last_layer" or "action" (got {noise_at!r:.40}).',
            code="invalid-value",
        )
    if noise_at and log_std is None:
        raise UserError(
            f"`noise_at` is {noise_at!r}, which needs a `log_std`.", code="missing-log-std"
        )
    environment = resolve_system_like(system)[1]
    with closing(get_system(environment).create_env()) as env:
        action_space: Any = env.action_space
        resets = [env.reset(seed=seed)[0] for seed in range(_RESET_COUNT)]
        observation_shape = env.observation_space.shape or ()
    normal_samples = np.random.default_rng(0).normal(size=(_SAMPLE_COUNT, *observation_shape))
    trace = trace_module(module, _scale_samples(normal_samples, np.array(resets, float)))
    if trace.outputs.shape != (_SAMPLE_COUNT, action_space.low.size):
        raise UserError(
            f"`module` returns {trace.outputs.shape[1]} values per observation, but the action "
            f"space has {action_space.low.size}.",
            code="action-size-mismatch",
        )
    low, high = action_space.low.ravel().astype(float), action_space.high.ravel().astype(float)
    stage = find_output_stage(trace.calls, trace.outputs, low, high)
    chain, activations = find_layer_chain(trace.calls, stage.call_index)
    layers = [trace.calls[index] for index in chain]

    saturated_trace = trace_module(module, _SATURATING_SCALE * normal_samples)
    clip = infer_observation_clip(saturated_trace.calls[chain[0]].inputs)
    flat_observations = trace.inputs.reshape(_SAMPLE_COUNT, -1)
    slope, offset = fit_input_scaling(flat_observations, layers[0].inputs, clip)
    scaling = Scaling(
        observation_mean=(-offset / slope).reshape(observation_shape),
        observation_std=abs(1 / slope).reshape(observation_shape),
        observation_clip=clip,
        action_centre=stage.centre.reshape(action_space.shape),
        action_scale=stage.scale.reshape(action_space.shape),
        action_low=low.reshape(action_space.shape),
        action_high=high.reshape(action_space.shape),
    )
    weights: Any = [(layer.weights, layer.biases) for layer in layers]
    # `observation_std` must be positive, so the sign of each slope moves into the first layer.
    weights[0] = weights[0][0] * np.sign(slope), weights[0][1]
    if log_std is not None:
        log_std = np.ravel(convert_to_array(log_std) if torch.is_tensor(log_std) else log_std)
        log_std = log_std.repeat(len(low)) if len(log_std) == 1 else log_std
    policy = MlpPolicy(
        weights,
        ",".join(activations) if len(set(activations)) > 1 else next(iter(activations), "tanh"),
        log_std,
        scaling,
        squashed=stage.is_squashed,
        input_names=get_system(environment).info.input_names,
    )

    actions = compute_mean_actions(policy, trace.inputs).reshape(trace.outputs.shape)
    if not is_close(actions, trace.outputs.clip(low, high), 1e-3):
        raise UserError(
            "`module` is not a plain MLP: its linear layers do not reproduce its actions. "
            f"{CALLABLE_HINT}",
            code="unsupported-architecture",
        )
    if log_std is None or noise_at == "last_layer" or is_close(layers[-1].outputs, trace.outputs):
        return policy
    if noise_at is None:
        raise UserError(
            "`module` applies a tanh, a scaling or a clip after its last linear layer, so "
            '`log_std` is ambiguous. Pass noise_at="last_layer" if the noise is added before '
            'that operation, as in SAC, or noise_at="action" if it is added to the result, as in '
            "skrl.",
            code="ambiguous-log-std",
        )
    return _move_noise_to_action(policy, layers[-1].outputs, trace.outputs)


def _scale_samples(
    normal_samples: Float64Array, initial_observations: Float64Array
) -> Float64Array:
    """Return observations at 0.1 to 30 standard deviations around the mean initial observation.

    The range is wide because two activation functions may differ only for large inputs.
    """
    radii = np.geomspace(0.1, 30, _SAMPLE_COUNT).reshape(-1, *[1] * (normal_samples.ndim - 1))
    is_varying = np.ptp(initial_observations, axis=0) > 0
    std = np.where(is_varying, initial_observations.std(axis=0), 1)
    return initial_observations.mean(axis=0) + radii * normal_samples * std


def _move_noise_to_action(
    policy: MlpPolicy, layer_outputs: Float64Array, module_outputs: Float64Array
) -> MlpPolicy:
    """Return the policy whose Gaussian is centred on `module_outputs`, and is in their units."""
    centre, scale = policy.scaling.action_centre.ravel(), policy.scaling.action_scale.ravel()
    if policy.squashed or is_close(centre + scale * layer_outputs, module_outputs):
        log_std = policy.log_std - np.log(abs(scale))
        return replace(policy, log_std=log_std, noise_after_tanh=policy.squashed)
    limit = float(abs(module_outputs).max())
    if not is_close(layer_outputs.clip(-limit, limit), module_outputs):
        raise UserError(
            'With noise_at="action", `module` may clip its result only to one symmetric range. '
            f"{CALLABLE_HINT}",
            code="unsupported-output-stage",
        )
    return replace(policy, output_limit=limit)
