"""Parse the metadata of a Stable-Baselines3 zip, without importing torch or unpickling code."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.controllers.importers.normalisation_detection import (
    Bounds,
    detect_vec_normalize,
)
from maxent_robustness.controllers.importers.sb3_archive import (
    ArchiveSource,
    read_member,
    read_pickled_entry,
)
from maxent_robustness.controllers.importers.sb3_families import Family
from maxent_robustness.errors import UserError
from maxent_robustness.numerics.activations import ACTIVATIONS
from maxent_robustness.storage import inert_pickle

_FAMILY_BY_MODULE = {
    "stable_baselines3.common.policies": Family.ON_POLICY,
    "stable_baselines3.ppo.policies": Family.ON_POLICY,
    "stable_baselines3.sac.policies": Family.SOFT_ACTOR_CRITIC,
    "sb3_contrib.tqc.policies": Family.SOFT_ACTOR_CRITIC,
    "stable_baselines3.td3.policies": Family.DETERMINISTIC,
    "sb3_contrib.ars.policies": Family.RANDOM_SEARCH,
}
_SUPPORTED_POLICY_KWARGS = {
    "net_arch",
    "activation_fn",
    "ortho_init",
    "log_std_init",
    "full_std",
    "use_expln",
    "optimizer_class",
    "optimizer_kwargs",
    "share_features_extractor",
    "normalize_images",
    "squash_output",
    "features_extractor_class",
    "features_extractor_kwargs",
    "device",
    "use_sde",
    "sde_net_arch",
    "clip_mean",
    "n_critics",
    "n_quantiles",
    "with_bias",
}
_LOAD_MODEL_HINT = "Load the model yourself, and pass it or a function as the controller"


@dataclass(frozen=True)
class Header:
    """The metadata in a zip's member `data`."""

    family: Family
    policy_kwargs: dict[str, Any]
    """The arguments of the policy class, always including `use_sde` and `squash_output`."""

    activation: str
    observation_shapes: dict[str, tuple[int, ...]]
    """The shape for each key of a Dict observation, or for the key "" of a Box."""

    action_low: NDArray[np.number]
    action_high: NDArray[np.number]
    alpha: float | None
    seed: int | None
    step: int | None
    used_vec_normalize: bool | None
    """None if the file does not show it."""

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of a Box observation, or of a flattened Dict observation."""
        flat_size = sum(int(np.prod(shape)) for shape in self.observation_shapes.values())
        return self.observation_shapes.get("", (flat_size,))


def read_header(source: ArchiveSource) -> Header:
    """Return the zip's metadata. Raise a `UserError` if a `Policy` cannot represent the model.

    The error does not name the file; the caller adds that.
    """
    text = read_member(source, "data")
    try:
        data = json.loads(text)
        family, policy_kwargs = _parse_policy_class(data)
        observation_bounds = _read_bounds(
            read_pickled_entry(data["observation_space"]), "observation"
        )
        action_space = read_pickled_entry(data["action_space"])
        action_low, action_high = _read_bounds(action_space, "action")[""]
        return Header(
            family=family,
            policy_kwargs=policy_kwargs,
            activation=_parse_activation(policy_kwargs, family),
            observation_shapes={key: low.shape for key, (low, _) in observation_bounds.items()},
            action_low=action_low,
            action_high=action_high,
            alpha=_parse_number(data.get("ent_coef")),
            seed=data.get("seed"),
            step=data.get("num_timesteps"),
            used_vec_normalize=detect_vec_normalize(data, family, observation_bounds),
        )
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(
            "the zip's member `data` is corrupt, or from an unsupported version of "
            f"Stable-Baselines3 ({error!r})",
            code="unreadable-metadata",
        ) from None


def _parse_number(value: Any) -> float | None:
    """Return `value` as a float, or None for a non-number such as SAC's "auto"."""
    return float(value) if isinstance(value, int | float) else None


def _parse_policy_class(data: dict[str, Any]) -> tuple[Family, dict[str, Any]]:
    """Return the policy's family and arguments, after checking that it is a plain MLP."""
    policy_kwargs = {key: value for key, value in data["policy_kwargs"].items() if key[0] != ":"}
    if (module := data["policy_class"]["__module__"]) not in _FAMILY_BY_MODULE:
        match = re.fullmatch(
            r"(?:stable_baselines3|sb3_contrib)\.(?:common\.)?(\w+)\.policies", module
        )
        algorithm = match[1].upper() if match else f"custom ({module:.60})"
        raise UserError(
            f"it is a {algorithm} policy, and only plain MLP policies can be imported. "
            f"{_LOAD_MODEL_HINT}",
            code="unsupported-policy-class",
        )
    class_name = read_pickled_entry(data["policy_class"]).qualified_name
    if "Cnn" in class_name:
        raise UserError(
            f"it is a CNN policy, and only plain MLP policies can be imported. {_LOAD_MODEL_HINT}",
            code="unsupported-policy-class",
        )
    extractor = policy_kwargs.get("features_extractor_class", "torch_layers.FlattenExtractor'")
    if not re.search(r"torch_layers\.(Flatten|Combined)Extractor'", extractor):
        raise UserError(
            f"its `features_extractor_class` is {extractor:.80}, and only FlattenExtractor and "
            f"CombinedExtractor are supported. {_LOAD_MODEL_HINT}",
            code="unsupported-features-extractor",
        )
    if unknown := policy_kwargs.keys() - _SUPPORTED_POLICY_KWARGS:
        raise UserError(
            f"it has the unsupported `policy_kwargs` {', '.join(sorted(unknown))}. "
            f"{_LOAD_MODEL_HINT}",
            code="unsupported-policy-kwargs",
        )
    family = _FAMILY_BY_MODULE[module]
    is_squashed = family != Family.ON_POLICY and not class_name.endswith("LinearPolicy")
    defaults = {"use_sde": bool(data.get("use_sde")), "squash_output": is_squashed}
    return family, defaults | policy_kwargs


def _read_bounds(space: Any, role: str) -> Bounds:
    """Return the exact bounds of a pickled space. `role` is "observation" or "action".

    The JSON next to the pickle contains only the rounded values that NumPy printed.
    """
    subspaces = {"": space}
    if space.qualified_name.endswith(".Dict") and role == "observation":
        subspaces = inert_pickle.to_mapping(space.state["spaces"])
    bounds = {}
    for key, subspace in subspaces.items():
        if (space_type := subspace.qualified_name.rpartition(".")[2]) != "Box":
            raise UserError(
                f"it has a {space_type:.40} {role} space, and only Box is supported",
                code="unsupported-space",
            )
        low, high = (inert_pickle.to_array(subspace.state[side]) for side in ("low", "high"))
        if low.ndim == 3 and low.dtype == np.uint8:
            raise UserError(
                f"its {role} space contains images of shape {low.shape}. {_LOAD_MODEL_HINT}",
                code="unsupported-space",
            )
        bounds[key] = low, high
    return bounds


def _parse_activation(policy_kwargs: dict[str, Any], family: Family) -> str:
    """Return the key of `ACTIVATIONS` for `activation_fn`, or for the family's default."""
    if (class_repr := policy_kwargs.get("activation_fn")) is None:
        return "tanh" if family == Family.ON_POLICY else "relu"
    for activation_name, activation in ACTIVATIONS.items():
        if re.fullmatch(rf"<class 'torch\.nn\.modules\.\w+\.{activation.torch_name}'>", class_repr):
            return activation_name
    supported = ", ".join(activation.torch_name for activation in ACTIVATIONS.values())
    raise UserError(
        f"its `activation_fn` is {class_repr:.80}, and the supported ones are {supported}. "
        f"{_LOAD_MODEL_HINT}",
        code="unsupported-activation",
    )
