"""Estimate derivatives at the origin, for functions that may be quantised or have dead zones.

A function maps a batch of points to a batch of values. Each coordinate has a typical size of 1.

`scipy.differentiate` assumes a smooth function and shrinks its step until the estimate converges,
so it returns a slope of 0 on a quantiser's plateau or in a dead zone. This module detects those
cases and estimates the slope of the underlying smooth function instead.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.errors import NotApplicable

BatchFunction = Callable[[Float64Array], Float64Array]

SLOPE_STEP = 1e-4
_CURVATURE_STEP, _SECANT_STEP = 1e-3, 0.25
# The ratio of two steps is irrational, so that they never span proportional counts of quanta.
_STEP_RATIO = np.e
_DISTANCES = SLOPE_STEP * _STEP_RATIO ** np.arange(-8.0, 17.0)
_SMOOTH_TOLERANCE, _SECANT_TOLERANCE, _QUADRATIC_TOLERANCE = 1e-5, 0.02, 0.01
_ROUNDING_ERROR = 16 * np.finfo(float).eps
# A dead zone or a single jump that starts farther away does not affect the linearisation.
_OPERATING_RANGE = 2.0
_EDGE_SUBDIVISIONS, _EDGE_REFINEMENTS = 8, 14


def compute_central_differences(
    function: BatchFunction, directions: Float64Array, step: float = SLOPE_STEP
) -> Float64Array:
    """Return the slopes (output, direction) of a smooth function."""
    return (
        _evaluate_finite(function, step * directions)
        - _evaluate_finite(function, -step * directions)
    ).T / (2 * step)


def estimate_jacobian(
    function: BatchFunction,
    directions: Float64Array,
    *,
    per_output: bool = False,
    typical_slopes: Float64Array | float = 0.0,
) -> Float64Array:
    """Return the slopes (output, direction) of the smooth function that underlies `function`.

    A slope is NaN where the function varies near the origin but has no slope, as at a single jump.
    With `per_output`, each output may have a different quantisation; otherwise each direction may.
    Errors that are negligible relative to a direction's `typical_slopes` are accepted.
    """
    origin = _evaluate_finite(function, 0 * directions[:1])[0]
    short_step = SLOPE_STEP / _STEP_RATIO
    right, left, near_right, near_left = (
        _evaluate_finite(function, step * directions).T
        for step in (SLOPE_STEP, -SLOPE_STEP, short_step, -short_step)
    )
    slopes = (right - left) / (2 * SLOPE_STEP)
    errors = abs(slopes - (near_right - near_left) / (2 * short_step))
    noise = _ROUNDING_ERROR * abs(origin)[:, None] / short_step
    sizes = abs(slopes).max(axis=1 if per_output else 0, keepdims=True)
    is_rough = errors > _SMOOTH_TOLERANCE * np.maximum(sizes, typical_slopes) + noise
    if per_output:
        slopes[sizes[:, 0] <= noise[:, 0]] = 0
    groups = [slice(row, row + 1) for row in range(len(origin))] if per_output else [slice(None)]
    for column, direction in enumerate(directions):
        is_constant = (
            right[:, column] == near_right[:, column],
            left[:, column] == near_left[:, column],
        )
        restriction = _Restriction(function, direction, origin)
        for outputs in groups:
            if any(side[outputs].all() for side in is_constant):
                slopes[outputs, column] = _estimate_slope_past_plateau(restriction, outputs)
            elif is_rough[outputs, column].any():
                slopes[outputs, column] = _estimate_slope_from_secants(restriction, outputs)
    return slopes


def estimate_hessian(function: BatchFunction, directions: Float64Array) -> Float64Array:
    """Return the Hessian of a scalar function, in the basis `directions`.

    Along a direction in which the function is not quadratic, such as |x| or x⁴, the differences
    span half of the typical size.
    """
    local, wider, secant = (
        _compute_curvatures(function, directions, step)
        for step in (2 * _CURVATURE_STEP, 2 * _STEP_RATIO * _CURVATURE_STEP, 2 * _SECANT_STEP)
    )
    is_quadratic = (local != 0) & (abs(wider - local) <= _QUADRATIC_TOLERANCE * abs(local))
    uses_secant = ~is_quadratic & (secant > 0)
    steps = np.where(uses_secant, _SECANT_STEP, _CURVATURE_STEP)
    offsets = steps[:, None] * directions
    differences = [
        sum(
            first * second * _evaluate_or_nan(function, first * row + second * offsets, ())
            for first in (1, -1)
            for second in (1, -1)
        )
        for row in offsets
    ]
    hessian = np.array(differences) / (4 * np.outer(steps, steps))
    is_flat = ~uses_secant & (local == 0)
    hessian[is_flat] = hessian[:, is_flat] = 0
    return (hessian + hessian.T) / 2


def _compute_curvatures(
    function: BatchFunction, directions: Float64Array, step: float
) -> Float64Array:
    """Return the second derivative along each direction, or 0 where it is rounding error."""
    values = np.array([_evaluate_or_nan(function, k * step * directions, ()) for k in (-1, 0, 1)])
    differences = values[0] - 2 * values[1] + values[2]
    differences[abs(differences) <= _ROUNDING_ERROR * abs(values).max(axis=0)] = 0
    return differences / step**2


def _evaluate_finite(function: BatchFunction, points: Float64Array) -> Float64Array:
    values = function(points)
    if not np.isfinite(values).all():
        raise NotApplicable(
            "the equations are not finite around the target", code="non-finite-dynamics"
        )
    return values


def _evaluate_or_nan(
    function: BatchFunction, points: Float64Array, shape: tuple[int, ...]
) -> Float64Array:
    """Return NaN, in the `shape` of one value, for each point outside the function's domain."""
    try:
        values = function(points)
    except NotApplicable:
        if len(points) == 1:
            return np.full((1, *shape), np.nan)
        return np.concatenate([_evaluate_or_nan(function, point[None], shape) for point in points])
    return np.where(np.isfinite(values), values, np.nan)


class _Restriction:
    """A function restricted to a line through the origin. `side` is 1 or -1."""

    def __init__(
        self, function: BatchFunction, direction: Float64Array, origin: Float64Array
    ) -> None:
        self.function, self.direction, self.origin = function, direction, origin
        self._scans: dict[int, Float64Array] = {}

    def evaluate(self, side: int, outputs: slice, distances: Float64Array) -> Float64Array:
        points = np.outer(side * distances, self.direction)
        return _evaluate_or_nan(self.function, points, self.origin.shape)[:, outputs]

    def scan(self, side: int, outputs: slice) -> Float64Array:
        """Return the values at `_DISTANCES`, which are computed once for all outputs."""
        if side not in self._scans:
            self._scans[side] = self.evaluate(side, slice(None), _DISTANCES)
        return self._scans[side][:, outputs]


def _estimate_slope_from_secants(restriction: _Restriction, outputs: slice) -> Float64Array:
    """Return the secant slope at the distance where it depends least on the distance.

    Fine quantisation corrupts short secants, and curvature long ones. No secant spans the origin,
    so a jump there, as of Coulomb friction, is excluded.
    """
    increments = np.diff(restriction.scan(1, outputs) - restriction.scan(-1, outputs), axis=0)
    secants = increments / (2 * np.diff(_DISTANCES))[:, None]
    changes = abs(np.diff(secants, axis=0)).max(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = np.maximum(changes[:-1], changes[1:]) / abs(secants[1:-1]).max(axis=1)
    errors[np.isnan(errors)] = np.inf
    # The shortest adequate secant is preferred, since a distant linear regime has no error.
    is_accurate = errors <= max(errors.min(), _SMOOTH_TOLERANCE)
    index = int(np.argmax(is_accurate))
    slope = secants[index + 1]
    return slope if errors[index] <= _SECANT_TOLERANCE else np.full_like(slope, np.nan)


class _Edge(NamedTuple):
    """The end of an interval on which a function is constant."""

    distance: float
    value: Float64Array
    """The function's value just past the edge."""

    slope: Float64Array | None
    """The derivative with respect to distance past the edge, or None if it is constant there."""


def _estimate_slope_past_plateau(restriction: _Restriction, outputs: slice) -> Float64Array:
    """Return the slope of a function that is constant on at least one side of the origin."""
    origin = restriction.origin[outputs]
    edges, slopes = {}, []
    for side in (1, -1):
        if _find_change(restriction.scan(side, outputs), origin) is None:
            continue
        evaluate = partial(restriction.evaluate, side, outputs)
        if (first := _find_edge(evaluate, 0.0, origin)) is None:
            continue
        edges[side] = first
        last = first if first.slope is not None else _find_edge(evaluate, *first[:2])
        if last is None:
            continue
        if last.slope is None:  # two steps of a quantiser
            slopes.append(side * (last.value - first.value) / (last.distance - first.distance))
        elif last.distance <= _OPERATING_RANGE:  # the end of a dead zone
            slopes.append(side * last.slope)
    if slopes:
        is_extremum = slopes[0] * slopes[-1] < 0
        return np.where(is_extremum, 0, np.mean(slopes, axis=0))
    if all(edge.distance > _OPERATING_RANGE for edge in edges.values()):
        return np.zeros_like(origin)
    if len(edges) == 2 and (width := edges[1].distance + edges[-1].distance) > SLOPE_STEP:
        return (edges[1].value - edges[-1].value) / (2 * width)  # a quantiser with three levels
    return np.full_like(origin, np.nan)


def _find_change(values: Float64Array, plateau: Float64Array) -> int | None:
    """Return the index of the first row that is not `plateau`, unless the domain ends there."""
    has_changed = (values != plateau).any(axis=1)
    index = int(np.argmax(has_changed))
    return index if has_changed[index] and np.isfinite(values[index]).all() else None


def _find_edge(evaluate: BatchFunction, start: float, plateau: Float64Array) -> _Edge | None:
    """Return the first edge past the distance `start`, where the value is `plateau`."""
    inside, distances = start, start + _DISTANCES
    for _ in range(_EDGE_REFINEMENTS):
        if (index := _find_change(evaluate(distances), plateau)) is None:
            return None
        inside, outside = distances[index - 1] if index else inside, distances[index]
        distances = np.linspace(inside, outside, _EDGE_SUBDIVISIONS + 1)[1:]
    offsets = np.array([0, 0.01, 0.02, 0.1]) * SLOPE_STEP
    value, first, second, third = evaluate(outside + offsets)
    is_constant = (value == first).all() or (first == second).all()
    return _Edge(
        outside, value, None if is_constant else (third - first) / (offsets[3] - offsets[1])
    )
