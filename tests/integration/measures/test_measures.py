"""`mr.measure` against closed forms, hand-computed norms and simulated excess risk."""

import json
from dataclasses import replace

import maxent_robustness as mr
import numpy as np
import pytest
import torch
import xarray as xr
from maxent_robustness.controllers.linear import create_linear_policy
from maxent_robustness.controllers.regulator.design import design_regulator
from maxent_robustness.controllers.scaling import Scaling

from support.environments import LinearQuadratic as LQ
from support.helpers import (
    create_env_entry,
    create_proportional_policy,
    create_random_policy,
    resolve_test_system,
)

SMALL_SETTINGS = {"episodes": 2, "rollout_episodes": 2, "perturbations": 2}
GAIN, STD = np.array([[-0.3, -1.1]]), 0.4
LINEAR = replace(
    create_linear_policy(GAIN, np.array([0.1]), Scaling.create_identity((2,), [-np.inf], [np.inf])),
    log_std=np.log([STD]).astype(np.float32),
)


def compute_exact_cost(parameters, action_std=0.0, noise=0.0):
    """Return J of the linear-quadratic problem under u = K y + b, from the state's moments."""
    a, b, mean = (torch.tensor(array) for array in (LQ.A, LQ.B, LQ.START))
    gain, offset = parameters[None, :2], parameters[2:]
    closed_loop, noise_variance = a + b @ gain, action_std**2 + noise**2 * gain @ gain.T
    covariance, total = torch.zeros(2, 2).double(), 0
    for _ in range(LQ.STEPS):
        action = gain @ mean + offset
        effort = action @ action + (gain @ covariance @ gain.T + noise_variance)[0, 0]
        mean, covariance = (
            a @ mean + b @ action,
            closed_loop @ covariance @ closed_loop.T + b @ noise_variance @ b.T,
        )
        total = total + mean @ mean + covariance.trace() + LQ.R * effort
    return total


THETA = torch.tensor(LINEAR.parameters).double()


def get_skip_reasons(dataset):
    return json.loads(dataset.attrs["left_out"])


def test_norms_match_manual_calculation():
    layers = [([[3, 0], [4, 0]], [1, -12]), ([[1, -2]], [0])]
    policy = replace(
        LINEAR, layers=[tuple(np.array(p, np.float32) for p in array) for array in layers]
    )
    dataset = mr.measure(policy, create_env_entry("LinearQuadratic"), **SMALL_SETTINGS)
    np.testing.assert_allclose(
        dataset["parameter_norm"].sel(p=["1", "2", "inf"]), [23, 175**0.5, 12]
    )
    products = dataset["norm_product"].sel(norm=["1", "2", "fro", "inf"])
    np.testing.assert_allclose(products, [7 * 2, 5 * 5**0.5, 5 * 5**0.5, 4 * 3])
    assert dataset["path_norm"] == pytest.approx((3**2 + 8**2) ** 0.5)
    assert {"along_training", "distance_from_initial"} <= get_skip_reasons(dataset).keys()
    assert "training history" in get_skip_reasons(dataset)["along_training"]


def test_product_with_log_std_has_one_more_factor_and_needs_that_vector():
    policy = replace(create_random_policy([3, 4, 3]), log_std=[-1, 2, -2])
    dataset = mr.measure(policy, "lorenz", **SMALL_SETTINGS)
    factors = dataset["norm_product_with_log_std"] / dataset["norm_product"]
    np.testing.assert_allclose(factors.sel(norm=["1", "2", "fro", "inf"]), [5, 3, 3, 2])
    dataset = mr.measure(replace(policy, log_std=None), "lorenz", **SMALL_SETTINGS)
    assert "log_std" in get_skip_reasons(dataset)["norm_product_with_log_std"]


def test_hessian_traces_match_the_closed_form():
    exact = (
        torch.autograd.functional.hessian(lambda p: compute_exact_cost(p, STD), THETA)
        .trace()
        .item()
    )
    settings = {"perturbations": 200, "score_episodes": 4000, "extra": "hessian_trace_score"}
    dataset = mr.measure(LINEAR, create_env_entry("LinearQuadratic"), **settings)
    for name, precision in (("hessian_trace", 0.05), ("hessian_trace_score", 0.35)):
        error = dataset[f"{name}_error"].item()
        assert abs(dataset[name] - exact) < 3 * error < 3 * precision * exact


def test_prediction_and_evaluation_match_the_closed_form():
    exact = (compute_exact_cost(THETA, noise=0.3) / compute_exact_cost(THETA) - 1).item()
    entry = {**create_env_entry("LinearQuadratic"), "evaluation": {"noise": 0.3}}
    predicted = mr.measure(LINEAR, entry, **SMALL_SETTINGS)["predicted_excess_risk_rate"]
    np.testing.assert_allclose(predicted, [0, exact], rtol=1e-6)
    measured = mr.evaluate(LINEAR, entry, episodes=3000)["excess_risk_rate"].sel(noise=0.3)
    assert measured.item() == pytest.approx(exact, rel=0.06)


def test_prediction_holds_on_ks_at_small_noise():
    entry = {"env": "ks", "evaluation": {"noise": 0.02, "starts": 2}}
    policy = design_regulator(resolve_test_system(entry).environment, 1.0)
    predicted = mr.measure(policy, entry, **SMALL_SETTINGS)["predicted_excess_risk_rate"][1]
    measured = mr.evaluate(policy, entry, episodes=1500)["excess_risk_rate"][0, 1]
    assert measured.item() == pytest.approx(predicted.item(), rel=0.1)


def test_measures_along_training_end_at_the_last_policy():
    entry = {"env": "lorenz", "evaluation": {"policy": "last"}}
    policy = mr.train(entry, steps=8192, validation_interval=1, snapshots=2)
    dataset = mr.measure(policy, entry, **SMALL_SETTINGS)
    assert dataset["step"].values.tolist() == [0, 4096, 8192]
    assert dataset["norm_product_along_training"][0] == pytest.approx(2 * 0.01, rel=1e-5)
    assert dataset["fisher_trace_along_training"][-1] == pytest.approx(
        dataset["fisher_trace"].mean().item()
    )
    assert 0 < dataset["distance_from_initial"] < dataset["parameter_norm"].sel(p="2")
    assert dataset["selected_step"] == 8192


def test_inapplicable_measure_records_its_reason():
    dataset = mr.measure(
        create_random_policy([1, 4, 1]), create_env_entry("Countdown", longest=9), **SMALL_SETTINGS
    )
    assert "predicted_excess_risk_rate" not in dataset and "fisher_trace" in dataset
    assert "env.unwrapped.state" in get_skip_reasons(dataset)["predicted_excess_risk_rate"]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (create_env_entry("WithTerminalCost"), "its cost"),
        (create_env_entry("Strict", caged=True), "AssertionError"),
    ],
)
def test_prediction_is_skipped_if_probe_cannot_reproduce_step(entry, reason):
    bounded = replace(LINEAR, scaling=Scaling.create_identity((2,), [-100], [100]))
    dataset = mr.measure(bounded if entry["options"] else LINEAR, entry, **SMALL_SETTINGS)
    assert "predicted_excess_risk_rate" not in dataset and reason in dataset.attrs["left_out"]


def test_prediction_works_with_float32_actions():
    policy = replace(LINEAR, scaling=Scaling.create_identity((2,), [-100], [100]))
    exact = (compute_exact_cost(THETA, noise=0.1) / compute_exact_cost(THETA) - 1).item()
    predicted = mr.measure(
        policy, create_env_entry("Strict") | {"evaluation": {"noise": 0.1}}, **SMALL_SETTINGS
    )["predicted_excess_risk_rate"]
    assert predicted.sel(noise=0.1) == pytest.approx(exact, rel=0.01)


def test_jacobian_is_in_the_environments_units():
    weights, offset = LINEAR.layers[0]
    scaling = replace(LINEAR.scaling, observation_std=np.full(2, 8.0), action_scale=np.full(1, 2.0))
    same_actions = replace(LINEAR, layers=[(4 * weights, offset / 2)], scaling=scaling)
    dataset = mr.measure(same_actions, create_env_entry("LinearQuadratic"), **SMALL_SETTINGS)
    assert dataset["input_jacobian_norm"] == pytest.approx(np.linalg.norm(GAIN))
    assert dataset["lipschitz_tightness"] == pytest.approx(1)


@pytest.mark.parametrize("base", [{}, {"copies": 30}, {"start": 0.0}])
def test_prediction_does_not_depend_on_units(base):
    def compute_rate(call, name, **units):
        entry = create_env_entry("InOtherUnits", max_episode_steps=15, **base, **units)
        entry["evaluation"] = {"noise": 0.02, "episodes": 1500}
        settings = SMALL_SETTINGS if call is mr.measure else {}
        return (
            call(create_proportional_policy([-1.5, 0]), entry, **settings)[name]
            .sel(noise=0.02)
            .item()
        )

    predicted = compute_rate(mr.measure, "predicted_excess_risk_rate")
    for units in ({"unit": 1e6}, {"unit": 1e-6}, {"origin": 273.15}, {"pressure": 1e5}):
        assert compute_rate(mr.measure, "predicted_excess_risk_rate", **units) == pytest.approx(
            predicted, rel=1e-3
        )
    if base == {"start": 0.0}:  # elsewhere, the measured rate is mostly sampling error
        assert compute_rate(mr.evaluate, "excess_risk_rate") == pytest.approx(predicted, rel=0.05)


def test_batched_episodes_give_same_results(monkeypatch):
    entry = create_env_entry("Heater"), {"noise_units": "spread", "episodes": 9}
    policy = mr.train(entry[0], steps=1)

    def measure_and_evaluate():
        return mr.measure(policy, entry[0], perturbations=2), mr.evaluate(
            policy, entry[0], **entry[1]
        )

    unbatched_results = measure_and_evaluate()
    monkeypatch.setattr("maxent_robustness.simulation.simulator.MAX_RECORDED_COMPONENTS", 12)
    for first, second in zip(unbatched_results, measure_and_evaluate(), strict=True):
        xr.testing.assert_allclose(first, second)
