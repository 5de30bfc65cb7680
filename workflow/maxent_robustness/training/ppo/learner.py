"""The native PPO learner: collect a rollout, estimate its advantages, and run the update."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import Float32Array, Float64Array
from maxent_robustness.config.schema import EnvironmentConfig, TrainingConfig
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.errors import DivergenceError
from maxent_robustness.numerics.elementary import LOG_SQRT_2PI
from maxent_robustness.numerics.jit import entry_kernel
from maxent_robustness.numerics.random_streams import Stream, create_rng
from maxent_robustness.simulation.rollout import TRUNCATED
from maxent_robustness.training.aids import compress_values, expand_values
from maxent_robustness.training.collector import Collector
from maxent_robustness.training.conditions import Conditions
from maxent_robustness.training.learner import Alpha
from maxent_robustness.training.ppo import normalisation
from maxent_robustness.training.ppo.advantages import estimate_advantages
from maxent_robustness.training.ppo.agent import Agent

CURVES = {
    "advantage_std": "standard deviation of the advantages before normalising, in units of cost",
    "approximate_kl": "KL divergence from the policy that collected the batch",
    "clip_fraction": "share of samples whose probability ratio was outside the clip range",
    "policy_loss": "clipped surrogate loss",
    "value_loss": "mean squared error of the critic",
    "gradient_norm": "norm of the gradient before clipping",
}


class PPO(Collector):
    """The learner for `algorithm: ppo` with `learner: native`."""

    curves = CURVES
    value_scale_steps = 30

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
        self.agent = Agent(observation_size, action_size, self.settings, seed, self.privileged_size)
        self.scale_outputs()
        self.start_collecting(self.agent.actor, self.agent.parameters)
        self.return_moments = normalisation.create_return_moments()
        self.returns = np.zeros(settings.environments)

    def iterate(self, index: int, alpha: Alpha, learning_rate: float) -> dict[str, float]:
        settings, rollout = self.settings, self.rollout
        rng = create_rng(Stream.UPDATE, self.seed, index)
        log_probabilities = self._collect_rollout(index, rng)
        reward_scale = 1.0
        if self.value_scale:
            reward_scale = self.value_scale
            rollout.rewards /= reward_scale
        elif settings.normalise_rewards:
            reward_scale = normalisation.normalise_rewards(
                rollout.rewards,
                rollout.statuses,
                self.returns,
                self.return_moments,
                settings.discount,
            )
        inputs = rollout.inputs
        if self.privileged_size:
            privileged = self._scale_inputs(self.critic_inputs[:-1], slice(self.sizes[0], None))
            inputs = np.concatenate([inputs, privileged], axis=2, dtype=np.float32)
        values, advantages = self._estimate_advantages(inputs)
        advantage_std, returns = float(advantages.std()) * reward_scale, advantages + values
        if self.value_scale:
            # To first order, this only weights each state's advantages by 1 / (1 + |V|).
            returns = compress_values(returns)
            advantages = returns - compress_values(values)
        scalars = np.stack([log_probabilities, advantages, returns], axis=2)
        samples = np.concatenate([inputs, rollout.outputs, scalars], axis=2, dtype=np.float32)
        permutations = np.empty((settings.epochs, settings.batch_size), np.int64)
        _fill_permutations(rng.random(permutations.shape), permutations)
        statistics = self.agent.update(
            samples.reshape(settings.batch_size, -1), permutations, float(alpha), learning_rate
        )
        is_state_finite = np.isfinite(self.agent.optimiser_state).all()
        if not (is_state_finite and np.isfinite(statistics["gradient_norm"])):
            raise DivergenceError("a weight or a gradient is not finite")
        return {**statistics, "advantage_std": advantage_std}

    def _collect_rollout(self, index: int, rng: np.random.Generator) -> Float32Array:
        """Fill the rollout of batch `index`, and return the log probability of each action."""
        rollout, log_std = self.rollout, self.agent.log_std
        normal_samples = rng.standard_normal(rollout.outputs.shape, np.float32)
        self.collect_rollout(index, normal_samples * np.exp(log_std))
        squared_norms = np.einsum("tei,tei->te", normal_samples, normal_samples)
        return -0.5 * squared_norms - (log_std + LOG_SQRT_2PI).sum()

    def _estimate_advantages(self, inputs: Float32Array) -> tuple[Float32Array, Float64Array]:
        """Return the rollout's values and advantages, each of shape (steps, environments)."""
        settings, rollout = self.settings, self.rollout
        rollout_values = self._predict_values(inputs)
        last_values = self._predict_next_values(self.critic_inputs[-1:], np.s_[-1:])
        values = np.concatenate([rollout_values, last_values])
        final_values = np.zeros_like(values)
        if settings.bootstrap_timeouts:
            truncations = np.nonzero(rollout.statuses == TRUNCATED)
            final_values[truncations] = self._predict_next_values(
                self.stream.final_inputs[truncations], truncations
            )
        advantages = np.empty_like(rollout.rewards)
        estimate_advantages(
            rollout.rewards,
            values,
            final_values,
            rollout.statuses,
            settings.discount,
            settings.gae_lambda,
            advantages,
        )
        return values[:-1], advantages

    def _predict_next_values(
        self, inputs: Float64Array, index: slice | tuple[NDArray[np.intp], ...]
    ) -> Float32Array:
        """Return the values of the unscaled `inputs` that follow the rollout's steps at `index`.

        They get the same sensor noise and normalisation as the actor's inputs.
        """
        return self._predict_values(self._scale_inputs(self.stream.add_next_noise(inputs, index)))

    def _scale_inputs(self, inputs: Float64Array, columns: slice = slice(None)) -> Float32Array:
        """Return `columns` of the critic's `inputs`, normalised."""
        mean, std, clip = self.get_critic_scaling()[:, columns]
        return np.clip((inputs[..., columns] - mean) / std, -clip, clip).astype(np.float32)

    def _predict_values(self, inputs: Float32Array) -> Float32Array:
        """Return the values of normalised observations, in the units of the scaled rewards."""
        outputs = self.agent.predict_values(inputs)
        return expand_values(outputs).astype(np.float32) if self.value_scale else outputs

    def policy(self) -> Policy:
        agent, activation = self.agent, self.settings.activation
        layers = agent.actor.read_layers(agent.parameters)
        return Policy(
            layers, activation, agent.log_std.copy(), self.get_scaling(), memory=self.memory
        )

    def get_checkpoint_arrays(self) -> dict[str, Any]:
        return {
            "agent": self.agent.optimiser_state,
            "return_moments": self.return_moments,
            "returns": self.returns,
            **super().get_checkpoint_arrays(),
        }

    def state(self) -> dict[str, Any]:
        return {"adam_steps": self.agent.adam_steps, **super().state()}

    def restore(self, state: dict[str, Any]) -> bool:
        self.agent.adam_steps = int(state["adam_steps"])
        return super().restore(state)


@entry_kernel
def _fill_permutations(uniforms: Float64Array, permutations: NDArray[np.int64]) -> None:
    """Fill each row of `permutations` by an inside-out Fisher-Yates shuffle.

    `uniforms` has the same shape, and holds random numbers in [0, 1).
    """
    for row in range(len(permutations)):
        for index in range(permutations.shape[1]):
            swap_index = int(uniforms[row, index] * (index + 1))
            permutations[row, index] = permutations[row, swap_index]
            permutations[row, swap_index] = index
