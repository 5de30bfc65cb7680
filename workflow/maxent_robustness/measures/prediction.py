"""Predict the excess risk rate per squared noise level from noise-free trajectories.

The closed loop is linearised along each trajectory. The covariance that the sensor noise causes is
propagated as a set of directions whose outer products sum to it. Central differences along these
directions give the next step's directions. Second differences give the increase in the step's cost,
and the shift of the mean state due to the loop's curvature, which is of the same order in the
noise. No parameter is fitted. The memory of a policy counts as part of the state.
"""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.memory import Memory
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.errors import NotApplicable
from maxent_robustness.measures.decorator import DETAIL, measure
from maxent_robustness.measures.response import NetworkResponse, Response
from maxent_robustness.measures.subject import Subject
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from maxent_robustness.simulation.noise_scale import compute_noise_scale
from maxent_robustness.storage.table import Variable
from maxent_robustness.systems.state_probe import Probe
from maxent_robustness.systems.system import get_system

# Only the dominant directions are kept, so the work grows linearly with the state dimension.
_MAX_DIRECTIONS = 24
_MAX_SENSORS = 256
# A policy's memory gets a direction for each of its values.
_MAX_WINDOW_SIZE = 128
# The finite-difference step, relative to each component's scale. Smaller steps are lost in the
# rounding of float32 observations.
_RELATIVE_STEP = 3e-3
# A component's scale is at least its magnitude times this factor times sqrt(rounding error).
_ROUNDING_MARGIN = 300
# A fraction of the action scale. The noise level that changes the actions this much sets the scale
# of the components that are constant without noise.
_REFERENCE_RESPONSE = 0.1
_REFERENCE_SAMPLE_COUNT = 64
_REPLAY_TOLERANCE = 1e-5


class _OperatingPoints(NamedTuple):
    """One step of the noise-free episodes, with a row for each episode that is still running."""

    episode_indices: list[int]
    states: Float64Array
    observations: Float64Array
    actions: Float64Array


@measure("predicted excess risk rate")
def predicted_excess_risk_rate(subject: Subject) -> dict[str, Variable]:
    """Return `noise_sensitivity`: the predicted relative cost increase per squared noise level."""
    episode_count = min(subject.settings.rollout_episodes, subject.settings.episodes)
    noise_std = compute_noise_scale(subject.simulator, subject.evaluation)
    (excess,) = predict_excess_risks(subject, episode_count, [noise_std])
    cost = abs(subject.episodes.cost[:episode_count].mean())
    rate = Variable(
        excess / cost if cost else np.nan,
        "predicted excess risk rate per squared noise level",
        attrs=DETAIL,
    )
    return {"noise_sensitivity": rate}


def predict_excess_risks(
    subject: Subject, episode_count: int, noise_scales: list[Float64Array]
) -> Generator[float]:
    """Yield the predicted cost increase per squared noise level, for each of `noise_scales`.

    Each scale is the noise's standard deviation per sensor at level 1. The first also sets the
    finite-difference steps. The prediction is a mean over the first `episode_count` episodes.
    """
    if subject.simulator.system.frame_stack:
        raise NotApplicable(
            "the observation is a frame stack, whose history is not in the environment's state",
            code="unsupported-frame-stack",
        )
    if (sensor_count := subject.simulator.system.observation_space.low.size) > _MAX_SENSORS:
        raise NotApplicable(
            f"the observation has {sensor_count} components, and the limit is {_MAX_SENSORS}. "
            "Give the controller fewer sensors",
            code="limit-exceeded",
        )
    memory = _get_memory(subject)
    if memory and memory.window_size > _MAX_WINDOW_SIZE:
        raise NotApplicable(
            f"the policy's memory has {memory.window_size} values, and the limit is "
            f"{_MAX_WINDOW_SIZE}",
            code="limit-exceeded",
        )
    with closing(get_system(subject.simulator.system.environment).create_probe()) as probe:
        propagator = _CovariancePropagator(subject, probe, episode_count, noise_scales[0])
        yield from map(propagator.predict_excess_risk, noise_scales)


def _get_memory(subject: Subject) -> Memory | None:
    return subject.controller.memory if isinstance(subject.controller, Policy) else None


def _get_response(subject: Subject) -> Response:
    """Return the action as a function of the observation, or of the outputs of a memory."""
    return NetworkResponse(subject.policy, 0) if _get_memory(subject) else subject.response


def _compute_reference_level(subject: Subject, noise_std: Float64Array) -> float:
    """Return the noise level that changes the most sensitive output by `_REFERENCE_RESPONSE`."""
    inputs, steps = subject.sample_observations(_REFERENCE_SAMPLE_COUNT)
    if memory := _get_memory(subject):
        inputs = subject.compute_network_inputs(subject.policy, subject.episodes)
        inputs = inputs[:: len(inputs) // _REFERENCE_SAMPLE_COUNT + 1]
        noise_std = np.tile(noise_std, memory.length)
    units = _get_response(subject).scaling.action_scale.reshape(-1, 1)
    slopes = _get_response(subject).jacobians(inputs, steps) / units * noise_std
    response = float(np.linalg.norm(slopes, axis=2).max())
    return _REFERENCE_RESPONSE / response if response else 1.0


class _CovariancePropagator:
    """Propagates the mean shift and the covariance of the state along noise-free episodes.

    A deviation is a row with a change of the state followed by the change of its observation.
    `deviations` has shape (episodes, rows, components). Row 0 is the mean shift, and the other rows
    are the directions of the covariance.
    """

    def __init__(
        self, subject: Subject, probe: Probe, episode_count: int, noise_std: Float64Array
    ) -> None:
        self.subject, self.probe, self.response = subject, probe, _get_response(subject)
        self.memory, dynamics = _get_memory(subject), subject.simulator.system.dynamics
        # The probe's steps follow the drift, so they cannot repeat an episode with process noise.
        self.is_deterministic = not (dynamics and dynamics.noise_substeps)
        self.trajectories = subject.episodes.trajectories[:episode_count]
        replays = [
            probe.replay(TEST_SEED_OFFSET + index, episode.actions)
            for index, episode in enumerate(self.trajectories)
        ]
        self.states, self.costs = zip(*replays, strict=True)
        self.cost_scale = abs(np.concatenate(self.costs)).max()
        self.plant_size = self.states[0].shape[1]
        visited = [np.concatenate(self.states), subject.observations]
        if memory := self.memory:
            # The flag of a window follows from the step, so it is not part of the state.
            windows = [
                memory.list_windows(run.observations, run.commands)[:, 1:]
                for run in self.trajectories
            ]
            self.states = tuple(map(np.hstack, zip(self.states, windows, strict=True)))
            visited.insert(1, np.concatenate(windows))
        self.state_size = self.states[0].shape[1]
        if dynamics and dynamics.is_field:
            sizes = [np.full(part.shape[1], abs(part).max() or 1.0) for part in visited]
            self.sizes, self.reference_level = np.concatenate(sizes), 0.0
            self.magnitudes = sizes[-1]
        else:
            min_relative_size = _ROUNDING_MARGIN * probe.resolution**0.5
            self.sizes = np.concatenate(
                [
                    np.maximum(np.ptp(part, axis=0), min_relative_size * abs(part).max(axis=0))
                    for part in visited
                ]
            )
            self.reference_level = _compute_reference_level(subject, noise_std)
            self.magnitudes = (
                abs(subject.observations).max(axis=0) + self.reference_level * noise_std
            )

    def _compute_component_scales(self, deviations: Float64Array) -> Float64Array:
        """Return the scales (episodes, 1, components) that make `deviations` dimensionless."""
        std = np.sqrt((deviations[:, 1:] ** 2).sum(axis=1, keepdims=True))
        units = np.maximum(self.sizes, self.reference_level * std)
        return np.where(units > 0, units, np.inf)

    def predict_excess_risk(self, noise_std: Float64Array) -> float:
        """Return the second-order increase in the mean discounted cost under `noise_std`."""
        noise_directions = np.pad(np.diag(noise_std)[noise_std > 0], ((0, 0), (self.state_size, 0)))
        episode_count = len(self.states)
        direction_count = self.state_size - max(self.plant_size - _MAX_DIRECTIONS, 0)
        # The rows of each episode: the mean shift, the dominant directions, and this step's noise.
        deviations = np.zeros(
            (episode_count, 1 + direction_count + len(noise_directions), len(self.sizes))
        )
        deviations[:, 1 + direction_count :] = noise_directions
        excess = 0.0
        for step in range(max(map(len, self.states))):
            points = self._get_operating_points(step)
            slopes, curvatures = self._differentiate_step(
                step, points, deviations[points.episode_indices]
            )
            shift = slopes[:, 0] + 0.5 * curvatures[:, 1:].sum(axis=1)
            if not np.isfinite(shift).all():
                raise NotApplicable(
                    "the linearised loop is unstable. Shorten the episodes, or train for longer",
                    code="unstable-linearisation",
                )
            excess += self.subject.evaluation.discount**step * shift[:, -1].sum() / episode_count
            deviations[points.episode_indices, 0] = shift[:, :-1]
            deviations[points.episode_indices, 1 : 1 + direction_count] = (
                self._select_dominant_directions(slopes[..., :-1], direction_count)
            )
        return excess

    def _get_operating_points(self, step: int) -> _OperatingPoints:
        running = [index for index, states in enumerate(self.states) if step < len(states)]
        return _OperatingPoints(
            running,
            np.array([self.states[index][step] for index in running]),
            np.array([self.trajectories[index].observations[step] for index in running]),
            np.array([self.trajectories[index].actions[step] for index in running]),
        )

    def _differentiate_step(
        self, step: int, points: _OperatingPoints, deviations: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return the first and second derivatives of one closed-loop step along each deviation.

        The last axis holds the next state, the next observation and the cost.
        """
        relative_deviations = deviations / self._compute_component_scales(deviations)
        lengths = abs(relative_deviations).max(axis=2, keepdims=True) / _RELATIVE_STEP
        perturbations = deviations / np.where(lengths > 0, lengths, 1)
        perturbations = np.concatenate(
            [np.zeros_like(perturbations[:, :1]), perturbations, -perturbations], axis=1
        )
        states = points.states[:, None] + perturbations[..., : self.state_size]
        observations = points.observations[:, None] + perturbations[..., self.state_size :]
        states, windows = np.split(states, [self.plant_size], axis=2)
        actions, windows = self._step_controller(observations, windows, points.actions, step)
        outcome = self.probe.step(states, actions, step)
        if self.is_deterministic:
            self._check_replay(step, points, outcome.observations[:, 0], outcome.costs[:, 0])
        outcomes = np.concatenate(
            [outcome.states, windows, outcome.observations, outcome.costs[..., None]], axis=2
        )
        forward, backward = np.split(outcomes[:, 1:] - outcomes[:, :1], 2, axis=1)
        return (forward - backward) / 2 * lengths, (forward + backward) * lengths**2

    def _step_controller(
        self, observations: Float64Array, windows: Float64Array, recorded: Float64Array, step: int
    ) -> tuple[Float64Array, Float64Array]:
        """Return the result of `_compute_actions`, and the next `windows` of any memory."""
        if self.memory is None:
            return self._compute_actions(observations, recorded, step), windows
        batch_shape = observations.shape[:2]
        rows = observations.reshape(-1, observations.shape[2])
        flagged = np.insert(windows.reshape(len(rows), -1), 0, step > 0, axis=1)
        inputs = self.memory.compute_inputs(rows, flagged).reshape(*batch_shape, -1)
        actions = self._compute_actions(inputs, recorded, step)
        flagged = self.memory.compute_next_windows(rows, actions.reshape(len(rows), -1), flagged)
        return actions, flagged[:, 1:].reshape(windows.shape)

    def _compute_actions(
        self, observations: Float64Array, recorded: Float64Array, step: int
    ) -> Float64Array:
        """Return the `recorded` actions plus the controller's response to each perturbation.

        Row 0 of an episode's `observations` is unperturbed. A saturated action stays at its bound.
        """
        scaling = self.response.scaling
        flat_observations = observations.reshape(-1, observations.shape[-1])
        means = self.response.actions(flat_observations, step).reshape(*observations.shape[:-1], -1)
        low, high = scaling.action_low.ravel(), scaling.action_high.ravel()
        recorded = recorded[:, None]
        is_unsaturated = (low < recorded) & (recorded < high)
        return np.clip(recorded + is_unsaturated * (means - means[:, :1]), low, high)

    def _check_replay(
        self, step: int, points: _OperatingPoints, observations: Float64Array, costs: Float64Array
    ) -> None:
        """Raise `NotApplicable` unless the unperturbed step reproduces the recorded episode."""
        for index, observation, cost in zip(
            points.episode_indices, observations, costs, strict=True
        ):
            expected = self.trajectories[index].observations[step + 1 : step + 2]
            observation_differs = abs(expected - observation) > _REPLAY_TOLERANCE * self.magnitudes
            cost_differs = abs(cost - self.costs[index][step]) > _REPLAY_TOLERANCE * self.cost_scale
            if observation_differs.any() or cost_differs:
                raise NotApplicable(
                    "`env.unwrapped.state` and the action do not determine the next step and its "
                    "cost. Store everything that `step` reads in `state`, including the time, "
                    "and turn off process noise",
                    code="incomplete-state",
                )

    def _select_dominant_directions(
        self, deviations: Float64Array, direction_count: int
    ) -> Float64Array:
        """Return the `direction_count` principal directions of the scaled state covariance.

        They are orthogonal combinations of the directions in `deviations`.
        """
        directions = deviations[:, 1:]
        states = (directions / self._compute_component_scales(deviations))[..., : self.state_size]
        mixing = np.linalg.eigh(states @ states.swapaxes(1, 2))[1][..., -direction_count:]
        return mixing.swapaxes(1, 2) @ directions
