"""Training that adapts to a user's system, against the LQR and closed forms."""

import json

import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.config.entries import resolve_system_like
from maxent_robustness.config.schema import AIDS_OFF
from maxent_robustness.systems.system import get_system
from maxent_robustness.training.aids import resolve_aids
from maxent_robustness.training.scales import measure_scales

from support.errors import assert_error
from support.helpers import create_env_entry
from support.plants import (
    ACTION_WEIGHT,
    START_STD,
    STATE_WEIGHTS,
    compute_optimal_gain,
    create_pendulum,
    inverted_pendulum,
)
from support.training import SHORT_PPO, SHORT_SAC, assert_policies_equal, assert_resumes_exactly


def compute_cost(controller, system):
    return mr.evaluate(controller, system, noise=[], verdict_noise=0)["cost"].mean().item()


def resolve_settings(system, **settings):
    """Return the environment, and the training settings before `resolve_aids`."""
    config, environment = resolve_system_like(
        system, "training", settings, treatments=[{"name": "policy"}]
    )
    return environment, config.training


def resolve_measured_settings(system, **settings):
    environment, training = resolve_settings(system, **settings)
    return resolve_aids(get_system(environment), training)


@pytest.mark.parametrize("settings", [{"steps": 300_000}, {"algorithm": "sac", "steps": 15_000}])
@pytest.mark.parametrize(
    "units",
    [{"action_high": [200]}, {"state_unit": 1e-3, "action_unit": 1e3, "bound": 1000}],
    ids=["asymmetric", "scaled"],
)
def test_unstable_plant_is_learned_to_near_the_optimal_cost(settings, units, caplog):
    system = create_pendulum(**units)
    gain = compute_optimal_gain() * units.get("action_unit", 1) / units.get("state_unit", 1)
    optimal_cost = compute_cost(mr.batched(lambda y: -y @ gain.T), system)
    assert compute_cost(mr.train(system, **settings), system) < 1.25 * optimal_cost
    assert "Training failed" not in caplog.text


@pytest.mark.parametrize("bound", [10, 1e6, np.inf])
def test_measured_scales_match_the_closed_form(bound):
    """The action's own cost r u² dominates its effect within two steps."""
    environment, _ = resolve_settings(create_pendulum(stiffness=0, bound=bound))
    scales = measure_scales(get_system(environment))
    assert scales.task_cost == pytest.approx(STATE_WEIGHTS.sum() * START_STD**2, rel=0.35)
    action_unit = scales.action_factors[0] * (1 if bound == np.inf else bound)
    assert action_unit == pytest.approx(np.sqrt(scales.task_cost / ACTION_WEIGHT), rel=0.05)
    assert scales.start_cost == pytest.approx(2 * scales.task_cost, rel=0.25)


@pytest.mark.parametrize(
    ("low", "high", "holding_action", "expected"),
    [(-10, 200, 0, 0), (-10, 200, 95, 95), (0, 200, 10, 10), (0, 200, 90, 100), (280, 320, 0, 300)],
)
def test_centre_leaves_a_midpoint_that_is_far_from_useful(low, high, holding_action, expected):
    system = mr.ode(
        step=lambda t, x, u, p: x + 0.01 * (u - holding_action),
        cost=lambda x, u, p: x[0] ** 2,
        start=lambda rng, p: rng.normal(0, 0.1, 1),
        action_low=[low],
        action_high=[high],
        max_episode_steps=50,
    )
    (centre,) = measure_scales(get_system(resolve_settings(system)[0])).action_centres
    assert (low + high + centre * (high - low)) / 2 == pytest.approx(expected, abs=1e-9)


def test_late_set_point_defines_the_task_cost():
    system = mr.ode(
        step=lambda t, x, u, p: [x[0] + 0.1 * u[0], x[1] + 1],
        cost=lambda x, u, p: (x[0] - 5 * (x[1] > 50)) ** 2,
        start=lambda rng, p: [rng.normal(0, 0.001), 0],
        action_low=[-1],
        action_high=[1],
        max_episode_steps=100,
    )
    environment, _ = resolve_settings(system)
    assert measure_scales(get_system(environment)).task_cost == pytest.approx(25, rel=0.01)


def test_discount_follows_the_response_time():
    def compute_horizon(time_step):
        system = mr.ode(
            rates=lambda t, x, u, p: u,
            cost=lambda x, u, p: x[0] ** 2 + u[0] ** 2,
            start=lambda rng, p: [1.0],
            action_low=[-5],
            action_high=[5],
            time_step=time_step,
            max_episode_steps=5000,
        )
        return 1 / (1 - resolve_measured_settings(system).discount)

    # The unit of the action is 1, which moves x by its initial value in a time of 1.
    assert compute_horizon(0.5) == pytest.approx(100)
    assert compute_horizon(0.01) == pytest.approx(20 / 0.01, rel=0.05)


def test_aids_are_automatic_only_for_regulation():
    rewarded = create_env_entry("Beam", max_episode_steps=50, wage=1, edge=3)
    assert resolve_measured_settings(inverted_pendulum).runaway_factor == 30
    assert not resolve_measured_settings(rewarded).has_aids
    assert resolve_measured_settings(rewarded, compress_values=True).compress_values is True
    with assert_error("unsupported-setting", "training.scale_actions"):
        resolve_measured_settings("MountainCarContinuous-v0", scale_actions=True)


@pytest.mark.parametrize("settings", [SHORT_PPO, SHORT_SAC])
def test_reward_task_trains_exactly_as_without_adaptation(settings):
    rewarded = create_env_entry("Beam", max_episode_steps=50, wage=1, edge=3)
    standard = mr.train(rewarded, adapt_to_system=False, **settings)
    assert_policies_equal(mr.train(rewarded, **settings), standard)


@pytest.mark.parametrize("key", AIDS_OFF)
def test_each_aid_can_be_turned_off_and_changes_the_policy(key):
    default, changed = (
        mr.train(inverted_pendulum, **SHORT_PPO, **settings)
        for settings in ({}, {key: AIDS_OFF[key]})
    )
    assert changed.fingerprint != default.fingerprint
    expected = json.loads(default.settings)["measured"].keys() - {key}
    assert json.loads(changed.settings)["measured"].keys() == expected


@pytest.mark.parametrize("settings", [SHORT_PPO | {"rollout_steps": 64}, SHORT_SAC])
def test_training_with_runaways_resumes_exactly(settings, tmp_path, caplog):
    arguments = *resolve_settings(inverted_pendulum, **settings, runaway_factor=3), 0
    interval = 2 if "algorithm" not in settings else 4
    assert_resumes_exactly(arguments, tmp_path / "saved", caplog, "Resuming", interval)


def test_scaled_sac_policy_can_reach_the_bounds():
    policy = mr.train(create_pendulum(bound=1000), **SHORT_SAC)
    assert policy.scaling.action_scale == pytest.approx([1000])
    assert abs(policy.predict([0.3, 0.3])) < 10
