"""An endless stream of training episodes that can be resumed without storing an environment.

Each episode has its own seed. To resume, the running episodes are restarted and their commands are
replayed, which works for any environment whose seed determines its episodes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from maxent_robustness.arrays import BoolArray, Float32Array, Float64Array
from maxent_robustness.controllers.mlp_actor import MlpActor
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.errors import DivergenceError
from maxent_robustness.numerics.random_streams import Stream, create_rng, sample_first_training_seed
from maxent_robustness.simulation.closed_loop import ClosedLoop
from maxent_robustness.simulation.presampled_noise import StackedNoise
from maxent_robustness.simulation.rollout import DIVERGED, RUNNING
from maxent_robustness.systems.system import System


def count_privileged_inputs(system: System, disturbances: Sequence[DisturbanceSpec]) -> int:
    """Return the number of a critic's inputs that follow the actor's; see `EpisodeStream`."""
    dynamics = system.dynamics
    state_size = dynamics.state_size if dynamics else system.observation_space.low.size
    level_count = sum(spec.max_level is not None for spec in disturbances)
    return state_size + level_count + system.action_space.low.size


class EpisodeStream:
    """Fills the rollout block by block. An environment starts a new episode when one ends.

    A critic's input is the actor's features. If `is_privileged`, they are followed by the plant's
    state (or else its true observation), the episode's sampled levels, and the previous command.
    """

    def __init__(
        self, loop: ClosedLoop, actor: MlpActor, seed: int, *, is_privileged: bool
    ) -> None:
        self._loop, self._actor, self._seed = loop, actor, seed
        self._is_privileged = is_privileged
        self.rollout = rollout = loop.rollout
        step_count, env_count = rollout.rewards.shape
        self._sampled_specs = {
            list_index: spec
            for list_index, spec in enumerate(loop.disturbances)
            if spec.max_level is not None
        }
        self._levels = np.zeros((step_count + 1, env_count, len(self._sampled_specs)))
        self.previous_commands = np.zeros((step_count + 1, *rollout.commands.shape[1:]))
        """The command before each step. It is NaN at the start of an episode."""

        self.final_inputs = np.zeros_like(self.get_critic_inputs()[1:])
        """The critic's input after each step that ended an episode. Other rows are stale."""

        self._episode_seeds = sample_first_training_seed(seed) + np.arange(env_count)
        self._episode_steps = np.zeros(env_count, np.int64)
        self._recent_commands = rollout.commands[:0]
        self._noise_rng = create_rng(Stream.TRAINING_NOISE, seed)
        self._restart_episodes()

    def collect_block(self, block_index: int, action_noise: ArrayLike) -> None:
        """Take one block of steps. `block_index` and the seed determine any presampled noise."""
        rollout, noise = self.rollout, self._loop.noise
        rollout.copy_last_observations()
        self._levels[:], self.previous_commands[0] = self._levels[-1], self.previous_commands[-1]
        rollout.action_noise[:] = action_noise
        if noise:
            self._noise_rng = create_rng(Stream.TRAINING_NOISE, self._seed, block_index)
            noise.fill_block(self._sample_normal(rollout.inputs.shape))
        if isinstance(noise, StackedNoise):
            noise.fill_next_block(self._sample_normal(rollout.inputs.shape))
        self._episode_steps += len(rollout.rewards)
        self._loop.run(self._handle_episode_end)
        self._compute_features(len(rollout.rewards))
        self.previous_commands[1:] = rollout.commands
        self.previous_commands[1:][rollout.statuses != RUNNING] = np.nan
        commands = np.concatenate([self._recent_commands, rollout.commands])
        self._recent_commands = commands[len(commands) - self._episode_steps.max() :]

    def get_critic_inputs(self, steps: int | slice = slice(None)) -> Float64Array:
        """Return the inputs at `steps`, unscaled and without presampled noise.

        The block has one more row than it has steps.
        """
        rollout = self.rollout
        if not self._is_privileged:
            return rollout.features[steps]
        commands = self.previous_commands[steps]
        parts = (
            rollout.features[steps],
            (rollout.states if rollout.states.size else rollout.observations)[steps],
            self._levels[steps],
            np.where(np.isnan(commands), self._actor.action_centres, commands),
        )
        return np.concatenate(parts, axis=-1)

    def add_next_noise(self, inputs: Float64Array, index: Any) -> Float64Array:
        """Add presampled noise to the critic's `inputs` after the block's steps at `index`."""
        if (noise := self._loop.noise) is None:
            return inputs
        noisy_inputs = inputs.copy()
        readings = noisy_inputs[..., : self.rollout.readings.shape[2]]
        if isinstance(noise, StackedNoise):
            readings += noise.next_errors[index]
        else:
            readings += noise.std * self._sample_normal(readings.shape)
        return noisy_inputs

    def _sample_normal(self, shape: tuple[int, ...]) -> Float32Array:
        """Sample `shape` (..., components), and keep one value per sensor."""
        samples = self._noise_rng.standard_normal(shape, np.float32)
        stack = self._loop.system.frame_stack
        return samples[..., stack.newest] if stack else samples

    def _compute_features(self, step: int) -> None:
        """Fill row `step` of the features ahead of the actor, for a critic to bootstrap from."""
        self._loop.sense(step)
        self._actor.encode_observations(step, self.rollout.signals)

    def _handle_episode_end(self, step: int, mask: BoolArray) -> bool:
        rollout = self.rollout
        if DIVERGED in rollout.statuses[step]:
            has_finite_observations = np.isfinite(rollout.observations[step + 1]).all()
            quantity = "a reward" if has_finite_observations else "an observation"
            raise DivergenceError(f"{quantity} is not finite")
        self._compute_features(step + 1)
        self.previous_commands[step + 1] = rollout.commands[step]
        self.final_inputs[step] = self.get_critic_inputs(step + 1)
        first_seed = self._episode_seeds.max() + 1
        self._episode_seeds[mask] = first_seed + np.arange(np.count_nonzero(mask))
        self._episode_steps[mask] = len(rollout.rewards) - step - 1
        self._start_episodes(step + 1, mask)
        return False

    def _start_episodes(self, step: int, mask: BoolArray) -> None:
        seeds = self._episode_seeds.tolist()
        self._loop.reset(step, mask, seeds)
        for column, (list_index, spec) in enumerate(self._sampled_specs.items()):
            for env_index in np.flatnonzero(mask).tolist():
                level = spec.sample_level(seeds[env_index], list_index)
                self._levels[step:, env_index, column] = level

    def _restart_episodes(self) -> None:
        self._episode_steps[:], self.previous_commands[-1] = 0, np.nan
        self._start_episodes(-1, np.ones(len(self._episode_seeds), bool))

    def _get_stored_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the state that a replay cannot rebuild, since it may depend on earlier weights."""
        arrays: dict[str, NDArray[Any]] = {}
        chain = self._loop.chain
        if isinstance(noise := self._loop.noise, StackedNoise):
            arrays |= {"reading_errors": noise.history.errors, "last_endings": noise.is_first_step}
        if chain.sensor_entries:
            arrays["readings"] = self.rollout.readings[-1]
            arrays["stage_states"] = chain.compiled.arrays.states
        if chain.frame_errors:
            arrays["reading_errors"] = chain.frame_errors.errors
        if self._actor.memory:
            arrays["windows"] = self._actor.arrays.memory.windows
        return arrays

    def get_state(self) -> dict[str, NDArray[Any]]:
        """Return the arrays that a checkpoint stores."""
        return {
            "seeds": self._episode_seeds,
            "ages": self._episode_steps,
            "recent_actions": self._recent_commands,
            "observations": self.rollout.observations[-1],
            **self._get_stored_arrays(),
        }

    @property
    def can_replay(self) -> bool:
        """Whether seeds and commands suffice to restore the running episodes."""
        return self._loop.system.isolation.is_repeatable

    def restore_state(self, state: dict[str, Any]) -> bool:
        """Replay the running episodes, and return whether they reach the stored observations.

        Unless `can_replay` is true, the episodes start again instead.
        """
        self._episode_seeds, self._episode_steps = state["seeds"], state["ages"]
        if not self.can_replay:
            self._restart_episodes()
            return True
        commands = state["recent_actions"]
        self._recent_commands = commands.reshape(len(commands), *self.rollout.commands.shape[1:])
        has_ended = np.zeros(len(self._episode_steps), bool)
        for steps_left in range(len(commands), -1, -1):
            if (is_starting := has_ended | (self._episode_steps == steps_left)).any():
                self._start_episodes(-1, is_starting)
            self._loop.sense(-1)
            if steps_left > 0:
                has_ended = self._replay_step(self._recent_commands[-steps_left])
        self.previous_commands[-1][self._episode_steps == 0] = np.nan
        for name, array in self._get_stored_arrays().items():
            array[:] = state[name]
        return np.array_equal(self.rollout.observations[-1], state["observations"])

    def _replay_step(self, commands: Float64Array) -> BoolArray:
        """Apply `commands` in the rollout's last row, and return which episodes ended."""
        rollout, chain = self.rollout, self._loop.chain
        self.previous_commands[-1] = commands
        chain.actuate(commands, rollout.actions[-1])
        chain.compiled.prefetch_samples()
        actions = rollout.shaped_actions[-1].astype(rollout.action_dtype)
        rollout.shaped_observations[-1], _, terminated, truncated, _ = rollout.envs.step(actions)
        rollout.record_states(-1)
        return terminated | truncated
