"""The interface between the rollout loop and a controller that runs a batch of episodes.

A `Controller` describes a control law. An actor holds that law's state for one batch, and reads
and writes the rollout's buffers.
"""

from typing import NamedTuple, Protocol

from maxent_robustness.arrays import BoolArray, Float32Array, Float64Array, IntArray


class Signals(NamedTuple):
    """The rollout's buffers, each of shape (steps, environments, components)."""

    observations: Float64Array
    """The readings that the controller receives. It has one more step than the others."""

    features: Float64Array
    """The outputs of a policy's memory, or else `observations`. It has one more step too."""

    sensor_noise: Float32Array
    """The actor adds it to `features`."""

    action_noise: Float32Array
    """A stochastic policy adds it to its mean output."""

    inputs: Float32Array
    """The network's inputs, after noise and scaling. Only a network fills them."""

    outputs: Float32Array
    """The controller's outputs, before scaling and clipping."""

    actions: Float64Array
    """The controller's commands, clipped to the action bounds."""


class Actor(Protocol):
    feature_count: int | None
    """The size of `Signals.features`, or None if they are the observations."""

    def act(self, step: int, signals: Signals) -> None:
        """Fill row `step` of `signals.outputs` and `signals.actions`."""

    def reset_states(self, mask: BoolArray) -> None:
        """Clear the memory of the environments in `mask`, whose episodes may start at any step."""

    def start_episodes(self, seeds: range, is_running: BoolArray) -> None:
        """Reset the state for one episode per seed. The caller keeps `is_running` up to date."""

    def set_elapsed_steps(self, step_count: int) -> None:
        """Set the number of episode steps that precede row 0 of the buffers."""

    def compute_response(self, observations: Float64Array, env_indices: IntArray) -> Float64Array:
        """Return the clipped mean actions for `observations` (rows, sensors). No state changes.

        The rows form equal blocks, one for each of `env_indices`.
        """

    def has_hidden_memory(self, observations: Float64Array, actions: Float64Array) -> bool:
        """Return whether `actions` depend on a state that `compute_response` cannot use."""

    def check_repeatability(self) -> None:
        """Raise a UserError if the first episode of the batch depends on more than its seed."""
