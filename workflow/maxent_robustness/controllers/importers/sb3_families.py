"""The families of Stable-Baselines3 policy classes. Within one, the actors have one layout."""

from enum import Enum, auto


class Family(Enum):
    """A group of algorithms whose policies store their actor under the same names."""

    ON_POLICY = auto()
    """PPO, A2C and TRPO."""

    SOFT_ACTOR_CRITIC = auto()
    """SAC and TQC."""

    DETERMINISTIC = auto()
    """TD3 and DDPG."""

    RANDOM_SEARCH = auto()
    """ARS."""
