"""Build a float32 ONNX model from `observation` (batch, ...) to `action` (batch, ...).

A policy with memory also maps `state` to `next_state`, which are the windows of `Memory`.
"""

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from maxent_robustness.controllers.exporters.c_header import describe_source, list_signal_names
from maxent_robustness.controllers.exporters.float32_scaling import Float32Filters, Float32Scaling
from maxent_robustness.controllers.memory import Memory
from maxent_robustness.controllers.mlp_policy import MlpPolicy
from maxent_robustness.version import __version__

# Embedded runtimes lag behind the ONNX standard, so these versions are deliberately old.
_OPSET, _IR_VERSION = 13, 7


class _GraphBuilder:
    """Collects the nodes and the constants of an ONNX graph."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node and return the name of its output.

        Each of `inputs` is the name of a tensor, or a constant.
        """
        names = [
            operand if isinstance(operand, str) else self._add_constant(operand)
            for operand in inputs
        ]
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def clip(self, x: str, low: Any, high: Any) -> str:
        """Add nodes that clip the tensor `x`, unless every bound is infinite."""
        is_bounded = np.isfinite([low, high]).any()
        return self("Min", self("Max", x, low), high) if is_bounded else x

    def slice(self, x: str, start: int, end: int) -> str:
        """Add a node for `x[:, start:end]`."""
        return self("Slice", x, (start,), (end,), (1,))

    def is_finite(self, x: str) -> str:
        """Add nodes for a mask (batch, 1) of the rows of `x` that are finite."""
        is_finite = self("LessOrEqual", self("Abs", x), np.finfo(np.float32).max)
        flags = self("Cast", is_finite, to=TensorProto.FLOAT)
        return self("Greater", self("ReduceMin", flags, axes=[1]), 0.0)

    def _add_constant(self, values: Any) -> str:
        """Add a constant and return its name. A tuple is a shape, so it is stored as int64."""
        array = np.asarray(values, np.int64 if isinstance(values, tuple) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


_ACTIVATION_BUILDERS: dict[str, Callable[[_GraphBuilder, str], str]] = {
    "identity": lambda add, x: x,
    "tanh": lambda add, x: add("Tanh", x),
    "relu": lambda add, x: add("Relu", x),
    "leaky_relu": lambda add, x: add("LeakyRelu", x, alpha=0.01),
    "elu": lambda add, x: add("Elu", x),
    "selu": lambda add, x: add("Selu", x),
    "gelu": lambda add, x: add(
        "Mul", add("Mul", x, 0.5), add("Add", add("Erf", add("Mul", x, 0.5**0.5)), 1.0)
    ),
    "silu": lambda add, x: add("Mul", x, add("Sigmoid", x)),
    "mish": lambda add, x: add("Mul", x, add("Tanh", add("Softplus", x))),
    "softplus": lambda add, x: add("Softplus", x),
    "sigmoid": lambda add, x: add("Sigmoid", x),
}


def serialize_onnx_model(policy: MlpPolicy) -> bytes:
    """Return the content of an ONNX file whose graph computes `policy.compute_action`."""
    graph, memory = _GraphBuilder(), policy.memory
    action_shape, nominal_action = policy.scaling.action_low.shape, policy.nominal_action
    observation = graph("Reshape", "observation", (-1, math.prod(policy.observation_shape)))
    is_valid = graph.is_finite(observation)
    shapes = {"observation": policy.observation_shape}, {"action": action_shape}
    inputs = observation
    if memory:
        earlier = _add_padded_window(graph, memory, observation)
        inputs = _add_filters(graph, memory, observation, *earlier)
    action = _add_network(graph, policy, inputs)
    is_usable = graph("And", is_valid, graph.is_finite(action))
    action = graph("Where", is_usable, action, nominal_action)
    graph("Reshape", action, (-1, *action_shape), name="action")
    if memory:
        window = _add_next_window(graph, memory, (observation, action), earlier)
        graph("Where", is_valid, window, "state", name="next_state")
        shapes[0]["state"] = shapes[1]["next_state"] = (memory.window_size,)
    input_infos, output_infos = (
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
            for name, shape in tensors.items()
        ]
        for tensors in shapes
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", input_infos, output_infos, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="maxent-robustness",
        producer_version=__version__,
    )
    sensor_names, action_names = list_signal_names(policy)
    properties = {
        "source_policy": describe_source(policy),
        "sensors": json.dumps(sensor_names),
        "actuators": json.dumps(action_names),
        "sample_time": json.dumps(policy.interface.time_step),
    }
    helper.set_model_props(model, properties)
    return model.SerializeToString()


def _add_network(graph: _GraphBuilder, policy: MlpPolicy, x: str) -> str:
    """Add the nodes from the flat, unscaled inputs `x` to the flat, clipped actions."""
    arrays, clip = Float32Scaling.from_policy(policy), policy.scaling.observation_clip
    x = graph("Div", graph("Sub", graph("Sub", x, arrays.mean), arrays.mean_rest), arrays.std)
    x = graph.clip(x, -clip, clip)
    for (weights, biases), name in zip(
        policy.layers, [*policy.activations, "identity"], strict=True
    ):
        x = _ACTIVATION_BUILDERS[name](graph, graph("Gemm", x, weights, biases, transB=1))
    x = graph.clip(x, -policy.output_limit, policy.output_limit)
    x = graph(
        "Add", graph("Mul", graph("Tanh", x) if policy.squashed else x, arrays.scale), arrays.centre
    )
    return graph.clip(x, arrays.low, arrays.high)


def _add_padded_window(graph: _GraphBuilder, memory: Memory, observation: str) -> tuple[str, str]:
    """Return the earlier observations and actions of `state`, as (batch, lags, components)."""
    lag_count = memory.length - 1
    action_offset = 1 + lag_count * memory.sensor_count
    is_started = graph("Greater", graph("Unsqueeze", graph.slice("state", 0, 1), (2,)), 0.0)

    def select_rows(start: int, end: int, padding: Any) -> str:
        rows = graph("Reshape", graph.slice("state", start, end), (0, lag_count, -1))
        return graph("Where", is_started, rows, padding)

    return (
        select_rows(1, action_offset, graph("Unsqueeze", observation, (1,))),
        select_rows(action_offset, memory.window_size, memory.initial_action),
    )


def _add_filters(
    graph: _GraphBuilder, memory: Memory, observation: str, observations: str, actions: str
) -> str:
    """Return the network's inputs, given the new observation and the earlier rows."""
    filters, newest = Float32Filters.from_memory(memory), graph("Unsqueeze", observation, (1,))
    changes = graph("MatMul", filters.observation_filters, graph("Sub", observations, newest))
    parts = (
        graph("Add", changes, graph("Mul", filters.filter_sums[:, None], newest)),
        graph("MatMul", filters.action_filters, actions),
    )
    return graph("Concat", *(graph("Flatten", part) for part in parts), axis=1)


def _add_next_window(
    graph: _GraphBuilder, memory: Memory, newest: tuple[str, str], earlier: tuple[str, str]
) -> str:
    """Return the flat window that has recorded the `newest` observation and action."""
    parts = [graph("Max", graph.slice("state", 0, 1), 1.0)]
    for row, rows in zip(newest, earlier, strict=True):
        all_rows = graph("Concat", graph("Unsqueeze", row, (1,)), rows, axis=1)
        parts.append(graph("Flatten", graph.slice(all_rows, 0, memory.length - 1)))
    return graph("Concat", *parts, axis=1)
