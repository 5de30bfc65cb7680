"""Read the observation statistics of a `VecNormalize` from its pickle or from JSON."""

import json
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from maxent_robustness.controllers.importers.sb3_archive import MAX_MEMBER_BYTES
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.errors import UserError
from maxent_robustness.storage import inert_pickle
from maxent_robustness.storage.inert_pickle import to_array, to_mapping


def apply_statistics(
    scaling: Scaling, observation_shapes: dict[str, tuple[int, ...]], path: Path
) -> Scaling:
    """Return `scaling` with the observation mean, std and clip from the file at `path`.

    `observation_shapes` is `Header.observation_shapes`. Its keys give the order of the statistics
    of a Dict observation.
    """
    shape, is_json = scaling.observation_mean.shape, path.suffix.lower() == ".json"
    if not path.is_file():
        raise UserError(
            f"the statistics file {path} does not exist (looked for {path.absolute()})",
            code="file-not-found",
        )
    try:
        if path.stat().st_size > MAX_MEMBER_BYTES:
            raise ValueError(f"it exceeds the limit of {MAX_MEMBER_BYTES:,} bytes")
        content = path.read_bytes()
        is_json = not content.startswith(pickle.PROTO)
        statistics = (
            json.loads(content)
            if is_json
            else _read_pickled_statistics(content, observation_shapes)
        )
        if statistics is None:
            return scaling
        mean, variance = (
            np.array(statistics[key], float).reshape(shape) for key in ("mean", "var")
        )
        std, clip = np.sqrt(variance + statistics["epsilon"]), float(statistics["clip_obs"])
        if not (np.isfinite([mean, std]).all() and (std > 0).all() and clip > 0):
            raise ValueError("a value is negative or not finite")
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
        expected_format = (
            "JSON with mean, var, epsilon and clip_obs" if is_json else "a saved VecNormalize"
        )
        raise UserError(
            f"{path} must be {expected_format}, for observations of shape {shape} "
            f"({type(error).__name__}: {error!s:.80})",
            code="invalid-statistics-file",
        ) from None
    return replace(scaling, observation_mean=mean, observation_std=std, observation_clip=clip)


def _read_pickled_statistics(
    content: bytes, observation_shapes: dict[str, tuple[int, ...]]
) -> dict[str, Any] | None:
    """Return the statistics in the layout of the JSON file, or None if `norm_obs` is off."""
    normaliser = inert_pickle.read_pickle(content)
    if not normaliser.qualified_name.endswith("vec_normalize.VecNormalize"):
        raise ValueError(f"it contains a {normaliser.qualified_name}")
    state = normaliser.state
    if not state["norm_obs"]:
        return None
    moments = {"": state["obs_rms"]} if "" in observation_shapes else to_mapping(state["obs_rms"])
    if moments.keys() != observation_shapes.keys():
        raise UserError(
            f"its VecNormalize has `norm_obs_keys` {list(moments)}, and an import needs all of "
            f"{list(observation_shapes)}. Load the model yourself, with `VecNormalize.load(...)` "
            "as its `env`, and pass the model as the controller",
            code="partial-normalisation",
        )
    return {
        **{key: to_array(state[key]) for key in ("epsilon", "clip_obs")},
        **{
            key: np.concatenate(
                [to_array(moments[part].state[key]).ravel() for part in observation_shapes]
            )
            for key in ("mean", "var")
        },
    }
