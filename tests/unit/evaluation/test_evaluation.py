"""Costs, noise, risks and baselines, against plain loops and closed forms."""

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
import torch
from maxent_robustness.analysis.control import is_controlled
from maxent_robustness.config.schema import EvaluationConfig
from maxent_robustness.controllers.linear import create_linear_policy
from maxent_robustness.controllers.regulator.design import design_regulator
from maxent_robustness.disturbances.kinds.sensor_noise import create_sensor_noise
from maxent_robustness.evaluation.baselines import evaluate_baselines
from maxent_robustness.evaluation.terminations import EpisodeSample
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.system import get_system
from scipy.linalg import expm, solve_discrete_are

from support.helpers import create_env_entry, create_random_policy, resolve_test_system
from support.risks import estimate_mean_risks
from support.simulated import create_episode_arrays


def test_cost_matches_a_plain_gymnasium_loop():
    policy, env = (
        create_random_policy([8, 20, 8]),
        gymnasium.make("maxent_robustness/KuramotoSivashinsky-v0"),
    )
    result = mr.evaluate(policy, "ks", noise=[], episodes=3).sel(noise=0)
    assert result["start"].values.tolist() == [2, 1, 3]
    observation, _ = env.reset(seed=2, options={"start": 3})
    costs = []
    for _ in range(200):
        with torch.no_grad():
            action = policy.to_torch()(torch.tensor(observation)).numpy()
        observation, reward, *_ = env.step(action)
        costs.append(-reward)
    episode = result.sel(start=3, episode=2)
    assert episode["cost"] == pytest.approx(0.99 ** np.arange(200) @ costs, rel=1e-4)
    assert episode["undiscounted_cost"] == pytest.approx(sum(costs), rel=1e-4)


def record_sensor_noise(gain, level, episodes=40):
    """Return the noise (episodes, steps, sensors), recovered from a linear policy's outputs."""
    policy = create_linear_policy(
        gain * np.eye(3), np.zeros(3), create_random_policy([3, 3]).scaling
    )
    with Simulator(get_system(resolve_test_system("lorenz").environment), episodes) as simulator:
        run = simulator.run_episodes(
            policy,
            range(episodes),
            discount=1,
            disturbances=create_sensor_noise(level),
            recorded=episodes,
        )
    return np.array([episode.outputs / gain - episode.observations for episode in run.trajectories])


def test_sensor_noise_is_white_and_common_to_all_policies_and_levels():
    noise = record_sensor_noise(-1.0, 0.1)
    np.testing.assert_allclose(np.cov(noise.reshape(-1, 3).T), 0.01 * np.eye(3), atol=5e-4)
    assert abs(noise.mean()) < 2e-3
    for earlier, later in (
        (noise[:, 1:], noise[:, :-1]),
        (noise[:, :100], noise[:, 100:]),
        (noise[1:], noise[:-1]),
    ):
        assert abs(np.corrcoef(earlier.ravel(), later.ravel())[0, 1]) < 0.03
    np.testing.assert_allclose(
        record_sensor_noise(-0.25, 0.2, episodes=7), 2 * noise[:7], atol=1e-6
    )
    np.testing.assert_allclose(record_sensor_noise(-1.0, 0.0), 0, atol=1e-7)


def test_sampled_actions_have_the_policys_standard_deviation():
    policy = create_random_policy([1, 1], bound=np.inf)
    with Simulator(
        get_system(resolve_test_system(create_env_entry("Fragile")).environment), 500
    ) as simulator:
        run = simulator.run_episodes(policy, range(500), discount=1, sampled=True, recorded=500)
    actions = np.concatenate([episode.actions for episode in run.trajectories])
    assert actions.std() == pytest.approx(policy.action_std[0], rel=0.04)


def compute_risk_values(nominal, noisy):
    return [
        mean.value.ravel().tolist() for mean in estimate_mean_risks(nominal, noisy, baseline=30.0)
    ]


def test_risks_match_a_worked_example():
    expected = [[5, 5], [0.5, 0.25], [0.5, 1.5], [0.25, 0.5]]
    assert compute_risk_values([[9, 11], [20, 20]], [[15, 15], [24, 26]]) == expected


def test_increase_of_a_negative_cost_gives_a_positive_rate():
    assert compute_risk_values([[-10, -10]], [[-8, -8]]) == [[2], [0.2], [0.2], [0.05]]


@pytest.mark.parametrize("nominal", [[0, 0], [1e-14, 1e-14], [-5, 5.1]])
def test_cost_near_zero_has_a_risk_but_no_rate(nominal):
    risk, *rates, benefit_lost = compute_risk_values([nominal], [[3, 3]])
    assert np.isfinite([risk, benefit_lost]).all() and np.isnan(rates).all()


@pytest.mark.parametrize(
    ("baseline", "min_cost", "costs"),
    [(100, 0, [49, 51]), (-100, None, [-151, -149, -200]), (np.inf, 0, [5, np.inf])],
)
def test_controlled_requires_half_of_the_possible_saving(baseline, min_cost, costs):
    nominal, baseline = (
        EpisodeSample(**create_episode_arrays(np.array(values, float)[..., None]))
        for values in (costs, baseline)
    )
    actual = is_controlled(nominal, baseline, EvaluationConfig(), min_cost=min_cost, headroom=0)
    assert actual[:2].tolist() == [True, False]


def test_regulator_matches_the_riccati_solution_for_lorenz():
    generator = np.zeros((6, 6))
    generator[:3] = np.hstack([[[-10, 10, 0], [28, -1, 0], [0, 0, -8 / 3]], 100 * np.eye(3)])
    a, b = np.hsplit(expm(0.05 * generator)[:3], 2)
    value = solve_discrete_are(a, b, np.eye(3), 2 * np.eye(3))
    gain = -50 * np.linalg.solve(2 * np.eye(3) + b.T @ value @ b, b.T @ value @ a)
    np.testing.assert_allclose(
        design_regulator(resolve_test_system("lorenz").environment, 2).layers[0][0], gain, atol=2e-3
    )


@pytest.mark.parametrize("options", [{}, {"points": 128}])
def test_regulator_controls_ks(options):
    system = resolve_test_system(
        {"env": "ks", "options": options}, evaluation={"episodes": 2, "noise": []}
    )
    with Simulator(get_system(system.environment), 2) as simulator:
        baseline, regulated = evaluate_baselines(simulator, system.evaluation, [0], 1.0)[
            "baseline_cost"
        ]
    assert (regulated < 0.15 * baseline).all()
