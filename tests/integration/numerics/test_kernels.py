"""Kernels against NumPy. Each test compiles a driver, which is not cached."""

import numpy as np
import pytest
from maxent_robustness.numerics import elementary, simd
from maxent_robustness.numerics.fft import BATCH_SIZE, compute_fft, compute_roots_of_unity
from maxent_robustness.numerics.jit import kernel
from maxent_robustness.numerics.moments import COUNT, MEAN, VARIANCE, create_moments, update_moments
from maxent_robustness.numerics.real_fft import (
    RealFftLayout,
    get_signal_count,
    transform_to_field,
    transform_to_spectrum,
)
from maxent_robustness.numerics.simd import LANES


@pytest.mark.parametrize("point_count", [1, 2, 3, 4, 8, 30, 49, 64, 97, 360])
def test_fft_matches_numpy(point_count):
    buffers = np.random.default_rng(0).normal(size=(2, point_count, 2, BATCH_SIZE))
    expected = np.fft.fft(buffers[1, :, 0] + 1j * buffers[1, :, 1], axis=0)
    result = buffers[compute_fft(buffers, 1, compute_roots_of_unity(point_count))]
    np.testing.assert_allclose(result[:, 0] + 1j * result[:, 1], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("point_count", "signal_count"),
    [(16, 8), (17, 8), (30, 8), (211, 8), (192, 1), (195, 1), (250, 1)],
)
def test_real_fft_matches_numpy_and_inverts(point_count, signal_count):
    layout = RealFftLayout(point_count)
    plan = layout.create_plan()
    assert get_signal_count(plan) == signal_count
    signals = np.random.default_rng(0).normal(size=(point_count, signal_count))
    rows = signals.reshape(layout.row_count, -1)

    def get_field(buffer_index):
        field = plan.field_buffers[buffer_index].reshape(-1, 2 * BATCH_SIZE)
        return field[: layout.row_count, : rows.shape[1]]

    get_field(0)[:] = rows
    spectrum = np.zeros((len(layout.modes), 2, BATCH_SIZE))
    transform_to_spectrum(plan, 0, spectrum)
    expected = np.fft.fft(signals, axis=0)[layout.modes, np.arange(BATCH_SIZE) % signal_count]
    actual, is_used = spectrum[:, 0] + 1j * spectrum[:, 1], layout.modes >= 0
    np.testing.assert_allclose(actual[is_used], expected[is_used], atol=1e-12)
    np.testing.assert_allclose(get_field(transform_to_field(plan, spectrum)), rows, atol=1e-13)


@kernel
def apply_in_place(function, values):
    like = simd.zeros(values, LANES)
    for index in range(0, len(values), LANES):
        simd.store(values, index, function(simd.load(like, values, index)))


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("tanh", np.linspace(-20, 20, 4096)),
        ("exp", np.linspace(-80, 80, 4096)),
        ("log", np.logspace(-30, 30, 4096)),
    ],
)
def test_elementary_function_matches_numpy_to_float32_precision(name, inputs):
    values = inputs.astype(np.float32)
    expected = getattr(np, name)(values.astype(float))
    apply_in_place(getattr(elementary, name), values)
    np.testing.assert_allclose(values, expected, rtol=5e-7)


def test_running_moments_of_small_signal_with_large_offset_match_numpy():
    values, moments = np.random.default_rng(0).normal(1e3, 1e-3, 100), create_moments(2)
    for batch in np.split(values, [1, 40]):
        variance = update_moments(moments, 1, batch)
    assert variance == moments[VARIANCE, 1] == pytest.approx(values.var(), rel=1e-8, abs=0)
    assert moments[MEAN, 1] == pytest.approx(values.mean(), rel=1e-14)
    assert moments[COUNT].tolist() == [0, 100]
