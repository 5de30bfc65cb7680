"""Running means and variances, for normalising observations and rewards.

The moments are an array (3, size) with the rows MEAN, VARIANCE and COUNT, and one column per
component. Variances are population variances, as in `numpy.var`.
"""

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.numerics.jit import kernel

MEAN, VARIANCE, COUNT = range(3)


def create_moments(size: int) -> Float64Array:
    """Return the moments of `size` components that have no samples yet.

    Stable-Baselines3's `VecNormalize` starts from a prior with mean 0 and variance 1. This does
    not, because the prior would dominate the variance of a small signal with a large offset.
    """
    return np.zeros((3, size))


@kernel
def update_moments(moments: Float64Array, component: int, values: Float64Array) -> float:
    """Merge a batch of `values` into the moments of `component`, and return its new variance.

    For n old and m new samples whose means differ by d, the sums of squared deviations combine as
    S = S_old + S_new + d² n m / (n + m).
    """
    batch_mean = sum_of_squares = 0.0
    for value in values:
        batch_mean += value / len(values)
    for value in values:
        sum_of_squares += (value - batch_mean) ** 2
    old_count, shift = moments[COUNT, component], batch_mean - moments[MEAN, component]
    count = old_count + len(values)
    sum_of_squares += (
        moments[VARIANCE, component] * old_count + shift**2 * old_count * len(values) / count
    )
    moments[MEAN, component] += shift * len(values) / count
    moments[VARIANCE, component], moments[COUNT, component] = sum_of_squares / count, count
    return sum_of_squares / count
