"""The figures of synthetic studies, and their inclusion in the report."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from maxent_robustness.analysis.results import Results
from maxent_robustness.reporting.figures import style
from maxent_robustness.reporting.figures.complexity import norms
from maxent_robustness.reporting.figures.excess_risk import excess_risk
from maxent_robustness.reporting.figures.intervals import correlations, effects
from maxent_robustness.study.jobs.report import render_summary_files

from support.simulated import FAILED_COST, create_synthetic_cubes, sample_policy_values
from support.synthetic_results import create_results, get_full_size_results


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_box_plots_mark_cube_means_in_poster_colours(rng):
    cubes = create_synthetic_cubes(sample_policy_values(rng, 3, effect=1))
    top, bottom = excess_risk(Results("any", [cubes], None, None, None)).axes
    for ax, name in ((top, "excess_risk_rate"), (bottom, "excess_risk_rate_vs_unregularised")):
        means = [line.get_ydata()[0] for line in ax.lines if line.get_marker() == "D"]
        np.testing.assert_allclose(means, cubes.get_values(name, 0.1).mean(axis=1))
    colours = [box.get_facecolor()[:3] for box in top.patches]
    assert colours[0] == (0, 0, 0) and np.argmax(colours[1:], axis=1).tolist() == [2, 2, 2, 0]


def test_rate_against_reference_is_drawn_only_if_it_differs(rng):
    values = sample_policy_values(rng, 3)
    values["cost"][:] = 100
    assert len(excess_risk(create_results(values)).axes) == 1


def test_uncontrolled_policies_are_drawn_as_crosses(rng):
    values = sample_policy_values(rng, 3)
    values["cost"][2, 1] = FAILED_COST
    fig = norms(Results("any", [create_synthetic_cubes(values)], None, None, None))
    dots, crosses = (markers.get_offsets() for markers in fig.axes[0].collections[:2])
    assert (len(dots), crosses[:, 1].tolist()) == (14, [values["norm"][2, 1]])
    legend_labels = [text.get_text() for text in fig.legends[0].texts]
    assert style.UNCONTROLLED_HANDLE.get_label() in legend_labels


def test_forest_plot_is_in_percent_and_correlations_are_sorted():
    results = get_full_size_results()
    (cubes,), (forest,) = results.systems, effects(results).axes
    rates = cubes.get_values("excess_risk_rate", 0.1).mean(axis=1)
    dots = forest.collections[1].get_offsets()[:, 0]
    np.testing.assert_allclose(dots, 100 * (rates[1:] / rates[0] - 1))
    pooled = correlations(results).axes[0].collections[1].get_offsets()[:, 0].tolist()
    assert pooled == sorted(pooled, reverse=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("alphas", "seed_count", "levels"), [([0.5], 1, []), (np.arange(12) / 100, 5, [0.1, 0.2])]
)
def test_minimal_and_incomplete_studies_are_reported_with_caveats(rng, alphas, seed_count, levels):
    values, caveats = sample_policy_values(rng, seed_count, alphas), []
    unreported = {"excess_risk", "norms"}  # these show almost nothing for one policy
    if seed_count > 1:
        values["cost"][1], values["cost"][2, 0], values["rate"][3, 0] = np.nan, FAILED_COST, np.inf
        unreported = set()
        caveats = [
            "5 policies (α = 0.01 seed 0",
            "1 policy (α = 0.02 seed 0) not in control",
            "8 test episodes diverged",
        ]
    systems = [create_synthetic_cubes(values, alphas, "007", levels=levels)]
    files = render_summary_files("any", systems, "note: <script>", ["unfinished"])
    images = [path for path in files if path.endswith(".png") and files[path]]
    names = {Path(path).stem for path in images}
    assert {"cost_against_noise", "excess_risk", "norms", "fisher", "learning_curves"} <= names
    assert all(imread(io.BytesIO(files[path])).std() > 0.03 for path in images)
    page = files["report.html"].decode()
    assert set(re.findall('<figure id="(.*?)"', page)) == names - unreported
    assert not re.search(r"<script|https?://", page)
    assert page.index("Verdicts") < page.index("Figures") < page.index("Settings")
    assert "unfinished" in page and all(caveat in page for caveat in caveats)


def test_names_that_resemble_missing_values_are_preserved(rng):
    cubes = create_synthetic_cubes(sample_policy_values(rng, 5, (0, 1)), ("None", "NA"), name="nan")
    page = render_summary_files("names", [cubes], "")["report.html"].decode()
    assert "NA lowers the excess risk rate, against None" in page
