"""The aids that adapt the native learners to a user's system; see docs/training.md."""

import numpy as np
from numpy.typing import ArrayLike

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.algorithms import ALGORITHMS, STANDARD_DEFAULTS
from maxent_robustness.config.fields import replace_auto
from maxent_robustness.config.schema import AIDS_OFF, TrainingConfig
from maxent_robustness.controllers.mlp_actor import MlpActor
from maxent_robustness.errors import UserError
from maxent_robustness.simulation.rollout import RUNAWAY, RUNNING, Rollout
from maxent_robustness.systems.system import System
from maxent_robustness.training.scales import Scales, measure_scales

_DEFAULT_RUNAWAY_FACTOR = 30
_MIN_DISCOUNT_HORIZON = 100
_MAX_TYPICAL_COST_FACTOR, _START_STD_FACTOR = 10, 2
_RUNAWAY_DECADES, _PROGRESS_DECADES = 10, 1
"""The powers of ten by which the limit grows, if all steps run away and if none does."""


def resolve_aids(system: System, settings: TrainingConfig) -> TrainingConfig:
    """Return `settings` without "auto" in the keys that depend on the scales of `system`.

    A regulation problem gets the aids, and any other system gets the standard defaults. Raises a
    UserError if an aid is requested for a system that has no measurable scales.
    """
    algorithm = ALGORITHMS[settings.algorithm]
    scales = measure_scales(system) if settings.adapt_to_system or settings.has_aids else None
    if scales and scales.is_regulation:
        horizon = algorithm.horizon_per_response * scales.response_steps
        horizon = max(min(horizon, system.info.max_episode_length or 0), _MIN_DISCOUNT_HORIZON)
        settings = replace_auto(
            settings,
            scale_actions=True,
            scale_observations=bool(settings.normalise_observations),
            compress_values=bool(settings.normalise_rewards),
            runaway_factor=_DEFAULT_RUNAWAY_FACTOR,
            discount=round(1 - 1 / horizon, 6),
            **algorithm.get_adapted_defaults(settings.steps),
        )
    defaults = STANDARD_DEFAULTS | algorithm.defaults
    settings = replace_auto(settings, **{key: defaults[key] for key in algorithm.measured_keys})
    if scales is None and (keys := [key for key in AIDS_OFF if getattr(settings, key)]):
        raise UserError(
            f"training.{keys[0]}: needs the typical cost of a step, which could not be measured. "
            "Under a constant action, the system fails or costs 0 until its last step. "
            f"Set `{keys[0]}: auto`.",
            code="unsupported-setting",
        )
    return settings


def compress_values(values: ArrayLike) -> Float64Array:
    """Return sign(v) log(1 + |v|), which is close to v for small values."""
    values = np.asarray(values, float)
    return np.sign(values) * np.log1p(abs(values))


def expand_values(values: ArrayLike) -> Float64Array:
    """Return the inverse of `compress_values`."""
    values = np.asarray(values, float)
    return np.sign(values) * np.expm1(abs(values))


class ObservationScaler:
    """Updates an actor's input scaling between batches, from the steps of a typical cost.

    Without that selection, runaway episodes would dominate the standard deviations. They also have
    a lower bound, or the regulated states would shrink them until initial states are clipped.
    """

    def __init__(self, actor: MlpActor, scales: Scales) -> None:
        self._actor = actor
        self.max_cost = _MAX_TYPICAL_COST_FACTOR * max(scales.task_cost, scales.start_cost)
        """The highest cost of a step that the caller adds to the actor's moments."""

        features = scales.start_observations
        if memory := actor.memory:
            features = memory.compute_inputs(
                features, np.zeros((len(features), memory.window_size))
            )
        self._min_std = _START_STD_FACTOR * features.std(axis=0)
        actor.add_observations(features)
        self.update_scaling()

    def update_scaling(self) -> None:
        self._actor.update_scaling(self._min_std)


class RunawayLimit:
    """Ends a training episode whose step costs more than a limit, as if it stayed at that limit.

    The limit grows with the steps that are spent in such episodes, so one that starts too low for
    any policy corrects itself.

    Attributes
    ----------
    state : array of shape (environments + 1,)
        The length of each running episode, and then the steps of all episodes that ran away.
    """

    def __init__(self, settings: TrainingConfig, start_cost: float, horizon: int) -> None:
        assert settings.runaway_factor is not None
        self._initial_limit, self._settings = settings.runaway_factor * start_cost, settings
        self._charged_steps = horizon if settings.discount == 1 else 1 / (1 - settings.discount)
        self.state = np.zeros(settings.environments + 1)

    def compute_limit(self, batch_index: int) -> float:
        """Return the highest cost of a step in batch `batch_index` that does not end an episode."""
        step_count = batch_index * self._settings.batch_size
        decades = _RUNAWAY_DECADES * self.state[-1] + _PROGRESS_DECADES * step_count
        return float(self._initial_limit * 10 ** (decades / self._settings.steps))

    def charge_runaways(self, rollout: Rollout) -> None:
        """Replace the last reward of each episode that ran away, and count its steps."""
        lengths = self.state[:-1]
        for step, env_index in np.argwhere(rollout.statuses != RUNNING).tolist():
            if rollout.statuses[step, env_index] == RUNAWAY:
                rollout.rewards[step, env_index] = -rollout.max_cost * self._charged_steps
                self.state[-1] += lengths[env_index] + step + 1
            lengths[env_index] = -step - 1
        lengths += len(rollout.rewards)
