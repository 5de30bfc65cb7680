"""Each sensor's standard deviation under random actions, and the sensors that are constant.

That standard deviation is the default unit of noise (`noise_units: spread`). It is measured without
a controller, because otherwise the policy with the smallest deviations would get the least noise.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import BoolArray, Float64Array
from maxent_robustness.controllers.linear import create_constant_policy, create_fixed_action_policy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.errors import SimulatorError, UserError
from maxent_robustness.numerics.seeds import VALIDATION_SEED_OFFSET
from maxent_robustness.simulation.simulator import Simulator

_SEEDS = range(VALIDATION_SEED_OFFSET, VALIDATION_SEED_OFFSET + 16)
# A sensor is unbounded if its standard deviation grows by the first factor from half of the time
# window to all of it, and by the second from a quarter to half. A random walk and a ramp stay below
# the first factor. A double integrator and an unstable system exceed it.
_UNBOUNDED_GROWTH, _SUSTAINED_GROWTH = 2.3, 1.3
_MAX_INITIAL_STDS = 3
"""The operating range of an unbounded sensor, in standard deviations of its initial value."""

_MAX_GROWTH_FROM_FIXED_START = 10
"""The largest growth factor within the window, which also limits a sensor with a fixed start."""


class Spread(NamedTuple):
    """The standard deviation of each observation component under random actions."""

    std: Float64Array
    is_truncated: bool
    """Whether the system is unbounded, so that only the first steps of each episode count."""


class _Constancy(NamedTuple):
    """Per observation component: whether it is constant within each episode."""

    under_random_actions: BoolArray
    under_all_actions: BoolArray


def get_spread(simulator: Simulator) -> Spread:
    """Return the standard deviations under random actions. They are measured once per system."""
    cache = simulator.system.cache
    if Spread not in cache:
        try:
            cache[Spread] = _measure_spread(simulator)
        except SimulatorError as error:
            context = "Under random actions, which set the default `noise` levels"
            raise error.add_context(context) from error.__cause__
    return cache[Spread]


def get_constant_inputs(simulator: Simulator) -> BoolArray:
    """Return a mask of the components that are constant within episodes, unless all of them are."""
    is_constant = _get_constancy(simulator).under_all_actions
    return is_constant & ~is_constant.all()


def get_dormant_inputs(simulator: Simulator) -> BoolArray:
    """Return a mask of the components that change under saturated actions but not random ones."""
    constancy = _get_constancy(simulator)
    return constancy.under_random_actions & ~constancy.under_all_actions


def _get_constancy(simulator: Simulator) -> _Constancy:
    cache = simulator.system.cache
    if _Constancy not in cache:
        cache[_Constancy] = _measure_constancy(simulator)
    return cache[_Constancy]


def _iter_observations(
    simulator: Simulator, seeds: range, direction: int = 0
) -> Iterator[tuple[Float64Array, bool]]:
    """Yield each episode's observations, and whether it diverged.

    The actions are random, or held at their upper or lower bounds for a `direction` of 1 or -1.
    """
    scaling = Scaling.from_spaces(simulator.system.observation_space, simulator.system.action_space)
    policy = create_constant_policy(scaling)
    if direction:
        policy = create_fixed_action_policy(
            scaling, scaling.action_centre + direction * scaling.action_scale
        )
    for episodes in simulator.iter_recorded_episodes(policy, seeds, discount=1.0, sampled=True):
        for trajectory, diverged in zip(
            episodes.trajectories, episodes.diverged.tolist(), strict=True
        ):
            yield trajectory.observations, diverged


def _measure_constancy(simulator: Simulator) -> _Constancy:
    empty_mask = np.zeros(simulator.system.observation_space.low.size, bool)
    if not simulator.system.profile.conventions.can_have_set_points:
        return _Constancy(empty_mask, empty_mask)
    is_constant = ~empty_mask
    try:
        for seeds in (_SEEDS[:1], _SEEDS[1:]):  # in most systems, all vary in the first episode
            for observations, _ in _iter_observations(simulator, seeds):
                is_constant &= (observations == observations[0]).all(axis=0)
            if not is_constant.any():
                break
    except UserError:  # the environment rejects random actions, so assume that all components vary
        return _Constancy(empty_mask, empty_mask)
    under_random_actions = is_constant.copy()
    for direction in (1, -1) if is_constant.any() else ():  # a contact may need a sustained action
        with suppress(UserError):
            for observations, _ in _iter_observations(simulator, _SEEDS[:1], direction):
                is_constant &= (observations == observations[0]).all(axis=0)
    if stack := simulator.system.frame_stack:  # older frames may be padded at an episode's start
        newest = stack.newest[stack.sensor_indices]
        return _Constancy(under_random_actions[newest], is_constant[newest])
    return _Constancy(under_random_actions, is_constant)


class _StepMoments:
    """Per step: the count, the sum and the sum of squares of all episodes' observations.

    `origin` is subtracted from the observations, to limit cancellation in the variance.
    """

    def __init__(self, origin: Float64Array) -> None:
        self._origin = origin
        self._sums = np.zeros((0, 3, len(origin)))

    def __len__(self) -> int:
        return len(self._sums)

    def add_episode(self, observations: Float64Array) -> None:
        missing_steps = max(len(observations) - len(self), 0)
        self._sums = np.pad(self._sums, ((0, missing_steps), (0, 0), (0, 0)))
        deviations = observations - self._origin
        for power in range(3):
            self._sums[: len(deviations), power] += deviations**power

    def compute_std(self, step_count: int) -> Float64Array:
        """Return each component's standard deviation over the first `step_count` steps."""
        count, total, squares = self._sums[:step_count].sum(axis=0)
        return np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))

    def find_unbounded(self, step_count: int, growth: float) -> BoolArray:
        """Return a mask of the components that grow without bound in `step_count` steps.

        `growth` is the minimum ratio of the standard deviations over all steps and the first half.
        """
        full, half, quarter = (
            self.compute_std(max(step_count // divisor, 1)) for divisor in (1, 2, 4)
        )
        is_growing = (full > growth * half) & (half > _SUSTAINED_GROWTH * quarter) & (quarter > 0)
        return is_growing | ~np.isfinite(full)

    def select_window(self, step_count: int) -> int:
        """Return how many of the first `step_count` steps stay in the operating range."""
        limits = _MAX_INITIAL_STDS * self.compute_std(1)
        has_limit = self.find_unbounded(step_count, _UNBOUNDED_GROWTH) & (limits > 0)
        while step_count > 2 and (
            self.find_unbounded(step_count, _MAX_GROWTH_FROM_FIXED_START).any()
            or (self.compute_std(step_count) > limits)[has_limit].any()
        ):
            step_count = step_count * 3 // 4
        return max(step_count, 1)


@np.errstate(over="ignore", invalid="ignore")
def _measure_spread(simulator: Simulator) -> Spread:
    moments, diverged_lengths = None, []
    for observations, diverged in _iter_observations(simulator, _SEEDS):
        moments = moments or _StepMoments(observations[0].copy())
        moments.add_episode(observations)
        if diverged:
            diverged_lengths.append(len(observations))
    assert moments is not None
    step_count = moments.select_window(
        min(diverged_lengths) // 2 if diverged_lengths else len(moments)
    )
    std = moments.compute_std(step_count)
    if not np.isfinite(std).all():
        raise UserError(
            "evaluation.noise: under random actions a sensor's standard deviation is not finite, "
            "so noise levels cannot be relative to it. Set levels in the sensors' units, such as "
            "`noise: [0.1]`, and leave `noise_units` at `auto`.",
            code="no-noise-scale",
        )
    # If no component varies, the sensors' units are the only available scale.
    return Spread(std if std.any() else np.ones_like(std), step_count < len(moments))
