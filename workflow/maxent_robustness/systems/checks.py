"""Checks that reject an unusable system before its jobs start to compute."""

from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.errors import UserError
from maxent_robustness.systems.compiled.ode_verification import SUBSTEPS_SUFFIX
from maxent_robustness.systems.compiled.trial_episodes import measure_step_seconds
from maxent_robustness.systems.gym.replay import MAX_REPLAY_STEPS
from maxent_robustness.systems.system import get_system


def check_planned_substeps(environment: EnvironmentConfig, planned: tuple[str, ...]) -> None:
    """Raise a UserError unless the automatic substeps are those in the job's `planned` adaptations.

    They differ if planning could not run the equations, as with `check_first: false`.
    """
    actual, expected = (
        next((text for text in adaptations if text.endswith(SUBSTEPS_SUFFIX)), "1 substep")
        for adaptations in (get_system(environment).info.adaptations, planned)
    )
    if actual != expected:
        raise UserError(
            f"{environment.env} needs {actual}, but its jobs were planned for {expected}. Set "
            "`substeps` in mr.ode, or `resources.check_first: true`.",
            code="substeps-not-planned",
        )


def check_environment(environment: EnvironmentConfig, starts: tuple[int, ...] = ()) -> float | None:
    """Raise a UserError unless the system can run, and has the equilibria with indices `starts`.

    Return the seconds per step and environment for a user's equations, and None otherwise.
    """
    system = get_system(environment)
    if not system.info.has_finite_episodes:
        raise UserError(
            f"An episode of {system.name} did not end within {MAX_REPLAY_STEPS:,} steps. "
            "Set a time limit, as in `options: {max_episode_steps: 1000}`.",
            code="missing-time-limit",
        )
    if system.dynamics is None:
        return None
    if not system.dynamics.equilibria:
        return measure_step_seconds(system.dynamics, system.name)
    # A built-in system can only fail to find an equilibrium, and that search compiles no kernel.
    for start in starts:
        system.dynamics.equilibria[start]
    return None
