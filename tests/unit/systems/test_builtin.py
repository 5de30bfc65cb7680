"""The options, equilibria, costs and single steps of the built-in systems."""

import gymnasium
import numpy as np
import pytest
from maxent_robustness.errors import UserError
from maxent_robustness.systems.builtin.kuramoto_sivashinsky import compute_etdrk4_coefficients

from support.builtin_systems import KS, LORENZ, compute_gaussians, create_wave, step_from_state
from support.errors import assert_error


@pytest.mark.parametrize("points", [192, 195, 200, 211, 250, 640])
def test_ks_step_on_long_grid_matches_reference_etdrk4_in_any_batch(points):
    """One signal fills the SIMD lanes, unless `points` has no divisor from 8 to 16 (211)."""
    states = np.random.default_rng(0).normal(size=(3, points))
    states[1] = np.nan  # must not contaminate the scratch space for the next environment
    actions = np.tile(np.cos(np.arange(8.0)), (3, 1))
    envs = gymnasium.make_vec(KS, 3, points=points)
    envs.reset(options={"state": states})
    envs.step(actions)
    np.testing.assert_array_equal(
        envs.state[2], step_from_state(KS, states[2], actions[2], points=points)
    )

    advection, decay, half, q, first, middle, last = compute_etdrk4_coefficients(22, points, 0.05)
    forcing = np.fft.fft(10 * actions[2] @ compute_gaussians(points, np.arange(8) * 22 / 8))

    def compute_rate(spectrum):
        return forcing + 1j * advection * np.fft.fft(np.fft.ifft(spectrum).real ** 2)

    rate_v = compute_rate(v := np.fft.fft(states[2]))
    rate_a = compute_rate(a := half * v + q * rate_v)
    rate_b = compute_rate(half * v + q * rate_a)
    rate_c = compute_rate(half * a + q * (2 * rate_b - rate_v))
    expected = np.fft.ifft(decay * v + first * rate_v + middle * (rate_a + rate_b) + last * rate_c)
    np.testing.assert_allclose(envs.state[2], expected.real, atol=1e-12)


def test_ks_equilibria_have_published_energies():
    equilibria = gymnasium.make(KS).unwrapped.equilibria
    energies = [np.mean(v**2) / 2 for v in equilibria]
    np.testing.assert_allclose(energies, [0, 0.2609, 0.4382, 1.5876], atol=5e-5)
    for v in equilibria:
        np.testing.assert_allclose(step_from_state(KS, v), v, atol=1e-10)
    assert equilibria[2] @ np.sin(4 * np.pi * np.arange(64) / 64) < 0


def test_ks_e2_has_published_eigenvalues():
    envs = gymnasium.make_vec(KS, 128, substeps=4)
    envs.reset(options={"state": envs.equilibria[2] + 1e-6 * np.vstack([np.eye(64), -np.eye(64)])})
    envs.step(np.zeros((128, 8)))
    multipliers = np.linalg.eigvals((envs.state[:64] - envs.state[64:]) / 2e-6)
    rates = np.log(multipliers[abs(multipliers) > 0.99].astype(complex)) / 0.05
    for published in (0.1390 + 0.2384j, 0, -0.0840 + 0.1602j):
        assert abs(rates - published).min() < 2e-4
    assert rates.real.max() == pytest.approx(0.1390, abs=1e-4)


def test_observation_and_cost_match_their_definitions():
    env = gymnasium.make(KS, target=1, control_penalty=0.5)
    env.reset(seed=0)
    action = np.linspace(-2, 2, 8)
    observation, reward, *_ = env.step(action)
    state, target = env.unwrapped.state, env.unwrapped.equilibria[1]
    sensors = compute_gaussians(64, (np.arange(8) + 0.5) * 22 / 8)
    np.testing.assert_allclose(observation, sensors @ state / 8, rtol=1e-6)
    control = 10 * action.clip(-1, 1)
    assert -reward == pytest.approx(np.sum((state - target) ** 2) + 0.5 * control @ control)

    observation, _ = gymnasium.make(LORENZ, start_noise=0).reset()
    np.testing.assert_allclose(observation, np.array([72**0.5, 72**0.5, 27]) / 50, rtol=1e-6)


def test_positions_outside_domain_are_rejected():
    with pytest.raises(UserError, match=r"actuators.*22"):
        gymnasium.make(KS, actuators=range(0, 64, 8))


@pytest.mark.parametrize("devices", [0, 2.5, [], [1, "a"], [float("nan")], True, None, 257])
def test_sensors_other_than_count_or_positions_are_rejected(devices):
    with pytest.raises(UserError, match=r"options\.sensors"):
        gymnasium.make(KS, sensors=devices)


def test_diverged_env_does_not_affect_others_in_batch():
    envs = gymnasium.make_vec(KS, 3)
    envs.reset(options={"state": np.array([create_wave(64), np.full(64, np.nan), create_wave(64)])})
    terminated = envs.step(np.zeros((3, 8)))[2]
    assert terminated.tolist() == [False, True, False]
    np.testing.assert_array_equal(envs.state[2], step_from_state(KS, create_wave(64)))


def test_unknown_option_is_rejected_with_suggestion():
    with pytest.raises(UserError, match=r"(?s)gian.*gain"):
        gymnasium.make(KS, gian=1)


def test_equilibrium_that_does_not_exist_at_length_is_rejected():
    with assert_error("equilibrium-not-found", "E2", "length 8", "options.start"):
        gymnasium.make(KS, length=8).reset()


def test_action_of_wrong_shape_is_rejected():
    with pytest.raises(UserError, match="shape"):
        step_from_state(LORENZ, np.zeros(3), np.zeros(2))
