"""The result of one `evaluate` job: a controller's costs and diagnostics at one noise level."""

from maxent_robustness.config.schema import EpisodeConfig
from maxent_robustness.controllers.base import Controller
from maxent_robustness.disturbances.kinds.sensor_noise import create_sensor_noise
from maxent_robustness.errors import SimulatorError
from maxent_robustness.evaluation.constant_sensors import (
    CONSTANCY_EPISODE_COUNT,
    evaluate_without_constant_sensors,
)
from maxent_robustness.evaluation.costs import run_from_each_start, tabulate_episodes
from maxent_robustness.evaluation.integration_error import check_integration_error
from maxent_robustness.evaluation.trajectory import tabulate_trajectory
from maxent_robustness.simulation.noise_scale import compute_noise_scale
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.storage.table import Table, Variable


def evaluate_noise_level(
    controller: Controller, simulator: Simulator, settings: EpisodeConfig, level: float
) -> Table:
    scale = compute_noise_scale(simulator, settings)
    disturbances = create_sensor_noise(std := level * scale)
    recorded_count = min(CONSTANCY_EPISODE_COUNT, simulator.max_recorded_episodes)
    try:
        runs = run_from_each_start(controller, simulator, settings, disturbances, recorded_count)
    except SimulatorError as error:
        raise error.add_context(f"At noise level {level:g}") from error.__cause__
    check_integration_error(controller, simulator, settings, disturbances, runs[0])
    variables = tabulate_episodes(runs)
    variables["noise_scale"] = Variable(scale, "noise deviation at level 1", ("sensor",))
    if names := simulator.system.sensor_names:
        variables["sensor"] = Variable(names, "the sensor's name", ("sensor",))
    variables |= evaluate_without_constant_sensors(controller, simulator, settings, std, runs[0])
    variables |= tabulate_trajectory(simulator.system, runs[0].trajectories[0])
    attrs = {
        "policy_fingerprint": controller.fingerprint,
        "isolation": simulator.isolation.description,
    }
    return Table(variables, attrs)
