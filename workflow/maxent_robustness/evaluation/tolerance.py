"""Measures a controller's margin at the disturbance levels that the tolerance search selects.

analysis/tolerance.py computes the tolerance from these margins and those of the listed levels.
"""

import math

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.base import Controller
from maxent_robustness.disturbances.base import Disturbance
from maxent_robustness.errors import NotApplicable, SimulatorError, UserError
from maxent_robustness.evaluation.baselines import create_zero_action_baseline
from maxent_robustness.evaluation.margin import Criterion
from maxent_robustness.evaluation.search import Search, SearchRange
from maxent_robustness.evaluation.sweep import DisturbanceSweep
from maxent_robustness.evaluation.terminations import EpisodeSample
from maxent_robustness.simulation.python_stage import DisturbanceHookError
from maxent_robustness.storage.table import Table, Variable

_PLANT_GRID_RATIO, _PLANT_GRID_SIZE = 1.05, 50
_INTEGER_GRID_RATIO, _INTEGER_GRID_SIZE = 1.1, 64


def search_margins(controller: Controller, sweep: DisturbanceSweep) -> Table:
    """Return the margin at each level that the search tried.

    If the controller or the plant raised an exception, `breakdown_level` is the smallest such level
    in magnitude, and the attribute `breakdown` is its message. Raises NotApplicable if the
    criterion does not apply to the controller, or if no level is feasible.
    """
    evaluator = _MarginEvaluator(controller, sweep)
    margins = Search(evaluator.measure_margin, _build_ranges(sweep)).run()
    if not margins:
        raise NotApplicable(
            f"no level could be tried: {evaluator.infeasible_reason}", code="no-feasible-level"
        )
    variables = {
        "tried_level": Variable(np.array(list(margins)), "level that was tried", ("trial",)),
        "margin": Variable(
            np.array(list(margins.values())),
            "margin to failure, and the ends of its 95% interval",
            ("trial", "statistic"),
        ),
        "is_integer": Variable(np.bool_(sweep.kind.is_whole), "levels are integers"),
        "is_signed": Variable(np.bool_(sweep.kind.least < 0), "levels can be negative"),
    }
    if not evaluator.exception_messages:
        return Table(variables)
    level = min(evaluator.exception_messages, key=abs)
    variables["breakdown_level"] = Variable(np.float64(level), "first level that raised")
    return Table(variables, {"breakdown": evaluator.exception_messages[level]})


def _build_ranges(sweep: DisturbanceSweep) -> dict[int, SearchRange]:
    """Return the range of magnitudes for each sign (1 or -1) that the levels can have."""
    kind = sweep.kind
    maximum = min(kind.farthest, sweep.simulator.horizon if kind.is_whole else math.inf)
    # The sensor with the smallest weight is the last to reach the kind's maximum level.
    min_weight = min(sweep.weights[sweep.weights > 0]) if kind.overrides("sense") else 1.0
    return {
        sign: SearchRange(
            max(kind.least, 0),
            kind.typical,
            min(limit / min_weight, maximum),
            kind.is_whole,
            build_grid(kind, sign),
        )
        for sign, limit in ((1, kind.most), (-1, -kind.least))
        if limit > 0
    }


def build_grid(kind: type[Disturbance], sign: int) -> tuple[float, ...]:
    """Return the magnitudes to scan, or () if the margin is assumed to fall monotonically.

    A scan is needed for integer levels and for changes of the plant: a longer delay can restore
    the phase, and a changed plant can pass through a resonance.
    """
    if kind.is_whole:
        magnitudes = [1]
        while len(magnitudes) < _INTEGER_GRID_SIZE:
            previous = magnitudes[-1]
            magnitudes.append(max(previous + 1, math.floor(_INTEGER_GRID_RATIO * previous)))
        return tuple(magnitudes)
    if not kind.overrides("plant"):
        return ()
    # For a `parameter`, both grids are geometric in its factor, 1 + level.
    factors = _PLANT_GRID_RATIO ** np.arange(1, _PLANT_GRID_SIZE + 1)
    if sign < 0 and math.isfinite(kind.least):
        return tuple((-kind.least * (1 - 1 / factors)).tolist())
    return tuple((4 * kind.typical * (factors - 1)).tolist())


class _MarginEvaluator:
    """Simulates levels for the search, and records the errors that they raise."""

    def __init__(self, controller: Controller, sweep: DisturbanceSweep) -> None:
        self.controller, self.sweep = controller, sweep
        self.exception_messages: dict[float, str] = {}
        """The message of each exception during an episode, by level."""

        self.infeasible_reason = ""
        self._zero_action = create_zero_action_baseline(sweep.simulator.system, sweep.settings)
        nominal = self._run_level(controller, 0)
        self._baseline = self._run_level(self._zero_action, 0)
        self._criterion = Criterion(nominal, self._baseline)
        if not self._criterion.is_applicable:
            raise NotApplicable(
                "the controller has no clear benefit over no control to lose", code="no-benefit"
            )

    def _run_level(self, controller: Controller, level: float) -> EpisodeSample:
        return self.sweep.classify_episodes(self.sweep.run_level(controller, level))

    def measure_margin(self, level: float) -> Float64Array | None:
        """Return the margin at `level`, or None if the disturbance or its plant is invalid there.

        An exception during an episode counts as a failure, with a margin of -inf.
        """
        try:
            disturbed, baseline = self._run_level(self.controller, level), self._baseline
            is_baseline_affected = self.sweep.affects_zero_action_baseline
            if is_baseline_affected and self._criterion.needs_baseline(disturbed):
                baseline = self._run_level(self._zero_action, level)
        except (SimulatorError, DisturbanceHookError) as error:
            self.exception_messages[level] = str(error).rstrip(".")
            return np.full(3, -np.inf)
        except UserError as error:
            self.infeasible_reason = str(error).rstrip(".")
            return None
        return self._criterion.compute_margin(disturbed, baseline)
