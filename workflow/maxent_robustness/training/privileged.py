"""The scaling of the inputs that only an asymmetric critic gets."""

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.controllers.mlp_actor import add_observations, copy_moments
from maxent_robustness.numerics.moments import create_moments


class PrivilegedScaler:
    """Standardises `size` inputs by their running moments, and clips them to ±`clip`.

    Attributes
    ----------
    scaling : array of shape (3, size)
        The mean, the standard deviation and the clip, like an actor's `input_scaling`.
    """

    def __init__(self, size: int, clip: float) -> None:
        self.moments = create_moments(size)
        self.scaling = np.tile([[0.0], [1.0], [clip]], size)

    def add_samples(self, inputs: Float64Array) -> None:
        """Update the scaling with `inputs` of shape (samples, size)."""
        if inputs.size:
            add_observations(np.ascontiguousarray(inputs), self.moments)
            copy_moments(self.moments, np.zeros(inputs.shape[1]), self.scaling)
