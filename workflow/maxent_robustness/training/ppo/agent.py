"""PPO's actor and critic networks, and their optimiser."""

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import Float32Array
from maxent_robustness.config.schema import TrainingConfig
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.adam import PARAMETERS, AdamSettings, create_adam_state
from maxent_robustness.numerics.jit import entry_kernel
from maxent_robustness.numerics.mlp import (
    COLUMN_COUNT,
    OUTPUT_ROW,
    Layout,
    Network,
    run_mlp_forward,
)
from maxent_robustness.numerics.random_streams import Stream, create_rng
from maxent_robustness.training.ppo.update import SCALAR_COUNT, STATISTICS, Coefficients, run_epochs
from maxent_robustness.training.weights import (
    ACTION_GAIN,
    VALUE_GAIN,
    initialise_weights,
    project_weights,
)


class Agent:
    """A Gaussian policy and a value function, trained by one Adam optimiser.

    `optimiser_state` has a flat float32 row each for the parameters, the gradient and Adam's two
    moments. A row holds the actor, then the critic, then `log_std`.
    """

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        settings: TrainingConfig,
        seed: int,
        privileged_size: int = 0,
    ) -> None:
        """The critic gets `privileged_size` inputs after the actor's."""
        self.settings = settings
        self.actor = Network([observation_size, *settings.hidden, action_size], settings.activation)
        self.critic = Network(
            [observation_size + privileged_size, *settings.hidden, 1],
            settings.activation,
            self.actor.end,
        )
        self.optimiser_state = create_adam_state(self.critic.end + action_size)
        self.parameters: Float32Array = self.optimiser_state[PARAMETERS]
        self.log_std: Float32Array = self.parameters[self.critic.end :][:action_size]
        self.adam_steps = 0
        activations = self.actor.create_activations()
        # One buffer for both networks stays in the L1 cache, but needs equal inputs.
        self._activations = (
            activations,
            self.critic.create_activations() if privileged_size else activations,
        )
        self._chunk = simd.allocate_aligned_zeros((action_size + SCALAR_COUNT, COLUMN_COUNT))

        self.log_std[:] = settings.initial_log_std
        rng = create_rng(Stream.WEIGHTS, seed)
        initialise_weights(self.actor.get_layer_views(self.parameters), ACTION_GAIN, rng)
        initialise_weights(self.critic.get_layer_views(self.parameters), VALUE_GAIN, rng)
        project_weights(self.actor.get_layer_views(self.parameters), settings.max_norm_product)

    def predict_values(self, inputs: Float32Array) -> Float32Array:
        """Return the critic's values of normalised `inputs`, with the shape (..., inputs)."""
        values = np.empty(inputs.shape[:-1], np.float32)
        batch = np.ascontiguousarray(inputs, np.float32).reshape(values.size, inputs.shape[-1])
        _evaluate_critic(
            self.parameters, self.critic.layout, self._activations[1], batch, values.ravel()
        )
        return values

    def update(
        self,
        samples: Float32Array,
        permutations: NDArray[np.int64],
        alpha: float,
        learning_rate: float,
    ) -> dict[str, float]:
        """Train on `samples` for one epoch per row of `permutations`; see `run_epochs`.

        Return the mean of each of `STATISTICS` over the minibatches.
        """
        settings, previous_steps, sums = self.settings, self.adam_steps, np.zeros(len(STATISTICS))
        coefficients = Coefficients(float(alpha), settings.clip_range, settings.value_coefficient)
        adam = AdamSettings(
            learning_rate,
            settings.adam_epsilon,
            settings.max_gradient_norm,
            float(settings.weight_decay),
        )
        self.adam_steps = run_epochs(
            self.optimiser_state,
            previous_steps,
            self.actor.layout,
            self.critic.layout,
            self.critic.end,
            samples,
            permutations,
            settings.minibatch_size,
            coefficients,
            adam,
            self._activations,
            self._chunk,
            sums,
        )
        project_weights(self.actor.get_layer_views(self.parameters), settings.max_norm_product)
        return dict(zip(STATISTICS, sums / (self.adam_steps - previous_steps), strict=True))


@entry_kernel
def _evaluate_critic(
    parameters: Float32Array,
    layout: Layout,
    activations: Float32Array,
    inputs: Float32Array,
    values: Float32Array,
) -> None:
    """Fill `values` with the network's first output for each row of `inputs`."""
    for start in range(0, len(inputs), COLUMN_COUNT):
        count = min(COLUMN_COUNT, len(inputs) - start)
        for column in range(count):
            for row in range(inputs.shape[1]):
                activations[row, column] = inputs[start + column, row]
        run_mlp_forward(parameters, layout, activations, count)
        for column in range(count):
            values[start + column] = activations[layout[-1, OUTPUT_ROW], column]
