"""The sensitivity of the action to the observation, in the environment's units like the noise."""

import math

import numpy as np

from maxent_robustness.controllers.policy import Policy
from maxent_robustness.measures.decorator import measure
from maxent_robustness.measures.derivatives import compute_spectral_norms
from maxent_robustness.measures.subject import Subject
from maxent_robustness.numerics.activations import ACTIVATIONS

_MAX_DIFFERENCES = 5000
"""The budget of central differences for a controller that is Python code, at two calls each."""


@measure("input Jacobian norm")
def input_jacobian_norm(subject: Subject) -> float:
    """Return the mean spectral norm of d(action)/d(observation) over visited states."""
    if isinstance(subject.controller, Policy):
        return float(subject.derivatives.jacobian_norm.mean())
    observations, steps = subject.sample_observations(
        max(_MAX_DIFFERENCES // subject.observations.shape[1], 16)
    )
    return float(compute_spectral_norms(subject.response.jacobians(observations, steps)).mean())


@measure("tightness of the Lipschitz bound")
def lipschitz_tightness(subject: Subject) -> float:
    """Return the largest Jacobian norm over visited states, divided by its upper bound.

    The bound is the product of the layers' spectral norms and the activations' maximum slopes, so
    the ratio is at most 1.
    """
    scaling = subject.policy.scaling
    matrices = [weights.astype(float) for weights, _ in subject.policy.layers]
    matrices[0] /= scaling.observation_std.ravel()
    if memory := subject.policy.memory:
        matrices[0] = matrices[0] @ memory.observation_jacobian
    matrices[-1] *= scaling.action_scale.reshape(-1, 1)
    bound = math.prod(float(np.linalg.norm(matrix, 2)) for matrix in matrices)
    bound *= math.prod(ACTIVATIONS[name].max_slope for name in subject.policy.activations)
    return float(subject.derivatives.jacobian_norm.max() / bound) if bound else np.nan
