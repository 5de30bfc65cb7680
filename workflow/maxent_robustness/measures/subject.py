"""`Subject`, the argument of every measure: a controller in its environment."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.schema import MeasuresConfig, RolloutConfig
from maxent_robustness.controllers.alignment import align_inputs
from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.python_actor import PythonActor
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.disturbances.kinds.sensor_noise import create_sensor_noise
from maxent_robustness.errors import NotApplicable
from maxent_robustness.measures.derivatives import Derivatives, compute_derivatives
from maxent_robustness.measures.response import (
    FiniteDifferenceResponse,
    NetworkResponse,
    Response,
    compute_episode_inputs,
)
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from maxent_robustness.simulation.episodes import Episodes, Trajectory
from maxent_robustness.simulation.simulator import Simulator


@dataclass(frozen=True)
class Subject:
    """A controller in its environment, as a measure receives it.

    Results that several measures share, such as `episodes`, are computed on first use and cached.
    The workflow and `mr.measure` create the subject.

    Parameters
    ----------
    controller : Policy or Python controller
        The controller to measure. The attribute of this name takes its inputs in the environment's
        order.
    simulator : Simulator
        Runs episodes of the environment.
    evaluation : Rollouts
        The evaluation settings that affect an episode, such as `discount` and `actions`.
    settings : Measures
        The `measures` section of the configuration.

    Examples
    --------
    >>> @measure("mean episode length")
    ... def episode_length(subject):
    ...     return subject.episodes.length.mean()
    """

    controller: Controller
    simulator: Simulator
    evaluation: RolloutConfig
    settings: MeasuresConfig
    fingerprint: str = field(init=False)
    """The fingerprint of the controller as it was passed, before its inputs were reordered."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "fingerprint", self.controller.fingerprint)
        aligned = align_inputs(self.controller, self.simulator.system)
        object.__setattr__(self, "controller", aligned)

    @property
    def policy(self) -> Policy:
        """The controller as a network with readable weights.

        Returns
        -------
        Policy
            The same object as `controller`.

        Raises
        ------
        NotApplicable
            If the controller is Python code. The measure is then skipped for that controller.

        Examples
        --------
        >>> weights, biases = subject.policy.layers[0]
        """
        if not isinstance(self.controller, Policy):
            raise NotApplicable(
                "the controller has no weights that can be read", code="controller-has-no-weights"
            )
        return self.controller

    def require_distribution(self) -> None:
        """Raise `NotApplicable` unless the controller is a stochastic `Policy`."""
        if not self.policy.is_stochastic:
            raise NotApplicable(
                "the policy has no action distribution", code="policy-is-deterministic"
            )

    @cached_property
    def response(self) -> Response:
        """The controller's action as a function of the observation.

        Returns
        -------
        Response
            Its methods `actions(rows, steps)` and `jacobians(rows, steps)` work for networks and
            for Python code.

        Raises
        ------
        NotApplicable
            If the controller has memory.

        Examples
        --------
        >>> jacobians = subject.response.jacobians(subject.observations, 0)
        """
        if isinstance(self.controller, Policy):
            _require_no_memory(self.controller)
            return NetworkResponse(self.controller, self.simulator.time_feature_horizon)
        actor, spaces = (
            PythonActor(
                self.controller,
                self.simulator.system.observation_space,
                self.simulator.system.action_space,
            ),
            (self.simulator.system.observation_space, self.simulator.system.action_space),
        )
        return FiniteDifferenceResponse(
            actor, Scaling.from_spaces(*spaces), _require_finite_trajectories(self.episodes)
        )

    def sample_observations(self, count: int) -> tuple[Float64Array, NDArray[np.int64]]:
        """Return at most `count` evenly spaced `observations`, and their time step indices."""
        steps = np.concatenate([np.arange(length) for length in self.episodes.length])
        stride = len(steps) // count + 1
        return self.observations[::stride], steps[::stride]

    def run(
        self,
        policy: Controller,
        episodes: int,
        first: int = 0,
        *,
        sampled: bool | None = None,
        recorded: int = 0,
        noise: Float64Array | float = 0.0,
        start: int | None = None,
    ) -> Episodes:
        """Run test episodes of any controller in the subject's environment.

        Parameters
        ----------
        policy : Policy or Python controller
            The controller to run, such as `subject.controller` or a modified `subject.policy`.
        episodes : int
            The number of episodes.
        first : int, default 0
            The index of the first test episode. Equal indices have equal seeds.
        sampled : bool, optional
            Whether to sample actions from the policy's distribution instead of using its mean. The
            default follows `evaluation.actions`.
        recorded : int, default 0
            The number of episodes, from the first, whose trajectories are kept.
        noise : float or ndarray, default 0
            The standard deviation of the sensor noise in observation units, for all sensors or for
            each.
        start : int, optional
            The index of the equilibrium at which a built-in system starts. By default, it starts as
            in training.

        Returns
        -------
        Episodes
            `cost`, `length` and `terminated` for each episode, and the recorded `trajectories`.

        Examples
        --------
        >>> mean_cost = subject.run(subject.policy, 32, sampled=True).cost.mean()
        """
        if sampled is None:
            sampled = self.evaluation.actions == "sampled"
        return self.simulator.run_episodes(
            policy,
            range(TEST_SEED_OFFSET + first, TEST_SEED_OFFSET + first + episodes),
            discount=self.evaluation.discount,
            sampled=sampled,
            recorded=recorded,
            disturbances=create_sensor_noise(noise),
            start=start,
        )

    @cached_property
    def module(self) -> Any:
        """The policy's mean action as a float64 torch module.

        Returns
        -------
        torch.nn.Module
            Maps observations to mean actions, before clipping to the action bounds.

        Raises
        ------
        NotApplicable
            If the controller is Python code, or has memory.

        Examples
        --------
        >>> actions = subject.module(torch.tensor(subject.observations))
        """
        _require_no_memory(self.policy)
        return self.policy.to_torch().double()

    @cached_property
    def episodes(self) -> Episodes:
        """The controller's `measures.episodes` noise-free test episodes.

        Returns
        -------
        Episodes
            `cost`, `length` and `terminated` for each episode, and `trajectories`. Each trajectory
            has `observations`, `actions` and `costs`, with one row per step.

        Examples
        --------
        >>> first_actions = subject.episodes.trajectories[0].actions
        """
        return self.run(self.controller, self.settings.episodes, recorded=self.settings.episodes)

    @cached_property
    def observations(self) -> Float64Array:
        """All observations of `episodes`, concatenated in order.

        Returns
        -------
        ndarray
            Shape (steps, sensors).

        Raises
        ------
        NotApplicable
            If an episode diverged.

        Examples
        --------
        >>> sensor_std = subject.observations.std(axis=0)
        """
        return np.concatenate(
            [episode.observations for episode in _require_finite_trajectories(self.episodes)]
        )

    @property
    def derivatives(self) -> Derivatives:
        """The mean network's derivative norms at each of `observations`.

        Returns
        -------
        Derivatives
            `fisher_trace`, `unscaled_trace` and `jacobian_norm`, each with shape (steps,).

        Raises
        ------
        NotApplicable
            If the controller is Python code, or an episode diverged.

        Examples
        --------
        >>> max_gain = subject.derivatives.jacobian_norm.max()
        """
        return self._derivatives_and_lengths[0]

    def per_episode(self, values: Float64Array) -> Float64Array:
        """Average per-observation values over each episode.

        Parameters
        ----------
        values : ndarray
            One value for each row of `observations`.

        Returns
        -------
        ndarray
            One mean for each episode.

        Examples
        --------
        >>> mean_gains = subject.per_episode(subject.derivatives.jacobian_norm)
        """
        lengths = self._derivatives_and_lengths[1]
        return np.add.reduceat(values, lengths.cumsum() - lengths) / lengths

    def compute_episode_derivatives(
        self, policy: Policy, episodes: int, *, jacobian: bool
    ) -> tuple[Derivatives, NDArray[np.int32]]:
        """Return the derivatives along new episodes of `policy`, and the episodes' lengths.

        The episodes run in batches and are not kept, which bounds the memory use.
        """
        seeds, settings = range(TEST_SEED_OFFSET, TEST_SEED_OFFSET + episodes), self.evaluation
        batches = self.simulator.iter_recorded_episodes(
            policy, seeds, discount=settings.discount, sampled=settings.actions == "sampled"
        )
        results = [
            (
                compute_derivatives(
                    policy, self.compute_network_inputs(policy, batch), jacobian=jacobian
                ),
                batch.length,
            )
            for batch in batches
        ]
        values, lengths = zip(*results, strict=True)
        return Derivatives(*np.concatenate(values, axis=1)), np.concatenate(lengths)

    @cached_property
    def _derivatives_and_lengths(self) -> tuple[Derivatives, NDArray[np.int32]]:
        # Use batches if the trajectories are too large to hold, unless they are already cached.
        if self.settings.episodes > self.simulator.max_recorded_episodes and "episodes" not in vars(
            self
        ):
            return self.compute_episode_derivatives(
                self.policy, self.settings.episodes, jacobian=True
            )
        inputs = self.compute_network_inputs(self.policy, self.episodes)
        return compute_derivatives(self.policy, inputs), self.episodes.length

    def compute_network_inputs(self, policy: Policy, episodes: Episodes) -> Float64Array:
        """Return the unscaled inputs of the network of `policy` at all steps of its `episodes`."""
        horizon = self.simulator.time_feature_horizon
        trajectories = _require_finite_trajectories(episodes)
        return np.concatenate(
            [compute_episode_inputs(policy, run, horizon) for run in trajectories]
        )


def _require_no_memory(policy: Policy) -> None:
    if policy.memory:
        raise NotApplicable("the controller has memory", code="controller-has-memory")


def _require_finite_trajectories(episodes: Episodes) -> list[Trajectory]:
    if episodes.diverged.any():
        raise NotApplicable("a noise-free episode diverged", code="episode-diverged")
    return episodes.trajectories
