"""The `@measure` decorator, and the attribute that excludes a variable from the analysis."""

from collections.abc import Callable
from typing import Any

from maxent_robustness.measures.subject import Subject

Measure = Callable[[Subject], Any]
DETAIL = {"role": "detail"}
"""The `attrs` of a variable that is stored, but excluded from the statistical analysis."""


def measure[Function: Measure](long_name: str) -> Callable[[Function], Function]:
    """Return a decorator that marks a function as a measure.

    The function takes a `Subject`. It returns a number, or a dict from variable names to numbers
    and `Variable`s. It raises `NotApplicable` if the measure is undefined for the subject.

    Parameters
    ----------
    long_name : str
        The label of each plain number that the function returns, in datasets, figures and the
        report.

    Returns
    -------
    callable
        A decorator that returns the same function, with the attribute `long_name`.

    Examples
    --------
    >>> from maxent_robustness.measures import measure
    >>> @measure("largest absolute weight")
    ... def max_weight(subject):
    ...     return max(abs(weights).max() for weights, _ in subject.policy.layers)
    >>> max_weight.long_name
    'largest absolute weight'
    """

    def mark(function: Function) -> Function:
        function.long_name = long_name  # type: ignore[attr-defined]
        return function

    return mark
