"""Describes lists of disturbances, and the conditions that decide the ranking."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.text.labels import join_with_and

type Entry = Mapping[str, Any]

_ENTRY_PHRASES = {
    "sensor_noise": "sensor noise of {}",
    "bias": "a sensor bias of {}",
    "quantisation": "readings rounded to {}",
    "delay": "a sensor delay of {} steps",
    "dropout": "readings dropped with a probability of {}",
    "worst_case": "worst-case sensor errors of {}",
    "action_delay": "an action delay of {} steps",
    "actuator_noise": "actuator noise of {} half-ranges",
    "actuator_lag": "an actuator lag of {} steps",
    "rate_limit": "actuators that need {} steps to cross their range",
}


def describe_entry(entry: Entry) -> str:
    """Describe one entry of a disturbance list, as in "an action delay of 1 to 2 steps"."""
    kind, levels = entry["kind"], np.ravel(entry["level"]).tolist()
    if kind == "parameter":
        changes = " to ".join(f"{100 * level:+g}%".replace("-", "−") for level in levels)
        return f"{entry['option'] or entry['options']['option']} changed by {changes}"
    text = " to ".join(f"{level:g}" for level in levels)
    if kind not in _ENTRY_PHRASES:
        return f"{entry['name'] or kind.rpartition(':')[2]} at level {text}"
    phrase = _ENTRY_PHRASES[kind].format(text)
    if levels == [1]:
        phrase = phrase.replace("steps", "step")
    if entry["noise_units"] == "spread" and kind in (
        "sensor_noise",
        "bias",
        "quantisation",
        "worst_case",
    ):
        phrase += " of each sensor's spread"
    return (
        phrase if entry["weights"] is None else f"{phrase} ({_describe_weights(entry['weights'])})"
    )


def _describe_weights(weights: Any) -> str:
    if isinstance(weights, Mapping):
        return ", ".join(f"weight {weight:g} for {name}" for name, weight in weights.items())
    return f"weighted by {', '.join(f'{weight:g}' for weight in np.ravel(weights))}"


def describe_list(entries: Sequence[Entry]) -> str:
    return join_with_and(list(map(describe_entry, entries)))


def describe_scenario(cubes: Cubes) -> str:
    """Define the system's scenario, or return an empty string if it has none."""
    if cubes.scenario is None:
        return ""
    entries = cubes.settings["evaluation"]["scenario"]
    text = f"The scenario has {describe_list(entries)}."
    if any(np.ndim(entry["level"]) for entry in entries):
        text += " Each episode gets its own level from each range."
    if reason := json.loads(cubes.scenario.attrs["left_out"]).get("the scenario"):
        text += f" It has no results where {reason}."
    return text


def describe_missing_scenario(cubes: Cubes) -> str:
    """Warn if policies were trained under disturbances that no test episode has."""
    trainings = cubes.training_settings.values()
    kinds = {entry["kind"] for training in trainings for entry in training.get("disturbances", ())}
    if cubes.settings["evaluation"].get("scenario") or kinds <= {"sensor_noise"}:
        return ""
    return (
        "These results are without `training.disturbances`, on which a policy may rely. To test "
        "and rank under them, also set them as `evaluation.scenario`."
    )


def format_condition(cubes: Cubes, *, with_level: bool = False) -> str:
    """Return the phrase for the episodes that decide the ranking, such as "under noise"."""
    if cubes.scenario is not None:
        return "in the scenario"
    return f"at noise {cubes.verdict_level:g}" if with_level else "under noise"


def format_opening(cubes: Cubes) -> str:
    """Return `format_condition` with its level, for the start of a sentence."""
    return format_condition(cubes, with_level=True).capitalize()
