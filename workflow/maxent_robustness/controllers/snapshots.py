"""Snapshots: the policies that a run stores during training, each flattened to one vector."""

from dataclasses import replace
from typing import Any

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.mlp_policy import MlpPolicy, StdHead
from maxent_robustness.errors import UserError


def create_snapshot(policy: MlpPolicy) -> Float64Array:
    """Return the network's parameters, the std parameters and the observation moments, flat.

    These are all the values that training changes.
    """
    moments = policy.scaling.observation_mean, policy.scaling.observation_std
    parts: list[Any] = [policy.parameters, *policy.std_parameters, *moments]
    return np.concatenate([part.ravel() for part in parts])


def restore_snapshot[PolicyType: MlpPolicy](
    template: PolicyType, values: Float64Array, step: int
) -> PolicyType:
    """Return `template` with the `values` of a snapshot that was taken at `step`."""
    moments = template.scaling.observation_mean, template.scaling.observation_std
    parts: list[Any] = [template.parameters, *template.std_parameters, *moments]
    *offsets, size = np.cumsum([part.size for part in parts])
    if values.shape != (size,):
        raise UserError(
            f"A snapshot in the policy's history has shape {values.shape}, but its layers need "
            f"({size},).",
            code="snapshot-size-mismatch",
        )
    arrays: list[Any] = [
        chunk.reshape(part.shape)
        for chunk, part in zip(np.split(values, offsets), parts, strict=True)
    ]
    parameters, *std_parameters, mean, std = arrays
    return replace(
        template,
        layers=template.unflatten_parameters(parameters),
        log_std=None if template.log_std is None else std_parameters[0],
        std_head=template.std_head and StdHead(template.std_head.kind, *std_parameters),
        scaling=replace(template.scaling, observation_mean=mean, observation_std=std),
        step=int(step),
    )


def list_snapshots[PolicyType: MlpPolicy](policy: PolicyType) -> list[PolicyType]:
    """Return the policies stored in `policy.history`, starting with the untrained one."""
    if (
        policy.history is None
        or not {"snapshots", "snapshot_step"} <= policy.history.variables.keys()
    ):
        return []
    stored = zip(policy.history["snapshots"], policy.history["snapshot_step"], strict=True)
    return [restore_snapshot(policy, values, step) for values, step in stored]
