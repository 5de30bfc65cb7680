"""`diffusion` of `mr.ode`, against closed-form moments."""

import json

import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.controllers.factory import to_controller
from scipy import stats

from support.errors import assert_error
from support.memory import run_list

EPISODE_COUNT = 20_000


def create_system(**keywords):
    defaults = {
        "rates": lambda t, x, u, p: np.array([u[0], -p[0] * x[1], -p[1] * x[2]]),
        "diffusion": lambda t, x, u, p: np.array([0.5, 2.0, 3.0]),
        "start": lambda random, p: np.zeros(3),
        "parameters": {"slow": 1.0, "fast": 12.0},
        "time_step": 0.25,
    }
    return mr.ode(
        cost=lambda x, u, p: x[0] ** 2,
        action_low=[-1],
        action_high=[1],
        max_episode_steps=4,
        **defaults | keywords,
    )


def sample_states(system, **options):
    """Return the states (step, episode, component) after each step without control."""
    envs = system.make_vec(EPISODE_COUNT, **options)
    envs.reset(seed=0)
    return np.array([envs.step(np.zeros((EPISODE_COUNT, 1)))[0] for _ in range(4)])


def test_variances_match_those_of_wiener_and_ornstein_uhlenbeck_processes():
    states, times = sample_states(create_system()), 0.25 * np.arange(1, 5)[:, None]
    rates = np.array([1e-9, 1.0, 12.0])
    expected = np.array([0.5, 2.0, 3.0]) ** 2 * -np.expm1(-2 * rates * times) / (2 * rates)
    np.testing.assert_allclose(states.var(axis=1), expected, rtol=0.04)
    samples = np.column_stack([states[0], np.diff(states[..., 0], axis=0).T])
    assert abs(np.corrcoef(samples.T) - np.eye(6)).max() < 0.03
    assert stats.kstest(states[0, :, 0] / 0.25, "norm").pvalue > 0.01


def test_noise_that_depends_on_the_state_has_the_moments_of_ito():
    system = create_system(
        rates=lambda t, x, u, p: -0.5 * x,
        diffusion=lambda t, x, u, p: 0.4 * x,
        start=lambda random, p: [1.0],
    )
    states = sample_states(system)[-1]
    assert states.mean() == pytest.approx(np.exp(-0.5), rel=0.015)
    assert (states**2).mean() == pytest.approx(np.exp(-1 + 0.4**2), rel=0.03)


def test_one_number_adds_independent_noise_to_each_component_of_a_map():
    system = create_system(
        rates=None,
        step=lambda t, x, u, p: 0.5 * x,
        diffusion=lambda t, x, u, p: 2.0,
        time_step=None,
    )
    np.testing.assert_allclose(np.cov(sample_states(system)[1].T), 5 * np.eye(3), atol=0.15)


def test_noise_does_not_depend_on_the_controller_or_the_substeps():
    paths = []
    for action, substeps in (0.0, 16), (0.5, 16), (0.0, 23):
        system = {"env": create_system(), "options": {"substeps": substeps}}
        episodes, _ = run_list(to_controller(lambda y, action=action: [action]), system, [])
        drift = action * 0.25 * np.arange(4)
        paths.append([run.observations[:, 0] - drift for run in episodes.trajectories])
    np.testing.assert_allclose(paths[1:], [paths[0]] * 2, atol=1e-12)
    assert len(np.unique(np.array(paths[0])[:, 1:])) == 12


def test_uncompiled_equations_get_the_same_noise():
    def compute_diffusion(t, x, u, p):
        return np.array(json.loads("[0.5, 2, 3]"))

    uncompiled = create_system(diffusion=compute_diffusion)
    assert uncompiled.dynamics().get_addresses is None and create_system().dynamics().get_addresses
    costs = [
        run_list(to_controller(lambda y: [0.1]), system, [])[0].cost
        for system in (uncompiled, create_system())
    ]
    np.testing.assert_allclose(*costs, rtol=1e-12)


def test_regulator_is_designed_for_the_drift():
    system = create_system(target=[0, 0, 0])
    gains = [
        mr.regulator(plant, action_weight=1).predict(np.eye(3) / 10)
        for plant in (system, create_system(target=[0, 0, 0], diffusion=None, substeps=9))
    ]
    np.testing.assert_allclose(*gains, atol=1e-6)


def test_diffusion_of_another_size_is_rejected():
    with assert_error("invalid-result-shape", "diffusion", 3, 2):
        create_system(diffusion=lambda t, x, u, p: [1, 1]).make()
