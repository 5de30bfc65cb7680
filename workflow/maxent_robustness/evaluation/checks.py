"""Tries the settings of `evaluation` on the system, so that errors appear before any job runs."""

from dataclasses import replace

from maxent_robustness.config.schema import DisturbanceEntry, EnvironmentConfig, EvaluationConfig
from maxent_robustness.errors import UserError, prefix_errors
from maxent_robustness.evaluation.baselines import create_zero_action_baseline
from maxent_robustness.evaluation.scenario import SCENARIO_KEY
from maxent_robustness.evaluation.sweep import DisturbanceSweep
from maxent_robustness.simulation.disturbance_entries import (
    check_entry,
    check_list,
    check_weighted_levels,
    load_kind,
)
from maxent_robustness.simulation.list_trial import prefix_trial_errors, try_list
from maxent_robustness.simulation.noise_scale import compute_noise_scale
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.simulation.termination import get_termination_rule
from maxent_robustness.systems.system import get_system

_EPISODE_COUNT = 2
_TRIAL_LEVEL_DIVISOR = 25


def check_levels(evaluation: EvaluationConfig) -> None:
    """Check each disturbance's settings as far as is possible without running the system."""
    for index, entry in enumerate(evaluation.disturbances):
        with prefix_errors(f"evaluation.disturbances[{index}]."):
            _check_entry(entry)
    check_list(evaluation.scenario, SCENARIO_KEY)


def _check_entry(entry: DisturbanceEntry) -> None:
    check_entry(entry, entry.levels, "levels", str(entry.name))
    if entry.sensor_shares and not load_kind(entry).overrides("sense"):
        raise UserError(
            f"sensor_shares: {entry.name} does not act on the sensors. Remove this setting.",
            code="not-a-sensor-disturbance",
        )


def check_evaluation(environment: EnvironmentConfig, evaluation: EvaluationConfig) -> None:
    """Raise a UserError if a setting does not fit the system. This runs a few episodes."""
    check_levels(evaluation)
    evaluation = replace(evaluation, episodes=_EPISODE_COUNT)
    get_termination_rule(environment)
    with Simulator(get_system(environment), _EPISODE_COUNT) as simulator:
        compute_noise_scale(simulator, evaluation)
        create_zero_action_baseline(simulator.system, evaluation)
        for index, entry in enumerate(evaluation.disturbances):
            with prefix_errors(f"evaluation.disturbances[{index}]."):
                _try_entry(entry, DisturbanceSweep(entry, simulator, evaluation))
    try_list(evaluation.scenario, get_system(environment), evaluation, SCENARIO_KEY)


def _try_entry(entry: DisturbanceEntry, sweep: DisturbanceSweep) -> None:
    kind = sweep.kind
    # Without listed levels, a mild one is tried. The tolerance search finds the limits itself.
    mild_level = kind.typical if kind.is_whole else kind.typical / _TRIAL_LEVEL_DIVISOR
    levels = entry.levels or (max(mild_level, kind.least),)
    check_weighted_levels(sweep.spec, levels, "levels")
    baseline = create_zero_action_baseline(sweep.simulator.system, sweep.settings)
    for level in levels if kind.overrides("plant") else levels[-1:]:
        with prefix_trial_errors("levels", level):
            sweep.run_level(baseline, level)
