"""The substeps of `mr.ode`, against closed forms and SciPy. All plants share one compilation."""

import math
import re
from pathlib import Path

import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.systems.compiled.ode_kernels import SUBSTEPS
from scipy.integrate import solve_ivp

from support.errors import assert_error
from support.helpers import format_notices, plan_study, run_jobs

OSCILLATOR, LAG, LORENZ, FRICTION, BLOW_UP, RELAXATION, RELAY, RUNAWAY = range(8)


def compute_rates(t, state, u, p):
    plant, rate, unit = p
    x, y, z = state[0] / unit, state[1], state[2]
    if plant == OSCILLATOR:
        dx, dy, dz = rate * y, u[0] - rate * x, 0.0
    elif plant == LAG:
        dx, dy, dz = y, z - x, rate * (u[0] - z)
    elif plant == LORENZ:
        dx, dy, dz = 10 * (y - x) + u[0], x * (28 - z) - y, x * y - 8 / 3 * z
    elif plant == FRICTION:
        dx, dy, dz = y, u[0] - x - rate * np.sign(y), 0.0
    elif plant == BLOW_UP:
        dx, dy, dz = rate * x**2 + u[0], math.sin(x), 0.0
    elif plant == RELAXATION:
        dx, dy, dz = y, rate * (1 - x**2) * y - x + u[0], 0.0
    elif plant == RELAY:
        dx, dy, dz = y, min(max(3 * u[0], -1), 1) - y - (1.0 if x > 0 else -1.0), 0.0
    else:
        dx, dy, dz = math.exp(x) * max(u[0] - 0.9, 0) * rate - x, -y, 0.0
    return np.array([dx * unit, dy, dz])


SYSTEM = mr.ode(
    rates=compute_rates,
    cost=lambda x, u, p: (x[0] / p[2]) ** 2 + x[1] ** 2,
    start=lambda rng, p: [p[2] * rng.uniform(0.6, 0.8), 0, 0],
    action_low=[-1],
    action_high=[1],
    parameters={"plant": OSCILLATOR, "rate": 19.0, "unit": 1.0},
    time_step=0.1,
    max_episode_steps=100,
)


def get_substeps(**options):
    dynamics = SYSTEM.dynamics(**options)
    assert dynamics.get_addresses
    return dynamics.create_constants()[SUBSTEPS]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e5])
def test_undamped_oscillator_conserves_energy_in_any_unit(unit):
    env = SYSTEM.make(unit=unit)
    energy = (env.reset(seed=0)[0][0] / unit) ** 2
    assert -sum(env.step([0])[1] for _ in range(100)) == pytest.approx(100 * energy, rel=0.002)
    assert env.unwrapped.dynamics.adaptations == ("8 substeps",)


def test_only_automatic_substeps_above_one_are_an_adaptation():
    assert SYSTEM.dynamics(rate=1).adaptations == SYSTEM.dynamics(substeps=20).adaptations == ()


@pytest.mark.parametrize(("plant", "rate"), [(OSCILLATOR, 19), (LAG, 3000), (LORENZ, 0)])
def test_too_few_substeps_are_rejected_with_a_sufficient_value(plant, rate):
    with assert_error("too-few-substeps", "substeps: 1") as error:
        SYSTEM.make(plant=plant, rate=rate, substeps=1)
    sufficient = int(re.search(r"Set substeps to (\d+)", str(error.value))[1])
    assert get_substeps(plant=plant, rate=rate, substeps=sufficient) == sufficient


@pytest.mark.parametrize(
    ("plant", "rate", "max_substeps"),
    [(LAG, 3000, 256), (RELAXATION, 30, 64), (FRICTION, 0.2, 64), (RELAY, 0, 256)],
)
def test_stiff_and_discontinuous_plants_match_scipy(plant, rate, max_substeps):
    assert get_substeps(plant=plant, rate=rate) <= max_substeps
    env = SYSTEM.make(plant=plant, rate=rate)
    start, _ = env.reset(seed=20)
    actual = [env.step([0.1])[0][0] for _ in range(25)]
    times, arguments = 0.1 * np.arange(1, 26), ([0.1], [plant, rate, 1])
    expected = solve_ivp(compute_rates, (0, 2.5), start, t_eval=times, args=arguments, rtol=1e-7)
    np.testing.assert_allclose(actual, expected.y[0], atol=0.01 * abs(expected.y[0]).max())


@pytest.mark.parametrize("steps", [100, 1500])
def test_chaos_does_not_raise_the_substeps_without_limit(steps):
    options = {"plant": LORENZ, "max_episode_steps": steps}
    assert 4 <= get_substeps(**options) <= 16
    assert get_substeps(**options, substeps=10) == 10


@pytest.mark.parametrize(("plant", "rate"), [(BLOW_UP, 1), (RUNAWAY, 30)])
def test_blow_up_of_the_exact_solution_is_not_rejected(plant, rate):
    assert get_substeps(plant=plant, rate=rate) <= 16
    assert get_substeps(plant=plant, rate=rate, substeps=8) == 8


def test_substeps_are_selected_again_for_shifted_parameter():
    shift = {"kind": "parameter", "option": "rate", "levels": [9], "tolerance": False}
    entry = {"env": SYSTEM, "options": {"rate": 2}}
    result = mr.evaluate(lambda y: 0.0, entry, episodes=2, noise=[], disturbances=[shift])
    (disturbed,) = result.children.values()
    expected = result["cost"].values.ravel()
    np.testing.assert_allclose(disturbed["cost"].values.ravel()[-2:], expected, rtol=0.005)


OSCILLATOR_SOURCE = """
import gymnasium
import maxent_robustness as mr

GAINS = {"omega": 19.0}
system = mr.ode(rates=lambda t, x, u, p: [GAINS["omega"] * x[1], u[0] - GAINS["omega"] * x[0]],
                cost=lambda x, u, p: x @ x, start=lambda rng, p: [1, 0],
                action_low=-1, action_high=1, time_step=0.1, max_episode_steps=20)

def create_wrapped():
    return gymnasium.Wrapper(system.make())
"""


@pytest.mark.slow
def test_study_never_reuses_results_of_other_substeps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("oscillator.py").write_text(OSCILLATOR_SOURCE)

    def create_plan(name, check_first):
        entry = {"name": "oscillator", "env": f"oscillator.py:{name}"}
        return plan_study({"systems": [entry], "resources": {"check_first": check_first}})

    for name, check_first in (("system", True), ("system", False), ("create_wrapped", True)):
        plan = create_plan(name, check_first)
        job = plan.simulations[0][1]
        assert job.simulator.adaptations == ("8 substeps", "uncompiled equations")
        assert name != "system" or format_notices(plan).count("run uncompiled") == 1
    with assert_error("substeps-not-planned", "8 substeps", "check_first"):
        run_jobs(create_plan("create_wrapped", False), "gather")
