"""The weights and settings of a policy whose mean action comes from a multilayer perceptron.

This is the data that actors, exporters and measures read. `policy.Policy` adds the methods that
users call, which depend on those modules.
"""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from maxent_robustness.arrays import Float32Array, Float64Array
from maxent_robustness.controllers.interface import Interface
from maxent_robustness.controllers.memory import Memory
from maxent_robustness.controllers.scaling import InvalidPolicyError, Scaling, to_array
from maxent_robustness.errors import UserError
from maxent_robustness.numerics.activations import ACTIVATIONS, expand_activation_names
from maxent_robustness.storage.table import Table
from maxent_robustness.systems.nominal_action import get_nominal_action

Layers = list[tuple[Float32Array, Float32Array]]
"""The weights (outputs, inputs) and the biases of each layer."""

LOG_LINEAR, QUADRATIC = "log-linear", "quadratic"
LOG_STD_RANGE = -20.0, 2.0

_MAX_FINITE_LOG_STD = 88
"""exp(log_std) overflows float32 above this value."""


class StdHead(NamedTuple):
    """Computes the outputs' standard deviations from the inputs h of the network's last layer.

    log-linear (SAC):  log std = clip(weights h + biases, LOG_STD_RANGE)
    quadratic (gSDE):  std² = weights h² + biases
    """

    kind: str
    weights: Float32Array
    biases: Float32Array


@dataclass(frozen=True, eq=False)
class MlpPolicy:
    """The docstring of `policy.Policy` describes the fields."""

    layers: Layers = field(repr=False)
    activation: str
    log_std: Float32Array | None = field(repr=False)
    scaling: Scaling = field(repr=False)
    alpha: float | None = None
    seed: int | None = None
    step: int | None = None
    history: Table | None = field(default=None, repr=False)
    settings: str = field(default="{}", repr=False)
    std_head: StdHead | None = field(default=None, repr=False)
    output_limit: float = field(default=np.inf, repr=False)
    squashed: bool = False
    has_clock: bool = False
    noise_after_tanh: bool = False
    input_names: tuple[str, ...] = field(default=(), repr=False)
    memory: Memory | None = field(default=None, repr=False)
    interface: Interface = field(default=Interface(), repr=False)

    def __post_init__(self) -> None:
        layers = [
            (to_array(weights, np.float32, "weights"), to_array(biases, np.float32, "biases"))
            for weights, biases in self.layers
        ]
        object.__setattr__(self, "layers", layers)
        if self.log_std is not None:
            object.__setattr__(self, "log_std", to_array(self.log_std, np.float32, "log_std"))
        if self.std_head:
            kind, *arrays = self.std_head
            arrays = [to_array(array, np.float32, "std_head") for array in arrays]
            object.__setattr__(self, "std_head", StdHead(kind, *arrays))
        self.check_shapes()
        self._check_values()

    def _check_values(self) -> None:
        has_finite_std = self.log_std is None or (self.log_std < _MAX_FINITE_LOG_STD).all()
        arrays = [self.parameters, *(self.std_parameters if self.std_head else ())]
        if not (has_finite_std and all(np.isfinite(array).all() for array in arrays)):
            raise InvalidPolicyError(
                "The policy's weights or its actions' standard deviations are not finite."
            )
        if not (isinstance(self.output_limit, Real) and self.output_limit > 0):
            raise InvalidPolicyError(
                "The policy's output_limit must be a positive number "
                f"(got {self.output_limit!r:.40})."
            )
        for name, value_type, expected in (
            ("alpha", Real, "a number"),
            ("seed", Integral, "an integer"),
            ("step", Integral, "an integer"),
        ):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, value_type) or math.isnan(value)):
                raise InvalidPolicyError(
                    f"The policy's {name} must be {expected} or None (got {value!r:.40})."
                )

    def check_shapes(self) -> None:
        """Raise an InvalidPolicyError unless all arrays fit together. Kernels check no bounds."""
        self._check_layer_shapes()
        if head := self.std_head:
            shapes = head.weights.shape, head.biases.shape
            expected = tuple(array.shape for array in self.layers[-1])
            is_known = head.kind in (LOG_LINEAR, QUADRATIC)
            if shapes != expected or not is_known or self.log_std is not None:
                raise InvalidPolicyError(
                    f"The policy's std_head has the kind {head.kind!r:.40} and the shapes "
                    f"{shapes}. It must be {LOG_LINEAR} or {QUADRATIC}, with the shapes {expected} "
                    "of the last layer, and log_std must be None."
                )
        if self.noise_after_tanh and not (self.squashed and self.log_std is not None):
            raise InvalidPolicyError(
                "The policy's noise_after_tanh needs `squashed` and a `log_std`."
            )
        if memory := self.memory:
            sizes = [memory.input_count, len(memory.initial_action)]
            if self.has_clock or sizes != [self.sizes[0], self.sizes[-1]]:
                raise InvalidPolicyError(
                    f"The policy's memory has {sizes[0]} inputs and {sizes[1]} actions, but its "
                    f"layers have the sizes {self.sizes}. It cannot have a time feature either."
                )
        named_shape = (len(self.input_names) + self.has_clock,)
        if self.input_names and self.observation_shape != named_shape:
            raise InvalidPolicyError(
                f"The policy has {len(self.input_names)} input_names for {self.sizes[0]} inputs."
            )
        names = self.activation.split(",") if isinstance(self.activation, str) else [None]
        if not set(names) <= set(ACTIVATIONS) or len(self.activations) != len(self.layers) - 1:
            raise InvalidPolicyError(
                f"The policy's activation is {self.activation!r}, not one of "
                f"{', '.join(ACTIVATIONS)}."
            )

    def _check_layer_shapes(self) -> None:
        size = self.scaling.observation_mean.size
        for index, (weights, biases) in enumerate(self.layers):
            if biases.ndim != 1 or weights.shape != (len(biases), size) or not weights.size:
                raise InvalidPolicyError(
                    f"The policy's layer {index} has weights {weights.shape} and biases "
                    f"{biases.shape}, which do not fit its {size} inputs."
                )
            size = len(biases)
        action_count = self.scaling.action_low.size
        log_std_shape = (action_count,) if self.log_std is None else self.log_std.shape
        if not self.layers or size != action_count or log_std_shape != (action_count,):
            raise InvalidPolicyError(
                f"The policy's {len(self.layers)} layers give {size} outputs and its log_std has "
                f"the shape {log_std_shape}, which do not fit its {action_count} actions."
            )

    @property
    def activations(self) -> list[str]:
        """The name of each hidden layer's activation function."""
        return expand_activation_names(self.activation, len(self.layers) - 1)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of one observation, with any time feature."""
        return self.memory.observation_shape if self.memory else self.scaling.observation_mean.shape

    @property
    def nominal_action(self) -> Float64Array:
        """The flat action for an observation that is not finite."""
        bounds = Box(self.scaling.action_low, self.scaling.action_high, dtype=np.float64)
        if len(values := self.interface.nominal_action) == self.sizes[-1]:
            return np.clip(values, bounds.low.ravel(), bounds.high.ravel())
        return get_nominal_action(bounds).ravel()

    @property
    def is_stochastic(self) -> bool:
        return self.log_std is not None or self.std_head is not None

    @property
    def action_std(self) -> Float64Array | None:
        """Each action's standard deviation in the environment's units, if it is constant."""
        if self.log_std is None:
            return None
        return np.exp(self.log_std) * abs(self.scaling.action_scale.ravel())

    @property
    def sizes(self) -> list[int]:
        """The number of inputs, then each layer's number of outputs."""
        return [self.layers[0][0].shape[1], *(len(biases) for _, biases in self.layers)]

    @property
    def parameters(self) -> Float32Array:
        """The mean network as one vector: each layer's weights, then its biases."""
        return np.concatenate([array.ravel() for layer in self.layers for array in layer])

    def unflatten_parameters(self, parameters: ArrayLike) -> Layers:
        """Split a vector like `parameters` into layers of this policy's shapes."""
        templates = [array for layer in self.layers for array in layer]
        offsets = np.cumsum([template.size for template in templates])[:-1]
        slices = np.split(np.asarray(parameters, np.float32), offsets)
        arrays = [
            values.reshape(template.shape)
            for values, template in zip(slices, templates, strict=True)
        ]
        return list(zip(arrays[::2], arrays[1::2], strict=True))

    @property
    def std_parameters(self) -> list[Float32Array]:
        """The arrays that determine the actions' standard deviations."""
        if self.log_std is not None:
            return [self.log_std]
        return [self.std_head.weights, self.std_head.biases] if self.std_head else []

    @property
    def fingerprint(self) -> str:
        """A digest of the weights, which links a result to the policy that produced it."""
        content = b"".join(array.tobytes() for array in (self.parameters, *self.std_parameters))
        return hashlib.sha256(content).hexdigest()[:16]

    def check_spaces(self, observation_space: Box, action_space: Box) -> None:
        """Raise a UserError unless the policy has the spaces' shapes and action bounds."""
        scaling = self.scaling
        sensor_shape = (self.sizes[0] - 1,) if self.has_clock else self.observation_shape
        action_shape = scaling.action_low.shape
        if (sensor_shape, action_shape) != (observation_space.shape, action_space.shape):
            raise UserError(
                f"The policy maps observations {sensor_shape} to actions {action_shape}, but the "
                f"environment has observations {observation_space.shape} and actions "
                f"{action_space.shape}.",
                code="shape-mismatch",
            )
        bounds = [scaling.action_low, scaling.action_high]
        if not np.allclose(bounds, [action_space.low, action_space.high], atol=1e-7):
            raise UserError(
                f"The policy's actions lie between {bounds[0]} and {bounds[1]}, but the "
                f"environment's between {action_space.low} and {action_space.high}.",
                code="action-bounds-mismatch",
            )

    def reject_memory(self, function_name: str) -> None:
        """Raise a UserError if the policy has memory, for a function of single observations."""
        if self.memory:
            raise UserError(
                f"`{function_name}` takes single observations, but this policy has a history of "
                f"{self.memory.length}. Call `state = policy.create_state()` for each episode, and "
                "`action, state = policy.compute_action(observation, state)` for each step.",
                code="controller-has-memory",
            )

    def flatten_observations(self, observations: ArrayLike) -> tuple[Float64Array, tuple[int, ...]]:
        """Return `observations` as an array (rows, components), and their batch's shape."""
        if isinstance(observations, Mapping):
            raise UserError(
                "The policy takes a flat array, not a dict. Convert the observation with "
                "`gymnasium.spaces.flatten(env.observation_space, observation)`, which gives the "
                "order of `policy.input_names`.",
                code="shape-mismatch",
            )
        values, shape = np.array(observations, np.float64), self.observation_shape
        batch_shape = values.shape[: values.ndim - len(shape)]
        if values.shape != batch_shape + shape:
            raise UserError(
                f"The policy takes observations of shape {shape}, not {values.shape}.",
                code="shape-mismatch",
            )
        return np.ascontiguousarray(values.reshape(-1, math.prod(shape))), batch_shape
