"""Errors that plain step doubling misses: aliased forcing, and stiffness under feedback."""

import math
import re

import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.systems.compiled.plant import Plant
from maxent_robustness.systems.compiled.step_doubling import replace_substeps
from scipy.integrate import solve_ivp

from support.errors import assert_error

MAINS, PWM, END_STOP, LORENZ, FRICTION, BLOW_UP = range(6)


def compute_rates(t, state, u, p):
    plant, rate, _ = p
    x, y, z = state
    if plant == MAINS:
        return np.array([(1 + u[0]) * math.sin(2 * math.pi * rate * t) ** 2 - x / 5, -y, -z])
    if plant == PWM:
        return np.array([(1.0 if rate * t % 1 < (1 + u[0]) / 2 else 0.0) - x / 5, -y, -z])
    if plant == END_STOP:
        return np.array([y, u[0] - 0.05 * y - 4 * x - rate * max(x - 1.2, 0.0), 0.0])
    if plant == LORENZ:
        return np.array([10 * (y - x) + u[0], x * (28 - z) - y, x * y - 8 / 3 * z])
    if plant == FRICTION:
        return np.array([y, u[0] - x - rate * np.sign(y), 0.0])
    return np.array([rate * x**2 + u[0], -y, -z])


SYSTEM = mr.ode(
    rates=compute_rates,
    cost=lambda x, u, p: x[0] ** 2 + x[1] ** 2,
    start=lambda rng, p: rng.normal([0.1, 0, 0], p[2]),
    action_low=[-1],
    action_high=[1],
    parameters={"plant": END_STOP, "rate": 2e3, "start_noise": 0.1},
    time_step=0.1,
    max_episode_steps=100,
)


def compute_resonant_action(y):
    return [np.tanh(5 * y[1])]


def evaluate_cost(controller, episodes=2, **options):
    entry = {"env": SYSTEM, "options": options}
    return mr.evaluate(controller, entry, episodes=episodes, noise=[])["cost"].values.ravel()


def parse_sufficient_substeps(error):
    return int(re.search(r"Set substeps to (\d+)", str(error.value))[1])


@pytest.mark.parametrize(
    ("plant", "frequency", "time_step"),
    [(MAINS, 60, 0.1), (MAINS, 60, 1), (MAINS, 420, 1), (PWM, 1000, 0.1), (PWM, 1000, 1)],
)
def test_periodic_forcing_is_not_aliased(plant, frequency, time_step):
    env = SYSTEM.make(plant=plant, rate=frequency, time_step=time_step, max_episode_steps=20)
    start = env.reset(seed=0)[0][0]
    actual = [env.step([-0.4])[0][0] for _ in range(20)]
    steady_state = 5 * 0.3  # both forcings have the mean (1 + u) / 2
    expected = steady_state + (start - steady_state) * np.exp(-time_step * np.arange(1, 21) / 5)
    np.testing.assert_allclose(actual, expected, atol=0.01 * expected.max())


def test_forcing_that_all_automatic_substeps_alias_is_rejected():
    with assert_error("unresolved-forcing", "substeps", "time_step 1"):
        SYSTEM.make(plant=PWM, rate=2**14, time_step=1, max_episode_steps=5)


def test_explicit_substeps_that_alias_are_rejected():
    with assert_error("too-few-substeps", "substeps: 3"):
        SYSTEM.make(plant=MAINS, rate=60, substeps=3)


def test_fractional_substeps_cover_the_whole_time_step():
    compiled = replace_substeps(SYSTEM.dynamics(plant=BLOW_UP, rate=0), 2.4)
    plant = Plant(compiled, 1)
    plant.arrays.states[:], plant.arrays.elapsed_steps[:] = 1, 0
    states = plant.arrays.states.copy()
    inputs = states, np.ones((1, 1)), [0], compiled.create_constants()
    compiled.python_kernels[0](*inputs, plant.arrays.increments)
    plant.step([[1]])
    np.testing.assert_allclose(states[0], [1.1, math.exp(-0.1), math.exp(-0.1)], rtol=1e-7)
    np.testing.assert_allclose(plant.arrays.states, states, rtol=1e-14)


@pytest.mark.parametrize("start_noise", [0, 0.1])
def test_end_stop_under_feedback_is_rejected_with_sufficient_substeps(start_noise):
    with assert_error("too-few-substeps", "substeps: 1") as error:
        evaluate_cost(compute_resonant_action, start_noise=start_noise)
    options = {"start_noise": start_noise, "substeps": parse_sufficient_substeps(error)}
    state, expected = SYSTEM.make(**options).reset(seed=0)[0], 0
    for _ in range(100):
        arguments = compute_resonant_action(state), [END_STOP, 2e3, 0]
        solution = solve_ivp(compute_rates, (0, 0.1), state, args=arguments, rtol=1e-8, atol=1e-10)
        state = solution.y[:, -1]
        expected += state[0] ** 2 + state[1] ** 2
    assert evaluate_cost(compute_resonant_action, **options)[0] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {"plant": LORENZ, "max_episode_steps": 400},
        {"plant": LORENZ, "max_episode_steps": 400, "start_noise": 0},
        {"plant": FRICTION, "rate": 0.2},
    ],
)
def test_chaotic_and_switching_episodes_are_accepted(options):
    assert np.isfinite(evaluate_cost(lambda y: [-np.sign(y[0] + y[1])], **options)).all()


def test_blow_up_is_reported_as_divergence():
    assert np.isinf(evaluate_cost(lambda y: [1.0], plant=BLOW_UP, rate=1)).all()


def test_generator_expression_is_named_as_the_reason_for_running_uncompiled():
    system = mr.ode(
        step=lambda t, x, u, p: [sum(value / 2 for value in x)],
        cost=lambda x, u, p: x[0],
        start=lambda rng, p: [1.0],
        action_low=-1,
        action_high=1,
        max_episode_steps=2,
    )
    (notice,) = system.dynamics().notices
    assert "generator expressions" in notice
    assert "yield" not in notice
