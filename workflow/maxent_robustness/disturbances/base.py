"""The base class of every disturbance, built-in or user-defined."""

import math
from collections.abc import Callable
from typing import ClassVar

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.disturbances.episode_rng import EpisodeRng


class Disturbance:
    """A fault of the sensors, the actuators or the plant, whose size is `level`.

    A subclass overrides at least one of `sense`, `actuate` and `plant`. Its `__init__` receives
    the entry's `options`. One instance serves a batch of episodes that start together and have
    the same level, so arrays have one row per episode. The instance attributes are set after
    `__init__` and before `start`.

    Attributes
    ----------
    least, most : float
        The minimum and the maximum level. If `least` is negative, the tolerance search tries both
        signs.
    is_whole : bool
        Whether levels are integers.
    typical, farthest : float
        The levels at which the tolerance search starts and stops.
    needs_response : bool
        Whether the class calls `respond`. It then does not apply to Python code with memory.
    level : float
        The size of the disturbance. It is never 0, since level 0 is the undisturbed system.
    step : int
        The number of steps that the episodes have completed.
    weights : numpy.ndarray
        Each sensor's weight. `sense` must leave a sensor of weight 0 unchanged. If the class sets
        `most` or `is_whole`, `noise_weights` enter only as 0 or 1.
    scale : numpy.ndarray
        Each sensor's weight times its unit of noise.
    half_range : numpy.ndarray
        Half of each action's range, or 1 for an unbounded action.
    random : EpisodeRng
        `normal(n)` and `uniform(n)` return samples (episodes, n) that each episode's seed fixes.
    respond : callable
        Returns the controller's actions for observations (..., sensors). Under a frame stack, or
        for a policy with memory, the first axis must run over the episodes.

    Examples
    --------
    >>> class GainLoss(mr.Disturbance):
    ...     most = 1.0
    ...
    ...     def actuate(self, actions):
    ...         return (1 - self.level) * actions
    >>> entry = {"kind": GainLoss, "levels": [0.5], "tolerance": False}
    >>> tree = mr.evaluate(policy, "lorenz", episodes=4, disturbances=[entry])
    """

    least: ClassVar[float] = 0.0
    most: ClassVar[float] = math.inf
    is_whole: ClassVar[bool] = False
    typical: ClassVar[float] = 0.1
    farthest: ClassVar[float] = 1e5
    needs_response: ClassVar[bool] = False

    level: float
    step: int
    weights: Float64Array
    scale: Float64Array
    half_range: Float64Array
    random: EpisodeRng
    respond: Callable[[Float64Array], Float64Array]

    def start(self) -> None:
        """Initialise the state of the episodes, before their first step.

        Examples
        --------
        >>> def start(self):
        ...     self.offsets = self.level * self.random.normal(len(self.scale))
        """

    def sense(self, observations: Float64Array) -> Float64Array:
        """Disturb the sensor readings of one step.

        Parameters
        ----------
        observations : numpy.ndarray
            Shape (episodes, sensors): the true readings, or the previous disturbance's result.

        Returns
        -------
        numpy.ndarray
            The readings that the controller receives, in the same shape.

        Examples
        --------
        >>> def sense(self, observations):
        ...     return observations + self.offsets
        """
        return observations

    def actuate(self, actions: Float64Array) -> Float64Array:
        """Disturb the actions of one step.

        Parameters
        ----------
        actions : numpy.ndarray
            Shape (episodes, actions): the controller's commands, or the previous disturbance's
            result.

        Returns
        -------
        numpy.ndarray
            The actions that the plant receives, in the same shape. They are clipped afterwards.

        Examples
        --------
        >>> def actuate(self, actions):
        ...     return (1 - self.level) * actions
        """
        return actions

    def plant(self, environment: EnvironmentConfig) -> EnvironmentConfig:
        """Change the plant before its episodes. Of the instance attributes, only `level` is set.

        Parameters
        ----------
        environment : Environment
            The specification of the plant, with its `options`.

        Returns
        -------
        Environment
            The plant to simulate instead. It must have the same sensors and action bounds.

        Examples
        --------
        >>> def plant(self, environment):
        ...     options = {**environment.options, "friction": self.level}
        ...     return dataclasses.replace(environment, options=options)
        """
        return environment

    @classmethod
    def overrides(cls, *method_names: str) -> bool:
        """Return whether the class overrides any of these methods of `Disturbance`."""
        return any(getattr(cls, name) is not getattr(Disturbance, name) for name in method_names)
