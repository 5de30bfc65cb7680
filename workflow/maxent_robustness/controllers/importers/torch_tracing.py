"""Run a torch module once and record the inputs and outputs of its linear layers."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from maxent_robustness.arrays import Float64Array
from maxent_robustness.errors import UserError
from maxent_robustness.plugins import describe_exception


class LinearCall(NamedTuple):
    """One call of a linear layer on a batch: outputs = inputs @ weights.T + biases."""

    weights: Float64Array
    biases: Float64Array
    inputs: Float64Array
    outputs: Float64Array


class _LinearRecorder(TorchFunctionMode):
    """Records each call of `torch.nn.functional.linear` on a batch of vectors."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[LinearCall] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func is torch.nn.functional.linear and len(args) > 1 and result.ndim == 2:
            biases = args[2] if len(args) > 2 else (kwargs or {}).get("bias")
            biases = torch.zeros(len(args[1])) if biases is None else biases
            self.calls.append(
                LinearCall(*map(convert_to_array, (args[1], biases, args[0], result)))
            )
        return result


@contextmanager
def _use_eval_mode() -> Iterator[None]:
    """Turn off training mode in every module that the block calls, and restore it afterwards.

    A global hook also reaches modules that a plain function calls.
    """
    switched = []

    def disable_training(module: torch.nn.Module, _: Any) -> None:
        if module.training:
            switched.append(module)
            module.training = False

    try:
        with torch.nn.modules.module.register_module_forward_pre_hook(disable_training):
            yield
    finally:
        for module in switched:
            module.training = True


def convert_to_array(tensor: torch.Tensor) -> Float64Array:
    return np.array(tensor.detach().cpu().double().numpy())


class Trace(NamedTuple):
    """The record of one call of a module on a batch."""

    inputs: Float64Array
    """The batch as the module received it, rounded to the dtype of its parameters."""

    outputs: Float64Array
    """The module's result, with shape (batch, outputs)."""

    calls: list[LinearCall]


def trace_module(module: Any, samples: Float64Array) -> Trace:
    """Call `module` on the batch `samples` in evaluation mode, and record its linear layers.

    A `torch.nn.Module` is copied first, and torch's RNG state is restored afterwards.
    """
    if not callable(module):
        raise UserError(
            f"`module` must be a torch module or a function (got {type(module).__name__}).",
            code="module-not-callable",
        )
    owner, dtype = getattr(module, "__self__", module), torch.float32
    if isinstance(owner, torch.nn.Module):
        module = copy.deepcopy(module)
        owner = getattr(module, "__self__", module).cpu().eval()
        dtype = next((parameter.dtype for parameter in owner.parameters()), dtype)
    batch = torch.tensor(samples).to(dtype)
    try:
        with (
            torch.no_grad(),
            torch.random.fork_rng([]),
            _use_eval_mode(),
            _LinearRecorder() as recorder,
        ):
            result = module(batch.clone())
    except Exception as error:
        raise UserError(
            f"`module` raised {describe_exception(error)} on a batch of observations. Pass the "
            "submodule that computes the action, such as `agent.actor_mean`, or a function that "
            "calls it.",
            code="module-call-failed",
        ) from error
    if not torch.is_tensor(result):
        raise UserError(
            f"`module` must return a tensor (got {type(result).__name__}). Pass a function that "
            "selects the deterministic action, such as `lambda y: actor.get_action(y)[2]`.",
            code="module-output-not-tensor",
        )
    outputs = convert_to_array(result).reshape(len(batch), -1)
    return Trace(convert_to_array(batch), outputs, recorder.calls)
