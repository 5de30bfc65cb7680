"""The regulator against SciPy's Riccati solver and a finite-horizon Riccati recursion."""

import re

import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.config.entries import resolve_system_like
from maxent_robustness.controllers.regulator.design import design_regulator
from maxent_robustness.errors import NotApplicable
from scipy.linalg import block_diag, solve_discrete_are

from support.errors import assert_error

STATE_COUNT, ACTION_COUNT = 4, 2
EXACT, ROUND, FLOOR, TRUNCATE, DEAD_ZONE, SIGN = range(6)


def apply_distortion(value, mode, width):
    if mode == ROUND:
        return width * np.floor(value / width + 0.5)
    if mode == FLOOR:
        return width * np.floor(value / width)
    if mode == TRUNCATE:
        return width * np.trunc(value / width)
    if mode == DEAD_ZONE:
        return value - min(max(value, -width), width)
    return np.sign(value) if mode == SIGN else value


# All plants share these functions, so they compile once. The parameters are [A B] (24 numbers),
# the cost's matrix (36), the target (4), and the mode and width of the sensors and the actuators.
def step_plant(t, x, u, p):
    next_state = p[60:64].copy()
    for row in range(4):
        for column in range(4):
            next_state[row] += p[6 * row + column] * (x[column] - p[60 + column])
        for column in range(2):
            next_state[row] += p[6 * row + 4 + column] * apply_distortion(u[column], p[66], p[67])
    return next_state


def compute_step_cost(x, u, p):
    z, cost = np.concatenate((x - p[60:64], u)), 0.0
    for row in range(6):
        for column in range(6):
            cost += z[row] * p[24 + 6 * row + column] * z[column]
    return cost


def read_sensors(x, p):
    readings = np.empty(4)
    for index in range(4):
        readings[index] = apply_distortion(x[index], p[64], p[65])
    return readings


def build_system(
    a,
    b,
    weights,
    *,
    start_std=0.3,
    bounds=(-3.0, 3.0),
    target=(0, 0, 0, 0),
    sensors=(EXACT, 1),
    actuators=(EXACT, 1),
):
    values = [*np.hstack([a, b]).ravel(), *weights.ravel(), *target, *sensors, *actuators]
    return mr.ode(
        step=step_plant,
        cost=compute_step_cost,
        observe=read_sensors,
        start=lambda rng, p: p[60:64] + start_std * rng.normal(size=STATE_COUNT),
        action_low=bounds[0] * np.ones(ACTION_COUNT),
        action_high=bounds[1] * np.ones(ACTION_COUNT),
        parameters={f"p{index}": float(value) for index, value in enumerate(values)},
        max_episode_steps=100,
        target=list(target),
    )


def design_gain(system, **options):
    policy = mr.regulator(system, **options)
    return policy.scaling.action_scale[:, None] * policy.layers[0][0]


def assert_design_fails(system, code, *values):
    """`mr.regulator` reports the design's `NotApplicable` as a `UserError`."""
    with assert_error(code, *values, error_type=NotApplicable) as reason:
        design_regulator(resolve_system_like(system)[1], "auto")
    with pytest.raises(mr.UserError, match=re.escape(str(reason.value))):
        mr.regulator(system)


def sample_plant(seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(8, STATE_COUNT + ACTION_COUNT))
    a = np.eye(STATE_COUNT) + 0.1 * rng.normal(size=(STATE_COUNT, STATE_COUNT))
    return a, 0.2 * rng.normal(size=(STATE_COUNT, ACTION_COUNT)), factor.T @ factor


def split_weights(a, b, weights):
    """Return Q, R and the cross term over (x, u) of a cost that is taken after the step."""
    through_step = np.block([[a, b], [np.zeros(b.T.shape), np.eye(b.shape[1])]])
    total, count = through_step.T @ weights @ through_step, len(a)
    total = (total + total.T) / 2
    return total[:count, :count], total[count:, count:], total[:count, count:]


def solve_with_scipy(a, b, weights):
    q, r, cross = split_weights(a, b, weights)
    value = solve_discrete_are(a, b, q, r, s=cross)
    return -np.linalg.solve(r + b.T @ value @ b, b.T @ value @ a + cross.T)


def solve_by_recursion(a, b, weights, step_count=1500):
    (q, r, cross), value = split_weights(a, b, weights), np.zeros(a.shape)
    for _ in range(step_count):
        gain = -np.linalg.solve(r + b.T @ value @ b, b.T @ value @ a + cross.T)
        value = q + a.T @ value @ a + (a.T @ value @ b + cross) @ gain
        value = (value + value.T) / 2
    return gain


def assert_gains_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


def design_in_random_units(a, b, weights, seed, start_std=0.3):
    """Return the gain, in the original units, for the plant in other units and cost scale."""
    rng = np.random.default_rng(seed)
    states, actions = 10 ** rng.uniform(-4, 4, STATE_COUNT), 10 ** rng.uniform(-3, 3, ACTION_COUNT)
    units = np.r_[states, actions]
    system = build_system(
        a * np.outer(states, 1 / states),
        b * np.outer(states, 1 / actions),
        weights / np.outer(units, units) * 10 ** rng.uniform(-12, 12),
        start_std=start_std * states,
        bounds=(-3 * actions, 3 * actions),
        target=states * rng.uniform(-100, 100, STATE_COUNT),
    )
    return design_gain(system) * np.outer(1 / actions, states)


def remove_action_terms(weights, *actions):
    weights, indices = weights.copy(), [STATE_COUNT + action for action in actions]
    weights[indices] = weights[:, indices] = 0
    return weights


@pytest.mark.parametrize("seed", range(8))
def test_auto_gives_lqr_of_cost_with_cross_terms_in_any_units(seed):
    plant = sample_plant(seed)
    assert_gains_close(design_in_random_units(*plant, seed), solve_with_scipy(*plant))


@pytest.mark.parametrize("bound", [1e-3, 1e6, np.inf])
def test_lqr_does_not_depend_on_action_bounds(bound):
    plant = sample_plant(0)
    actual = design_gain(build_system(*plant, bounds=(-bound, bound)))
    assert_gains_close(actual, solve_with_scipy(*plant))


def test_explicit_weight_is_added_per_squared_half_range():
    a, b, weights = sample_plant(1)
    expected = solve_with_scipy(a, b, weights + np.diag([0, 0, 0, 0, 1, 1]) * 20 / 3**2)
    assert_gains_close(design_gain(build_system(a, b, weights), action_weight=20), expected)


@pytest.mark.parametrize("free_actions", [(0, 1), (1,)])
@pytest.mark.parametrize("seed", range(3))
def test_chosen_weight_is_unit_independent_and_near_best(seed, free_actions):
    a, b, weights = sample_plant(seed)
    weights = remove_action_terms(weights, *free_actions)
    start_std = np.array([0.3, 0.3, 0.3, 0])
    gain = design_gain(build_system(a, b, weights, start_std=start_std))
    assert_gains_close(design_in_random_units(a, b, weights, seed, start_std), gain, 1e-4)

    def simulate_cost(gain):
        states = start_std * np.random.default_rng(0).normal(size=(200, STATE_COUNT))
        cost = np.sum(states @ weights[:4, :4] * states)
        for _ in range(100):
            actions = np.clip(states @ gain.T, -3, 3)
            states = states @ a.T + actions @ b.T
            cost += np.sum(np.c_[states, actions] @ weights * np.c_[states, actions])
        return cost

    added = np.diag([0, 0, 0, 0, *(action in free_actions for action in range(ACTION_COUNT))])
    candidates = [
        solve_with_scipy(a, b, weights + weight * added) for weight in np.logspace(-4, 2, 13)
    ]
    assert simulate_cost(gain) < 1.15 * min(map(simulate_cost, candidates))


@pytest.mark.parametrize("width", [1e-9, 1e-6, 2.3e-5, 0.0015, 0.1, 2.0])
@pytest.mark.parametrize("mode", [ROUND, FLOOR, TRUNCATE])
def test_quantised_sensors_give_gains_of_exact_sensors(mode, width):
    plant = sample_plant(2)
    system = build_system(*plant, sensors=(mode, width), target=(0, 0.37, -5, 350))
    assert_gains_close(design_gain(system), solve_with_scipy(*plant), 1e-3)


@pytest.mark.parametrize("bounds", [(-3, 3), (-3, 5)])
@pytest.mark.parametrize("width", [1e-6, 0.02, 0.5])
@pytest.mark.parametrize("mode", [ROUND, FLOOR, DEAD_ZONE])
def test_distorted_actuators_give_gains_of_exact_actuators(mode, width, bounds):
    plant = sample_plant(3)
    system = build_system(*plant, actuators=(mode, width), bounds=bounds)
    assert_gains_close(design_gain(system), solve_with_scipy(*plant), 1e-3)
    np.testing.assert_allclose(mr.regulator(system).predict(np.zeros(4)), 0, atol=1e-3)


def test_sensor_dead_zone_gives_gains_of_exact_sensors():
    plant = sample_plant(2)
    system = build_system(*plant, sensors=(DEAD_ZONE, 0.05))
    assert_gains_close(design_gain(system), solve_with_scipy(*plant))


@pytest.mark.parametrize(
    ("options", "code", "value"),
    [
        ({"sensors": (SIGN, 1)}, "sensor-not-differentiable", "sensor 0"),
        ({"sensors": (ROUND, 1e9)}, "no-sensor-slope", "sensor"),
        ({"actuators": (SIGN, 1)}, "dynamics-not-differentiable", "u[0]"),
    ],
)
def test_regulator_is_rejected_without_slope(options, code, value):
    assert_design_fails(build_system(*sample_plant(0), **options), code, value)


def build_tracking_plant(exogenous, action_cost):
    """Two damped states must follow the two uncontrollable ones, which also push them."""
    a = block_diag([[0.9, 0.1], [-0.2, 0.8]], exogenous)
    a[1, 2] = 0.05
    b = np.array([[0.1, 0.02], [0, 0.2], [0, 0], [0, 0]])
    errors = np.hstack([np.eye(2), -np.eye(2)])
    return a, b, block_diag(errors.T @ errors, action_cost * np.eye(2))


ROTATION = [[np.cos(0.2), np.sin(0.2)], [-np.sin(0.2), np.cos(0.2)]]
RAMP = [[1, 0.01], [0, 1]]


@pytest.mark.parametrize("exogenous", [np.eye(2), ROTATION, RAMP])
def test_set_point_feedforward_is_optimal_for_action_cost(exogenous):
    plant = build_tracking_plant(exogenous, 0.05)
    assert_gains_close(design_in_random_units(*plant, seed=0), solve_by_recursion(*plant))


@pytest.mark.parametrize("action_weight", ["auto", 1.0])
@pytest.mark.parametrize("exogenous", [np.eye(2), ROTATION])
def test_set_point_is_tracked_exactly_without_action_cost(exogenous, action_weight):
    a, b, weights = build_tracking_plant(exogenous, 0)
    gain = design_gain(build_system(a, b, weights), action_weight=action_weight)
    state = np.linalg.matrix_power(a + b @ gain, 100) @ [0, 0, 0.4, -0.2]
    np.testing.assert_allclose(state[:2], state[2:], atol=1e-5)


@pytest.mark.parametrize(
    ("eigenvalue", "is_controllable"), [(1.0, False), (-1.0, False), (1.02, False), (1.0, True)]
)
@pytest.mark.parametrize("seed", range(3))
def test_cost_free_mode_is_ignored_in_any_coordinates(seed, eigenvalue, is_controllable):
    a, b, weights = sample_plant(seed)
    a[:, 3], weights[3], weights[:, 3] = [0, 0, 0, eigenvalue], 0, 0
    if not is_controllable:
        a[3, :3], b[3] = 0, 0
    reduced = solve_with_scipy(a[:3, :3], b[:3], np.delete(np.delete(weights, 3, 0), 3, 1))
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(4, 4)))[0]
    joint_rotation = block_diag(rotation, np.eye(2))
    system = build_system(
        rotation @ a @ rotation.T, rotation @ b, joint_rotation @ weights @ joint_rotation.T
    )
    assert_gains_close(design_gain(system) @ rotation, np.c_[reduced, np.zeros(2)])


@pytest.mark.parametrize("exogenous", [1.05 * np.eye(2), ROTATION, RAMP])
def test_unstabilisable_plant_is_rejected(exogenous):
    a, b, _ = build_tracking_plant(exogenous, 0)
    assert_design_fails(build_system(a, b, np.eye(6)), "not-stabilisable")


def compute_reactor_rates(t, x, u, p):
    concentration, temperature, _ = x
    reaction = 7.2e10 * np.exp(-8750 / temperature) * concentration
    heating = 10460.25 * reaction + 2.092 * (u[0] - temperature)
    return np.array([0.02 - concentration - reaction, 350 - temperature + heating, 0.0])


def test_chosen_weight_avoids_thermal_runaway_of_nonlinear_reactor():
    reactor = mr.ode(
        rates=compute_reactor_rates,
        cost=lambda x, u, p: ((x[0] - x[2]) / 0.001) ** 2,
        start=lambda rng, p: rng.normal([0.01, 350, 0.0105], [0.0005, 1, 0.0008]),
        action_low=[280],
        action_high=[320],
        time_step=0.05,
        substeps=40,
        max_episode_steps=100,
        target=[0.01, 350, 0.01],
    )
    policies = [
        mr.regulator(reactor, action_weight=weight) for weight in ("auto", 0.01, 1, 3, 10, 100)
    ]
    actual, aggressive, *others = (
        mr.evaluate(policy, reactor, noise=[], episodes=32)["cost"].mean().item()
        for policy in policies
    )
    assert actual < 1.3 * min(others) and actual < aggressive
