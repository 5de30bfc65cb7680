"""Read a policy from a NetCDF file that `policy_writer` wrote."""

import json
from dataclasses import fields
from itertools import chain
from pathlib import Path

import numpy as np

from maxent_robustness.controllers.interface import Interface
from maxent_robustness.controllers.memory import Memory
from maxent_robustness.controllers.mlp_policy import StdHead
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.policy_writer import (
    HISTORY_PREFIX,
    MEMORY_VARIABLES,
    STD_AFTER_TANH,
)
from maxent_robustness.controllers.scaling import InvalidPolicyError, Scaling
from maxent_robustness.errors import UserError
from maxent_robustness.storage import netcdf
from maxent_robustness.storage.table import Table, Variable


def read_policy(path: Path, *, history: bool = True) -> Policy:
    """Read the policy in a NetCDF file. With `history=False`, skip its training history."""
    table = netcdf.read_table(path, lambda name: history or not name.startswith(HISTORY_PREFIX))
    if "weight_0" not in table.variables:
        raise UserError(
            f"{path} is not a policy file: it lacks the variable weight_0.",
            code="not-a-policy-file",
        )
    layer_count = sum(name.startswith("weight_") for name in table.variables)
    layer_names = [(f"weight_{index}", f"bias_{index}") for index in range(layer_count)]
    scaling_names = [field.name for field in fields(Scaling)]
    std_kind = str(table.attrs.get("std", "constant"))
    is_constant = std_kind in ("constant", STD_AFTER_TANH)
    if is_constant:
        std_names = ["log_std"]
    else:
        std_names = [] if std_kind == "none" else ["std_weight", "std_bias"]
    input_names = table["input_name"].ravel().tolist() if "input_name" in table.variables else ()
    memory_names = MEMORY_VARIABLES if MEMORY_VARIABLES.keys() & table.variables.keys() else ()
    expected_names = {*std_names, *scaling_names, *memory_names, *chain(*layer_names)}
    if missing_names := expected_names - table.variables.keys():
        raise UserError(
            f"{path} lacks the variable {min(missing_names)}.", code="missing-policy-variable"
        )
    curves = {
        name.removeprefix(HISTORY_PREFIX): Variable(
            curve.values,
            curve.long_name,
            tuple(dim.removeprefix(HISTORY_PREFIX) for dim in curve.dims),
        )
        for name, curve in table.variables.items()
        if name.startswith(HISTORY_PREFIX)
    }
    labels = {
        key: np.asarray(table.attrs[key]).tolist()
        for key in ("alpha", "seed", "step")
        if key in table.attrs
    }
    has_std_head = "std_weight" in std_names
    std_head = StdHead(std_kind, table["std_weight"], table["std_bias"]) if has_std_head else None
    return Policy(
        [(table[weights], table[biases]) for weights, biases in layer_names],
        table.attrs.get("activation", ""),
        table["log_std"] if is_constant else None,
        Scaling(*(table[name] for name in scaling_names)),
        history=Table(curves) if curves else None,
        settings=table.attrs.get("settings", "{}"),
        std_head=std_head,
        output_limit=table.attrs.get("output_limit", np.inf),
        squashed=bool(table.attrs.get("squashed")),
        has_clock=bool(table.attrs.get("has_clock")),
        noise_after_tanh=std_kind == STD_AFTER_TANH,
        input_names=tuple(map(str, input_names)),
        memory=_read_memory(table) if memory_names else None,
        interface=_read_interface(table, path),
        **labels,
    )


def _read_memory(table: Table) -> Memory:
    observation_filters, action_filters, initial_action, shape = map(
        table.__getitem__, MEMORY_VARIABLES
    )
    return Memory(
        observation_filters, action_filters, initial_action, tuple(map(int, shape.ravel()))
    )


def _read_interface(table: Table, path: Path) -> Interface:
    try:
        sensor_names, action_names, time_step, nominal_action = Interface(
            **json.loads(table.attrs.get("interface", "{}"))
        )
        return Interface(
            tuple(map(str, sensor_names)),
            tuple(map(str, action_names)),
            None if time_step is None else float(time_step),
            tuple(map(float, nominal_action)),
        )
    except TypeError, ValueError:
        raise InvalidPolicyError(f"{path} has an invalid attribute `interface`.") from None
