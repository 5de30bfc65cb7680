"""Complete episodes of a fixed controller, with common random numbers.

An episode's seed fixes its initial state and all its noise samples. They do not depend on the
controller, the noise level or the number of episodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import BoolArray, Float32Array, Float64Array
from maxent_robustness.config.limits import MAX_EPISODE_STEPS
from maxent_robustness.controllers.actor import Actor
from maxent_robustness.disturbances.episode_rng import EpisodeRng
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.errors import UserError
from maxent_robustness.numerics.random_streams import Stream
from maxent_robustness.progress import track_progress
from maxent_robustness.simulation.closed_loop import ClosedLoop
from maxent_robustness.simulation.rollout import COMPLETED, DIVERGED, RUNNING, Rollout
from maxent_robustness.systems.system import System

STEPS_PER_BLOCK = 100

# Rows of the totals that a batch accumulates per episode.
_COST, _UNDISCOUNTED_COST, _FINAL_COST, _LENGTH, _TERMINATED, _COMPLETED, _DIVERGED = range(7)


class Trajectory(NamedTuple):
    """One episode. Each array has one row per step."""

    observations: Float64Array
    """The true observation before the step."""

    actions: Float64Array
    """As the plant received them."""

    outputs: Float32Array
    """The controller's outputs, before scaling, clipping and disturbances."""

    costs: Float64Array
    commands: Float64Array
    """The controller's actions, before any disturbance."""


@dataclass(frozen=True)
class Episodes:
    """One value per episode. One that diverged has an infinite cost, and counts as terminated."""

    cost: Float64Array
    undiscounted_cost: Float64Array
    final_cost: Float64Array
    length: NDArray[np.int32]
    terminated: BoolArray
    completed: BoolArray
    diverged: BoolArray
    trajectories: list[Trajectory]


class EpisodeSetup(NamedTuple):
    """Everything that determines an episode, except for its seed."""

    system: System
    actor: Actor
    disturbances: Sequence[DisturbanceSpec]
    action_noise_std: Float32Array | float
    discount: float
    reset_options: dict[str, Any]


def run_batches(
    rollout: Rollout, setup: EpisodeSetup, seeds: range, recorded_count: int = 0
) -> Episodes:
    """Run one episode per seed, and keep the trajectories of the first `recorded_count`."""
    batch_size, totals, trajectories = rollout.envs.num_envs, [], []
    for offset in track_progress(range(0, len(seeds), batch_size), "batches of episodes"):
        batch = _Batch(rollout, setup, seeds[offset : offset + batch_size], recorded_count - offset)
        batch.run()
        if offset == 0:
            batch.loop.check_repeatability()
        totals.append(batch.totals[:, : len(seeds) - offset])
        trajectories += batch.get_trajectories()
    *costs, length, terminated, completed, diverged = np.concatenate(totals, axis=1)
    cost, undiscounted_cost, final_cost = np.where(diverged > 0, np.inf, costs)
    return Episodes(
        cost,
        undiscounted_cost,
        final_cost,
        length.astype(np.int32),
        terminated > 0,
        completed > 0,
        diverged > 0,
        trajectories,
    )


class _Batch:
    """One episode per environment. An environment without a running episode is inactive."""

    def __init__(
        self, rollout: Rollout, setup: EpisodeSetup, seeds: range, recorded_count: int
    ) -> None:
        env_count = rollout.envs.num_envs
        self.rollout, self.setup, self.seeds = rollout, setup, seeds
        self.loop = ClosedLoop(setup.system, rollout, setup.actor, setup.disturbances)
        self.is_running = np.arange(env_count) < len(seeds)
        self.recorded_count = min(max(recorded_count, 0), len(seeds))
        self.totals = np.zeros((_DIVERGED + 1, env_count))
        self._recorded_blocks: list[list[NDArray[Any]]] = []
        self._action_rng = self._noise_rng = EpisodeRng(seeds)
        if (list_index := self.loop.noise_index) is not None:
            is_antithetic = setup.disturbances[list_index].is_antithetic
            self._noise_rng = EpisodeRng(seeds, list_index, is_antithetic=is_antithetic)

    def run(self) -> None:
        env_seeds = [*self.seeds, *[None] * (len(self.is_running) - len(self.seeds))]
        self.loop.reset(0, np.ones_like(self.is_running), env_seeds, **self.setup.reset_options)
        self.setup.actor.start_episodes(self.seeds, self.is_running)
        self.rollout.action_noise[:] = 0
        for elapsed_steps in range(0, MAX_EPISODE_STEPS, STEPS_PER_BLOCK):
            self._sample_noise()
            was_running = self.is_running.copy()
            step_count = self.loop.run(self._handle_episode_end, elapsed_steps)
            self._accumulate_block(step_count, was_running, elapsed_steps)
            if not self.is_running.any():
                return
            self.rollout.copy_last_observations()
        raise UserError(
            f"An episode did not end within {MAX_EPISODE_STEPS:,} steps. "
            "Give the environment a time limit: options: {max_episode_steps: 1000}.",
            code="episode-too-long",
        )

    def _sample_noise(self) -> None:
        step_count, _, action_count = self.rollout.action_noise.shape
        if noise := self.loop.noise:
            sensor_count = len(noise.std)
            noise.fill_block(
                self._noise_rng.sample_normal_block(
                    step_count, sensor_count, Stream.OBSERVATION_NOISE
                )
            )
        if np.any(std := self.setup.action_noise_std):
            samples = self._action_rng.sample_normal_block(
                step_count, action_count, Stream.ACTION_NOISE
            )
            self.rollout.action_noise[:, : len(self.seeds)] = std * samples

    def _handle_episode_end(self, step: int, mask: BoolArray) -> bool:
        self.is_running &= ~mask
        if not self.is_running.any():
            return True
        self.loop.reset(step + 1, mask, [None] * len(mask), **self.setup.reset_options)
        return False

    def _accumulate_block(
        self, step_count: int, was_running: BoolArray, elapsed_steps: int
    ) -> None:
        rollout = self.rollout
        statuses = rollout.statuses[:step_count]
        has_ended = statuses != RUNNING
        # The steps of each environment's episode, up to and including its last.
        is_counted = was_running & (has_ended.cumsum(axis=0) == has_ended)
        diverged = is_counted & (statuses == DIVERGED)
        costs = np.where(is_counted & ~diverged, -rollout.rewards[:step_count], 0)
        steps = np.arange(elapsed_steps, elapsed_steps + step_count)
        discounts = self.setup.discount ** steps[:, None]
        # `cumsum` adds in the same order at every batch size, and `sum` does not.
        self.totals[:_FINAL_COST] += np.cumsum([discounts * costs, costs], axis=1)[:, -1]
        terminated = is_counted & (statuses >= COMPLETED)
        completed = is_counted & (statuses == COMPLETED)
        terms = costs * has_ended, is_counted, terminated, completed, diverged
        self.totals[_FINAL_COST:] += [term.sum(axis=0) for term in terms]
        if self.recorded_count:
            buffers = (
                rollout.observations,
                rollout.actions,
                rollout.outputs,
                costs,
                rollout.commands,
            )
            self._recorded_blocks.append(
                [buffer[:step_count, : self.recorded_count].copy() for buffer in buffers]
            )

    def get_trajectories(self) -> list[Trajectory]:
        arrays = [np.concatenate(blocks) for blocks in zip(*self._recorded_blocks, strict=True)]
        lengths = self.totals[_LENGTH, : self.recorded_count].astype(int)
        return [
            Trajectory(*(array[:length, env] for array in arrays))
            for env, length in enumerate(lengths)
        ]
