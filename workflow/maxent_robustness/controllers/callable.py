"""Adapts a user's function, class or object with a `predict` method to `Controller`."""

import copy
import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from maxent_robustness.controllers.base import Controller
from maxent_robustness.errors import UserError
from maxent_robustness.plugins import get_signature

StepFunction = Callable[[Any], Any]
"""Maps an observation to an action. It may keep memory between calls."""

_VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


def batched[Marked](controller: Marked) -> Marked:
    """Declare that a function or class maps a batch of observations to a batch of actions.

    One instance of such a class serves the batch. Each episode keeps its row until it ends.

    Parameters
    ----------
    controller : callable
        A function, a bound method or a class.

    Returns
    -------
    callable
        `controller`, with the attribute `takes_batches`.

    Examples
    --------
    >>> @mr.batched
    ... def damp(observations):
    ...     return -observations[:, 2:]
    >>> costs = mr.evaluate(damp, "Pendulum-v1", episodes=4)["cost"]
    """
    marked: Any = controller
    if inspect.ismethod(marked) or not hasattr(marked, "__dict__"):
        marked = partial(marked)
    marked.takes_batches = True
    return marked


class CallableController(Controller):
    """A controller whose state is a step function. `make` creates one per episode or batch."""

    def __init__(
        self,
        name: str,
        make: Callable[[], StepFunction],
        takes_batches: bool = False,
        input_names: tuple[str, ...] = (),
    ) -> None:
        self.name, self.create_step_function = name, make
        self.takes_batches, self.input_names = takes_batches, input_names

    def create_state(self, batch_size: int | None = None) -> StepFunction:
        return self.create_step_function()

    def compute_action(self, observation: Any, state: StepFunction) -> tuple[Any, StepFunction]:
        action = state(observation)
        if isinstance(action, tuple) and len(action) == 2 and action[1] is None:
            action = action[0]  # Stable-Baselines3 returns (action, None) if it has no state
        return action, state


def wrap_callable(source: Any, input_names: tuple[str, ...] = ()) -> CallableController:
    """Return a controller that gives each episode its own instance, or its own deep copy."""
    target = source.func if isinstance(source, partial) else source
    name = getattr(target, "__name__", type(target).__name__)
    takes_batches = any(getattr(part, "takes_batches", False) for part in (source, target))
    if inspect.isclass(target):
        if not any("__call__" in vars(base) or "predict" in vars(base) for base in target.__mro__):
            raise UserError(
                f"The class {name} is not a controller: it has neither `__call__` nor `predict`, "
                "and is not a subclass of mr.Controller.",
                code="not-a-controller",
            )
        return CallableController(name, lambda: _get_step_function(_reset(source())), takes_batches)
    step_function = _get_step_function(source)

    def create_copy() -> StepFunction:
        return _get_step_function(_reset(copy.deepcopy(source)))

    try:
        copy.deepcopy(step_function)
    except Exception:
        # It holds something like a solver's handle. The actor detects it if it has memory.
        return CallableController(name, lambda: step_function, takes_batches, input_names)
    return CallableController(name, create_copy, takes_batches, input_names)


def _reset(instance: Any) -> Any:
    """Call the instance's `reset` method, if it has one that needs no arguments."""
    target = instance.func if isinstance(instance, partial) else instance
    owner = getattr(target, "__self__", target)
    if not inspect.ismodule(owner) and callable(reset := getattr(owner, "reset", None)):
        parameters = get_signature(reset).parameters.values()
        if all(p.default is not p.empty or p.kind in _VARIADIC for p in parameters):
            reset()
    return instance


def _get_step_function(source: Any) -> StepFunction:
    is_module = is_instance_of(source, "torch.nn", "Module")
    # If the object is callable too, `predict` is more likely its model of the plant.
    if (is_module or not callable(source)) and callable(getattr(source, "predict", None)):
        return PredictAdapter(source.predict)
    if is_module:
        raise UserError(
            f"{type(source).__name__} is a torch module. Convert it with mr.Policy.from_torch.",
            code="not-a-controller",
        )
    if not callable(source):
        is_path = hasattr(source, "__fspath__") or isinstance(source, str)
        hint = " Open a file with mr.load_policy." if is_path else ""
        raise UserError(
            f"An object of type {type(source).__name__} is not a controller. Give a Policy, an "
            "mr.Controller, a Stable-Baselines3 model, a function of the observation, or a class "
            f"whose instances are callable.{hint}",
            code="not-a-controller",
        )
    return source


class PredictAdapter:
    """Calls a `predict` method with those of Stable-Baselines3's keywords that it accepts."""

    def __init__(self, predict: Callable[..., Any]) -> None:
        self.predict, self.state, self.is_first_step = predict, None, True
        parameters = get_signature(predict).parameters
        takes_any_keyword = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
        is_model_method = hasattr(getattr(predict, "__self__", None), "observation_space")
        self.keywords = {"deterministic", "state", "episode_start"}
        if not (takes_any_keyword and is_model_method):
            self.keywords &= parameters.keys()

    def __call__(self, observation: Any) -> Any:
        arguments = {
            "deterministic": True,
            "state": self.state,
            "episode_start": np.array([self.is_first_step]),
        }
        result = self.predict(observation, **{key: arguments[key] for key in self.keywords})
        self.is_first_step = False
        if isinstance(result, tuple) and len(result) == 2 and not np.isscalar(result[1]):
            result, self.state = result
        return result


def is_instance_of(value: Any, module_name: str, class_name: str) -> bool:
    """Return whether `value` is an instance of the named class, without importing its module."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(value, getattr(module, class_name))
