"""The ranking by cost under noise."""

import numpy as np
import pytest
from maxent_robustness.analysis.ranking import create_ranking_table
from scipy import stats

from support.simulated import create_synthetic_cubes, sample_policy_values


def test_ranking_orders_by_cost_and_not_by_rate():
    rng = np.random.default_rng(0)
    values = sample_policy_values(rng, 8, range(4))
    values["cost"] = np.array([[100.0], [400], [110], [110]]) + rng.normal(0, 3, (4, 8))
    values["rate"] = np.array([[2.0], [0.01], [0.5], [0.51]]) * np.ones(8)
    cubes = create_synthetic_cubes(values, ("plain", "sluggish", "good", "as good"))
    table = create_ranking_table([cubes]).set_index("treatment")
    assert set(table.index[:2]) == {"good", "as good"}
    assert list(table.index[2:]) == ["plain", "sluggish", "no control"]
    assert table["behind_the_best"].tolist() == [False, False, True, True, True]
    costs = values["cost"] * (1 + values["rate"])
    expected = stats.ttest_rel(costs[2], costs[0]).confidence_interval(1 - 0.05 / 4)
    np.testing.assert_allclose(
        table.loc["good", ["change_low", "change_high"]].astype(float), expected
    )
    assert table.loc["good", "noise_free_cost"] == pytest.approx(values["cost"][2].mean())
