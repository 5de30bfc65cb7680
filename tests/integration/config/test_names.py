"""Users' names in any script: in NetCDF files, figures and LaTeX."""

from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import font_manager
from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.table_stack import merge_measure_tables
from maxent_robustness.measures.registry import run_measures
from maxent_robustness.reporting.figures import registry
from maxent_robustness.reporting.figures.excess_risk import excess_risk
from maxent_robustness.reporting.figures.fonts import check_fonts, find_fallback_fonts
from maxent_robustness.reporting.latex import escape_latex
from maxent_robustness.storage import netcdf
from maxent_robustness.storage.table import Table, Variable

from support.errors import assert_error
from support.helpers import TINY, merge_config, plan_study, run_snakemake
from support.simulated import create_synthetic_cubes, sample_policy_values

# Tangut ideographs, which fonts rarely have. Tests that need them remove any that do.
RARE_NAME = "\U00017000\U00017001"


@pytest.fixture
def font_paths(monkeypatch):
    """Restrict matplotlib to its default font, and return the list of system font files."""
    manager, paths = font_manager.fontManager, []
    bundled = [entry for entry in manager.ttflist if entry.name.startswith(("DejaVu", "Last"))]
    monkeypatch.setattr(manager, "ttflist", bundled)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    return paths


def write_font(path, characters):
    """Write a font in which each of `characters` is a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 700))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular", "psName": path.stem})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


def assert_round_trip(path, names):
    variables = {name: Variable([index], name, (f"{name} ",)) for index, name in enumerate(names)}
    netcdf.write_table(path, Table(variables))
    actual = netcdf.read_table(path).variables
    assert [(name, item.dims, item.values.tolist()) for name, item in actual.items()] == [
        (name, item.dims, item.values) for name, item in variables.items()
    ]


def test_netcdf_keeps_illegal_names(tmp_path):
    names = ["gain/phase", "gain_phase", "% saturated", "<lambda>", "é", "e\u0301", "摆" * 99]
    assert_round_trip(path := tmp_path / "a.nc", names)
    assert list(netcdf.read_table(path, "gain/phase".__eq__).variables) == ["gain/phase"]
    with xr.open_dataset(path) as dataset:
        assert len(dataset) == len(names) and dataset["gain_phase"].item() == 1


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1), unique=True))
def test_netcdf_keeps_any_name(tmp_path_factory, names):
    assert_round_trip(tmp_path_factory.mktemp("names") / "a.nc", names)


@pytest.mark.parametrize(
    ("result", "code", "name"),
    [
        ({3: 1.0}, "invalid-measure-name", 3),
        ({"gain": Variable([1, 2], "gain")}, "invalid-measure-dims", "gain"),
        ({"cost": 1.0}, "reserved-measure-name", "cost"),
        ({"noise": 1.0}, "reserved-measure-name", "noise"),
    ],
)
def test_unusable_measure_result_is_rejected(result, code, name):
    context = SimpleNamespace(fingerprint="")
    with assert_error(code, name):
        merge_measure_tables([run_measures([lambda _: result], context)])


def test_reserved_measure_name_is_rejected_during_planning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def cost(subject):\n    return 1.0")
    with assert_error("reserved-measure-name", "measures.extra", "cost"):
        plan_study(merge_config(TINY, measures={"extra": ["mine.py:cost"]}))


def test_name_without_a_font_is_rejected_until_one_is_installed(font_paths, tmp_path):
    assert find_fallback_fonts(["α é Ж", "a\u200db\n"]) == ([], set())
    with assert_error("missing-font", "U+17000", "sensor name"):
        check_fonts("sensor name", ["speed", RARE_NAME])
    font_paths.append(write_font(tmp_path / "Partial.ttf", RARE_NAME[0]))
    assert find_fallback_fonts([RARE_NAME]) == (["Partial"], {RARE_NAME[1]})
    font_paths.append(write_font(tmp_path / "Complete.ttf", RARE_NAME))
    assert find_fallback_fonts([RARE_NAME]) == (["Complete"], set())


def test_study_without_a_font_starts_no_job(tmp_path, monkeypatch):
    monkeypatch.setenv("MPL_IGNORE_SYSTEM_FONTS", "1")
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path))
    config = {"systems": "lorenz", "seeds": 1, "treatments": [{"name": RARE_NAME}]}
    output = run_snakemake(tmp_path, config, check=False)
    assert "No job was started.\nNo installed font has" in output
    assert not list(tmp_path.rglob("*.nc"))


def test_sensor_name_without_a_font_is_rejected_during_planning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPL_IGNORE_SYSTEM_FONTS", "1")
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path))
    (tmp_path / "plant.py").write_text(
        "import gymnasium as gym\n"
        "def create_env():\n"
        "    env = gym.make('Pendulum-v1', max_episode_steps=5)\n"
        f"    key = {RARE_NAME!a}\n"
        "    space = gym.spaces.Dict({key: env.observation_space})\n"
        "    return gym.wrappers.TransformObservation(env, lambda x: {key: x}, space)"
    )
    with assert_error("missing-font", "sensor name"):
        plan_study(merge_config(TINY, systems=["plant.py:create_env"]))


@pytest.mark.filterwarnings("error")  # matplotlib warns of each missing glyph
def test_figures_use_the_installed_font_and_parse_no_markup(font_paths, tmp_path, monkeypatch):
    font_paths.append(write_font(tmp_path / "Tangut.ttf", RARE_NAME))
    figures = []

    def draw_and_record(results):
        figures.append(excess_risk(results))
        return figures[0]

    monkeypatch.setattr(registry, "find_figure_functions", lambda: [draw_and_record])
    values = sample_policy_values(np.random.default_rng(0), 2, (0, 1))
    cubes = create_synthetic_cubes(values, ("_plain", RARE_NAME))
    cubes = type(cubes)(r"$\invalid{$", cubes.robustness, cubes.measures, cubes.training)
    files = dict(registry.render_figures(Results("any", [cubes], None, None, None)))
    assert b"Tangut" in files["draw_and_record.pdf"]
    assert {"_plain", RARE_NAME} <= {text.get_text() for text in figures[0].legends[0].texts}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"$a_1$ & \b", r"\$a\_1\$ \& \textbackslash{}b"),
        ("a--b|c", r"a-{}-b\textbar{}c"),
        ("-5 to 1e-3, 2–3", "$-$5 to 1e-3, 2--3"),
        ("*[x]", "{*}{[}x]"),
    ],
)
def test_latex_escapes_markup(text, expected):
    assert escape_latex(text) == expected
