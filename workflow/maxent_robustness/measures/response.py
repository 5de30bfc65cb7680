"""The action of a memoryless controller as a function of its observation, and its Jacobian."""

from abc import ABC, abstractmethod
from typing import override

import numpy as np

from maxent_robustness.arrays import Float64Array, IntArray
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.python_actor import PythonActor, is_close
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.errors import NotApplicable, SimulatorError
from maxent_robustness.measures.derivatives import ForwardPass
from maxent_robustness.simulation.episodes import Trajectory

_RELATIVE_STEP, _MEMORY_CHECK_EPISODES = 1e-3, 4


StepIndices = IntArray | int
"""The index of the time step in its episode: one per observation, or one for all."""


class Response(ABC):
    """Evaluates a memoryless controller at arbitrary observations. See `Subject.response`."""

    scaling: Scaling

    @abstractmethod
    def actions(self, rows: Float64Array, steps: StepIndices) -> Float64Array:
        """Return the mean actions, before clipping to the action bounds.

        Parameters
        ----------
        rows : ndarray
            Flat observations, with shape (batch, sensors).
        steps : int or ndarray
            The index of each observation's time step in its episode. Only a policy with a time
            feature uses it.

        Returns
        -------
        ndarray
            Shape (batch, actions), in the environment's units.

        Examples
        --------
        >>> actions = subject.response.actions(subject.observations, 0)
        """

    @abstractmethod
    def jacobians(self, rows: Float64Array, steps: StepIndices) -> Float64Array:
        """Return the derivatives of the mean actions with respect to the observations.

        Parameters
        ----------
        rows : ndarray
            Flat observations, with shape (batch, sensors).
        steps : int or ndarray
            The index of each observation's time step in its episode. Only a policy with a time
            feature uses it.

        Returns
        -------
        ndarray
            Shape (batch, actions, sensors), in the environment's units.

        Examples
        --------
        >>> gain = subject.response.jacobians(subject.observations[:1], 0)[0]
        """


def append_time_feature(
    policy: Policy, rows: Float64Array, steps: StepIndices, horizon: int
) -> Float64Array:
    """Append the remaining fraction of `horizon` to each row, if the policy takes that input."""
    if not policy.has_clock:
        return rows
    return np.column_stack([rows, np.broadcast_to(1 - steps / horizon, len(rows))])


def compute_episode_inputs(policy: Policy, trajectory: Trajectory, horizon: int) -> Float64Array:
    """Return the network's unscaled inputs at each step of an episode without sensor errors."""
    observations = trajectory.observations
    if memory := policy.memory:
        windows = memory.list_windows(observations, trajectory.commands)
        return memory.compute_inputs(observations, windows)
    return append_time_feature(policy, observations, np.arange(len(observations)), horizon)


class NetworkResponse(Response):
    """The response of a `Policy`, with exact Jacobians. With memory, its filters give the rows."""

    def __init__(self, policy: Policy, horizon: int) -> None:
        self.policy, self.horizon, self.scaling = policy, horizon, policy.scaling

    def run_forward_pass(self, rows: Float64Array, steps: StepIndices) -> ForwardPass:
        return ForwardPass(self.policy, append_time_feature(self.policy, rows, steps, self.horizon))

    @override
    def actions(self, rows: Float64Array, steps: StepIndices) -> Float64Array:
        return self.run_forward_pass(rows, steps).compute_actions()

    @override
    def jacobians(self, rows: Float64Array, steps: StepIndices) -> Float64Array:
        return self.run_forward_pass(rows, steps).differentiate_means()[1]


class FiniteDifferenceResponse(Response):
    """The response of a controller that is Python code, with central-difference Jacobians.

    The constructor raises `NotApplicable` if a new instance does not reproduce the actions of
    `episodes` from single observations, which means that the controller has memory.
    """

    def __init__(self, actor: PythonActor, scaling: Scaling, episodes: list[Trajectory]) -> None:
        self.actor, self.scaling = actor, scaling
        for episode in episodes[:_MEMORY_CHECK_EPISODES]:
            if not is_close(self.actions(episode.observations, 0), episode.outputs.astype(float)):
                raise NotApplicable("the controller has memory", code="controller-has-memory")
        visited = np.concatenate([episode.observations for episode in episodes])
        # The step must survive rounding to float32, even for a sensor with a large offset.
        sizes = np.maximum(np.ptp(visited, axis=0), 0.1 * abs(visited).max(axis=0))
        self.step_sizes = _RELATIVE_STEP * np.where(sizes > 0, sizes, 1)

    @override
    def actions(self, rows: Float64Array, steps: StepIndices) -> Float64Array:
        try:
            return self.actor.compute_initial_actions(rows, "near the observations of its episodes")
        except SimulatorError as error:
            message = str(error).rstrip(".")
            raise NotApplicable(message[:1].lower() + message[1:], code=error.code) from None

    @override
    def jacobians(self, rows: Float64Array, steps: StepIndices) -> Float64Array:
        columns = [
            (self.actions(rows + offset, steps) - self.actions(rows - offset, steps))
            / (2 * step_size)
            for step_size, offset in zip(self.step_sizes, np.diag(self.step_sizes), strict=True)
        ]
        if not np.isfinite(columns).all():
            raise NotApplicable(
                "the controller's actions are not finite near its observations",
                code="non-finite-actions",
            )
        return np.stack(columns, axis=2)
