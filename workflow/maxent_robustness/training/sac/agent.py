"""SAC's actor, twin critics, target critics and temperature, and their optimisers."""

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import Float32Array, Float64Array
from maxent_robustness.config.schema import TrainingConfig
from maxent_robustness.controllers.mlp_policy import LOG_LINEAR, Layers, StdHead
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.adam import PARAMETERS, AdamSettings, create_adam_state
from maxent_robustness.numerics.mlp import COLUMN_COUNT, TILE_HEIGHT, Network
from maxent_robustness.numerics.random_streams import Stream, create_rng
from maxent_robustness.training.sac.action_map import ActionMap
from maxent_robustness.training.sac.hyperparameters import INITIAL_ALPHA
from maxent_robustness.training.sac.update import (
    STATISTICS,
    Coefficients,
    Networks,
    Scratch,
    run_updates,
)
from maxent_robustness.training.weights import (
    ACTION_GAIN,
    VALUE_GAIN,
    initialise_weights,
    project_weights,
)


class Agent:
    """Owns the parameters and buffers that `run_updates` works on.

    `mean_layers` is a view of the actor's parameters, without the rows for log σ.
    """

    def __init__(
        self,
        observation_size: int,
        action_map: ActionMap,
        settings: TrainingConfig,
        seed: int,
        privileged_size: int = 0,
    ) -> None:
        """The critics get `privileged_size` inputs between the actor's and the action."""
        action_size = len(action_map.gains)
        self.settings, self.action_size, hidden = settings, action_size, settings.hidden
        self.actor = Network([observation_size, *hidden, 2 * action_size], settings.activation)
        critic_sizes = [observation_size + privileged_size + action_size, *hidden, 1]
        first_critic = Network(critic_sizes, settings.activation)
        second_critic = Network(critic_sizes, settings.activation, first_critic.end)
        self.critics = first_critic, second_critic
        critic_state = create_adam_state(second_critic.end)
        self.networks = Networks(
            actor=self.actor.layout,
            critics=(first_critic.layout, second_critic.layout),
            actor_state=create_adam_state(self.actor.end),
            critic_state=critic_state,
            target_parameters=simd.allocate_aligned_zeros(critic_state.shape[1]),
            log_alpha_state=create_adam_state(1),
            action_map=action_map,
        )
        self.parameters: Float32Array = self.networks.actor_state[PARAMETERS]
        self.adam_steps = 0
        self._scratch = self._create_scratch(observation_size + privileged_size)

        self.mean_layers, std_head = self.split_parameters(self.parameters)
        rng = create_rng(Stream.WEIGHTS, seed)
        initialise_weights(self.actor.get_layer_views(self.parameters), ACTION_GAIN, rng)
        for critic in self.critics:
            initialise_weights(critic.get_layer_views(critic_state[PARAMETERS]), VALUE_GAIN, rng)
        project_weights(self.mean_layers, settings.max_norm_product)
        std_head.biases[:] = settings.initial_log_std
        self.networks.target_parameters[:] = critic_state[PARAMETERS]
        self.networks.log_alpha_state[PARAMETERS, 0] = np.log(INITIAL_ALPHA)

    def split_parameters(self, parameters: Float32Array) -> tuple[Layers, StdHead]:
        """Return views of an actor's `parameters`: the layers for μ, and the head for log σ."""
        *hidden_layers, (weights, biases) = self.actor.get_layer_views(parameters)
        size = self.action_size
        std_head = StdHead(LOG_LINEAR, weights[size:], biases[size:])
        return [*hidden_layers, (weights[:size], biases[:size])], std_head

    def export_actor(self, parameters: Float32Array) -> tuple[Layers, StdHead]:
        """Copy the actor to `parameters` with its `ActionMap` applied, and return its views."""
        parameters[:] = self.parameters
        layers, std_head = self.split_parameters(parameters)
        gains, (weights, biases) = self.networks.action_map.gains, layers[-1]
        weights *= gains[:, None]
        biases[:] = biases * gains + self.networks.action_map.biases
        std_head.biases[:] += np.log(gains)
        return layers, std_head

    def _create_scratch(self, observation_size: int) -> Scratch:
        minibatch_size, action_size = self.settings.minibatch_size, self.action_size
        chunk_count = -(-minibatch_size // COLUMN_COUNT)
        transition_size = 2 * observation_size + action_size + 2
        chunks = simd.allocate_aligned_zeros((chunk_count, transition_size + 1, COLUMN_COUNT))
        is_used = np.arange(chunk_count * COLUMN_COUNT) < minibatch_size
        chunks[:, -1] = is_used.reshape(chunk_count, -1) / minibatch_size
        padded_input_size = simd.round_up(observation_size + action_size, TILE_HEIGHT)
        return Scratch(
            actor_activations=self.actor.create_activations(),
            critic_activations=(
                self.critics[0].create_activations(),
                self.critics[1].create_activations(),
            ),
            chunks=chunks,
            input_gradients=simd.allocate_aligned_zeros((padded_input_size, COLUMN_COUNT)),
            squashing=simd.allocate_aligned_zeros((2 * action_size, COLUMN_COUNT)),
        )

    def scale_values(self, factor: float) -> None:
        """Multiply the outputs of all critics by `factor`, after a change of the reward scale."""
        for parameters in (self.networks.critic_state[PARAMETERS], self.networks.target_parameters):
            for critic in self.critics:
                for array in critic.get_layer_views(parameters)[-1]:
                    array *= factor

    def get_normal_samples_shape(self, update_count: int) -> tuple[int, ...]:
        """Return the shape of the `normal_samples` that `update_count` updates need."""
        return update_count, 2, len(self._scratch.chunks), self.action_size, COLUMN_COUNT

    def update(
        self,
        replay: Float32Array,
        scaling: Float32Array,
        indices: NDArray[np.int64],
        normal_samples: Float32Array,
        coefficients: Coefficients,
        learning_rate: float,
    ) -> Float64Array:
        """Run one update per row of `indices`; see `run_updates`.

        Return the sum of each of `STATISTICS` over the updates.
        """
        settings, sums = self.settings, np.zeros(len(STATISTICS))
        adam = AdamSettings(
            learning_rate, settings.adam_epsilon, np.inf, float(settings.weight_decay)
        )
        run_updates(
            self.networks,
            self._scratch,
            self.adam_steps,
            replay,
            scaling,
            indices,
            normal_samples,
            coefficients,
            adam,
            sums,
        )
        self.adam_steps += len(indices)
        project_weights(self.mean_layers, settings.max_norm_product)
        return sums
