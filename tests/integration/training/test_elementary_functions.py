"""Accuracy of the float32 tanh, exp and log that the update kernels use."""

import numpy as np
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.numerics import elementary, simd
from maxent_robustness.numerics.jit import kernel

from support.helpers import create_random_policy


def test_tanh_has_float32_accuracy():
    identity_layer = np.ones((1, 1), np.float32), np.zeros(1, np.float32)
    policy = Policy(
        [identity_layer, identity_layer],
        "tanh",
        identity_layer[1],
        create_random_policy([1, 1], bound=2).scaling,
    )
    x = np.concatenate([np.linspace(-12, 12, 200_001), np.logspace(-30, 30, 601)]).astype("f4")
    np.testing.assert_allclose(
        policy.predict(x[:, None])[:, 0], np.tanh(x.astype(float)), rtol=4e-7
    )


@kernel
def _apply_exp_and_log(x, y):
    zero = simd.zeros(x, 16)
    for offset in range(0, len(x), 16):
        simd.store(x, offset, elementary.exp(simd.load(zero, x, offset)))
        simd.store(y, offset, elementary.log(simd.load(zero, y, offset)))


def test_exp_and_log_have_float32_accuracy():
    x, y = np.linspace(-80, 80, 2**16, dtype="f4"), np.logspace(-30, 30, 2**16, dtype="f4")
    expected = np.exp(x.astype(float)), np.log(y.astype(float))
    _apply_exp_and_log(x, y)
    np.testing.assert_allclose([x, y], expected, rtol=3e-7)
