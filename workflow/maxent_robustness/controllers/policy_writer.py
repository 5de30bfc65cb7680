"""Write a policy as a NetCDF file, with one variable per array."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from maxent_robustness.controllers.interface import Interface
from maxent_robustness.controllers.memory import Memory
from maxent_robustness.controllers.mlp_policy import MlpPolicy
from maxent_robustness.errors import UserError
from maxent_robustness.storage import netcdf
from maxent_robustness.storage.table import Table, Variable
from maxent_robustness.version import FORMAT_VERSION, TREATMENTS_FORMAT_VERSION

HISTORY_PREFIX = "history_"
STD_AFTER_TANH = "constant after tanh"
"""The attribute `std` of a policy with `noise_after_tanh`. Older releases reject this value."""

MEMORY_VARIABLES = {
    "memory_observation_filters": ("observation_filter", "observation_lag"),
    "memory_action_filters": ("action_filter", "action_lag"),
    "memory_initial_action": ("action_component",),
    "memory_observation_shape": ("observation_axis",),
}
"""The variable for each field of `Memory`, with its dimensions."""


def save_policy(policy: MlpPolicy, path: Path) -> None:
    """Write `policy`, with its training history, to a NetCDF file."""
    if path.suffix.lower() != ".nc":
        raise UserError(
            f"Cannot save a policy to {path.name}: the format is NetCDF, so use a name that ends "
            "in .nc.",
            code="unsupported-file-format",
        )
    netcdf.write_table(path, create_policy_table(policy))


def create_policy_table(policy: MlpPolicy) -> Table:
    """Return the variables and the attributes of the policy's file."""
    variables = {}
    for index, (weights, biases) in enumerate(policy.layers):
        inputs, outputs = f"units_{index}", f"units_{index + 1}"
        label = f"layer {index} of the mean network"
        variables[f"weight_{index}"] = Variable(weights, f"weights of {label}", (outputs, inputs))
        variables[f"bias_{index}"] = Variable(biases, f"biases of {label}", (outputs,))
    if policy.log_std is not None:
        variables["log_std"] = Variable(policy.log_std, "log deviation of the outputs", (outputs,))
    if head := policy.std_head:
        label = "of the outputs' deviations"
        variables["std_weight"] = Variable(head.weights, f"weights {label}", (outputs, inputs))
        variables["std_bias"] = Variable(head.biases, f"biases {label}", (outputs,))
    if policy.input_names:
        label = "component of the observation"
        variables["input_name"] = Variable(list(policy.input_names), label, ("named_input",))
    if policy.memory:
        variables |= _tabulate_memory(policy.memory)
    for name, values in vars(policy.scaling).items():
        space = name.partition("_")[0]
        dims = tuple(f"{space}_{axis}" for axis in range(np.ndim(values)))
        variables[name] = Variable(values, name.replace("_", " "), dims)
    for name, variable in (policy.history.variables if policy.history else {}).items():
        dims = tuple(HISTORY_PREFIX + dim for dim in variable.dims)
        variables[HISTORY_PREFIX + name] = Variable(variable.values, variable.long_name, dims)
    metadata = {
        key: getattr(policy, key) for key in ("activation", "alpha", "seed", "step", "settings")
    }
    attributes = {key: value for key, value in metadata.items() if value is not None}
    attributes |= _get_format_2_attributes(policy)
    if policy.memory:
        attributes["format_version"] = FORMAT_VERSION
    if policy.interface != Interface():
        attributes["interface"] = json.dumps(policy.interface._asdict())
    return Table(variables, {**attributes, "policy_fingerprint": policy.fingerprint})


def _tabulate_memory(memory: Memory) -> dict[str, Variable]:
    """Return one variable per field, with the names of `MEMORY_VARIABLES`."""
    return {
        name: Variable(np.asarray(values), name.replace("_", " "), dims)
        for (name, dims), values in zip(
            MEMORY_VARIABLES.items(), vars(memory).values(), strict=True
        )
    }


def _get_format_2_attributes(policy: MlpPolicy) -> dict[str, Any]:
    """Return the attributes for features that format 1 lacks, or {} if the policy uses none.

    A reader of format 1 would ignore these features, so `format_version` makes it reject the file.
    """
    is_format_1_network = policy.log_std is not None and policy.activation in ("tanh", "relu")
    has_output_stage = policy.squashed or policy.output_limit < np.inf
    if is_format_1_network and not (has_output_stage or policy.has_clock):
        return {}
    std_kind = "constant" if policy.is_stochastic else "none"
    if policy.noise_after_tanh:
        std_kind = STD_AFTER_TANH
    return {
        "format_version": TREATMENTS_FORMAT_VERSION,
        "std": policy.std_head.kind if policy.std_head else std_kind,
        "output_limit": policy.output_limit,
        "squashed": int(policy.squashed),
        "has_clock": int(policy.has_clock),
    }
