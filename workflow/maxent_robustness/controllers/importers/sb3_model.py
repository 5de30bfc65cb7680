"""Convert a Stable-Baselines3 model object to a controller."""

import io
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.callable import CallableController, PredictAdapter
from maxent_robustness.controllers.importers.normalisation_detection import (
    infer_off_policy_normalisation,
)
from maxent_robustness.controllers.importers.sb3_import import NO_NORMALISATION, import_zip
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.errors import UserError
from maxent_robustness.systems.spaces import get_component_names

_SAMPLE_COUNT = 32
# `read_header` needs only these attributes. A model's other attributes may not be picklable.
_HEADER_ATTRIBUTES = {
    "policy_class",
    "policy_kwargs",
    "observation_space",
    "action_space",
    "use_sde",
    "ent_coef",
    "seed",
    "num_timesteps",
}


def convert_sb3_model(model: Any) -> Controller:
    """Return the model's network as a `Policy`, if that reproduces `model.predict`.

    Otherwise return a controller that calls `model.predict`.
    """
    normaliser = model.get_vec_normalize_env()
    if not isinstance(model.action_space, gymnasium.spaces.Box):
        raise UserError(
            f"The model has a {type(model.action_space).__name__} action space, and only Box is "
            "supported.",
            code="unsupported-space",
        )
    if normaliser is None and (was_normalised := _detect_normalisation(model)) is not False:
        certainty = "was" if was_normalised else "may have been"
        raise UserError(
            f"The model {certainty} trained under VecNormalize, but its `env` has none now. Load "
            "it with its VecNormalize as `env`, or open its zip with mr.load_policy and set "
            '`normalisation` to the file of statistics, or to "none" if observations were not '
            "normalised. To run the model unchanged, pass a function that calls its `predict`.",
            code="normalisation-required",
        )

    def create_step_function() -> Callable[[Any], Any]:
        predict = PredictAdapter(model.predict)

        def step(flat_observation: Any) -> Any:
            observation = gymnasium.spaces.unflatten(
                model.observation_space, flat_observation.ravel()
            )
            return predict(normaliser.normalize_obs(observation) if normaliser else observation)

        return step

    input_names = get_component_names(model.observation_space)
    predict_controller = CallableController(
        type(model).__name__, create_step_function, input_names=input_names
    )
    overrides_predict = getattr(model.predict, "__func__", None) is not BaseAlgorithm.predict
    with suppress(UserError):
        if not (overrides_predict or "predict" in vars(model.policy)):
            policy = _convert_to_policy(model, normaliser)
            return policy if _has_same_actions(policy, predict_controller) else predict_controller
    return predict_controller


def _detect_normalisation(model: Any) -> bool | None:
    """Return whether a model that has no `VecNormalize` now was trained under one.

    Return None if its attributes do not show it.
    """
    original, latest, space = model._last_original_obs, model._last_obs, model.observation_space
    if original is None or not isinstance(model, OffPolicyAlgorithm):
        return original is not None
    if latest is None:  # `load` and `set_env` discard it
        return None
    if model.get_env() is not None:  # it was trained in its current environment
        return False
    if not isinstance(space, gymnasium.spaces.Dict):
        original, latest, space = {"": original}, {"": latest}, {"": space}
    bounds = {
        key: (getattr(subspace, "low", -np.inf), getattr(subspace, "high", np.inf))
        for key, subspace in space.items()
    }
    return infer_off_policy_normalisation(original, latest, bounds)


def _convert_to_policy(model: Any, normaliser: VecNormalize | None) -> Policy:
    """Save the model and its `VecNormalize`, if any, and import them like a user's files."""
    model.save(archive := io.BytesIO(), exclude=sorted(vars(model).keys() - _HEADER_ATTRIBUTES))
    if normaliser is None:
        return import_zip(archive, NO_NORMALISATION)
    with tempfile.TemporaryDirectory() as directory:
        normaliser.save(path := str(Path(directory, "statistics.pkl")))
        return import_zip(archive, path)


def _has_same_actions(policy: Policy, predict_controller: CallableController) -> bool:
    """Return whether both give the same actions for random observations.

    They differ if a component of the model was replaced after its construction.
    """
    scaling = policy.scaling
    samples = np.random.default_rng(0).normal(size=(_SAMPLE_COUNT, *scaling.observation_mean.shape))
    observations = (scaling.observation_mean + scaling.observation_std * samples).astype(np.float32)
    expected = np.reshape(
        [predict_controller.create_step_function()(observation) for observation in observations],
        (_SAMPLE_COUNT, -1),
    )
    tolerance = 1e-3 * abs(expected).max() + 1e-6 * scaling.action_scale.max()
    actual = policy.predict(observations).reshape(_SAMPLE_COUNT, -1)
    return np.allclose(actual, expected, rtol=0, atol=tolerance)
