"""Tries a disturbance list on its system, so that errors appear early and name their entry."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from maxent_robustness.config.schema import AppliedDisturbance, EpisodeConfig, SensorConfig
from maxent_robustness.controllers.linear import create_nominal_policy
from maxent_robustness.disturbances.spec import DisturbanceOptionError, DisturbanceSpec
from maxent_robustness.errors import UserError, prefix_errors
from maxent_robustness.simulation.changed_systems import InvalidPlantError
from maxent_robustness.simulation.disturbance_entries import create_list
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.system import System

_SEEDS = range(2)


@contextmanager
def prefix_trial_errors(level_key: str, level: float) -> Iterator[None]:
    """Prefix an error from a run at `level` with the entry's key that caused it."""
    try:
        yield
    except DisturbanceOptionError:
        raise
    except UserError as error:
        key = f"{level_key}: at {level:g}, " if isinstance(error, InvalidPlantError) else "kind: "
        raise UserError(f"{key}{error}", code=error.code) from None


def try_list(
    entries: Sequence[AppliedDisturbance],
    system: System,
    settings: EpisodeConfig | SensorConfig,
    key_path: str,
) -> None:
    """Run the nominal action under each entry at the ends of its range, and then under all."""
    if entries:
        with Simulator(system, len(_SEEDS)) as simulator:
            _try_list(entries, simulator, settings, key_path)


def _try_list(
    entries: Sequence[AppliedDisturbance],
    simulator: Simulator,
    settings: EpisodeConfig | SensorConfig,
    key_path: str,
) -> None:
    system, specs = simulator.system, create_list(entries, simulator, settings, key_path)
    baseline = create_nominal_policy(system, settings.nominal_action)

    def run_episodes(disturbances: Sequence[DisturbanceSpec]) -> None:
        simulator.run_episodes(baseline, _SEEDS, discount=1.0, disturbances=disturbances)

    for index, (entry, spec) in enumerate(zip(entries, specs, strict=True)):
        for level in dict.fromkeys(entry.bounds):
            with prefix_errors(f"{key_path}[{index}]."), prefix_trial_errors("level", level):
                run_episodes([replace(spec, level=level, max_level=None)])
    with prefix_errors(f"{key_path}: "):
        run_episodes(specs)
