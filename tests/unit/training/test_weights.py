"""The projection that enforces `max_norm_product`."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.training.weights import clip_norm_product

from support.training import compute_norm_product


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.floats(0.01, 1.5))
def test_projection_clips_singular_values(sizes, fraction):
    rng = np.random.default_rng(0)
    before = [
        rng.standard_normal(shape, np.float32) for shape in zip(sizes[1:], sizes, strict=False)
    ]
    after, bound = [matrix.copy() for matrix in before], fraction * compute_norm_product(before)
    clip_norm_product(after, bound)
    assert compute_norm_product(after) <= bound * (1 + 1e-12)
    for old, new in zip(before, after, strict=True):
        u, values, v = np.linalg.svd(old.astype(float), full_matrices=False)
        clipped = values.clip(max=values[0] * fraction ** (1 / len(before)))
        np.testing.assert_allclose(new, u * clipped @ v, atol=1e-4)
