"""Escaping for LaTeX, and the precision of numbers."""

import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.reporting.latex import escape_latex
from maxent_robustness.reporting.numbers import format_with_error, format_with_interval


@given(st.text(st.sampled_from(r"a\{}%$&#_^~ "), max_size=12))
def test_latex_special_characters_are_escaped(name):
    escapes = r"\\[{}%$&#_]|\\text(backslash|asciitilde|asciicircum)\{\}"
    assert set(re.sub(escapes, "", escape_latex(name))) <= set("a ")


def test_numbers_are_rounded_to_precision_of_interval():
    assert format_with_error(27.893, 0.984) == "27.89 ± 0.98"
    assert format_with_interval(20_403.2, 19_712.0, 21_094.4) == "20,400 (19,710 to 21,090)"
    assert format_with_interval(np.inf, np.nan, np.nan) == "failed"
    assert format_with_error(5, 0) == "5 ± 0"
