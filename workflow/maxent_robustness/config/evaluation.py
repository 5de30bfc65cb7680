"""Resolve the section `evaluation`, whose noise levels and units depend on the system."""

import math
from dataclasses import replace

from maxent_robustness.config.disturbances import resolve_disturbances, resolve_scenario
from maxent_robustness.config.fields import AUTO, replace_auto
from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.config.schema import AppliedDisturbance, EvaluationConfig, SystemConfig

PUBLISHED_NOISE = 0.1
"""The middle noise level of the published study, in the units of the observations."""
RELATIVE_NOISE_LEVELS = 0.02, 0.05, 0.1, 0.2, 0.5
"""The default levels for a user's system, as fractions of each sensor's standard deviation."""


def resolve_evaluation(system: SystemConfig, prefix: str) -> EvaluationConfig:
    """Return the system's `evaluation` with its defaults and its resolved disturbances.

    The axis must be resolved already. `prefix` precedes the keys in error messages.
    """
    conventions = get_system_profile(system.env).conventions
    evaluation = replace_auto(
        _resolve_noise(system),
        discount=conventions.discount,
        regulator_action_weight=conventions.regulator_action_weight,
    )
    evaluation = replace_auto(evaluation, verdict_noise=_select_verdict_noise(evaluation.noise))
    if system.evaluation.noise_units == AUTO and evaluation.noise_units == "spread":
        # Explicit levels keep the units of the observations, although the default noise does not.
        entries = (
            replace(entry, noise_units=entry.noise_units or "observation")
            if entry.levels
            else entry
            for entry in evaluation.disturbances
        )
        evaluation = replace(evaluation, disturbances=tuple(entries))
    return replace(
        evaluation,
        disturbances=resolve_disturbances(evaluation, prefix),
        scenario=resolve_scenario(evaluation.scenario, f"{prefix}evaluation.scenario"),
    )


def resolve_list_units(system: SystemConfig) -> SystemConfig:
    """Give `noise_units` to each entry of the training's lists and of the scenario that has none.

    Their levels are explicit, so they are in the sensors' units unless the config names others.
    """
    is_auto = system.requested["evaluation"]["noise_units"] == AUTO
    units = "observation" if is_auto else system.evaluation.noise_units

    def fill_units(entries: tuple[AppliedDisturbance, ...]) -> tuple[AppliedDisturbance, ...]:
        return tuple(replace(entry, noise_units=entry.noise_units or units) for entry in entries)

    treatments = [dict(treatment) for treatment in system.treatments]
    for treatment in treatments:
        if entries := treatment.get("disturbances"):
            treatment["disturbances"] = tuple(
                entry | {"noise_units": entry["noise_units"] or units} for entry in entries
            )
    return replace(
        system,
        training=replace(system.training, disturbances=fill_units(system.training.disturbances)),
        evaluation=replace(system.evaluation, scenario=fill_units(system.evaluation.scenario)),
        treatments=tuple(treatments),
    )


def _resolve_noise(system: SystemConfig) -> EvaluationConfig:
    """Resolve `noise` and `noise_units`.

    An explicit level is in the units of the observations, unless `noise_units` says otherwise. That
    includes `verdict_noise` and `training.observation_noise`, which then set the default levels of
    a user's system.
    """
    evaluation = system.evaluation
    if evaluation.noise != AUTO:
        return replace_auto(evaluation, noise_units="observation")
    level = PUBLISHED_NOISE
    if not get_system_profile(system.env).conventions.has_published_noise:
        explicit_levels = [training.observation_noise for training in system.trainings.values()]
        if evaluation.verdict_noise != AUTO:
            explicit_levels = [evaluation.verdict_noise]
        evaluation = replace_auto(
            evaluation, noise_units="observation" if any(explicit_levels) else "spread"
        )
        if evaluation.noise_units == "spread":
            return replace(evaluation, noise=RELATIVE_NOISE_LEVELS)
        level = max(explicit_levels, default=0) or level
        evaluation = replace_auto(evaluation, verdict_noise=level)
    return replace_auto(evaluation, noise=(level / 2, level, 2 * level), noise_units="observation")


def _select_verdict_noise(levels: tuple[float, ...]) -> float:
    """Return the level nearest by ratio to the published one, and the higher one of a tie."""
    nonzero_levels = sorted(filter(None, levels), reverse=True)
    return min(
        nonzero_levels, key=lambda level: abs(math.log(level / PUBLISHED_NOISE)), default=0.0
    )
