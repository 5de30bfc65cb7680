"""Converts whatever a user gives as a controller to a `Controller`."""

from functools import partial
from typing import Any

from maxent_robustness.config.schema import ControllerConfig
from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.callable import is_instance_of, wrap_callable
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.errors import UserError, prefix_errors
from maxent_robustness.plugins import describe_exception, load_reference
lazy from maxent_robustness.controllers.importers.sb3_model import convert_sb3_model


def load_controller(config: ControllerConfig) -> Controller:
    """Import the object that a treatment's `controller` setting names, and convert it."""
    source = load_reference(config.reference)
    with prefix_errors(f"{config.reference}: "):
        return to_controller(source, config.options)


def to_controller(source: Any, options: dict[str, Any] | None = None) -> Controller:
    """Convert `source`. `options` are keywords for a class, or for each call of a function."""
    if options:
        if not callable(source):
            raise UserError(
                f"options: a {type(source).__name__} takes no options (got {', '.join(options)}). "
                "Only a class or a function does.",
                code="invalid-controller-options",
            )
        source = partial(source, **options)
    target = source.func if isinstance(source, partial) else source
    if isinstance(target, type) and issubclass(target, Controller):
        return _instantiate(source, target.__name__)
    if isinstance(source, Policy) and _overrides_predict(source):
        return wrap_callable(source, source.input_names)
    if isinstance(source, Controller):
        return source
    if is_instance_of(source, "stable_baselines3.common.base_class", "BaseAlgorithm"):
        return convert_sb3_model(source)
    if is_instance_of(target, "stable_baselines3.common.policies", "BasePolicy"):
        raise UserError(
            f"A Stable-Baselines3 {type(target).__name__} does not record whether it was trained "
            "under VecNormalize. Give `model` instead of `model.policy`, or a function that "
            "normalises the observation if needed and returns the action from `predict`.",
            code="unknown-normalisation",
        )
    return wrap_callable(source)


def _instantiate(factory: Any, class_name: str) -> Controller:
    try:
        return factory()
    except Exception as error:
        raise UserError(
            f"The controller {class_name} cannot be created: {describe_exception(error)}.",
            code="controller-failed",
        ) from error


def _overrides_predict(policy: Policy) -> bool:
    return getattr(policy.predict, "__func__", None) is not Policy.predict
