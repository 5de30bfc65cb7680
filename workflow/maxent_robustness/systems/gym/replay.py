"""Run scripted episodes, in sequence or interleaved, and reduce each to a comparable record."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from maxent_robustness.errors import SimulatorError, UserError
from maxent_robustness.systems.gym.vector_env import GymVectorEnv
from maxent_robustness.systems.spaces import MAX_FINITE_BOUND

MAX_REPLAY_STEPS = 10_000

# The amplitude of each seed's actions, as a fraction of their range. Large actions often end an
# episode within a few steps, and zero actions can leave parts of a simulator unused.
_ACTION_AMPLITUDES = {0: 0.0, 1: 0.05, 2: 1.0}
REPLAY_SEEDS = tuple(_ACTION_AMPLITUDES)
ZERO_ACTION_SEED = 0
# The seeds that each of two interleaved environments runs, in order.
_INTERLEAVED_SEEDS = ((2, 1), (1, 0))
_MAX_STORED_COMPONENTS = 64

BatchFactory = Callable[[int], GymVectorEnv]
"""Creates a vector environment of the given size."""


class EpisodeRecord(NamedTuple):
    step_count: int
    has_ended: bool
    """False if the episode raised an exception or reached `MAX_REPLAY_STEPS`."""

    digest: bytes
    """The hash of all observations and rewards."""


class ScriptedEpisode:
    """The actions of one seed, and the observations and rewards that they have produced so far."""

    def __init__(self, seed: int, action_space: Any) -> None:
        self.seed, self.actions = seed, _generate_actions(seed, action_space)
        self.observations: list[Any] = []
        self.rewards: list[float] = []
        self.has_ended = False
        self._hash = hashlib.sha256()

    def add_observation(self, observation: Any) -> None:
        self._hash.update(observation.tobytes())
        self.observations.append(observation.ravel()[:_MAX_STORED_COMPONENTS].astype(float))

    def add_step(self, observation: Any, reward: Any, terminated: bool, truncated: bool) -> None:
        self.add_observation(observation)
        self._hash.update(reward.tobytes())
        self.rewards.append(reward)
        is_finite = np.isfinite(reward) and np.isfinite(observation).all()
        self.has_ended = terminated or truncated or not is_finite

    @property
    def is_done(self) -> bool:
        return self.has_ended or len(self.rewards) == MAX_REPLAY_STEPS

    @property
    def record(self) -> EpisodeRecord:
        return EpisodeRecord(len(self.rewards), bool(self.has_ended), self._hash.digest())


def _generate_actions(seed: int, space: Any) -> Iterator[Any]:
    """Yield uniform random actions around zero. An unbounded action's range counts as 1."""
    low, high = space.low.astype(float), space.high.astype(float)
    has_bounds = (abs(low) < MAX_FINITE_BOUND) & (abs(high) < MAX_FINITE_BOUND)
    amplitude = np.where(has_bounds, high - low, 1) * _ACTION_AMPLITUDES[seed]
    centre, rng = np.clip(0, low, high), np.random.default_rng(seed)
    lower, upper = np.maximum(centre - amplitude, low), np.minimum(centre + amplitude, high)
    while True:
        yield from rng.uniform(lower, upper, (64, *space.shape)).astype(space.dtype)


def run_sequentially(envs: GymVectorEnv, seeds: Sequence[int]) -> list[ScriptedEpisode]:
    """Run the episode of each seed on `envs`, a batch of size one.

    An exception in `step` only ends its episode, since no policy may ever choose these actions.
    It is raised if it occurs at the first step of the zero-action episode.
    """
    episodes = [ScriptedEpisode(seed, envs.single_action_space) for seed in seeds]
    for episode in episodes:
        observations, _ = envs.reset(seed=[episode.seed])
        episode.add_observation(observations[0])
        try:
            while not episode.is_done:
                outputs = envs.step(next(episode.actions)[None])[:4]
                episode.add_step(*(output[0] for output in outputs))
        except SimulatorError:
            if episode.seed == ZERO_ACTION_SEED and not episode.rewards:
                raise
            episode.rewards.append(np.nan)
    return episodes


def record_episodes(create_batch: BatchFactory) -> dict[int, EpisodeRecord]:
    """Return the record of each of `REPLAY_SEEDS`, run in sequence with no other environment."""
    with closing(create_batch(1)) as envs:
        return {episode.seed: episode.record for episode in run_sequentially(envs, REPLAY_SEEDS)}


def matches_when_interleaved(
    create_batch: BatchFactory, expected: dict[int, EpisodeRecord]
) -> bool:
    """Return whether interleaved episodes, in a different order, reproduce `expected`."""
    try:
        with closing(create_batch(len(_INTERLEAVED_SEEDS))) as envs:
            for episode in _run_interleaved(envs, create_batch, expected):
                actual, (step_count, _, digest) = episode.record, expected[episode.seed]
                if actual.step_count != step_count or actual.digest != digest:
                    return False
    except UserError:
        return False
    return True


def _run_interleaved(
    envs: GymVectorEnv, create_batch: BatchFactory, expected: dict[int, EpisodeRecord]
) -> Iterator[ScriptedEpisode]:
    """Yield each episode of `_INTERLEAVED_SEEDS` when it ends or reaches its expected length."""
    action_space: Any = envs.single_action_space
    seed_queues = [iter(seeds) for seeds in _INTERLEAVED_SEEDS]
    env_indices = np.arange(len(seed_queues))
    running: dict[int, ScriptedEpisode] = {}

    def start_next_episode(env_index: int) -> None:
        seed = next(seed_queues[env_index], None)
        observations, _ = envs.reset(
            seed=[seed] * len(env_indices), options={"reset_mask": env_indices == env_index}
        )
        running.pop(env_index, None)
        if seed is not None:
            running[env_index] = ScriptedEpisode(seed, action_space)
            running[env_index].add_observation(observations[env_index])

    for env_index in env_indices.tolist():
        start_next_episode(env_index)
    # Validation also creates and closes an environment while training episodes are running.
    with closing(create_batch(1)) as other_envs:
        other_envs.reset(seed=[0])
    while running:
        for env_index, episode in list(running.items()):
            step_count, has_ended, _ = expected[episode.seed]
            if not has_ended and len(episode.rewards) + 1 == step_count < MAX_REPLAY_STEPS:
                episode.rewards.append(np.nan)  # the next step raised in the sequential run
            if episode.is_done or len(episode.rewards) >= step_count:
                yield episode
                start_next_episode(env_index)
                break
        else:
            actions = np.zeros((len(env_indices), *action_space.shape), action_space.dtype)
            for env_index, episode in running.items():
                actions[env_index] = next(episode.actions)
            outputs = envs.step(actions)[:4]
            for env_index, episode in running.items():
                episode.add_step(*(output[env_index] for output in outputs))
