"""The charge for a failure, and the confidence bounds of failure rates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.analysis.failure_rates import (
    estimate_failure_rate,
    estimate_pooled_failure_rate,
)
from maxent_robustness.systems.termination import Outcomes, TerminationRule
from scipy import stats


@given(
    costs=st.lists(st.floats(0, 10), min_size=1, max_size=20),
    discount=st.sampled_from([0.9, 1.0]),
    step_cost=st.floats(10, 20),
)
def test_charged_failure_costs_as_much_as_continuing_to_the_horizon(costs, discount, step_cost):
    rule = TerminationRule(horizon=25, failure_step_cost=step_cost)
    outcomes = Outcomes(*map(np.array, (sum(costs), costs[-1], len(costs), True)))
    expected = sum(discount**step * step_cost for step in range(len(costs), 25))
    assert rule.compute_charge_to_horizon(outcomes, discount) == pytest.approx(expected)


@pytest.mark.parametrize("failure_count", [0, 1, 7, 49, 50])
def test_upper_bound_is_clopper_pearson(failure_count):
    failed = np.arange(50) < failure_count
    expected = stats.binomtest(failure_count, 50, alternative="less").proportion_ci().high
    assert estimate_failure_rate(failed).high == pytest.approx(expected)
    assert estimate_pooled_failure_rate(np.tile(failed, (4, 1))).high == pytest.approx(expected)


def test_one_failing_seed_widens_the_pooled_bound():
    failed = np.zeros((10, 200), bool)
    failed[0, :100] = True
    expected = stats.ttest_1samp(failed.mean(axis=1), 0, alternative="less").confidence_interval()
    assert estimate_pooled_failure_rate(failed).high == pytest.approx(expected.high)
