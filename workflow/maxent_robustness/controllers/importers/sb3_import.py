"""Convert a Stable-Baselines3 or sb3-contrib zip to a `Policy`, without executing its code."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from maxent_robustness.arrays import Float32Array
from maxent_robustness.controllers.alignment import TIME_FEATURE_KEY, permute_inputs
from maxent_robustness.controllers.importers.sb3_archive import ArchiveSource
from maxent_robustness.controllers.importers.sb3_families import Family
from maxent_robustness.controllers.importers.sb3_header import (
    Header,
    read_header,
)
from maxent_robustness.controllers.importers.sb3_weights import Weights, read_weights
from maxent_robustness.controllers.importers.vec_normalize import apply_statistics
from maxent_robustness.controllers.mlp_policy import LOG_LINEAR, QUADRATIC, Layers, StdHead
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.errors import UserError
from maxent_robustness.systems.spaces import create_component_names

NO_NORMALISATION = "none"


_SDE_EPSILON = 1e-6
# For each family: the mean network's modules in order, and the name of the log std's parameters.
_ACTOR_MODULES = {
    Family.ON_POLICY: (
        ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"),
        "log_std",
    ),
    Family.SOFT_ACTOR_CRITIC: (("actor.latent_pi", "actor.mu"), "actor.log_std"),
    Family.DETERMINISTIC: (("actor.mu",), ""),
    Family.RANDOM_SEARCH: (("action_net",), ""),
}
_NON_ACTOR_PATTERN = r"(mlp_extractor\.value_net|value_net|critic|critic_target|actor_target)\..*"


def import_zip(
    source: ArchiveSource, normalisation: str, *, has_time_feature: bool = False
) -> Policy:
    """Return the actor of the model in `source`.

    `normalisation` is the path of `VecNormalize` statistics, or "none". `has_time_feature` is
    whether the agent was trained under `TimeFeatureWrapper`.
    """
    header = read_header(source)
    scaling = _create_scaling(header)
    if normalisation != NO_NORMALISATION:
        scaling = apply_statistics(
            scaling, header.observation_shapes, Path(normalisation).expanduser()
        )
    weights, policy_kwargs = read_weights(source), header.policy_kwargs
    modules, std_name = _ACTOR_MODULES[header.family]
    layers = [layer for module in modules for layer in _pop_layers(weights, module)]
    if not layers:
        raise UserError(
            f"`policy.pth` lacks the actor's weights ({', '.join(modules)})", code="missing-weights"
        )
    log_std, std_head = _pop_std(weights, std_name, policy_kwargs, layers[-1][0].shape)
    if unknown := [name for name in weights if not re.fullmatch(_NON_ACTOR_PATTERN, name)]:
        raise UserError(
            f"`policy.pth` has weights that are not part of a plain MLP, such as {unknown[0]}",
            code="unsupported-architecture",
        )
    clips_mean = (
        header.family == Family.SOFT_ACTOR_CRITIC
        and policy_kwargs["use_sde"]
        and policy_kwargs.get("clip_mean", 2.0) > 0
    )
    policy = Policy(
        layers,
        header.activation,
        log_std,
        scaling,
        header.alpha,
        header.seed,
        header.step,
        std_head=std_head,
        output_limit=policy_kwargs.get("clip_mean", 2.0) if clips_mean else np.inf,
        # PPO applies the tanh only with gSDE. In early versions of Stable-Baselines3,
        # `squash_output` without gSDE only scaled the outputs.
        squashed=policy_kwargs["squash_output"]
        and (header.family != Family.ON_POLICY or policy_kwargs["use_sde"]),
        has_clock=has_time_feature,
    )
    return policy if "" in header.observation_shapes else _assign_input_names(policy, header)


def _assign_input_names(policy: Policy, header: Header) -> Policy:
    """Name the inputs by their Dict keys, and move any time feature to the last input."""
    sizes = {key: math.prod(shape) for key, shape in header.observation_shapes.items()}
    if policy.has_clock:
        if TIME_FEATURE_KEY not in sizes:
            raise UserError(
                f"its Dict observation lacks the key `{TIME_FEATURE_KEY}`, which "
                f"TimeFeatureWrapper needs (it has {', '.join(sizes)})",
                code="missing-time-feature-key",
            )
        time_index = np.cumsum(list(sizes.values()))[list(sizes).index(TIME_FEATURE_KEY)] - 1
        order = [index for index in range(policy.sizes[0]) if index != time_index]
        policy = permute_inputs(policy, [*order, time_index])
        sizes[TIME_FEATURE_KEY] -= 1
    return replace(policy, input_names=create_component_names(sizes))


def _create_scaling(header: Header) -> Scaling:
    """Return the scaling without normalisation. Squashed outputs in [-1, 1] span the bounds."""
    scaling = Scaling.create_identity(
        header.observation_shape, header.action_low, header.action_high
    )
    if header.policy_kwargs["squash_output"]:
        scaling.action_centre[...] = (scaling.action_high + scaling.action_low) / 2
        scaling.action_scale[...] = (scaling.action_high - scaling.action_low) / 2
    return scaling


def _pop_layers(weights: Weights, module: str) -> Layers:
    """Remove the layers of `module` from `weights`, and return them in order.

    `module` is a Linear, or a Sequential in which Linear layers and activations alternate.
    """
    pattern = rf"{re.escape(module)}(?:\.(\d+))?\.weight"
    matches = sorted(
        filter(None, (re.fullmatch(pattern, name) for name in weights)), key=_get_layer_index
    )
    if list(map(_get_layer_index, matches)) != list(range(0, 2 * len(matches), 2)):
        raise UserError(
            f"its module {module} has something other than one activation between its linear "
            "layers",
            code="unsupported-architecture",
        )
    layers = []
    for match in matches:
        matrix = weights.pop(match[0])
        biases = weights.pop(
            match[0].removesuffix("weight") + "bias", np.zeros(len(matrix), np.float32)
        )
        layers.append((matrix, biases))
    return layers


def _get_layer_index(match: re.Match[str]) -> int:
    return int(match[1] or 0)


def _pop_std(
    weights: Weights, name: str, policy_kwargs: dict[str, Any], shape: tuple[int, ...]
) -> tuple[Float32Array | None, StdHead | None]:
    """Remove the std parameters `name` from `weights`, and return (log_std, std_head).

    At most one of the two is not None. `shape` is that of the last layer's weights.
    """
    if not name:
        return None, None
    if std_head := _pop_layers(weights, name):
        return None, StdHead(LOG_LINEAR, *std_head[0])
    if name not in weights:
        raise UserError(
            f"`policy.pth` lacks {name}, the log standard deviation of the actions",
            code="missing-weights",
        )
    log_std = weights.pop(name)
    if not policy_kwargs["use_sde"]:
        return log_std, None
    if policy_kwargs.get("sde_net_arch") is not None:
        # Early versions could compute the gSDE features with a separate network. A `Policy`
        # cannot represent that, so only the mean is imported.
        for key_to_drop in [key for key in weights if "sde_features_extractor." in key]:
            del weights[key_to_drop]
        return None, None
    std = np.exp(log_std)
    if policy_kwargs.get("use_expln"):
        std = np.where(log_std > 0, np.log1p(log_std.clip(0) + _SDE_EPSILON) + 1, std)
    variances = ((std * np.ones((1, shape[0]))).T ** 2).astype(np.float32)
    return None, StdHead(QUADRATIC, variances, np.full(shape[0], _SDE_EPSILON, np.float32))
