"""The results of the jobs for one entry of `evaluation.disturbances`."""

import json
from collections.abc import Callable

from maxent_robustness.config.fields import ActionWeight
from maxent_robustness.controllers.base import Controller
from maxent_robustness.errors import NotApplicable
from maxent_robustness.evaluation.baselines import NO_CONTROL, tabulate_baselines
from maxent_robustness.evaluation.sweep import DisturbanceSweep
from maxent_robustness.storage.table import Table
lazy from maxent_robustness.evaluation.sensor_shares import compute_sensor_shares
lazy from maxent_robustness.evaluation.tolerance import search_margins


def evaluate_disturbance_level(
    controller: Controller, sweep: DisturbanceSweep, level: float, *, with_sensor_shares: bool
) -> Table:
    def evaluate() -> Table:
        variables = sweep.evaluate_level(controller, level).variables
        if with_sensor_shares:
            variables |= compute_sensor_shares(controller, sweep, level)
        return Table(variables)

    return evaluate_or_skip(evaluate, "the disturbance", controller)


def search_tolerance(controller: Controller, sweep: DisturbanceSweep) -> Table:
    return evaluate_or_skip(lambda: search_margins(controller, sweep), "the tolerance", controller)


def evaluate_disturbed_baselines(
    sweep: DisturbanceSweep, level: float, action_weight: ActionWeight | None
) -> Table:
    """Evaluate the baselines at `level`. The regulator is designed for the nominal plant."""

    def evaluate(name: str, controller: Controller) -> list[Table]:
        is_affected = name != NO_CONTROL or sweep.affects_zero_action_baseline
        return [sweep.evaluate_level(controller, level if is_affected else 0)]

    return tabulate_baselines(sweep.simulator.system, sweep.settings, action_weight, evaluate)


def evaluate_or_skip(evaluate: Callable[[], Table], subject: str, controller: Controller) -> Table:
    """Return the result of `evaluate`, or an empty table that says why `subject` was skipped."""
    attrs = {"policy_fingerprint": controller.fingerprint}
    try:
        table = evaluate()
    except NotApplicable as reason:
        return Table({}, {**attrs, "left_out": json.dumps({subject: str(reason)})})
    return Table(table.variables, table.attrs | attrs)
