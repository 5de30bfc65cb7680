"""The native SAC learner: collect steps into a replay buffer, and learn from samples of it."""

from functools import cached_property
from typing import Any

import numpy as np

from maxent_robustness.arrays import Float32Array, Float64Array
from maxent_robustness.config.fields import AUTO
from maxent_robustness.config.schema import EnvironmentConfig, TrainingConfig
from maxent_robustness.controllers.mlp_policy import StdHead
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.errors import DivergenceError
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.random_streams import Stream, create_rng
from maxent_robustness.simulation.rollout import RUNNING, TRUNCATED
from maxent_robustness.storage.checkpoint import REPLAY_KEY
from maxent_robustness.storage.ring_buffer import RingBuffer
from maxent_robustness.training.collector import Collector
from maxent_robustness.training.conditions import Conditions
from maxent_robustness.training.learner import Alpha
from maxent_robustness.training.sac import hyperparameters
from maxent_robustness.training.sac.action_map import ActionMap
from maxent_robustness.training.sac.agent import Agent
from maxent_robustness.training.sac.update import STATISTICS, Coefficients

CURVES = {
    "entropy": "entropy of the actions, scaled to [-1, 1], over the replayed states",
    "reward_scale": "what rewards and alpha are divided by for the networks",
    "policy_loss": "the actor's loss, in scaled rewards",
    "value_loss": "half the sum of the critics' mean squared errors, in scaled rewards",
}

# Limits the memory that the random numbers of one kernel call take.
_MAX_SAMPLES_PER_CALL = 2**14


class SAC(Collector):
    """The learner for `algorithm: sac` with `learner: native`."""

    curves = CURVES
    value_scale_steps = 10

    def __init__(
        self,
        environment: EnvironmentConfig,
        settings: TrainingConfig,
        seed: int,
        threads: int = 1,
        noise: Float64Array | float = 0.0,
        conditions: Conditions | None = None,
    ) -> None:
        super().__init__(environment, settings, seed, threads, noise, conditions)
        observation_size, action_size = self.sizes
        self._action_map = ActionMap.from_scales(self.action_centres, self.action_factors)
        self.agent = Agent(
            observation_size, self._action_map, self.settings, seed, self.privileged_size
        )
        self._acting_parameters = simd.allocate_aligned_zeros(len(self.agent.parameters))
        self.start_collecting(self.agent.actor, self._acting_parameters)
        self.actor.copy_output_stage(self.policy())
        capacity = hyperparameters.get_replay_capacity(settings)
        stored_size = observation_size + self.privileged_size
        transition_size = 2 * stored_size + action_size + 2
        self.replay = RingBuffer(np.zeros((capacity, transition_size), np.float32))
        # The replay buffer stores observations minus `origin`, because float32 would lose a small
        # signal on a large offset. Without `normalise_observations` the origin is 0.
        origin = self.rollout.observations[-1, 0] * bool(settings.normalise_observations)
        self.origin = np.pad(origin, (0, stored_size - len(origin)))
        # These scalars are arrays so that `restore` can fill them in place.
        self.reward_scale, self.mean_square_reward = np.ones(1), np.zeros(1)

    def iterate(self, index: int, alpha: Alpha, learning_rate: float) -> dict[str, float]:
        rng = create_rng(Stream.UPDATE, self.seed, index)
        self.actor.set_std_head(self.agent.export_actor(self._acting_parameters)[1])
        self.collect_rollout(index, rng.standard_normal(self.rollout.outputs.shape, np.float32))
        self.replay.add(self._get_transitions())
        self._update_reward_scale(index)
        if update_count := hyperparameters.count_updates(self.settings, index):
            return self._update_agent(update_count, alpha, learning_rate, rng)
        return {"alpha_applied": np.nan}

    def _update_reward_scale(self, index: int) -> None:
        """Estimate the reward scale in the warm-up. Later, increase it if the rewards require."""
        settings, rewards, scale = self.settings, self.rollout.rewards, self.reward_scale
        if self.value_scale:
            scale[0] = self.value_scale
            return
        if index < settings.warm_up_batches:
            self.mean_square_reward += np.mean(rewards**2) / settings.warm_up_batches
            mean_square = self.mean_square_reward[0]
            scale[0] = hyperparameters.compute_initial_reward_scale(settings, mean_square)
            return
        new_scale = hyperparameters.update_reward_scale(settings, scale[0], rewards)
        if new_scale > scale[0]:
            self.agent.scale_values(scale[0] / new_scale)
            scale[0] = new_scale

    def _get_transitions(self) -> Float32Array:
        """Return the rollout as rows for the replay buffer, with sensor noise on s and s'."""
        rollout, endings = self.rollout, self.rollout.statuses[..., None]
        observations = self.critic_inputs[:-1].copy()
        observations[..., : self.sizes[0]] += rollout.sensor_noise
        next_observations = np.where(
            endings == RUNNING, self.critic_inputs[1:], self.stream.final_inputs
        )
        next_observations = self.stream.add_next_noise(next_observations, np.s_[:])
        continues = endings <= TRUNCATED if self.settings.bootstrap_timeouts else endings == RUNNING
        columns = [
            observations - self.origin,
            (np.tanh(rollout.outputs) - self._action_map.centres) / self._action_map.units,
            next_observations - self.origin,
            rollout.rewards[..., None],
            continues,
        ]
        transitions = np.concatenate(columns, axis=2, dtype=np.float32)
        return transitions.reshape(-1, transitions.shape[2])

    def _update_agent(
        self, update_count: int, alpha: Alpha, learning_rate: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """Run `update_count` updates on replayed minibatches, and return their mean statistics."""
        settings, agent, scale = self.settings, self.agent, float(self.reward_scale[0])
        is_tuned = alpha == AUTO
        coefficients = Coefficients(
            alpha=0.0 if is_tuned else float(alpha) / scale,
            is_tuned=is_tuned,
            target_entropy=hyperparameters.get_target_entropy(settings, agent.action_size),
            reward_factor=1 / scale,
            discount=float(settings.discount),
            target_smoothing=float(settings.target_smoothing),
            compresses_values=bool(self.value_scale),
        )
        mean, std, clip = self.get_critic_scaling()
        scaling = np.array([mean - self.origin, 1 / std, clip], np.float32)
        sums = np.zeros(len(STATISTICS))
        updates_per_call = max(_MAX_SAMPLES_PER_CALL // settings.minibatch_size, 1)
        for start in range(0, update_count, updates_per_call):
            count = min(updates_per_call, update_count - start)
            indices = rng.integers(len(self.replay), size=(count, settings.minibatch_size))
            normal_samples = rng.standard_normal(agent.get_normal_samples_shape(count), np.float32)
            sums += agent.update(
                self.replay.rows, scaling, indices, normal_samples, coefficients, learning_rate
            )
        if not (np.isfinite(sums).all() and np.isfinite(agent.parameters).all()):
            raise DivergenceError("a weight or a loss is not finite")
        means = dict(zip(STATISTICS, (sums / update_count).tolist(), strict=True))
        return {
            **means,
            "alpha_applied": means["alpha"] * scale if is_tuned else float(alpha),
            "action_std": np.exp(means["log_std"]) * self._mean_action_scale,
            "reward_scale": scale,
        }

    @cached_property
    def _mean_action_scale(self) -> float:
        """The geometric mean of the factors from network outputs to the environment's actions."""
        return float(
            np.exp(np.log(self.get_scaling().action_scale.ravel() * self._action_map.gains).mean())
        )

    def policy(self) -> Policy:
        views, (kind, std_weights, std_biases) = self.agent.export_actor(self._acting_parameters)
        layers = [(weights.copy(), biases.copy()) for weights, biases in views]
        return Policy(
            layers,
            self.settings.activation,
            None,
            self.get_scaling(),
            std_head=StdHead(kind, std_weights.copy(), std_biases.copy()),
            squashed=True,
            memory=self.memory,
        )

    def get_checkpoint_arrays(self) -> dict[str, Any]:
        networks = self.agent.networks
        return {
            "actor_state": networks.actor_state,
            "critic_state": networks.critic_state,
            "targets": networks.target_parameters,
            "log_alpha_state": networks.log_alpha_state,
            "origin": self.origin,
            "reward_scale": self.reward_scale,
            "mean_square": self.mean_square_reward,
            **super().get_checkpoint_arrays(),
        }

    def state(self) -> dict[str, Any]:
        return {"adam_steps": self.agent.adam_steps, REPLAY_KEY: self.replay, **super().state()}

    def restore(self, state: dict[str, Any]) -> bool:
        self.agent.adam_steps, self.replay = int(state["adam_steps"]), state[REPLAY_KEY]
        return super().restore(state)
