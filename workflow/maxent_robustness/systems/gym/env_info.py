"""`EnvInfo`: the spaces, time limits and isolation of a system."""

import math
from typing import NamedTuple

from gymnasium.spaces import Box

from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.gym.frame_stack import FrameStack
from maxent_robustness.systems.gym.isolation import Isolation
from maxent_robustness.systems.spaces import ObservationLayout, is_bounded


class EnvInfo(NamedTuple):
    """What is needed to run a system. It is picklable, since worker processes receive it."""

    observation_layout: ObservationLayout
    action_space: Box

    time_limit: int | None
    """The limit that this package enforces. The environment may also enforce one itself."""

    convert_lists: bool = False
    """Whether options that are lists of numbers must be passed as arrays."""

    isolation: Isolation = Isolation()

    creation_seconds: float = math.inf
    """The time to create and close one instance."""

    max_episode_length: int | None = None
    """The maximum length of an episode in steps, or None if it is unknown."""

    has_finite_episodes: bool = True
    """False if no time limit is known and a zero-action episode reached `MAX_REPLAY_STEPS`."""

    dynamics: Dynamics | None = None
    """Set for a compiled system, which needs no isolation."""

    adaptations: tuple[str, ...] = ()
    """Automatic choices that change the system's episodes, such as the number of integration
    substeps. They enter the digest of each of its jobs."""

    declared_limit: int | None = None
    """The time limit from the options, the registration or a `TimeLimit` wrapper."""

    input_names: tuple[str, ...] = ()
    """The components of a Dict or Tuple observation, by which a controller's inputs are matched."""

    frame_stack: FrameStack | None = None

    registered_limit: int | None = None
    """The `max_episode_steps` that a wrapper would find in `env.spec`."""

    time_step: float | None = None
    """The time between two actions, if it is known."""

    @property
    def has_bounded_actions(self) -> bool:
        return bool(is_bounded(self.action_space).all())

    @property
    def component_count(self) -> int:
        """The size of an observation plus the size of an action."""
        return self.observation_layout.space.low.size + self.action_space.low.size

    @classmethod
    def from_dynamics(cls, dynamics: Dynamics, system_name: str) -> EnvInfo:
        observation_space, action_space = dynamics.spaces
        return EnvInfo(
            observation_layout=ObservationLayout(observation_space, system_name),
            action_space=action_space,
            time_limit=dynamics.max_episode_steps,
            max_episode_length=dynamics.max_episode_steps,
            dynamics=dynamics,
            adaptations=dynamics.adaptations,
            declared_limit=dynamics.max_episode_steps,
            time_step=dynamics.time_step,
        )
