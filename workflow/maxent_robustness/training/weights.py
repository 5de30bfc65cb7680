"""Orthogonal weight initialisation, and a bound on the product of the layers' spectral norms."""

import math
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from maxent_robustness.arrays import Float32Array, Float64Array
from maxent_robustness.controllers.mlp_policy import Layers

HIDDEN_GAIN, ACTION_GAIN, VALUE_GAIN = np.sqrt(2), 0.01, 1.0
# Shrinks each norm slightly further, so that the bound still holds after rounding to float32.
_ROUNDING_MARGIN = 1 - 1e-6

_get_threadpool_controller = cache(ThreadpoolController)


def _limit_to_one_thread() -> AbstractContextManager[object]:
    """Return a context in which LAPACK uses one thread, since its rounding depends on the count."""
    return _get_threadpool_controller().limit(limits=1)


def initialise_weights(layers: Layers, output_gain: float, rng: np.random.Generator) -> None:
    """Fill each weight matrix with a random orthogonal one times a gain, in place.

    The gain is `HIDDEN_GAIN`, or `output_gain` in the last layer. Biases are not changed.
    """
    gains = [HIDDEN_GAIN] * (len(layers) - 1) + [output_gain]
    with _limit_to_one_thread():
        for (weights, _), gain in zip(layers, gains, strict=True):
            weights[:] = gain * _sample_orthogonal_matrix(weights.shape, rng)


def _sample_orthogonal_matrix(shape: tuple[int, ...], rng: np.random.Generator) -> Float64Array:
    q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
    q *= np.sign(np.diag(r))  # makes the distribution uniform (Haar)
    return q if q.shape == shape else q.T


def project_weights(layers: Layers, max_norm_product: float | None) -> None:
    """Enforce `max_norm_product` on the weights of `layers`, in place. None means no bound.

    Weights that are not finite are left for the learner's divergence check.
    """
    if max_norm_product and all(np.isfinite(weights).all() for weights, _ in layers):
        with _limit_to_one_thread():
            clip_norm_product([weights for weights, _ in layers], max_norm_product)


def clip_norm_product(matrices: list[Float32Array], max_norm_product: float) -> None:
    """Reduce the product of the spectral norms to at most `max_norm_product`, in place.

    All norms shrink by the same factor. Each matrix is replaced by the nearest one of its new
    norm: singular values above that norm are clipped, and the others do not change.
    """
    tall_matrices = [matrix if len(matrix) >= matrix.shape[1] else matrix.T for matrix in matrices]
    # The eigenvalues of WᵀW are the squared singular values of W, in ascending order.
    spectra = [np.linalg.eigh(matrix.T.astype(float) @ matrix) for matrix in tall_matrices]
    norm_product = math.prod(eigenvalues[-1] for eigenvalues, _ in spectra) ** 0.5
    if norm_product <= max_norm_product:
        return
    factor = _ROUNDING_MARGIN * (max_norm_product / norm_product) ** (1 / len(tall_matrices))
    for matrix, (eigenvalues, eigenvectors) in zip(tall_matrices, spectra, strict=True):
        max_eigenvalue = factor**2 * eigenvalues[-1]
        is_clipped = eigenvalues > max_eigenvalue
        reductions = 1 - np.sqrt(max_eigenvalue / eigenvalues[is_clipped])
        directions = eigenvectors[:, is_clipped]
        matrix[:] = matrix - (matrix @ directions * reductions) @ directions.T
