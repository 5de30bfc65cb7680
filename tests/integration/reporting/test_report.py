"""The report's statements, and their order."""

import html
import re

import numpy as np
import pytest
from maxent_robustness.analysis.effects import EFFECT_AT_EQUAL_COST
from maxent_robustness.reporting.html.page import render_report
from scipy import stats

from support.simulated import sample_policy_values
from support.synthetic_results import create_results, get_full_size_results


def render_page(results):
    return render_report(results, {"cost_against_noise": b"", "effects": b""}, "")


def render_plain_text(results):
    text = re.sub(r"(?s)<head>.*</head>|<[^>]*>", "", render_page(results))
    return " ".join(html.unescape(text).split())


def test_report_starts_with_answer_and_ends_with_citation():
    page = render_page(get_full_size_results())
    markers = [
        "made the controller more robust",
        'id="cost_against_noise"',
        "<nav>",
        'id="effects"',
        'id="paper"',
        "@misc{",
    ]
    offsets = [page.index(marker) for marker in markers]
    assert offsets == sorted(offsets)
    assert set(re.findall(r'href="#(\w+)"', page)) <= set(re.findall(r' id="(\w+)"', page))


@pytest.mark.parametrize("term", ["α", "cost J", "excess risk rate", "in control", "seed"])
def test_term_is_defined_at_first_use(term):
    body = render_page(get_full_size_results()).partition("<body>")[2]
    assert body[: body.index(term)].endswith("<dfn>")


def test_rate_is_also_stated_as_cost_factor():
    values = sample_policy_values(np.random.default_rng(0), 10)
    values["rate"][:] = 31
    text = render_plain_text(create_results(values))
    assert "which is 32 times as much" in text and "means 32 times the cost" in text


def test_named_treatments_are_compared_by_cost_without_mention_of_entropy():
    values = sample_policy_values(np.random.default_rng(0), 10, (0, 1, 1))
    values["cost"][1], values["rate"][1] = 400, 0.01  # a low rate, but a high cost
    values["rate"][2] /= 10
    text = render_plain_text(create_results(values, ("plain", "sluggish", "good")))
    assert "“good” does best" in text and "clearly higher with “sluggish”" in text
    assert "entropy" not in text.lower().partition("what to cite the question")[0]


def test_only_reduced_study_is_marked_as_reduced():
    assert "reduced" not in render_plain_text(get_full_size_results()).partition("Contents")[0]
    text = render_plain_text(create_results(sample_policy_values(np.random.default_rng(0), 3)))
    assert "This is a reduced study of made-up: 3 seeds instead of 10" in text


def test_low_rate_due_to_high_cost_vanishes_at_equal_cost():
    values = sample_policy_values(np.random.default_rng(0), 12, (0, 1))
    values["cost"][:], values["cost"][1, 6:] = 100, 300
    values["rate"][1, 6:] /= 10
    results = create_results(values, (0, 1))
    rows = results.effects[results.effects["kind"] == EFFECT_AT_EQUAL_COST]
    expected = stats.ttest_rel(values["rate"][1, :6], values["rate"][0, :6]).confidence_interval()
    np.testing.assert_allclose(rows[["low", "high"]].iloc[0], expected)
    assert "6 of these 12 policies are within 5%" in results.verdicts["reason"][1]
