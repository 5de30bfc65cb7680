"""The tolerance search and its criterion, on synthetic margins."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.disturbances.kinds.delay import Delay
from maxent_robustness.disturbances.kinds.parameter import Parameter
from maxent_robustness.evaluation.margin import HIGH, LOW, MEAN, Criterion, locate_crossing
from maxent_robustness.evaluation.search import Search, SearchRange
from maxent_robustness.evaluation.terminations import EpisodeSample
from maxent_robustness.evaluation.tolerance import build_grid
from maxent_robustness.study.planning.resources import estimate_search_runs

INTERVAL = np.array([0, -1, 1])
PARAMETER_RANGES = {
    sign: SearchRange(0, 0.25, maximum, False, build_grid(Parameter, sign))
    for sign, maximum in ((1, 10), (-1, 1))
}
DELAY_RANGES = {1: SearchRange(0, 1, 1000, True, build_grid(Delay, 1))}


@given(st.floats(1e-6, 1e4), st.floats(0, 0.5), st.booleans())
def test_search_finds_any_monotonic_crossing(root, width, is_integer):
    ranges = {1: SearchRange(0, 1.0, 1e5, is_integer)}
    margins = Search(lambda level: 1 - level / root + width * INTERVAL, ranges).run()
    actual = [locate_crossing(margins, 1, index, is_integer) for index in (MEAN, LOW, HIGH)]
    expected = root * (1 + width * INTERVAL)
    if is_integer:
        np.testing.assert_allclose(actual, np.ceil(expected), atol=int((expected % 1 < 1e-9).any()))
    else:
        np.testing.assert_allclose(actual, expected, rtol=0.031)
        assert actual[LOW] <= expected[LOW] <= expected[HIGH] <= actual[HIGH] * (1 + 1e-9)
    assert len(margins) < 29 + 3 * 16  # the expansion, and three bisections


@pytest.mark.parametrize("seed", range(30))
def test_crossings_never_exceed_a_failed_level_of_an_erratic_margin(seed):
    rng = np.random.default_rng(seed)
    margins = Search(
        lambda level: rng.normal(0.3, 0.15) + rng.uniform(0, 0.3) * INTERVAL, PARAMETER_RANGES
    ).run()
    crossings = [
        min(locate_crossing(margins, sign, index, False) for sign in (1, -1))
        for index in (MEAN, LOW, HIGH)
    ]
    assert crossings[LOW] <= crossings[MEAN] <= crossings[HIGH]
    for level, margin in margins.items():
        assert all(crossings[index] <= abs(level) for index in np.flatnonzero(margin <= 0))
    assert 2 * len(margins) <= estimate_search_runs("parameter")


@pytest.mark.parametrize("width", [0.05, 0.005])
@pytest.mark.parametrize("factor", [0.15, 0.62, 1.6, 3.3, 9.0])
def test_scan_finds_resonance(factor, width):
    def measure_margin(level):
        return np.full(3, 0.5 - 1 / (1 + (((1 + level) / factor - 1) / width) ** 2))

    sign, margins = np.sign(factor - 1), Search(measure_margin, PARAMETER_RANGES).run()
    expected = abs(factor * (1 - sign * width) - 1)
    assert locate_crossing(margins, sign, MEAN, False) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("failing", [[5], [7, 8], [19], range(100, 111)])
def test_scan_finds_isolated_failing_delays(failing):
    margins = Search(lambda level: np.full(3, 0.5 - (level in failing)), DELAY_RANGES).run()
    assert locate_crossing(margins, 1, MEAN, True) == failing[0]


@pytest.mark.parametrize(
    ("kind", "ranges", "runs_per_level"),
    [("parameter", PARAMETER_RANGES, 2), ("delay", DELAY_RANGES, 1)],
)
def test_resource_estimate_covers_a_complete_scan(kind, ranges, runs_per_level):
    margins = Search(lambda level: np.full(3, 2 + np.sin(1e3 * level)), ranges).run()
    assert 0.6 < runs_per_level * len(margins) / estimate_search_runs(kind) <= 1


def test_margin_counts_episodes_that_also_fail_undisturbed():
    def build_sample(cost, failure_count):
        costs, failed = np.full(10, cost), np.arange(10) < failure_count
        return EpisodeSample(costs, costs, costs / 5, np.full(10, 5), failed, failed)

    criterion = Criterion(build_sample(1.0, 3), build_sample(9.0, 0))
    margin = criterion.compute_margin(build_sample(1.0, 6), build_sample(9.0, 0))
    assert margin[MEAN] == pytest.approx(-0.1)
