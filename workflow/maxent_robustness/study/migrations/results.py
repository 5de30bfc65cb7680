"""Read release 0.1's result files, which have no checksum trailer and no `made_by` attribute."""

from pathlib import Path
from typing import Any

from maxent_robustness.config.schema import REMEDIES, TrainingConfig
from maxent_robustness.errors import CorruptFileError, UserError
lazy from maxent_robustness.controllers.policy_reader import read_policy
lazy from maxent_robustness.storage import netcdf

UNKNOWN_RETRAINING_CAUSE = (
    "the earlier runs came from release 0.1 or from other code (see CHANGELOG.md)"
)
"""The notice for a stored policy whose attributes do not explain why it is trained again."""


def read_legacy_notes(path: Path) -> dict[str, Any]:
    """Return the notes that a checksum trailer would hold: the fingerprint of the file's policy.

    With no checksum to compare, read the entire file, and raise a CorruptFileError if that fails
    or if its weights do not match the fingerprint.
    """
    try:
        table = netcdf.read_table(path)
        fingerprint = table.attrs.get("policy_fingerprint")
        is_intact = (
            "weight_0" not in table.variables or read_policy(path).fingerprint == fingerprint
        )
    except UserError:
        raise CorruptFileError(f"{path} is corrupt: it cannot be read completely.") from None
    if not is_intact:
        raise CorruptFileError(f"{path} is corrupt: its weights do not match their fingerprint.")
    return {"policy": fingerprint}


NEW_DEFAULTS_CAUSE = (
    "training now adapts to your own systems (`training: {adapt_to_system: false}` keeps the "
    "stored policies)"
)


def upgrade_training_settings(training: dict[str, Any]) -> dict[str, Any]:
    """Return a policy's stored `training`, with the default of each remedy that it predates."""
    return {key: getattr(TrainingConfig, key) for key in (*REMEDIES, "history")} | training


def predates_adaptation(training: dict[str, Any]) -> bool:
    """Return whether stored `training` settings are from before `adapt_to_system` existed."""
    return "adapt_to_system" not in training


def pin_standard_training(entry: dict[str, Any]) -> dict[str, Any]:
    """Return a cube's stored settings, which must not adapt if their release did not."""
    if not predates_adaptation(entry["training"]):
        return entry
    return entry | {"training": entry["training"] | {"adapt_to_system": False}}
