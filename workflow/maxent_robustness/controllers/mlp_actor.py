"""The compiled actor of an MLP policy: one kernel call maps observations to clipped actions."""

import math
from typing import NamedTuple

import numpy as np

from maxent_robustness.arrays import BoolArray, Float32Array, Float64Array, IntArray
from maxent_robustness.controllers.actor import Signals
from maxent_robustness.controllers.memory import (
    NO_MEMORY,
    Memory,
    MemoryArrays,
    advance_windows,
    encode_windows,
)
from maxent_robustness.controllers.mlp_policy import LOG_STD_RANGE, QUADRATIC, MlpPolicy, StdHead
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.jit import entry_kernel, kernel
from maxent_robustness.numerics.mlp import (
    COLUMN_COUNT,
    INPUT_ROW,
    OUTPUT_ROW,
    Layout,
    Network,
    run_mlp_forward,
)
from maxent_robustness.numerics.moments import MEAN, VARIANCE, create_moments, update_moments

# Row indices of `input_scaling` (after MEAN) and of `output_scaling`.
STD, CLIP = 1, 2
CENTRE, SCALE, LOW, HIGH = range(4)
# Indices in `scalars`. A HORIZON of 0 means that the policy has no time feature.
OUTPUT_LIMIT, SQUASHED, IS_QUADRATIC, HORIZON, ELAPSED_STEPS, NOISE_AFTER_TANH = range(6)

_MIN_RELATIVE_STD = 1e-12
_MIN_LOG_STD, _MAX_LOG_STD = LOG_STD_RANGE


class ActorArrays(NamedTuple):
    """The argument through which the kernel reads a policy."""

    parameters: Float32Array
    layout: Layout
    activations: Float32Array
    input_scaling: Float64Array
    output_scaling: Float64Array
    moments: Float64Array
    """Running moments of the observations. It has no columns if the scaling is fixed."""

    scalars: Float64Array
    std_head: Float32Array
    """One row of weights and a bias per action. It is empty if the deviation is constant."""

    memory: MemoryArrays


class MlpActor:
    """Reads `parameters` at each step, so a learner can update them in place.

    If `updates_scaling` is true, the input scaling follows the running mean and standard deviation
    of all observations so far.
    """

    def __init__(
        self,
        network: Network,
        parameters: Float32Array,
        scaling: Scaling,
        memory: Memory | None = None,
        *,
        updates_scaling: bool = False,
    ) -> None:
        self.memory, self.feature_count = memory, memory.input_count if memory else None
        clip = np.full_like(scaling.observation_mean, scaling.observation_clip)
        self.input_scaling = np.reshape(
            [scaling.observation_mean, scaling.observation_std, clip], (3, -1)
        )
        output_scaling = np.reshape(
            [scaling.action_centre, scaling.action_scale, scaling.action_low, scaling.action_high],
            (4, -1),
        )
        self.action_centres: Float64Array = output_scaling[CENTRE]
        self.moments = create_moments(clip.size)
        self._scalars = np.zeros(NOISE_AFTER_TANH + 1)
        self._scalars[OUTPUT_LIMIT] = np.inf
        self.arrays = ActorArrays(
            parameters=parameters,
            layout=network.layout,
            activations=network.create_activations(),
            input_scaling=self.input_scaling,
            output_scaling=output_scaling,
            moments=self.moments if updates_scaling else create_moments(0),
            scalars=self._scalars,
            std_head=np.zeros((0, 0), np.float32),
            memory=NO_MEMORY,
        )

    @classmethod
    def from_policy(cls, policy: MlpPolicy, horizon: int = 0) -> MlpActor:
        """Copy `policy`. With `horizon` 0, a time feature is an input like the sensors."""
        policy.check_shapes()  # `layers` is a list, so it may have changed since construction
        network = Network(policy.sizes, policy.activation)
        parameters = simd.allocate_aligned_zeros(network.end)
        network.write_layers(parameters, policy.layers)
        actor = cls(network, parameters, policy.scaling, policy.memory)
        actor.copy_output_stage(policy)
        actor._scalars[HORIZON] = horizon if policy.has_clock else 0
        return actor

    def copy_output_stage(self, policy: MlpPolicy) -> None:
        """Copy the operations that follow the last layer of `policy`."""
        self._scalars[OUTPUT_LIMIT] = policy.output_limit
        self._scalars[SQUASHED] = policy.squashed
        self._scalars[NOISE_AFTER_TANH] = policy.noise_after_tanh
        if policy.std_head:
            self.set_std_head(policy.std_head)

    def set_std_head(self, head: StdHead) -> None:
        self._scalars[IS_QUADRATIC] = head.kind == QUADRATIC
        matrix = np.ascontiguousarray(np.column_stack([head.weights, head.biases]))
        self.arrays = self.arrays._replace(std_head=matrix)

    def add_observations(self, observations: Float64Array) -> None:
        """Merge `observations` (samples, components) into `moments`, but keep the scaling."""
        if len(observations):
            add_observations(observations, self.moments)

    def update_scaling(self, min_std: Float64Array) -> None:
        """Set the input scaling from `moments`, with standard deviations of at least `min_std`."""
        copy_moments(self.moments, min_std, self.input_scaling)

    def start_episodes(self, seeds: range, is_running: BoolArray) -> None:
        """Do nothing, since `reset_states` clears the only state."""

    def reset_states(self, mask: BoolArray) -> None:
        if self.memory is None:
            return
        if len(self.arrays.memory.windows) != len(mask):
            windows = np.zeros((len(mask), self.memory.window_size))
            self.arrays = self.arrays._replace(memory=self.memory.create_arrays(windows))
        self.arrays.memory.windows[mask] = 0

    def encode_observations(self, step: int, signals: Signals) -> None:
        """Fill row `step` of `signals.features` without acting."""
        if self.memory:
            encode_windows(self.arrays.memory, signals.observations[step], signals.features[step])

    def set_elapsed_steps(self, step_count: int) -> None:
        self._scalars[ELAPSED_STEPS] = step_count

    def act(self, step: int, signals: Signals) -> None:
        compute_actions(step, signals, self.arrays)

    def compute_response(self, observations: Float64Array, env_indices: IntArray) -> Float64Array:
        if self.memory is None:
            return self.compute_mean_actions(observations)
        windows = self.arrays.memory.windows[env_indices]
        windows = windows.repeat(len(observations) // len(env_indices), axis=0)
        return self.compute_mean_actions(self.memory.compute_inputs(observations, windows))

    def compute_mean_actions(self, features: Float64Array) -> Float64Array:
        """Return the clipped mean action for each row of `features`. No state changes."""
        actions = np.empty((1, len(features), self.arrays.output_scaling.shape[1]))
        inputs = np.zeros((1, *features.shape), np.float32)
        outputs = np.zeros(actions.shape, np.float32)
        rows = np.ascontiguousarray(features[None])
        # The zeros double as the noises: the kernel reads each element before it overwrites it.
        signals = Signals(rows, rows, inputs, outputs, inputs, outputs, actions)
        arrays = self.arrays._replace(moments=create_moments(0), memory=NO_MEMORY)
        compute_actions(0, signals, arrays)
        return actions[0]

    def has_hidden_memory(self, observations: Float64Array, actions: Float64Array) -> bool:
        return False

    def check_repeatability(self) -> None:
        """Do nothing, since the actions depend only on the episode's observations."""


@entry_kernel
def add_observations(observations: Float64Array, moments: Float64Array) -> None:
    for component in range(moments.shape[1]):
        update_moments(moments, component, observations[:, component])


@kernel
def _set_input_scaling(
    input_scaling: Float64Array, component: int, moments: Float64Array, std: float
) -> None:
    input_scaling[MEAN, component] = mean = moments[MEAN, component]
    # A constant component is not scaled, or any sensor noise on it would become huge.
    input_scaling[STD, component] = std if std > _MIN_RELATIVE_STD * abs(mean) else 1.0


@entry_kernel
def copy_moments(moments: Float64Array, min_std: Float64Array, input_scaling: Float64Array) -> None:
    for component in range(moments.shape[1]):
        std = max(math.sqrt(moments[VARIANCE, component]), min_std[component])
        _set_input_scaling(input_scaling, component, moments, std)


@kernel
def _update_input_scaling(
    observations: Float64Array, moments: Float64Array, input_scaling: Float64Array
) -> None:
    for component in range(moments.shape[1]):
        std = math.sqrt(update_moments(moments, component, observations[:, component]))
        _set_input_scaling(input_scaling, component, moments, std)


@kernel
def _compute_state_dependent_std(
    head: Float32Array, activations: Float32Array, row: int, column: int, is_quadratic: bool
) -> float:
    """Evaluate one row of a `StdHead` on the hidden activations that start at `row`."""
    total = float(head[-1])
    for j in range(len(head) - 1):
        activation = activations[row + j, column]
        total += head[j] * (activation * activation if is_quadratic else activation)
    if is_quadratic:
        return math.sqrt(total)
    return math.exp(min(max(total, _MIN_LOG_STD), _MAX_LOG_STD))


@entry_kernel
def compute_actions(step: int, signals: Signals, actor: ActorArrays) -> None:
    """Fill row `step` of the inputs, the outputs and the actions.

    With a `std_head`, `signals.action_noise` is multiplied by the head's standard deviation.
    """
    has_memory = len(actor.memory.observation_filters) > 0
    if has_memory:
        encode_windows(actor.memory, signals.observations[step], signals.features[step])
    _run_network(step, signals, actor)
    if has_memory:
        advance_windows(actor.memory, signals.observations[step], signals.actions[step])


@kernel
def _run_network(step: int, signals: Signals, actor: ActorArrays) -> None:
    _, features, sensor_noise, action_noise, inputs, outputs, actions = signals
    parameters, layout, activations, input_scaling, output_scaling, moments, scalars, head, _ = (
        actor
    )
    _update_input_scaling(features[step], moments, input_scaling)
    hidden_row, output_row = layout[-1, INPUT_ROW], layout[-1, OUTPUT_ROW]
    sensor_count, output_limit = inputs.shape[2], np.float32(scalars[OUTPUT_LIMIT])
    for first_env in range(0, features.shape[1], COLUMN_COUNT):
        column_count = min(COLUMN_COUNT, features.shape[1] - first_env)
        for env in range(first_env, first_env + column_count):
            for j in range(input_scaling.shape[1]):
                if j < sensor_count:
                    reading = features[step, env, j] + sensor_noise[step, env, j]
                else:
                    reading = 1 - (scalars[ELAPSED_STEPS] + step) / scalars[HORIZON]
                scaled = (reading - input_scaling[MEAN, j]) / input_scaling[STD, j]
                limit = input_scaling[CLIP, j]
                activations[j, env - first_env] = min(max(scaled, -limit), limit)
            for j in range(sensor_count):
                inputs[step, env, j] = activations[j, env - first_env]
        run_mlp_forward(parameters, layout, activations, column_count)
        for env in range(first_env, first_env + column_count):
            column = env - first_env
            for j in range(outputs.shape[2]):
                mean, noise = activations[output_row + j, column], action_noise[step, env, j]
                if len(head) and noise:
                    std = _compute_state_dependent_std(
                        head[j], activations, hidden_row, column, scalars[IS_QUADRATIC] > 0
                    )
                    noise = np.float32(noise * std)
                mean = min(max(mean, -output_limit), output_limit)
                if scalars[NOISE_AFTER_TANH]:
                    mean = np.float32(math.tanh(mean))
                outputs[step, env, j] = noise + mean
                output = float(outputs[step, env, j])
                if scalars[SQUASHED] and not scalars[NOISE_AFTER_TANH]:
                    output = math.tanh(output)
                action = output_scaling[CENTRE, j] + output_scaling[SCALE, j] * output
                actions[step, env, j] = min(
                    max(action, output_scaling[LOW, j]), output_scaling[HIGH, j]
                )
