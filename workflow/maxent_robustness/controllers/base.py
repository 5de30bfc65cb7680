"""The interface of every controller: policies, baselines and users' Python code."""

import hashlib
from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import ArrayLike

from maxent_robustness.arrays import Float32Array
from maxent_robustness.controllers.actor import Actor


class Controller(ABC):
    """Maps an observation and a state to an action and the next state.

    A subclass defines `compute_action`, and `create_state` if it has memory. One instance serves
    all episodes, so whatever changes within an episode belongs in the state, not in `self`.

    Attributes
    ----------
    name : str
        Identifies the controller in error messages. The default is the name of its class.
    takes_batches : bool
        If true, observations and actions have one row per episode, and one state serves the
        whole batch. The rows must be independent. This is much faster on a compiled system.
    input_names : tuple of str
        The components of a Dict or Tuple observation, in the order that the controller expects.
        If it is empty, inputs are matched by position.

    Examples
    --------
    >>> class Integrator(mr.Controller):
    ...     def create_state(self):
    ...         return 0.0
    ...
    ...     def compute_action(self, observation, state):
    ...         state = state + observation[1]
    ...         return [-0.1 * state], state
    >>> costs = mr.evaluate(Integrator(), "Pendulum-v1", episodes=4)["cost"]
    """

    name: str = "Controller"
    takes_batches: bool = False
    input_names: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def create_state(self, batch_size: int | None = None) -> Any:
        """Return the state at the start of an episode.

        Parameters
        ----------
        batch_size : int, optional
            The number of episodes that share the state. The simulator passes it only if
            `takes_batches` is true, so other subclasses may omit the parameter.

        Returns
        -------
        object
            Any value that `compute_action` accepts. The default is None, for no memory.

        Examples
        --------
        >>> state = policy.create_state()
        """
        return None

    @abstractmethod
    def compute_action(self, observation: Any, state: Any) -> tuple[ArrayLike, Any]:
        """Compute the action for one time step.

        Parameters
        ----------
        observation : numpy.ndarray
            The sensor readings after all disturbances, in the shape of the observation space.
            If `takes_batches` is true, it has a leading axis over episodes.
        state : object
            The result of `create_state`, or the state that the previous step returned.

        Returns
        -------
        action : array_like
            In the environment's units. The simulator clips it to the action bounds.
        state : object
            The state for the next step. It may be the argument, changed in place.

        Examples
        --------
        >>> action, state = policy.compute_action(observation, state)
        """

    @property
    def fingerprint(self) -> str:
        """Identifies the controller in results. A job's digest covers its source files."""
        return hashlib.sha256(str(self.name).encode()).hexdigest()[:16]

    @property
    def action_noise_std(self) -> Float32Array | float:
        """The standard deviation of `Signals.action_noise` when actions are sampled."""
        return 0.0

    def create_compiled_actor(self, horizon: int) -> Actor | None:
        """Return an actor that runs in machine code, or None to have `compute_action` called.

        `horizon` is the episode length over which a time feature falls from 1 to 0.
        """
        return None
