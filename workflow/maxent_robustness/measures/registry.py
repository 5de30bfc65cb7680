"""Discover the measures, run them, and collect their results in a table."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from maxent_robustness.config.references import get_extra_measure_reference
from maxent_robustness.config.schema import EnvironmentConfig, MeasuresConfig, RolloutConfig
from maxent_robustness.controllers.base import Controller
from maxent_robustness.discovery import find_marked_functions
from maxent_robustness.errors import NotApplicable, SimulatorError, UserError
from maxent_robustness.measures.decorator import Measure
from maxent_robustness.measures.subject import Subject
from maxent_robustness.plugins import load_reference
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.storage.table import Table, Variable
from maxent_robustness.systems.system import get_system


def measure_policy(
    controller: Controller,
    environment: EnvironmentConfig,
    evaluation: RolloutConfig,
    settings: MeasuresConfig,
    extra: str | None = None,
    threads: int = 1,
) -> Table:
    """Run the default measures on `controller`, or only the measure that `extra` names."""
    if extra is None:
        measures = find_marked_functions("maxent_robustness.measures", "long_name")
    else:
        measures = [load_reference(get_extra_measure_reference(extra))]
    # Use one BLAS thread: the matrices are small, and rounding must not depend on the thread count.
    with (
        Simulator(get_system(environment), settings.rollout_episodes, threads) as simulator,
        threadpool_limits(1),
    ):
        return run_measures(measures, Subject(controller, simulator, evaluation, settings))


def run_measures(measures: Iterable[Measure], subject: Subject) -> Table:
    """Return the variables of all `measures`.

    The attribute `left_out` is JSON that maps each inapplicable measure to its reason.
    """
    variables, skip_reasons = {}, {}
    for function in measures:
        name = function.__name__
        try:
            result = function(subject)
        except NotApplicable as reason:
            skip_reasons[name] = str(reason)
            continue
        except SimulatorError as error:
            raise error.add_context(f"Measuring {name}, without noise") from error.__cause__
        values = result if isinstance(result, dict) else {name: result}
        long_name = getattr(function, "long_name", name.replace("_", " "))
        for key, value in values.items():
            variable = (
                value
                if isinstance(value, Variable)
                else _create_scalar_variable(key, value, long_name)
            )
            _check_variable(name, key, variable)
            variables[key] = variable
    attrs = {"left_out": json.dumps(skip_reasons), "policy_fingerprint": subject.fingerprint}
    return Table(variables, attrs)


def _check_variable(measure_name: str, key: Any, variable: Variable) -> None:
    """Check that a measure's variable has a valid name, and one named dimension per axis."""
    if not isinstance(variable.dims, tuple | list) or len(variable.dims) != np.ndim(
        variable.values
    ):
        raise UserError(
            f"The measure {measure_name} returned {key!r} with shape {np.shape(variable.values)} "
            f"and dims={variable.dims!r}. `dims` must be a tuple with one name per axis.",
            code="invalid-measure-dims",
        )
    for name in (key, *variable.dims):
        if not isinstance(name, str) or not name:
            raise UserError(
                f"The measure {measure_name} returned a variable or dimension named {name!r}. A "
                "name should be a non-empty string.",
                code="invalid-measure-name",
            )


def _create_scalar_variable(name: str, value: Any, long_name: str) -> Variable:
    try:
        return Variable(np.float64(float(value)), long_name)
    except TypeError, ValueError:
        raise UserError(
            f"The measure {name} must return one number or a Variable (got {value!r:.60}).",
            code="invalid-measure-value",
        ) from None
