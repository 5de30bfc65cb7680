"""Relative links in the README and docs/."""

import re

import pytest

from support.helpers import ROOT


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_link_targets_exist(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("page", ["architecture.md", "development.md"])
def test_source_paths_exist(page):
    bases = ROOT, ROOT / "tests", ROOT / "workflow" / "maxent_robustness"
    paths = re.findall(r"`((?:\w+/)+(?:\w+\.\w+)?)`", (ROOT / "docs" / page).read_text())
    assert len(paths) > 5
    assert not [path for path in paths if not any((base / path).exists() for base in bases)]
