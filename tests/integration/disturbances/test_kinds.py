"""Disturbance kinds, tolerances and sensor shares, against plain loops and closed forms."""

import gymnasium
import maxent_robustness as mr
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from maxent_robustness.controllers.linear import create_linear_policy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from scipy.optimize import brentq

from support.environments import LinearQuadratic as LQ
from support.errors import assert_error
from support.helpers import (
    TINY,
    count_pending_jobs,
    create_env_entry,
    create_proportional_policy,
    create_random_policy,
    merge_config,
    plan_study,
    run_command,
    run_jobs,
)

GAIN = np.array([-0.3, -1.1])
LINEAR, PLANT = create_proportional_policy(GAIN), create_env_entry("LinearQuadratic")
COMPILED = mr.ode(
    step=lambda t, x, u, p: np.array([p[0] * x[0] + 0.3 * x[1], x[1] - 0.2 * x[0] + 0.5 * u[0]]),
    cost=lambda x, u, p: x[0] ** 2 + x[1] ** 2 + 0.1 * u[0] ** 2,
    start=lambda rng, p: np.array([1.0, -0.5]),
    action_low=[-50],
    action_high=[50],
    parameters={"decay": 0.9},
    max_episode_steps=12,
    sensor_names=["position", "speed"],
)
BOUNDED = create_proportional_policy(GAIN, bound=50)


def evaluate_kind(
    kind, *levels, policy=BOUNDED, system=COMPILED, episodes=4, evaluation=(), **entry
):
    entry = {"kind": kind, "name": "tested", "levels": levels, "tolerance": not levels, **entry}
    keywords = {"episodes": episodes, "noise": [], "disturbances": [entry], **dict(evaluation)}
    return mr.evaluate(policy, system, **keywords)["tested"].to_dataset().isel(start=0)


def compute_linear_cost(
    sense=lambda ys: ys[-1], gain=GAIN, a=LQ.A, action_errors=(0.0,) * LQ.STEPS
):
    """Return the linear plant's cost. `sense` maps all states so far to a reading."""
    states, total = [LQ.START], 0.0
    for action_error in action_errors:
        action = gain @ sense(states) + action_error
        states.append(a @ states[-1] + LQ.B[:, 0] * action)
        total += states[-1] @ states[-1] + LQ.R * action**2
    return total


def compute_mean_excess(cost, size):
    """Return the mean of a quadratic `cost` under standard normal inputs, minus cost(0)."""
    return sum((cost(axis) + cost(-axis)) / 2 - cost(0 * axis) for axis in np.eye(size))


def assert_mean(costs, expected):
    assert abs(costs.mean() - expected) < 3 * costs.std() / costs.size**0.5 < 0.1 * expected


@pytest.mark.parametrize(("policy", "system"), [(BOUNDED, COMPILED), (lambda y: GAIN @ y, PLANT)])
def test_delay_matches_a_plain_loop(policy, system):
    cube = evaluate_kind("delay", 1, 3, 40, policy=policy, system=system)
    expected = [
        compute_linear_cost(lambda ys, lag=lag: ys[max(len(ys) - 1 - lag, 0)])
        for lag in (0, 1, 3, 40)
    ]
    np.testing.assert_allclose(cube["cost"][:, 0], expected, rtol=1e-5)


@pytest.mark.parametrize("weights", [[1, 0], {"speed": 0}, {1: 0}])
def test_sensor_with_zero_weight_is_not_disturbed(weights):
    expected = compute_linear_cost(lambda ys: [ys[max(len(ys) - 3, 0)][0], ys[-1][1]])
    entry_cube, noise_weights_cube = (
        evaluate_kind("delay", 2, weights=weights),
        evaluate_kind("delay", 2, evaluation={"noise_weights": weights}),
    )
    np.testing.assert_allclose(
        [entry_cube["cost"][1, 0], noise_weights_cube["cost"][1, 0]], expected, rtol=1e-5
    )
    speed_only_policy = create_proportional_policy([0, -1.1], bound=50)
    cube = mr.evaluate(speed_only_policy, COMPILED, noise=[1], noise_weights=weights, episodes=3)
    assert not cube["excess_risk"].any()


def test_bias_matches_the_expected_cost():
    excess = compute_mean_excess(
        lambda z: compute_linear_cost(lambda ys: ys[-1] + 0.3 * z * [2, 1]), 2
    )
    assert_mean(
        evaluate_kind("bias", 0.3, weights=[2, 1], episodes=4000)["cost"][1],
        compute_linear_cost() + excess,
    )


def test_dropout_matches_a_plain_loop():
    rng = np.random.default_rng(0)

    def sense(states):
        if len(states) == 1:
            sense.held = states[0]
        sense.held = np.where(rng.random(2) < 0.4, sense.held, states[-1])
        return sense.held

    cube, expected = (
        evaluate_kind("dropout", 0.4, 1, episodes=4000),
        [compute_linear_cost(sense) for _ in range(4000)],
    )
    assert abs(cube["cost"][1].mean() - np.mean(expected)) < 4 * np.std(expected) / 2000**0.5
    assert np.mean(expected) - compute_linear_cost() > 10 * np.std(expected) / 2000**0.5
    assert cube["cost"][2, 0] == pytest.approx(compute_linear_cost(lambda ys: ys[0]), rel=1e-5)


def test_actuator_noise_applies_to_the_baseline():
    cube = evaluate_kind("actuator_noise", 0.01, episodes=4000)
    for costs, gain in ((cube["cost"], GAIN), (cube["baseline_cost"][0], 0 * GAIN)):
        excess = compute_mean_excess(
            lambda z, gain=gain: compute_linear_cost(gain=gain, action_errors=0.01 * 50 * z),
            LQ.STEPS,
        )
        assert_mean(costs[1], compute_linear_cost(gain=gain) + excess)


def test_parameter_shift_applies_to_the_baseline():
    cube = evaluate_kind("parameter", -0.2, 0.1, option="decay")
    plants = [LQ.A * [[1 + level, 1], [1, 1]] for level in (-0.2, 0, 0.1)]
    costs, baseline_costs = np.array(
        [[compute_linear_cost(gain=gain, a=a) for a in plants] for gain in (GAIN, 0 * GAIN)]
    )
    np.testing.assert_allclose(cube["cost"][:, 0], costs, rtol=1e-5)
    np.testing.assert_allclose(cube["baseline_cost"][0, :, 0], baseline_costs, rtol=1e-5)
    expected = 1 - (baseline_costs - costs) / (baseline_costs - costs)[1]
    np.testing.assert_allclose(cube["benefit_lost"], expected, atol=1e-5)


def test_parameter_can_be_a_default_argument_of_a_gymnasium_class():
    system = {"env": "Pendulum-v1", "options": {"max_episode_steps": 5}}
    cube = evaluate_kind("parameter", 0.5, option="g", policy=lambda y: 0.0, system=system)
    env = gymnasium.make("Pendulum-v1", g=15.0)
    env.reset(seed=TEST_SEED_OFFSET)
    assert cube["cost"][1, 0] == pytest.approx(-sum(env.step(np.zeros(1))[1] for _ in range(5)))


def test_worst_case_of_a_linear_controller_follows_its_gain():
    direction = GAIN / np.linalg.norm(GAIN)
    expected = compute_linear_cost(lambda ys: ys[-1] - 0.2 * np.sign(GAIN @ ys[-1]) * direction)
    for policy in (BOUNDED, lambda y: GAIN @ y):
        assert evaluate_kind("worst_case", 0.2, policy=policy)["cost"][1, 0] == pytest.approx(
            expected, 1e-3
        )


def test_worst_case_skips_a_controller_with_memory():
    class CountingController:
        total = 0

        def __call__(self, y):
            self.total += 1
            return GAIN @ y * (1 + (self.total > 10))

    cube = evaluate_kind("worst_case", 0.1, policy=CountingController)
    assert np.isnan(cube["cost"][1]).all() and "has memory" in cube.attrs["left_out"]


def test_sensor_noise_matches_the_robustness_cube():
    system = {"env": "ks", "options": {"max_episode_steps": 120}}
    entry = {"kind": "sensor_noise", "tolerance": False, "sensor_shares": False}
    tree = mr.evaluate(create_random_policy([8, 8]), system, episodes=3, disturbances=[entry])
    np.testing.assert_array_equal(tree["sensor_noise"]["cost"], tree["cost"])


class Drift(mr.Disturbance):
    def __init__(self, rate=1.0):
        self.rate = rate

    def start(self):
        self.offsets = 0

    def sense(self, observations):
        self.offsets += self.rate * self.level * self.scale * self.random.normal(2)
        return observations + self.offsets


def test_custom_kind_matches_the_expected_cost():
    def compute_cost(z):
        return compute_linear_cost(
            lambda ys: ys[-1] + 0.1 * z.reshape(-1, 2)[: len(ys)].sum(axis=0)
        )

    cube = evaluate_kind(Drift, 0.05, options={"rate": 2}, episodes=4000)
    assert_mean(
        cube["cost"][1], compute_linear_cost() + compute_mean_excess(compute_cost, 2 * LQ.STEPS)
    )


@pytest.mark.parametrize("kind", ["bias", "dropout", Drift])
def test_episode_samples_are_independent_of_system_and_batch_size(kind):
    large_batch, small_batch = (
        evaluate_kind(kind, 0.3, episodes=300),
        evaluate_kind(kind, 0.3, policy=LINEAR, system=PLANT, episodes=11),
    )
    np.testing.assert_allclose(large_batch["cost"][:, :11], small_batch["cost"], rtol=1e-5)
    assert len(np.unique(large_batch["cost"][1])) > 250


def create_sensor_kind(sense):
    return type("Custom", (mr.Disturbance,), {"sense": lambda self, y: sense(y)})


class ReturnsNoPlant(mr.Disturbance):
    def plant(self, environment):
        return None


@pytest.mark.parametrize(
    ("entry", "code", "values"),
    [
        (
            {"kind": "delay", "levels": 0.5},
            "invalid-level",
            ["[0].levels", "delay", "integers", 0.5],
        ),
        ({"kind": "dropout", "levels": 1.5}, "invalid-level", ["0 to 1", 1.5]),
        ({"kind": "bias", "levels": -1}, "invalid-level", ["from 0", -1]),
        ({"kind": "bais"}, "unknown-disturbance", ["bais", "bias?"]),
        ({"kind": "bias", "level": 1}, "unknown-key", ["[0].level", "levels?"]),
        ({"kind": "bias", "name": "Training"}, "reserved-name", ["[0].name", "Training"]),
        ({"kind": "bias", "weights": [1]}, "shape-mismatch", ["1 weights", "2 sensors"]),
        ({"kind": "bias", "weights": {"sped": 0}}, "unknown-sensor", ["sped", "speed?"]),
        ({"kind": "bias", "option": "decay"}, "invalid-disturbance-option", ["Bias", "decay"]),
        (
            {"kind": "parameter", "option": "decay", "weights": [1, 0]},
            "not-a-sensor-disturbance",
            ["[0].weights"],
        ),
        ({"kind": "parameter", "option": "decy"}, "invalid-disturbance-option", ["decy", "decay?"]),
        ({"kind": "parameter"}, "invalid-disturbance-option", ["[0].option:"]),
        ({"kind": "dropout", "levels": 0.8, "weights": [2, 1]}, "invalid-level", ["weights", 1.6]),
        ({"kind": "delay", "weights": 0.5}, "invalid-level", ["weights", 0.5]),
        ({"kind": ReturnsNoPlant}, "invalid-plant", ["ReturnsNoPlant", "`plant`", "NoneType"]),
        ({"kind": "parameter", "option": "decay", "levels": -2}, "invalid-level", ["from -1", -2]),
        ({"kind": LQ}, "not-a-disturbance", ["LinearQuadratic", "mr.Disturbance"]),
        ({"kind": create_sensor_kind(lambda y: y[0])}, "disturbance-failed", ["`sense`", "(2,)"]),
        ({"kind": create_sensor_kind(lambda y: y * np.nan)}, "disturbance-failed", ["NaN"]),
        (
            {"kind": create_sensor_kind(lambda y: y + np.random.default_rng().random())},
            "disturbance-not-repeatable",
            ["Custom"],
        ),
    ],
)
def test_invalid_entry_is_rejected(entry, code, values):
    with assert_error(code, *values):
        mr.evaluate(BOUNDED, COMPILED, disturbances=[entry])


def compute_benefit_lost(cost):
    return (cost - compute_linear_cost()) / (
        compute_linear_cost(gain=0 * GAIN) - compute_linear_cost()
    )


def test_tolerances_match_their_closed_forms():
    excess = compute_mean_excess(lambda z: compute_linear_cost(lambda ys: ys[-1] + z), 2)
    expected = (0.5 / compute_benefit_lost(compute_linear_cost() + excess)) ** 0.5
    cube = evaluate_kind("bias", episodes=1000)
    assert (
        0.85 * expected
        < cube["tolerance_low"]
        < expected
        < cube["tolerance_high"]
        < 1.15 * expected
    )

    gain = np.array([-0.3, -1.5])
    costs = [
        compute_linear_cost(lambda ys, lag=lag: ys[max(len(ys) - 1 - lag, 0)], gain)
        for lag in range(12)
    ]
    is_failed = costs >= (costs[0] + compute_linear_cost(gain=0 * GAIN)) / 2
    cube = evaluate_kind("delay", policy=create_proportional_policy(gain, 50))
    assert cube["tolerance_low"] == cube["tolerance"] == np.argmax(is_failed) > 1

    def compute_benefit(level):
        a = LQ.A * [[1 + level, 1], [1, 1]]
        return compute_linear_cost(gain=0 * GAIN, a=a) - compute_linear_cost(a=a)

    cube = evaluate_kind("parameter", option="decay")
    expected = brentq(lambda level: compute_benefit(level) - compute_benefit(0) / 2, -0.5, 0)
    assert cube["tolerance"] * cube["tolerance_sign"] == pytest.approx(expected, rel=0.01)


class DecayShift(mr.Disturbance):
    """Changes its argument in place, and raises an exception at levels of -0.3 and below."""

    least, typical, most = -1, 0.5, 0.01

    def plant(self, environment):
        assert self.level > -0.3
        environment.options["decay"] = 0.9 * (1 + self.level)
        return environment


def test_search_stays_within_the_feasible_levels():
    actual, expected = evaluate_kind(DecayShift), evaluate_kind("parameter", option="decay")
    assert actual["tolerance"] == pytest.approx(expected["tolerance"].item(), rel=0.01)
    assert actual["least_tried"] > -0.3 and actual["cost"][0, 0] == pytest.approx(
        compute_linear_cost()
    )


def test_exception_that_sets_the_tolerance_is_logged(caplog):
    cube = evaluate_kind("bias", policy=lambda y: GAIN @ y if abs(y).max() < 1.1 else 1 / 0)
    assert np.isfinite(cube["tolerance"]) and "ZeroDivisionError" in caplog.text


def test_tolerance_is_infinite_beyond_the_range_and_skipped_without_benefit():
    cube = evaluate_kind(
        "dropout", policy=create_proportional_policy([0, -1.1], 50), weights=[1, 0]
    )
    assert (cube["tolerance"], cube["tolerance_low"], cube["largest_tried"]) == (np.inf, 1, 1)
    assert (
        "no clear benefit"
        in evaluate_kind("bias", policy=create_proportional_policy([0, 0], 50)).attrs["left_out"]
    )


def test_tolerance_without_a_cost_depends_on_the_failure_rate():
    """Under a bias b, the state is 1 - b after a step, so half fail at the median of |b|."""
    unstable_system = mr.ode(
        step=lambda t, x, u, p: 3 * x + u,
        cost=lambda x, u, p: 0.0,
        terminated=lambda x, p: abs(x[0]) > 1,
        start=lambda rng, p: np.ones(1),
        action_low=[-1e6],
        action_high=[1e6],
        max_episode_steps=3,
    )
    policy = create_linear_policy(
        np.array([[-3.0]]), np.zeros(1), Scaling.create_identity((1,), [-1e6], [1e6])
    )
    cube = evaluate_kind("bias", policy=policy, system=unstable_system, episodes=1000)
    assert 0.4 < cube["tolerance_low"] < 1 / (3 * 0.67449) < cube["tolerance_high"] < 0.6


@pytest.mark.parametrize("kind", ["sensor_noise", "bias"])
def test_sensor_shares_match_the_closed_form(kind):
    """The controller sums both errors, so each share is proportional to its squared gain."""
    cube = evaluate_kind(kind, 0.01, weights=[2, 1], episodes=32, sensor_shares=True).sel(
        level=0.01
    )
    expected = (GAIN * [2, 1]) ** 2 / ((GAIN * [2, 1]) ** 2).sum()
    tolerance = 1e-3 + 3 * cube["sensor_share_error"].fillna(0)
    assert (abs(cube["sensor_share"] - expected) < tolerance).all()
    assert cube["sensor"].values.tolist() == ["position", "speed"]
    assert cube["shares_predicted"] == (kind == "sensor_noise")


def test_predicted_and_measured_shares_sum_to_one_on_a_nonlinear_system():
    system = {"env": "ks", "options": {"max_episode_steps": 60}}
    policy = mr.train(system, steps=40_000, normalise_rewards=True)

    class CustomNoise(mr.Disturbance):
        def sense(self, observations):
            return observations + self.level * self.scale * self.random.normal(8)

    predicted, measured = (
        evaluate_kind(
            kind, 0.005, policy=policy, system=system, episodes=32, sensor_shares=True
        ).sel(level=0.005)
        for kind in ("sensor_noise", CustomNoise)
    )
    assert predicted["shares_predicted"] and not measured["shares_predicted"]
    assert predicted["sensor_share"].sum() == pytest.approx(1, abs=0.02)
    assert measured["sensor_share"].sum() == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(measured["sensor_share"], predicted["sensor_share"], atol=0.05)


ENTRIES = [
    {"kind": "delay", "levels": [1]},
    {"kind": "parameter", "option": "rho", "levels": [-0.1, 0.1], "tolerance": False},
    {"kind": "sensor_noise", "tolerance": False},
]


def create_config(*entries):
    return merge_config(TINY, evaluation={"disturbances": list(entries)})


@pytest.mark.slow
def test_added_disturbance_or_level_runs_only_its_own_jobs(study, monkeypatch):
    monkeypatch.chdir(study)

    def count_simulation_jobs(config):
        summaries = {
            "gather",
            "gather_disturbance",
            "recommend",
            "judge",
            "draw",
            "report",
            "publish",
        }
        return {
            rule: count
            for rule, count in count_pending_jobs(plan_study(config)).items()
            if rule not in summaries
        }

    config = create_config(*ENTRIES)
    assert count_simulation_jobs(config) == {
        "disturb": 8,
        "find_tolerance": 2,
        "disturb_baselines": 4,
    }
    run_jobs(plan_study(config), until="publish")
    assert not count_pending_jobs(plan_study(config))
    extended = create_config({"kind": "delay", "name": "late", "levels": [2, 1]}, *ENTRIES[1:])
    assert count_simulation_jobs(extended) == {"disturb": 2, "disturb_baselines": 1}

    directory = study / "results/tiny"
    cube, robustness = (
        xr.load_dataset(directory / f"cubes/lorenz/{name}.nc")
        for name in ("parameter", "robustness")
    )
    assert cube["cost"].dims == ("alpha", "seed", "start", "level", "episode")
    assert cube["level"].values.tolist() == [-0.1, 0, 0.1]
    np.testing.assert_array_equal(cube["cost"].sel(level=0), robustness["cost"].sel(noise=0))
    policy = mr.load_policy(next(study.glob("results/runs/*/alpha=0/seed=0/policy.nc")))
    shifted = mr.evaluate(policy, {"env": "lorenz", "options": {"rho": 28 * 1.1}}, episodes=4)
    np.testing.assert_array_equal(cube["cost"][0, 0, :, 2], shifted["cost"][:, 0])
    np.testing.assert_array_equal(cube["baseline_cost"][0, :, 2], shifted["baseline_cost"][0, :, 0])
    effects = pd.read_csv(directory / "effects.csv")
    row = effects.query(
        "disturbance == 'parameter' and level == 0.1 and quantity == 'cost' and kind == 'level'"
    )
    assert row["effect"].dropna().iloc[0] == pytest.approx(cube["cost"][0, 0, 0, 2].mean())
    assert (directory / "figures/cost_against_level.png").exists()

    run_command(study, "redraw", directory, "--into", "again")
    assert (study / "again/effects.csv").read_bytes() == (directory / "effects.csv").read_bytes()
    run_jobs(plan_study(TINY), until="publish")
    assert not (directory / "cubes/lorenz/delay.nc").exists()


@pytest.mark.parametrize(
    ("evaluation", "code", "values"),
    [
        ({"noise_weights": [1, 0]}, "shape-mismatch", ["noise_weights", "2 weights", "3 sensors"]),
        (
            {"disturbances": {"kind": "parameter", "option": "rho", "levels": -0.99}},
            "invalid-plant",
            ["disturbances[0].levels", -0.99, "options.rho"],
        ),
    ],
)
def test_invalid_setting_is_rejected_before_any_job(evaluation, code, values):
    with assert_error(code, *values):
        plan_study(merge_config(TINY, evaluation=evaluation))
