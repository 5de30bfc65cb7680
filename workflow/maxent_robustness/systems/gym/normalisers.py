"""Reject an environment whose observations or rewards pass through a running normaliser.

Its statistics keep changing, so a policy's inputs would depend on the preceding episodes.
"""

import re

import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from maxent_robustness.errors import UserError
from maxent_robustness.systems.gym.replay import REPLAY_SEEDS, run_sequentially
from maxent_robustness.systems.gym.vector_env import InProcessVectorEnv
from maxent_robustness.systems.gymnasium_adapter import Env, iter_layers

_REMEDY = (
    "Remove it: training applies its own normalisation, and stores the statistics in the policy. "
    "To evaluate a policy that was trained with the normaliser, load the statistics of that "
    "training and freeze them"
)
_REPEAT_COUNT = 3
_MOMENT_TOLERANCE = 0.25
_STATISTIC_NAME = re.compile(
    r"(?i)(^|_)(mean|mu|avg|var|variance|std|m2|ms|rms|scale|min|max|peak)($|_)"
)


def reject_gymnasium_normalisers(env: Env, system_name: str) -> None:
    """Raise a UserError if `env` has one of Gymnasium's normalisers, and it is not frozen."""
    for layer in iter_layers(env):
        if isinstance(layer, NormalizeObservation | NormalizeReward) and layer.update_running_mean:
            raise UserError(
                f"{system_name} has a running normaliser, {type(layer).__name__}, whose statistics "
                f"change between episodes. {_REMEDY} with `update_running_mean = False`.",
                code="running-normaliser",
            )


def reject_custom_normaliser(envs: InProcessVectorEnv, system_name: str) -> None:
    """Raise a UserError if repeating an episode on one instance reveals a running normaliser.

    The evidence is equal rewards with different observations, where either the observations
    approach mean 0 and standard deviation 1, or a variable that is named like a statistic changes.
    """
    slot = envs.slots[0]
    for seed in REPLAY_SEEDS[1:]:  # those with nonzero actions
        slot.close()
        envs.reset(seed=[seed])
        initial_statistics = _collect_statistics(slot.env)
        first, *_, last = run_sequentially(envs, [seed] * _REPEAT_COUNT)
        envs.reset(seed=[seed])
        changed_names = [
            name
            for name, value in _collect_statistics(slot.env).items()
            if value != initial_statistics.get(name)
        ]
        before, after = np.array(first.observations), np.array(last.observations)
        if first.rewards != last.rewards or np.array_equal(before, after):
            continue
        mean, std = after.mean(axis=0), after.std(axis=0)
        has_drifted = (before[-1] != after[-1]) & (std > 0)
        is_standardised = (abs(mean) < _MOMENT_TOLERANCE) & (abs(std - 1) < _MOMENT_TOLERANCE)
        if changed_names:
            evidence = f"as does its variable `{changed_names[0]}`"
        elif 2 * (has_drifted & is_standardised).sum() > has_drifted.sum():
            evidence = "towards mean 0 and standard deviation 1"
        else:
            continue
        raise UserError(
            f"The observations of {system_name} drift between identical episodes, {evidence}, so "
            f"it has a running normaliser. {_REMEDY}.",
            code="running-normaliser",
        )


def _collect_statistics(env: Env) -> dict[str, bytes]:
    """Return the bytes of each numeric variable whose name matches `_STATISTIC_NAME`.

    The search covers the attributes of each layer and its class, and one level below those.
    """
    statistics = {}
    for layer in iter_layers(env):
        attributes = {**vars(type(layer)), **vars(layer)}
        for owner_name, owner in {"": attributes, **attributes}.items():
            variables = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
            for name, value in variables.items():
                is_numeric = isinstance(value, float | np.ndarray | np.number)
                if is_numeric and _STATISTIC_NAME.search(str(name)):
                    statistics[f"{owner_name}.{name}".lstrip(".")] = np.asarray(value).tobytes()
    return statistics
