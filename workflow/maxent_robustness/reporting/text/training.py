"""Describes training settings, and how those of the treatments differ."""

from typing import Any

import numpy as np

from maxent_robustness.analysis.results import Results
from maxent_robustness.reporting.text.labels import join_with_and
from maxent_robustness.reporting.text.scenario import describe_list

type TrainingSettings = dict[str, Any]

_REGULARISER_PHRASES = {
    "observation_noise": "sensor noise of level {} in training",
    "weight_decay": "a weight decay of {}",
    "max_norm_product": "a bound of {} on the product of the layers' spectral norms",
    "action_change_penalty": "a penalty of {} on the change of the actions",
    "history": "a history of {} observations",
}
_AID_PHRASES = {
    "scale_actions": "actions in units measured on the system",
    "scale_observations": "observation statistics from steps of typical cost",
    "compress_values": "a critic of logarithmic values",
    "runaway_factor": "episodes ended at a cost limit that grows from {} times the initial cost",
}
_SETTING_PHRASES = {
    **_REGULARISER_PHRASES,
    "steps": "{:,} steps",
    "environments": "{} environments",
    "minibatch_size": "minibatches of {}",
    "learning_rate": "a learning rate of {}",
    "learning_rate_schedule": "a {} schedule of the learning rate",
    "discount": "a discount of {}",
    "gae_lambda": "a GAE parameter of {}",
}
_ALWAYS_STATED_PHRASES = {
    "minibatch_size": "minibatches of {}",
    "learning_rate": "a learning rate of {:g}",
    "discount": "a discount of {}",
}


def describe_treatments(results: Results) -> list[str]:
    """Return a line for each named treatment, or one for a swept setting other than α."""
    lines = []
    for cubes in results.systems:
        axis, trainings = cubes.axis, cubes.training_settings
        if not axis.is_numeric:
            for name, training in trainings.items():
                differences = describe_differences(training, next(iter(trainings.values())))
                lines.append(f"{name}: {differences or describe_training(training, axis.name)}")
        elif not axis.is_entropy:
            phrase = _REGULARISER_PHRASES.get(axis.name, "a setting of the training")
            phrase = phrase.replace("{} observations", "that many observations")
            suffix = "; inf is none" if np.inf in axis.labels else ""
            lines.append(f"{axis.name}: {phrase.format('that size')}{suffix}")
    return list(dict.fromkeys(lines))


def describe_differences(training: TrainingSettings, reference: TrainingSettings) -> str:
    """List the settings that differ from `reference`.

    Return an empty string if none does, or if the algorithms differ.
    """
    if training["algorithm"] != reference["algorithm"]:
        return ""
    phrases = {
        key: _SETTING_PHRASES.get(key, f"{key} {{}}").format(value)
        for key, value in training.items()
        if value != reference[key] and key != "adapt_to_system"
    }
    for key in phrases.keys() & _AID_PHRASES:
        phrases[key] = (
            _AID_PHRASES[key].format(training[key]) if training[key] else f"`{key}` turned off"
        )
    phrases |= {key: text for key, text in _describe_conditions(training).items() if key in phrases}
    if "hidden" in phrases:
        phrases["hidden"] = _describe_networks(training)
    if "alpha" in phrases:
        phrases["alpha"] = _describe_entropy_bonus(training, is_swept=False)
    return join_with_and(list(phrases.values())) if phrases else ""


def describe_training(training: TrainingSettings, swept_setting: str) -> str:
    """Describe the algorithm and its main settings, without the value of `swept_setting`."""
    templates = _ALWAYS_STATED_PHRASES | {
        key: template
        for key, template in (_REGULARISER_PHRASES | _AID_PHRASES).items()
        if training.get(key) and (key, training[key]) != ("history", 1)
    }
    if training.get("learning_rate_schedule") == "linear":
        templates["learning_rate"] += " that was lowered linearly to zero"
    phrases = [_describe_networks(training)]
    phrases += [
        template.format(training[key])
        for key, template in templates.items()
        if key != swept_setting
    ]
    phrases += [text for key, text in _describe_conditions(training).items() if training.get(key)]
    normalised = [kind for kind in ("observations", "rewards") if training[f"normalise_{kind}"]]
    if training.get("compress_values") and "rewards" in normalised:
        normalised.remove("rewards")
    phrases.append(f"normalised {' and '.join(normalised)}" if normalised else "no normalisation")
    if swept_setting == "alpha" or training.get("alpha"):
        phrases.append(_describe_entropy_bonus(training, is_swept=swept_setting == "alpha"))
    duration = "" if swept_setting == "steps" else f" for {training['steps']:,} steps"
    return f"{training['algorithm'].upper()}{duration}, with {join_with_and(phrases)}"


def _describe_conditions(training: TrainingSettings) -> dict[str, str]:
    """Return the phrase for each setting whose value cannot simply be printed."""
    disturbances, critic = "no disturbances in training", "a critic with the actor's inputs"
    if entries := training.get("disturbances"):
        disturbances = f"training under disturbances ({describe_list(entries)})"
    if training.get("asymmetric_critic"):
        critic = "a critic that sees the true state"
    return {"disturbances": disturbances, "asymmetric_critic": critic}


def _describe_networks(training: TrainingSettings) -> str:
    if not (widths := "×".join(map(str, training["hidden"]))):
        return "linear networks"
    return f"{training['activation'].replace('relu', 'ReLU')} networks of {widths} hidden units"


def _describe_entropy_bonus(training: TrainingSettings, *, is_swept: bool) -> str:
    if training.get("alpha") == "auto":
        return "an entropy coefficient α that was tuned automatically"
    value = "" if is_swept else f" of {training['alpha']:g}"
    schedule = "held constant"
    if training["alpha_schedule"] == "linear":
        fraction = training["alpha_decay_fraction"]
        schedule = f"lowered linearly to zero over the first {fraction:.0%} of the steps"
    return f"an entropy coefficient α{value} that was {schedule}"
