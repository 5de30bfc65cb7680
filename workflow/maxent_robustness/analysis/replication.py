"""The replication that the bundled config.yaml describes, for comparing other studies with it.

Tests check the settings against config.yaml, and the findings against results/reference/.
"""

from typing import Any, NamedTuple

from maxent_robustness.analysis.conclusion import Finding
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.config.entries import resolve_system_like
from maxent_robustness.config.writer import to_config_entry


class Replication(NamedTuple):
    """One system's settings that differ from the defaults, and what the full study found."""

    options: dict[str, Any]
    training: dict[str, Any]
    evaluation: dict[str, Any]
    finding: Finding
    excludes_published_gain: bool
    confirmed_finding: Finding | None = None
    """What the overlay <env>-confirmation.yaml found at the largest α, with more seeds."""


# The authors' code puts an actuator half a cell before each of these KS grid points.
_ACTUATOR_POINTS, _GRID_SPACING = (0, 8, 16, 24, 32, 39, 47, 55), 22 / 64
_TRAINING = {"environments": 1, "rollout_steps": 2048, "alpha_decay_fraction": 0.25}
_EVALUATION = {"policy": "last", "actions": "sampled"}
REPLICATIONS = {
    "lorenz": Replication(
        options={"start": 1},
        training={"steps": 1_000_000, **_TRAINING},
        evaluation=_EVALUATION,
        finding=Finding.UNRESOLVED,
        excludes_published_gain=False,
        confirmed_finding=Finding.DENOMINATOR_EFFECT,
    ),
    "ks": Replication(
        options={
            "state_cost": "distance",
            "control_penalty": 0.002,
            "gain": 15.625,
            "observation_scale": 10,
            "actuators": [(point - 0.5) * _GRID_SPACING for point in _ACTUATOR_POINTS],
            "sensors": [(point + 3.5) * _GRID_SPACING for point in _ACTUATOR_POINTS],
        },
        training={"steps": 2_000_000, **_TRAINING},
        evaluation=_EVALUATION,
        finding=Finding.UNRESOLVED,
        excludes_published_gain=True,
    ),
}

# Of `evaluation`, only these change what is estimated. The others change its precision or scope.
_COMPARED_EVALUATION_KEYS = "policy", "actions", "discount", "noise_units", "noise_weights"
# The last policy does not depend on these.
_IGNORED_TRAINING_KEYS = {
    "alpha",
    "snapshots",
    "validation_discount",
    "validation_episodes",
    "validation_interval",
}


def list_setting_differences(cubes: Cubes) -> list[str]:
    """Return the keys whose values differ from the replication's. `cubes` is of a system of it."""
    env = cubes.settings["env"]
    options, training, evaluation, *_ = REPLICATIONS[env]
    entry = {"env": env, "options": options, "training": training, "evaluation": evaluation}
    expected = to_config_entry(resolve_system_like(entry)[0])
    compared_keys = {
        "evaluation": _COMPARED_EVALUATION_KEYS,
        "training": [key for key in expected["training"] if key not in _IGNORED_TRAINING_KEYS],
        "options": list(expected["options"]),
    }
    defaults = to_config_entry(resolve_system_like(env)[0])  # for keys that a stored cube predates
    return [
        key
        for section, keys in compared_keys.items()
        for key in keys
        if cubes.settings[section].get(key, defaults[section][key]) != expected[section][key]
    ]
