"""The built-in systems against SciPy, Gymnasium and published Lyapunov exponents."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from stable_baselines3 import PPO

from support.builtin_systems import KS, LORENZ, compute_gaussians, create_wave, step_from_state


def compute_lorenz_rates(_, point, action):
    x, y, z = point
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]) + 100 * action


def compute_ks_rates(_, v, action):
    k = 2 * np.pi * np.fft.rfftfreq(len(v), 22 / len(v))
    spectrum = (k**2 - k**4) * np.fft.rfft(v) - 0.5j * k * np.fft.rfft(v * v)
    return np.fft.irfft(spectrum, len(v)) + 10 * action @ compute_gaussians(
        len(v), np.arange(8) * 22 / 8
    )


def integrate_accurately(rates, state, action, duration):
    tolerances = {"rtol": 1e-12, "atol": 1e-12}
    return solve_ivp(rates, (0, duration), state, "DOP853", args=(action,), **tolerances).y[:, -1]


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("env_id", [LORENZ, KS])
def test_env_passes_gymnasium_checker_and_trains_with_stable_baselines(env_id):
    check_env(gymnasium.make(env_id).unwrapped)
    model = PPO("MlpPolicy", env_id, n_steps=256, n_epochs=1, seed=0).learn(256)
    assert [episode["l"] for episode in model.ep_info_buffer] == [200]


@pytest.mark.parametrize(
    ("env_id", "rates", "state", "action", "duration"),
    [
        (LORENZ, compute_lorenz_rates, np.array([1.0, 2, 20]), np.array([0.1, -0.2, 0.3]), 0.1),
        (KS, compute_ks_rates, create_wave(32), 0.1 * np.sin(np.arange(8.0)), 0.4),
    ],
)
def test_integrator_converges_with_fourth_order(env_id, rates, state, action, duration):
    options = {"time_step": duration, **({"points": 32} if env_id == KS else {})}
    expected = integrate_accurately(rates, state, action, duration)
    errors = [
        abs(step_from_state(env_id, state, action, substeps=n, **options) - expected).max()
        for n in (32, 64)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.25)


@given(points=st.integers(16, 70))
def test_ks_step_matches_scipy_for_any_point_count(points):
    action = 0.1 * np.cos(np.arange(8.0))
    actual = step_from_state(
        KS, create_wave(points), action, points=points, substeps=40, time_step=0.01
    )
    np.testing.assert_allclose(
        actual, integrate_accurately(compute_ks_rates, create_wave(points), action, 0.01), atol=1e-7
    )


def estimate_lyapunov_exponents(env_id, count, time_step, substeps, step_count):
    envs = gymnasium.make_vec(env_id, count + 1, time_step=time_step, substeps=substeps)
    envs.reset(seed=0)
    state, zero_action = envs.state[0], np.zeros(envs.action_space.shape)
    state = state + 5 if env_id == LORENZ else state - state.mean()
    directions, log_growth = np.eye(len(state), count), 0
    for step in range(-500, step_count):
        envs.reset(options={"state": np.vstack([state, state + 1e-7 * directions.T])})
        envs.step(zero_action)
        state = envs.state[0]
        directions, triangular = np.linalg.qr((envs.state[1:] - state).T / 1e-7)
        log_growth += np.log(abs(triangular.diagonal())) * (step >= 0)
    return log_growth / (step_count * time_step)


def test_lyapunov_exponents_match_published_values():
    lorenz = estimate_lyapunov_exponents(LORENZ, 3, 0.25, 25, 10_000)
    np.testing.assert_allclose(lorenz, [0.9056, 0, -14.572], atol=0.02)
    assert estimate_lyapunov_exponents(KS, 1, 10, 40, 5000)[0] == pytest.approx(0.048, abs=0.006)


@pytest.mark.parametrize("env_id", [LORENZ, KS])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_native_vector_env_matches_sync_vector_env(env_id, mode):
    native = gymnasium.make_vec(env_id, 11, max_episode_steps=3, autoreset_mode=mode)
    reference = gymnasium.make_vec(
        env_id, 11, "sync", {"autoreset_mode": mode}, max_episode_steps=3
    )
    np.testing.assert_equal(native.reset(seed=5)[0], reference.reset(seed=5)[0])
    native.action_space.seed(0)
    for step in range(10):
        actions = native.action_space.sample()
        actual, expected = native.step(actions), reference.step(actions)
        np.testing.assert_equal(actual[:4], expected[:4])
        np.testing.assert_equal(
            *(list(result[4].get("final_obs", [])) for result in (actual, expected))
        )
        mask = actual[3] * (mode == AutoresetMode.DISABLED) | (np.arange(11) == step)
        np.testing.assert_equal(
            *(envs.reset(options={"reset_mask": mask})[0] for envs in (native, reference))
        )


@given(
    actuators=st.lists(st.floats(-2, 24), min_size=1, max_size=9),
    sensors=st.lists(st.floats(-2, 24), min_size=1, max_size=9),
)
def test_actuators_and_sensors_are_centred_at_configured_positions(actuators, sensors):
    options = {"actuators": actuators, "sensors": sensors, "forcing_penalty": 3, "gain": 2}
    env = gymnasium.make(KS, **options, control_penalty=0.5, time_step=1e-7).unwrapped
    env.reset(options={"state": create_wave(64)})
    action = np.cos(np.arange(len(actuators)))
    observation, reward, *_ = env.step(action)
    forcing = 2 * action @ compute_gaussians(64, np.array(actuators))
    drift = step_from_state(KS, create_wave(64), time_step=1e-7)
    np.testing.assert_allclose((env.state - drift) / 1e-7, forcing, atol=1e-3)
    readings = compute_gaussians(64, np.array(sensors)) @ env.state / 8
    np.testing.assert_allclose(observation, readings, atol=1e-6)
    cost = env.state @ env.state + 3 * forcing @ forcing + 0.5 * 4 * action @ action
    assert -reward == pytest.approx(cost)


def test_distance_cost_takes_the_root_of_the_state_term_only():
    env = gymnasium.make(KS, state_cost="distance", control_penalty=0.5, gain=2).unwrapped
    env.reset(options={"state": create_wave(64)})
    _, reward, *_ = env.step(np.ones(8))
    assert -reward == pytest.approx(np.linalg.norm(env.state) + 0.5 * 2**2 * 8)
