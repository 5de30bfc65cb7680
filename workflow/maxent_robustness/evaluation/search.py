"""Selects the levels at which to measure a margin, to find the smallest level that fails.

The search scans a grid or expands geometrically until a level fails, and then bisects. It does
this for the margin's estimate and for both ends of its confidence interval.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import NamedTuple

from maxent_robustness.arrays import Float64Array
from maxent_robustness.evaluation.margin import HIGH, LOW, MEAN, find_bracket

_EXPANSION_FACTOR, _INTEGER_EXPANSION_FACTOR = 4, 1.5
_RESOLUTION = 1.03
"""Bisection stops at this ratio of a bracket's ends."""

_MIN_RELATIVE_MAGNITUDE = 1e-7
"""The smallest level to try, as a fraction of `SearchRange.typical`."""

_MAX_REFINEMENTS, _MIN_GRID_FRACTION = 16, 0.1
"""Limits on the extra levels near local minima: their number, and the smallest gap to split, as a
fraction of the grid spacing."""


class SearchRange(NamedTuple):
    """The magnitudes of the levels of one sign."""

    minimum: float
    typical: float
    """The first magnitude to try if there is no grid."""

    maximum: float
    is_integer: bool
    grid: tuple[float, ...] = ()
    """Increasing magnitudes that are all tried, up to the first failure. Past its end, the margin
    is assumed to fall monotonically."""


class Search:
    """Calls `measure_margin` at levels that bracket the margin's first zero crossing.

    `ranges` maps each sign (1 or -1) to its magnitudes. `measure_margin` returns None for a level
    that cannot be simulated, and the search then stays below that magnitude.
    """

    def __init__(
        self,
        measure_margin: Callable[[float], Float64Array | None],
        ranges: Mapping[int, SearchRange],
    ) -> None:
        self._measure_margin, self._ranges = measure_margin, ranges
        self._margins: dict[float, Float64Array] = {}
        self._infeasible_magnitudes = dict.fromkeys(ranges, math.inf)

    def run(self) -> dict[float, Float64Array]:
        """Return the margin at each level that was tried."""
        self._bracket_crossings()
        for _ in range(_MAX_REFINEMENTS):
            if (level := self._propose_near_minimum()) is None:
                break
            self._try_level(level)
            self._bracket_crossings()
        return self._margins

    def _try_level(self, level: float) -> None:
        if (margin := self._measure_margin(float(level))) is None:
            self._infeasible_magnitudes[1 if level > 0 else -1] = abs(level)
        else:
            self._margins[float(level)] = margin

    def _bracket_crossings(self) -> None:
        # A level that is tried for one crossing can move another, so each is checked again.
        while level := next(filter(None, map(self._propose_in_bracket, (MEAN, LOW, HIGH))), None):
            self._try_level(level)

    def _propose_in_bracket(self, index: int) -> float | None:
        """Return the next level for the margin's component `index`, or None if it is resolved.

        Both signs advance together, and neither continues past the other's first failure.
        """
        brackets = {sign: find_bracket(self._margins, sign, index) for sign in self._ranges}
        first_failure = min(failed for _, failed in brackets.values())
        for sign, (passed, failed) in sorted(brackets.items(), key=lambda item: item[1]):
            upper = min(failed, self._infeasible_magnitudes[sign])
            if passed < first_failure and (
                magnitude := _select_magnitude(self._ranges[sign], passed, upper)
            ):
                return sign * magnitude
        return None

    def _propose_near_minimum(self) -> float | None:
        """Return a level next to the lowest unresolved local minimum of the margin on a grid.

        A resonance that is narrower than the grid appears as such a minimum.
        """
        first_failure = min(find_bracket(self._margins, sign, MEAN)[1] for sign in self._ranges)
        candidates = []
        for sign, search_range in self._ranges.items():
            limit = min(first_failure, self._infeasible_magnitudes[sign])
            points = sorted(
                (abs(level), margin[MEAN])
                for level, margin in self._margins.items()
                if search_range.grid and 0 < level * sign < limit
            )
            triples = zip(points, points[1:], points[2:], strict=False)
            for before, (magnitude, margin), after in triples:
                neighbour = max(before[0], after[0], key=lambda other: abs(other - magnitude))
                midpoint = (magnitude + neighbour) / 2
                min_gap = _MIN_GRID_FRACTION * _get_grid_spacing(search_range.grid, magnitude)
                if search_range.is_integer:
                    midpoint, min_gap = math.floor(midpoint), 1
                if margin < min(before[1], after[1]) and abs(neighbour - magnitude) > min_gap:
                    candidates.append((margin, sign * midpoint))
        return min(candidates)[1] if candidates else None


def _get_grid_spacing(grid: tuple[float, ...], magnitude: float) -> float:
    index = min(max(bisect_left(grid, magnitude), 1), len(grid) - 1)
    return grid[index] - grid[index - 1]


def _select_magnitude(search_range: SearchRange, lower: float, upper: float) -> float | None:
    """Return the next magnitude to try between `lower` and `upper`, or None if none is left."""
    minimum, typical, maximum, is_integer, grid = search_range
    if upper == math.inf:
        factor = _INTEGER_EXPANSION_FACTOR if is_integer else _EXPANSION_FACTOR
        magnitude = next((point for point in grid if point > lower), factor * lower or typical)
    else:
        magnitude = math.sqrt(lower * upper) or upper / _EXPANSION_FACTOR
    if is_integer:
        magnitude, maximum = max(round(magnitude), lower + 1), math.floor(maximum)
    elif upper <= _RESOLUTION * lower:
        return None
    magnitude = min(max(magnitude, minimum, _MIN_RELATIVE_MAGNITUDE * typical), maximum)
    return magnitude if lower < magnitude < upper else None
