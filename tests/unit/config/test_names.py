"""Validation of names in any script, and the slugs that are derived from them."""

import unicodedata

import pytest
from maxent_robustness.config.references import make_ascii_slug, make_slug
from maxent_robustness.config.resolver import resolve_study
from maxent_robustness.study.planning.audits import create_short_labels

from support.errors import assert_error

NAMES = ["倒立摆", "नियंत्रक", "مُتَحَكِّم", "کنترل\u200cگر", "ลูกตุ้ม", "re\u0301gulateur"]


@pytest.mark.parametrize("name", NAMES)
def test_names_in_any_script_are_accepted(name):
    entry = {"name": name, "env": "lorenz", "treatments": [{"name": f"{name} (2)"}]}
    study = resolve_study({"name": name, "systems": [entry]})
    expected = unicodedata.normalize("NFC", name)
    assert study.name == study.systems[0].name == make_slug(f"plant.py:{name}") == expected
    assert list(study.systems[0].overrides_by_label) == [f"{expected} (2)"]
    assert create_short_labels([f"agents/{name}.zip"]) == [expected]


def test_run_directories_keep_their_ascii_prefix():
    assert [make_ascii_slug(f"a.py:{name}") for name in ("倒立摆", "Pendül")] == ["env", "Pend-l"]


@pytest.mark.parametrize(
    ("config", "code", "value"),
    [
        ({"name": "实验。"}, "invalid-name", "'。'"),
        ({"name": "\u0301a"}, "invalid-name", "'\u0301'"),
        ({"name": "\U00017000" * 50}, "invalid-name", "192 bytes"),
        ({"treatments": [{"name": "a $b$"}]}, "invalid-name", "'$'"),
        ({"treatments": [{"name": "é"}, {"name": "e\u0301"}]}, "duplicate-name", "é"),
    ],
)
def test_invalid_name_is_rejected_with_the_cause(config, code, value):
    with assert_error(code, value):
        resolve_study(config)
