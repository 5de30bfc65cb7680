"""Checks the substeps of a user's `rates` on the episodes of the controller under evaluation.

Feedback can reach stiff regions that the episodes which selected `substeps` did not. If single
steps are inaccurate there, the episodes are repeated with more substeps. The check fails only if
two finer grids agree on a mean cost that differs by more than the sampling error.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.schema import EpisodeConfig
from maxent_robustness.controllers.base import Controller
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.errors import SimulatorError, UserError
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from maxent_robustness.simulation.episodes import Episodes
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.compiled.step_doubling import (
    MAX_SUBSTEPS,
    get_substep_budget,
    get_substeps,
    has_accurate_steps,
    make_incommensurate,
    replace_substeps,
)

_EPISODE_COUNT = 32
# Relative cost errors: the bias that fails the check, and the error that counts as converged.
_REJECTED_ERROR, _CONVERGED_ERROR = 0.05, 0.01
_MAX_STANDARD_ERRORS = 5
# The reference grid has at least this multiple of the substeps in use.
_MIN_REFINEMENT = 4
# Larger states get a proportionally smaller budget of substeps.
_MAX_FULL_BUDGET_STATE_SIZE = 4
_RELATIVE_START_NOISE = 1e-3


def check_integration_error(
    controller: Controller,
    simulator: Simulator,
    settings: EpisodeConfig,
    disturbances: Sequence[DisturbanceSpec],
    episodes: Episodes,
) -> None:
    """Raise a UserError if more substeps change the mean cost.

    `episodes` are the test episodes under `disturbances`, with recorded trajectories.
    """
    dynamics = simulator.system.dynamics
    if dynamics is None or not dynamics.has_adjustable_substeps:
        return
    indices = np.flatnonzero(~episodes.diverged[: len(episodes.trajectories)]).tolist()
    seeds = [TEST_SEED_OFFSET + index for index in indices]
    actions = [episodes.trajectories[index].actions for index in indices]
    if not seeds or has_accurate_steps(dynamics, seeds, actions):
        return
    # Identical episodes would hide the sampling error of a chaotic system.
    if (episodes.cost == episodes.cost[0]).all():
        dynamics = replace(
            dynamics,
            sample_initial_state=partial(_sample_perturbed_state, dynamics.sample_initial_state),
        )

    @cache
    def compute_costs(substeps: float) -> Float64Array:
        refined = simulator.replace_dynamics(replace_substeps(dynamics, substeps), _EPISODE_COUNT)
        return refined.run_test_episodes(
            controller, settings, disturbances, episode_count=_EPISODE_COUNT
        ).cost

    substeps = get_substeps(dynamics)
    size_factor = max(dynamics.state_size / _MAX_FULL_BUDGET_STATE_SIZE, 1)
    budgeted_substeps = int(get_substep_budget(dynamics) / size_factor / episodes.length.max())
    reference_substeps = max(min(budgeted_substeps, MAX_SUBSTEPS), _MIN_REFINEMENT * substeps)
    # These episodes are not part of the evaluation, so an exception in them is ignored.
    with suppress(SimulatorError), np.errstate(all="ignore"):
        _check_costs(compute_costs, substeps, reference_substeps)


def _sample_perturbed_state(
    sample_initial_state: Callable[[np.random.Generator], Float64Array], rng: np.random.Generator
) -> Float64Array:
    state = sample_initial_state(rng)
    return state * rng.normal(1, _RELATIVE_START_NOISE, state.shape)


def _check_costs(
    compute_costs: Callable[[float], Float64Array], substeps: int, reference_substeps: int
) -> None:
    """Raise a UserError if the costs at `substeps` and at `reference_substeps` differ."""
    costs = compute_costs(substeps)
    doubled_costs = compute_costs(make_incommensurate(2 * substeps))
    if np.isfinite(doubled_costs[np.isfinite(costs)]).all() and _is_converged(costs, doubled_costs):
        return
    reference = compute_costs(make_incommensurate(reference_substeps))
    if not _has_bias(costs, reference, _REJECTED_ERROR):
        return
    halved_costs = compute_costs(make_incommensurate(reference_substeps // 2))
    if _has_bias(halved_costs, reference, _REJECTED_ERROR):
        return  # the reference has not converged, as before a blow-up or where the exact cost is 0
    required_substeps = 2 * substeps
    while required_substeps < reference_substeps and not _is_converged(
        compute_costs(required_substeps), reference
    ):
        required_substeps = min(2 * required_substeps, reference_substeps)
    hint = f"Set substeps to {required_substeps} in mr.ode or in the system's options."
    if required_substeps > MAX_SUBSTEPS:
        hint = (
            f"It needs {required_substeps}, above the limit of {MAX_SUBSTEPS:,}. Reduce time_step."
        )
    is_finite = np.isfinite(costs) & np.isfinite(reference)
    raise UserError(
        f"substeps: {substeps} is too few for the states that this controller reaches: the mean "
        f"cost of {is_finite.sum()} episodes is {costs[is_finite].mean():.4g}, but "
        f"{reference[is_finite].mean():.4g} with {reference_substeps} substeps. {hint}",
        code="too-few-substeps",
    )


def _is_converged(costs: Float64Array, reference: Float64Array) -> bool:
    """Return whether the episodes' costs match `reference`, wherever that is finite."""
    is_finite = np.isfinite(reference)
    error = abs(costs - reference)[is_finite].sum()
    return bool(error <= _CONVERGED_ERROR * abs(reference[is_finite]).sum())


def _has_bias(costs: Float64Array, reference: Float64Array, tolerance: float) -> bool:
    """Return whether the means differ beyond the relative `tolerance` and the sampling error."""
    is_finite = np.isfinite(costs) & np.isfinite(reference)
    if is_finite.sum() < 2:
        return False
    differences, reference = costs[is_finite] - reference[is_finite], reference[is_finite]
    # Chaos can at most make the two samples independent. Any excess variance is integration error.
    deviation = min(np.sqrt(2) * reference.std(ddof=1), differences.std(ddof=1))
    sampling_error = _MAX_STANDARD_ERRORS * deviation / np.sqrt(len(reference))
    return bool(abs(differences.mean()) > max(tolerance * abs(reference).mean(), sampling_error))
