"""The comparison of a study with the thesis and with the stored replication."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from maxent_robustness.analysis.conclusion import (
    Finding,
    draw_conclusion,
    is_published_gain_excluded,
)
from maxent_robustness.analysis.effects import (
    EFFECT,
    EFFECT_THROUGH_NOISY_COST,
    EFFECT_THROUGH_NOMINAL_COST,
    create_effects_table,
)
from maxent_robustness.analysis.poster import NORMS, POSTER
from maxent_robustness.analysis.replication import REPLICATIONS, list_setting_differences
from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.risk import RATE
from maxent_robustness.config.loader import read_config
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.config.writer import to_config_entry
from maxent_robustness.reporting.figures import thesis
from maxent_robustness.reporting.figures.rate_split import rate_causes
from maxent_robustness.reporting.text.findings import render_findings
from maxent_robustness.reporting.text.reductions import describe_reductions
from maxent_robustness.reporting.text.replication import compare_with_replication
from maxent_robustness.study import layout
from maxent_robustness.study.jobs.report import read_cubes

from support.helpers import ROOT
from support.simulated import sample_clear_effects, sample_policy_values
from support.synthetic_results import create_results

THESIS_FIGURES = thesis.thesis_rates, thesis.thesis_norms, thesis.thesis_fisher, thesis.thesis_kl


@pytest.fixture(scope="module")
def reference():
    directory = ROOT / "results" / "reference"
    paths = {env: [directory / path for path in layout.get_cube_paths(env, [])] for env in POSTER}
    return Results("poster", read_cubes(paths), None, None, None)


def replace_settings(cubes, settings):
    return replace(cubes, robustness=cubes.robustness.assign_attrs(settings=json.dumps(settings)))


def test_stored_replication_has_the_bundled_settings_and_the_recorded_findings(reference):
    systems = resolve_study(read_config([ROOT / "config.yaml"])).systems
    for cubes, system in zip(reference.systems, systems, strict=True):
        assert not list_setting_differences(cubes)
        assert not list_setting_differences(replace_settings(cubes, to_config_entry(system)))
        assert draw_conclusion(cubes).finding is REPLICATIONS[system.env].finding
        assert is_published_gain_excluded(cubes) == REPLICATIONS[system.env].excludes_published_gain
    (lorenz_note,), ks_notes = map(compare_with_replication, reference.systems)
    assert lorenz_note.startswith("A second test") and not ks_notes
    assert not describe_reductions(reference)


def test_stored_confirmation_has_the_recorded_finding():
    table = pd.read_csv(ROOT / "results/reference/lorenz-confirmation/effects.csv")
    rows = table.query("quantity == @RATE and start == 1 and noise == 0.1").set_index("kind")
    kinds = [EFFECT, EFFECT_THROUGH_NOMINAL_COST, EFFECT_THROUGH_NOISY_COST]
    assert (rows.loc[kinds, "high"] < 0).tolist() == [True, True, False]
    assert REPLICATIONS["lorenz"].confirmed_finding is Finding.DENOMINATOR_EFFECT


def test_stored_lorenz_matches_the_thesis_without_a_bonus(reference):
    cubes, published = reference.systems[0], POSTER["lorenz"]
    rates = cubes.robustness[RATE].sel(alpha=0, start=[1, 2], noise=cubes.nonzero_levels)
    expected = np.array([published.rates[start] for start in (1, 2)])[..., 0]
    assert abs(np.log(rates.mean("seed") / expected)).max() < np.log(1.35)
    products = cubes.measures["norm_product_with_log_std"].sel(alpha=0, norm=list(NORMS))
    assert abs(np.log(products.mean("seed") / published.products)).max() < np.log(1.5)


def test_study_with_other_settings_and_another_answer_says_so():
    results = create_results(sample_clear_effects())
    assert REPLICATIONS["lorenz"].finding is not Finding.MORE_ROBUST
    text = render_findings(results)
    assert "not the replication" in text and "reached a different answer" in text
    assert {"actions", "policy", "steps", "start"} < {*list_setting_differences(results.systems[0])}


def test_study_that_rules_out_the_published_gain_on_lorenz_says_that_the_replication_does_not():
    values = sample_policy_values(np.random.default_rng(0), 10)
    values["rate"] = np.random.default_rng(1).normal(1, 0.01, (5, 10))
    text = render_findings(create_results(values))
    assert "rules out a gain" in text and "the replication does not rule out" in text


@pytest.mark.parametrize("labels", [(0, 0.02), ("plain", "sluggish")])
def test_findings_attribute_a_lower_rate_to_a_higher_noise_free_cost(labels):
    values = sample_policy_values(np.random.default_rng(0), 10, (0, 1))
    values["cost"] = np.array([[100.0], [150.0]]) * np.ones(10)
    values["rate"] = np.random.default_rng(1).normal(300, 3, (2, 10)) / values["cost"] - 1
    text = render_findings(create_results(values, labels))
    assert (
        "because the cost without noise is higher" in text
        and "+50.0%" in text
        and "more robust" not in text
    )


def test_effects_table_and_figure_hold_contributions_that_add_up(reference):
    lorenz = replace(reference, systems=reference.systems[:1])
    table = create_effects_table(lorenz.systems).query(
        "quantity == @RATE and start == 1 and noise == 0.1"
    )
    total, noisy, nominal = (
        table[table["kind"] == kind]["effect"].to_numpy()
        for kind in (EFFECT, EFFECT_THROUGH_NOISY_COST, EFFECT_THROUGH_NOMINAL_COST)
    )
    np.testing.assert_allclose(noisy + nominal, total)
    heights = [bar.get_height() for bar in rate_causes(lorenz).axes[0].patches]
    np.testing.assert_allclose(heights, np.column_stack([noisy, nominal]).ravel())


def test_thesis_figures_show_the_published_values(reference):
    rates, norms, fisher, kl = (draw(reference) for draw in THESIS_FIGURES)
    assert [len(fig.axes) for fig in (rates, norms, fisher, kl)] == [5, 8, 2, 2]
    means = [line.get_ydata()[0] for line in rates.axes[-1].lines if line.get_marker() == "_"]
    assert means == np.ravel(POSTER["ks"].rates[3]).tolist()
    dashed = [line for line in kl.axes[0].lines if line.get_linestyle() == "--"]
    assert dashed[0].get_ydata().max() == 0.0105 and len(kl.axes[0].lines) == 5 + 2


@pytest.mark.parametrize("draw", THESIS_FIGURES)
def test_thesis_figure_is_skipped_for_mean_actions(draw):
    assert draw(create_results(sample_clear_effects())) is None
