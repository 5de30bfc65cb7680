"""Matches a controller's inputs to the keys of an environment's `Dict` observation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.interface import Interface
from maxent_robustness.controllers.mlp_policy import MlpPolicy
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.snapshots import create_snapshot, list_snapshots
from maxent_robustness.errors import UserError
from maxent_robustness.storage.table import Table, Variable
from maxent_robustness.systems.nominal_action import get_nominal_action
from maxent_robustness.systems.system import System

TIME_FEATURE_KEY = "observation"
"""The key of a `Dict` observation that `TimeFeatureWrapper` extends."""

_MAX_LISTED_NAMES = 6


@overload
def align_inputs(controller: Policy, system: System) -> Policy: ...
@overload
def align_inputs(controller: Controller, system: System) -> Controller: ...
def align_inputs(controller: Controller, system: System) -> Controller:
    """Return an equivalent controller that takes its inputs in the system's order.

    Inputs are matched by position if either side has no names. Raises a UserError if a `Policy`
    does not fit the system's spaces.
    """
    actual, expected = system.info.input_names, controller.input_names
    if isinstance(controller, Policy) and controller.has_clock:
        _check_time_feature(controller, math.prod(system.observation_space.shape), actual)
    if actual and expected and actual != expected:
        if sorted(actual) != sorted(expected):
            raise UserError(
                "The controller and the environment differ in the keys or sizes of their Dict "
                f"observations. Only the controller has: {_list_missing(expected, actual)}. Only "
                f"the environment has: {_list_missing(actual, expected)}. Rename or filter the "
                "environment's keys with a wrapper.",
                code="input-names-mismatch",
            )
        controller = _reorder_inputs(controller, actual)
    if isinstance(controller, Policy):
        controller.check_spaces(system.observation_space, system.action_space)
    return controller


def attach_interface(policy: Policy, system: System, nominal_action: Sequence[float]) -> Policy:
    """Return `policy` with the `Interface` of `system`. `nominal_action` is the setting."""
    interface = Interface(
        tuple(policy.input_names or system.sensor_names),
        tuple(system.action_names),
        system.info.time_step,
        tuple(get_nominal_action(system.action_space, nominal_action).ravel().tolist()),
    )
    return replace(policy, interface=interface)


def _check_time_feature(policy: Policy, input_count: int, input_names: Sequence[str]) -> None:
    """Raise a UserError if the environment's observation already includes the time feature."""
    differing = set(input_names) ^ set(policy.input_names)
    keys = {name.partition("[")[0] for name in differing if input_names and policy.input_names}
    if input_count == policy.sizes[0] and keys <= {TIME_FEATURE_KEY}:
        raise UserError(
            f"The policy takes {input_count - 1} inputs and computes the time feature itself, but "
            f"the environment's observation has {input_count}. If the environment is wrapped in "
            "TimeFeatureWrapper, give it without that wrapper.",
            code="duplicate-time-feature",
        )


def permute_inputs[PolicyType: MlpPolicy](policy: PolicyType, order: Sequence[int]) -> PolicyType:
    """Return the policy whose input `i` is input `order[i]` of `policy`, without input names."""
    (weights, biases), *later_layers = policy.layers
    head, history, scaling, columns = policy.std_head, policy.history, policy.scaling, list(order)
    if memory := policy.memory:  # each observation filter has one input per component
        blocks = np.arange(len(memory.observation_filters))[:, None] * len(order) + order
        columns = [*blocks.ravel().tolist(), *range(blocks.size, memory.input_count)]
    names = policy.interface.sensor_names
    sensor_names = tuple(names[index] for index in order if index < len(names))
    if head and not later_layers:
        head = head._replace(weights=head.weights[:, columns])
    if history and (stored_policies := list_snapshots(policy)):
        stored = history.variables["snapshots"]
        rows = [
            create_snapshot(permute_inputs(replace(p, history=None), order))
            for p in stored_policies
        ]
        permuted = Variable(np.array(rows), stored.long_name, stored.dims)
        history = Table({**history.variables, "snapshots": permuted}, history.attrs)
    return replace(
        policy,
        layers=[(weights[:, columns], biases), *later_layers],
        scaling=replace(
            scaling,
            observation_mean=scaling.observation_mean[columns],
            observation_std=scaling.observation_std[columns],
        ),
        std_head=head,
        history=history,
        input_names=(),
        interface=policy.interface._replace(sensor_names=sensor_names),
    )


class _ReorderedController(Controller):
    """Takes its inputs in the order of `input_names`, and permutes them for `controller`."""

    def __init__(self, controller: Controller, input_names: tuple[str, ...]) -> None:
        self._controller, self.name = controller, controller.name
        self._order = _find_indices(controller.input_names, input_names)
        self.input_names, self.takes_batches = input_names, controller.takes_batches

    def create_state(self, batch_size: int | None = None) -> Any:
        if batch_size is None:
            return self._controller.create_state()
        return self._controller.create_state(batch_size)

    def compute_action(self, observation: Any, state: Any) -> tuple[ArrayLike, Any]:
        return self._controller.compute_action(observation[..., self._order], state)


def _reorder_inputs(controller: Controller, names: tuple[str, ...]) -> Controller:
    if not isinstance(controller, Policy):
        return _ReorderedController(controller, names)
    order = _find_indices(names, controller.input_names)
    if controller.has_clock:
        order.append(len(names))
    return replace(permute_inputs(controller, order), input_names=names)


def _find_indices(names: Sequence[str], all_names: Sequence[str]) -> list[int]:
    index_by_name = {name: index for index, name in enumerate(all_names)}
    return [index_by_name[name] for name in names]


def _list_missing(names: Sequence[str], other_names: Sequence[str]) -> str:
    missing = sorted(set(names) - set(other_names))
    if len(missing) > _MAX_LISTED_NAMES:
        missing[_MAX_LISTED_NAMES:] = ["..."]
    return ", ".join(missing) or "nothing"
