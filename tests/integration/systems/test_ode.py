"""Systems from `mr.ode`. Each set of functions takes seconds to compile, so tests share them."""

import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import cloudpickle
import gymnasium
import maxent_robustness as mr
import numba
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.config.schema import EnvironmentConfig
from maxent_robustness.controllers.regulator.design import design_regulator
from maxent_robustness.ode_compiler import Closure
from scipy.integrate import solve_ivp
from scipy.linalg import expm, solve_discrete_are

from support.errors import assert_error
from support.helpers import create_proportional_policy, plan_study, run_process
from support.spring import SPRING_ARGUMENTS, compute_spring_rates

spring = mr.ode(**SPRING_ARGUMENTS)

GROWTH = 0.9 + 0.5 * np.sin(np.arange(20))


def apply_growth(t, x, u, p):
    x[0] = GROWTH[int(t)] * x[0] + u[0]  # in place, and undefined past the table
    return x


timed_map = mr.ode(
    step=apply_growth,
    cost=lambda x, u, p: x @ x,
    start=lambda rng, p: rng.normal(),
    terminated=lambda x, p: x[0] > p[0],
    action_low=-np.inf,
    action_high=np.inf,
    parameters={"max_position": np.inf},
    max_episode_steps=20,
)


def test_forced_equations_match_scipy_at_fourth_order():
    options, actions, errors = {"stiffness": 3, "forcing": 2}, np.linspace(-4, 6, 10), []
    for substeps in (4, 8):
        env = spring.make(substeps=substeps, **options)
        x, _ = env.reset(seed=1)
        np.testing.assert_array_equal(x, np.random.default_rng(1).normal(0, 1, 2))
        for step, action in enumerate(actions):
            actual, reward, *_ = env.step([action])
            times, arguments = (0.1 * step, 0.1 * step + 0.1), ([np.clip(action, -3, 5)], [3, 2])
            x = solve_ivp(compute_spring_rates, times, x, args=arguments, rtol=1e-13, atol=1e-13).y[
                :, -1
            ]
        assert -reward == pytest.approx(x[0] ** 2 + 0.5 * x[1] ** 2)
        errors.append(abs(actual - x).max())
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.2)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric|render)")
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_vector_env_matches_sync_vector_env(mode):
    check_env(spring.make().unwrapped)
    options = {"max_position": 1.5, "forcing": 1, "max_episode_steps": 7}
    native = spring.make_vec(5, mode, **options)
    reference = SyncVectorEnv([partial(spring, **options)] * 5, autoreset_mode=mode)
    np.testing.assert_equal(native.reset(seed=3)[0], reference.reset(seed=3)[0])
    end_counts = 0
    for actions in np.random.default_rng(0).uniform(-3, 5, (30, 5, 1)):
        actual, expected = native.step(actions), reference.step(actions)
        np.testing.assert_equal(actual[:4], expected[:4])
        end_counts += np.array([actual[2].sum(), actual[3].sum()])
        if mode == AutoresetMode.DISABLED and (mask := actual[2] | actual[3]).any():
            for envs in (native, reference):
                envs.reset(options={"reset_mask": mask})
    assert end_counts.all()


def test_compiled_rollout_is_bitwise_identical_to_python_rollout():
    compiled = {"env": spring, "options": {"max_position": 1.5, "forcing": 1}}
    wrapped = {**compiled, "env": lambda **options: gymnasium.Wrapper(spring(**options))}
    policy, reference_policy = (
        mr.train(entry, steps=4096, hidden=[8], adapt_to_system=False)
        for entry in (compiled, wrapped)
    )
    assert policy.fingerprint == reference_policy.fingerprint
    np.testing.assert_array_equal(
        policy.scaling.observation_std, reference_policy.scaling.observation_std
    )
    actual, expected = (
        mr.evaluate(policy, entry, episodes=20, noise=[0.3]) for entry in (compiled, wrapped)
    )
    assert 0 < actual["terminated"].mean() < 1
    for name in ("cost", "length", "terminated", "baseline_cost"):
        np.testing.assert_array_equal(actual[name], expected[name])
    assert (
        actual["sensor"].values.tolist()
        == actual["component"].values.tolist()
        == SPRING_ARGUMENTS["state_names"]
    )


def test_map_is_not_stepped_after_termination():
    result = mr.evaluate(
        create_proportional_policy(0),
        {"env": timed_map, "options": {"max_position": 0.5}},
        episodes=30,
    )
    for seed in range(30):
        trajectory = np.random.default_rng(seed).normal() * GROWTH.cumprod()
        length = min([*np.flatnonzero(trajectory > 0.5) + 1, 20])
        assert result["length"][0, 0, seed] == length
        assert result["cost"][0, 0, seed] == pytest.approx(np.sum(trajectory[:length] ** 2))


def test_predicted_risk_accounts_for_time_dependence():
    gain, variance, excess = -0.5, 0, 0
    for growth in GROWTH:
        excess += (variance := (growth + gain) ** 2 * variance + gain**2)
    starts = np.array([np.random.default_rng(seed).normal() for seed in range(8)])
    cost = np.mean(starts**2) * np.sum((GROWTH + gain).cumprod() ** 2)
    entry = {"env": timed_map, "evaluation": {"noise_units": "observation"}}
    result = mr.measure(create_proportional_policy(gain), entry, episodes=8, perturbations=2)
    assert result["noise_sensitivity"].item() == pytest.approx(excess / cost, rel=1e-4)


def test_regulator_holds_a_target_that_needs_a_constant_action():
    a, b = np.hsplit(expm(0.1 * np.array([[0, 1, 0], [-2, 0, 4], [0, 0, 0]]))[:2], [2])
    value = solve_discrete_are(a, b, np.diag([1, 0.5]), 3 * np.eye(1))
    gain = -4 * np.linalg.solve(3 + b.T @ value @ b, b.T @ value @ a)[0]
    policy = design_regulator(EnvironmentConfig("python:spring", {"set_point": 0.7}, spring), 3)
    offsets = np.array([[0, 0], [0.1, 0], [0, 0.1]])
    expected = 2 * 0.7 + offsets @ gain
    np.testing.assert_allclose(policy.predict(offsets + np.array([0.7, 0]))[:, 0], expected, 1e-5)


def test_index_error_is_reported_before_training():
    entry = {"env": timed_map, "options": {"max_episode_steps": 21}}
    line = apply_growth.__code__.co_firstlineno + 1
    values = "step 21", "episode 0", "IndexError", "index 20", f"test_ode.py, line {line}"
    with assert_error("simulator-failed", *values):
        mr.train(entry, steps=10**9)


@numba.njit
def read_out_of_bounds(x):
    return x[7]


def test_index_error_in_jitted_helper_is_reported():
    system = mr.ode(**SPRING_ARGUMENTS | {"rates": lambda t, x, u, p: x * read_out_of_bounds(x)})
    with assert_error("equation-raised", "IndexError", "index 7"):
        system.make()


def test_unseeded_random_numbers_are_rejected():
    rates = {"rates": lambda t, x, u, p: x + np.random.normal()}  # noqa: NPY002
    with assert_error("unseeded-random-numbers", "`start`"):
        mr.ode(**SPRING_ARGUMENTS | rates).make()


@pytest.mark.slow
def test_unseeded_module_constant_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "drawn.py").write_text(
        "import maxent_robustness as mr, numpy as np\nSTART = np.random.rand()\n"
        "system = mr.ode(step=lambda t, x, u, p: x, cost=lambda x, u, p: x[0],\n"
        "    start=lambda random, p: START, action_low=0, action_high=1, max_episode_steps=1)"
    )
    with assert_error("nondeterministic-system", "drawn.py"):
        plan_study({"systems": "drawn.py:system"})


def test_registered_system_uses_time_limit_of_gymnasium_make():
    spring.register("CustomSpring-v0")
    env = gymnasium.make("CustomSpring-v0", max_episode_steps=40, stiffness=1)
    env.reset(seed=0)
    assert [env.step([0])[3] for _ in range(40)].index(True) == 39
    assert gymnasium.make_vec("CustomSpring-v0", 3, max_episode_steps=40).max_episode_steps == 40


@dataclass
class Damper:
    strength: float

    def compute_force(self, speed):
        return -self.strength * speed


def test_closure_digest_depends_on_every_referenced_value():
    def compute_digest(scale=1.0, strength=1.0, entry=0.0, helper="x + 1", default=1):
        table, damper, names = np.array([0, entry]), Damper(strength), {"SCALE": scale}
        exec(f"def helper(x, by={default}): return SCALE * by * ({helper})", names)
        helper_function = names["helper"]
        (closure := Closure()).copy(
            lambda x: helper_function(x) + table[1] + damper.compute_force(x)
        )
        return closure.digest

    changes = {"scale": 2.0, "strength": 2.0, "entry": 1e-300, "helper": "x - 1", "default": 2}
    assert compute_digest() == compute_digest()
    assert (
        len({compute_digest(), *(compute_digest(**{key: value}) for key, value in changes.items())})
        == 6
    )


@pytest.mark.slow
def test_editing_a_helper_in_another_file_triggers_recompilation(tmp_path):
    (tmp_path / "own.py").write_text(
        "import maxent_robustness as mr, laws\n"
        "env = mr.ode(step=lambda t, x, u, p: laws.law(x), cost=lambda x, u, p: x[0],\n"
        "    start=lambda random, p: 3, action_low=0, action_high=1, max_episode_steps=1).make()\n"
        "env.reset(); print(env.step([0])[1])"
    )
    for factor in (2, 5, 2):
        (tmp_path / "laws.py").write_text(f"K = {factor}\ndef law(x): return K * x")
        assert float(run_process(tmp_path, sys.executable, "-B", "own.py")) == -3 * factor


def test_pickled_environment_continues_in_another_process():
    env = gymnasium.make("maxent_robustness/Lorenz-v0")
    env.reset(seed=0)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).step([1, 0, 1])[1])"
    output = subprocess.check_output([sys.executable, "-c", code], input=cloudpickle.dumps(env))
    assert float(output) == env.step([1, 0, 1])[1]


INTEGER_MATRIX, WEIGHTS = np.arange(16).reshape(4, 4) % 5 - 2, [1, 2.5]


LARGE_MATRIX = 9 * np.eye(40) + np.random.default_rng(0).normal(size=(40, 40))


def get_strength(damper):
    return damper.strength


def apply_common_numpy_operations(x, p):
    shifted = np.array(x)
    shifted[1:] = shifted[:-1]
    shifted[:2] += x[::-2]
    shifted[1:] -= shifted[:-1]
    shifted[np.array([1, 2])] = shifted[:2]
    matrix = np.array([[0, 2, x[0]], [3, 0, 1], [x[1], 1, 20]])
    return np.hstack(
        [
            INTEGER_MATRIX @ x
            + x @ INTEGER_MATRIX
            + np.dot(INTEGER_MATRIX[::-1], x)
            + INTEGER_MATRIX.T.dot(x),
            (np.outer(x, x) @ INTEGER_MATRIX).ravel(),
            np.linalg.solve(matrix, x[1:]),
            np.concatenate([shifted, np.diff(x), np.roll(x, -5)]),
            np.append(np.where(x > 0, 1, x), np.where(x[0] > 0, 2.0, x[1])),
            np.concatenate(([0], np.matmul(INTEGER_MATRIX, x)[1:-1], [2 ** -int(x[0] > 0), 1.0])),
            np.array([1, 2], dtype=float)
            + np.zeros_like(x[:2], dtype=float)
            + get_strength(DAMPER),
            (np.resize(x, 40) @ LARGE_MATRIX)[:2]
            + np.linalg.solve(LARGE_MATRIX, np.resize(x, 40))[:2],
            np.clip(x, -0.5, np.abs(x[::-1])),
            np.clip(x[0], 0, 1) + np.linalg.norm(x) + x.reshape(2, 2)[1, 0],
            DAMPER.compute_force(x[0]) * WEIGHTS[int(x[0] > 0)],
        ]
    )


DAMPER = Damper(3.0)


@pytest.fixture(scope="module")
def numpy_env():
    return mr.ode(
        step=lambda t, x, u, p: x,
        cost=lambda x, u, p: 0,
        start=lambda rng, p: np.ones(4),
        observe=apply_common_numpy_operations,
        action_low=0,
        action_high=1,
        max_episode_steps=1,
    ).make()


@pytest.mark.slow
@given(x=st.lists(st.floats(-2, 2), min_size=4, max_size=4))
def test_common_numpy_operations_match_python_when_compiled(numpy_env, x):
    assert numpy_env.unwrapped.dynamics.get_addresses
    actual, _ = numpy_env.reset(options={"state": x})
    np.testing.assert_allclose(actual, apply_common_numpy_operations(np.array(x), None), atol=1e-12)
