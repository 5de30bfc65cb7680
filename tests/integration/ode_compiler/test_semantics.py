"""`mr.ode` returns the same values and raises the same exceptions as Python, compiled or not."""

import logging
import math
import os
from functools import partial
from pathlib import Path

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
import xarray as xr
from maxent_robustness.ode_compiler import numpy_overloads, rewrite
from maxent_robustness.systems.compiled.ode_verification import UNCOMPILED
from numba.extending import register_jitable
from scipy.interpolate import CubicSpline

from support.errors import assert_error
from support.helpers import ROOT, TINY, format_notices, merge_config, plan_study, run_jobs
from support.ode_programs import HAZARDS, compare_with_python, generate_body, sample_states

GUARDED_BODIES = [
    "return max(0.0, math.sqrt(x[0]))",
    "return min(1.0, math.exp(400 * x[0]))",
    "return 1.0 if float(x[0]) ** -1.0 > 0 else 0.0",
    "return np.tanh(1 / x[0]) + np.tanh(1 / float(x[1]))",
    "return 7 // int(x[0]) + 7 % int(x[1])",
    "return 1.0 * (int(x[0]) * 2**62 * 4 > 0)",
    "return 10 ** (10 * int(abs(x[0]))) % 7",
    "return (1 << 30 * int(x[0])) / 2.0**60",
    "return int(1e30 * x[0]) / 1e30 + math.floor(np.log(x[1]))",
    "if x[0] > 0:\n        gust = 1.0\n    return gust",
    "if x[0] > 0:\n        gust = 2 * x\n    return gust",
    "for i in range(int(x[0])):\n        x[i] += 1\n    return x + i",
    "items = [1]\n    items.append(x[0])\n    return sum(items)",
    "return x[x[: 2 + int(abs(x[0]))] > 0].sum()",
    "x[np.array([0, 2 * int(x[0])])] = 1.0\n    return x[np.array([3 * int(x[1])])].sum()",
    "x[:1] += x[: int(abs(x[0]))]\n    return x",
    "return (x[0] > 0) * (x[1] > 0) * 2.5",
    "return x.clip(-1, 1) + x[:1].item()",
    "def shift(v):\n        v[1:] += v[:-1]\n    shift(x)\n    return x",
    "return np.array([x[i] ** 2 for i in range(4)])",
]


def test_guarded_operations_stay_compiled_and_match_python():
    assert compare_with_python(GUARDED_BODIES, sample_states(60)).adaptations == ()


@pytest.mark.parametrize("hazard", HAZARDS)
def test_generated_function_with_hazard_runs_uncompiled(hazard):
    body = generate_body(HAZARDS.index(hazard), hazard)
    assert compare_with_python([body], sample_states(40)).adaptations == (UNCOMPILED,)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_generated_functions_compile_and_match_python(seed):
    bodies = [generate_body(100 * seed + index) for index in range(6)]
    assert compare_with_python(bodies, sample_states(100)).notices == ()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return x[[0, 2]].sum()", "generated.py, line"),
        ("items = [0, 0]\n    items[:] = [x[0], x[1]]\n    return items[1]", "compiled"),
        ("return np.polyval(TABLE, x)", "polyval"),
        ("return np.fft.irfft(np.fft.rfft(x) * 1j)", "fft"),
        ("gains = {'a': 0}\n    gains['a'] = x[0]\n    return gains['a']", "Dict"),
        ("return np.outer(x, x[:2]).T.reshape(-1)[1]", "transposed"),
        ("return 0.0 if x[0] < 1 else body_0(x - 1) + 1", "compiled"),
        ("counts = np.zeros(4, np.int64)\n    counts += x\n    return counts", "compiled"),
        ("return ~(float(x[0]) > 0)", "`~` of a boolean"),
        ("try:\n        return math.log(x[0])\n    except Exception:\n        return 0.0", "`try`"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_unsupported_code_runs_uncompiled_with_its_reason(body, reason):
    (notice,) = compare_with_python([body], sample_states(10)).notices
    assert reason in notice and "\n" not in notice


def compute_gust_rates(t, x, u, p):
    force = [0, 0]
    if 0.35 <= t < 0.75:
        force[1] = p[1]
    return np.array([x[1] + force[0], u[0] - p[0] * x[0] + force[1]])


def compute_guarded_rates(t, x, u, p):
    force = p[1] if 0.35 <= t < 0.75 else 0.0
    friction = 0.0 * np.tanh(1 / np.floor(x[0]))  # divides by zero at some steps
    return np.array([x[1], u[0] - p[0] * x[0] + force + friction])


def create_system(rates, **changes):
    arguments = {
        "cost": lambda x, u, p: x[0] ** 2 + 0.1 * u[0] ** 2,
        "start": lambda rng, p: rng.normal(0, 0.3, 2),
        "action_low": [-1],
        "action_high": [1],
        "parameters": {"stiffness": 1.0, "gust": 0.0},
        "time_step": 0.05,
        "substeps": 1,
        "max_episode_steps": 20,
        "target": [0, 0],
    }
    return mr.ode(rates=rates, **arguments | changes)


UNCOMPILED_SYSTEM = create_system(compute_gust_rates)
GUARDED_SYSTEM = create_system(compute_guarded_rates)


def compute_python_cost(seed, p):
    x, cost, h = np.random.default_rng(seed).normal(0, 0.3, 2), 0, 0.05
    rates = partial(compute_gust_rates, u=[0], p=p)
    for t in h * np.arange(20):
        k1 = rates(t, x)
        k2 = rates(t + h / 2, x + h / 2 * k1)
        k3 = rates(t + h / 2, x + h / 2 * k2)
        x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + rates(t + h, x + h * k3))
        cost += x[0] ** 2
    return cost


@pytest.mark.parametrize("system", [UNCOMPILED_SYSTEM, GUARDED_SYSTEM])
def test_episodes_match_python_through_each_interface(system):
    expected = [compute_python_cost(seed, [1, 0.9]) for seed in range(3)]
    system.register(name := f"Gust{id(system)}-v0")
    for env in (system.make(gust=0.9), gymnasium.make(name, gust=0.9)):
        env.reset(seed=1)
        assert -sum(env.step(np.zeros(1))[1] for _ in range(20)) == pytest.approx(expected[1])
    for envs in (system.make_vec(3, gust=0.9), gymnasium.make_vec(name, 3, gust=0.9)):
        envs.reset(seed=0)
        costs = -sum(envs.step(np.zeros((3, 1)))[1] for _ in range(20))
        np.testing.assert_allclose(costs, expected)
    shift = {"kind": "parameter", "option": "gust", "levels": [1], "tolerance": False}
    entry = {"env": system, "options": {"gust": 0.9}}
    result = mr.evaluate(lambda y: 0.0, entry, episodes=3, noise=[], disturbances=[shift])
    np.testing.assert_allclose(result["cost"].values.ravel(), expected)
    (disturbed,) = result.children.values()
    shifted = [compute_python_cost(seed, [1, 1.8]) for seed in range(3)]
    np.testing.assert_allclose(disturbed["cost"].values.ravel()[-3:], shifted)


def test_uncompiled_and_compiled_systems_give_same_policies_and_measures():
    entries = [
        {"env": system, "options": {"gust": 0.9}} for system in (UNCOMPILED_SYSTEM, GUARDED_SYSTEM)
    ]
    observations = np.random.default_rng(0).normal(0, 0.3, (5, 2))
    for create_policy in (mr.regulator, partial(mr.train, steps=2048, hidden=[8])):
        actual, expected = map(create_policy, entries)
        np.testing.assert_allclose(
            actual.predict(observations), expected.predict(observations), atol=1e-4
        )
    settings = {"episodes": 2, "rollout_episodes": 2, "perturbations": 2}
    sensitivities = [
        mr.measure(actual, entry, **settings)["noise_sensitivity"].item() for entry in entries
    ]
    assert sensitivities[0] == pytest.approx(sensitivities[1], rel=1e-4)


@pytest.mark.slow
def test_study_of_uncompiled_system_matches_python(tmp_path, monkeypatch):
    # The probe imports this module, and so the package `support`.
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    Path("idle.py").write_text("def act(observation):\n    return 0.0")
    entry = {"name": "gust", "env": f"{__file__}:UNCOMPILED_SYSTEM", "options": {"gust": 0.9}}
    treatments = [{"name": "idle", "controller": "idle.py:act"}]
    config = merge_config(TINY, systems=[entry], treatments=treatments, evaluation={"episodes": 3})
    plan = plan_study({key: value for key, value in config.items() if key != "alphas"})
    assert "`force[1] = p[1]`" in format_notices(plan)
    run_jobs(plan, until="gather")
    costs = xr.load_dataset(plan.gathers[0].outputs[0])["cost"].sel(noise=0)
    expected = [compute_python_cost(seed, [1, 0.9]) for seed in range(3)]
    np.testing.assert_allclose(costs.values[np.isfinite(costs.values)], expected)


def compute_late_error_rates(t, x, u, p):
    force = max(0.0, math.sqrt(3 - t)) if p[1] and 3.5 <= t < 3.6 else 0.0
    return np.array([x[1], u[0] - x[0] + force])


def test_domain_error_in_short_interval_stops_training():
    entry = {"env": create_system(compute_late_error_rates, max_episode_steps=1000)}
    with pytest.raises(
        mr.UserError, match=r"step 7\d of episode 0: ValueError.*semantics.py, line"
    ):
        mr.train(entry | {"options": {"gust": 1}}, steps=10**9)


def test_miscompilation_is_detected_for_each_set_of_options(monkeypatch):
    def roll(values, shift):
        return values

    roll.__module__ = numpy_overloads.__name__
    monkeypatch.setattr(
        rewrite, "_SUBSTITUTIONS", (rewrite._Substitution(np.roll, 2, register_jitable(roll)),)
    )
    system = create_system(lambda t, x, u, p: -np.roll(x, int(p[1] * (0.5 < t < 0.54))))
    assert system.dynamics().notices == ()
    assert "step 11" in system.dynamics(gust=1).notices[0]


CONSTANTS = {"stiffness": 4.0, "spline": CubicSpline([-9, 0, 9], [-9, 0, 9])}


class Model:
    def __call__(self, t, x, u, p):
        return [x[1], -CONSTANTS["stiffness"] * CONSTANTS["spline"](x[0])]


@pytest.mark.parametrize("rates", [Model(), lambda t, x, u, p: Model()(t, x, u, p)])
def test_callable_objects_and_dicts_run_with_one_log_line(rates, caplog):
    system = create_system(rates)
    with caplog.at_level(logging.WARNING, "maxent_robustness"):
        system.make_vec(2)
        env = system.make(gust=1)
    assert ["uncompiled" in line for line in caplog.messages] == [True]
    env.reset(options={"state": [1, 0]})
    positions = [env.step([0])[0][0] for _ in range(20)]
    np.testing.assert_allclose(positions, np.cos(0.1 * np.arange(1, 21)), atol=1e-5)


def compute_random_force(x):
    return np.random.normal() * x  # noqa: NPY002


def test_unseeded_random_numbers_in_helper_are_rejected():
    system = create_system(lambda t, x, u, p: compute_random_force(x))
    with assert_error(
        "unseeded-random-numbers", "test_semantics.py", "np.random.normal()", "start"
    ):
        system.make()


def test_uncompiled_function_with_hidden_state_is_rejected():
    noise = {"rng": np.random.default_rng(0)}
    with assert_error("equations-not-repeatable"):
        create_system(lambda t, x, u, p: noise["rng"].normal(size=2)).make()
