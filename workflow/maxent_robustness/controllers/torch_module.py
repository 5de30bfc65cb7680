"""A policy's mean action as a torch module, for automatic differentiation."""

import torch
from torch import Tensor, nn

from maxent_robustness.controllers.mlp_policy import MlpPolicy
from maxent_robustness.numerics.activations import ACTIVATIONS


class MeanAction(nn.Module):
    """Maps observations (..., *observation shape) to unclipped mean actions (..., actions).

    Its only parameters are those of `network`, the mean network. The scaling arrays are buffers.
    """

    observation_mean: Tensor
    observation_std: Tensor
    action_centre: Tensor
    action_scale: Tensor

    def __init__(self, policy: MlpPolicy) -> None:
        super().__init__()
        modules: list[nn.Module] = []
        for (weights, biases), name in zip(
            policy.layers, [*policy.activations, "identity"], strict=True
        ):
            # The meta device skips the random initialisation, which would advance torch's RNG.
            linear = nn.Linear(weights.shape[1], len(biases), device="meta")
            linear.weight, linear.bias = (
                nn.Parameter(torch.tensor(array)) for array in (weights, biases)
            )
            modules += [linear, getattr(nn, ACTIVATIONS[name].torch_name)()]
        self.network = nn.Sequential(*modules[:-1])
        self.output_limit, self.squashed = policy.output_limit, policy.squashed
        self.observation_clip = policy.scaling.observation_clip
        self.observation_ndim = policy.scaling.observation_mean.ndim
        # The buffers stay in float64: float32 cannot resolve a small std around a large mean.
        for name in ("observation_mean", "observation_std", "action_centre", "action_scale"):
            self.register_buffer(name, torch.tensor(getattr(policy.scaling, name).ravel()))

    def normalise_observations(self, observations: Tensor) -> Tensor:
        """Return the network's inputs for flat `observations`, in the dtype of its weights."""
        scaled = (observations - self.observation_mean) / self.observation_std
        weights = next(self.network.parameters())
        return scaled.clamp(-self.observation_clip, self.observation_clip).to(weights.dtype)

    def forward(self, observations: Tensor) -> Tensor:
        batch_shape = observations.shape[: observations.ndim - self.observation_ndim]
        flat_observations = observations.reshape(*batch_shape, len(self.observation_mean))
        outputs = self.network(self.normalise_observations(flat_observations)).clamp(
            -self.output_limit, self.output_limit
        )
        outputs = outputs.tanh() if self.squashed else outputs
        return (self.action_centre + self.action_scale * outputs).to(outputs.dtype)
