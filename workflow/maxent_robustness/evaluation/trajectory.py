"""The first test episode, reduced to what a figure can show."""

from collections.abc import Sequence

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from maxent_robustness.simulation.episodes import Trajectory
from maxent_robustness.storage.table import Variable
from maxent_robustness.systems.state_probe import CompiledProbe
from maxent_robustness.systems.system import System

_MAX_STEPS, _MAX_COMPONENTS = 1000, 64


def tabulate_trajectory(system: System, trajectory: Trajectory) -> dict[str, Variable]:
    """Return the states of a compiled system, or the observations of any other."""
    observations = trajectory.observations[:_MAX_STEPS]
    if (dynamics := system.dynamics) is None:
        names = system.sensor_names[:_MAX_COMPONENTS]
        return _subsample("trajectory", "component", observations[:, :_MAX_COMPONENTS], names)
    probe = CompiledProbe(dynamics, system.name)
    states, _ = probe.replay(TEST_SEED_OFFSET, trajectory.actions[:_MAX_STEPS])
    variables = _subsample("trajectory", "component", states, dynamics.state_names, "state")
    if (names := list(dynamics.sensor_names)) not in ([], list(dynamics.state_names)):
        variables |= _subsample("sensor_trajectory", "shown_sensor", observations, names)
    return variables


def _subsample(
    variable_name: str,
    dimension: str,
    values: Float64Array,
    labels: Sequence[str],
    quantity: str = "true observation",
) -> dict[str, Variable]:
    """Return at most `_MAX_COMPONENTS` evenly spaced columns of `values`, with their labels."""
    count = values.shape[1]
    indices = np.linspace(0, count, min(count, _MAX_COMPONENTS), endpoint=False).astype(int)
    with np.errstate(over="ignore"):
        columns = values[:, indices].astype(np.float32)
    long_name = f"{quantity} in the first episode"
    variables = {variable_name: Variable(columns, long_name, ("time", dimension))}
    if labels:
        names = [labels[index] for index in indices]
        variables[dimension] = Variable(names, f"name in the {quantity}", (dimension,))
    return variables
