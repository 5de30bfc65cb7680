"""Escapes text for LaTeX, and typesets the results tables."""

import re
import textwrap
import unicodedata

from maxent_robustness.analysis.results import Results
from maxent_robustness.reporting.tables.costs import create_cost_table, format_cost_caption

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",  # babel makes it an active character
    "`": r"\textasciigrave{}",
    "*": "{*}",  # after \\, it would select the starred form
    "[": "{[}",  # after \\, it would start an optional argument
    "α": r"$\alpha$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
}
# By the name of the group that matches the hyphen.
_HYPHEN_ESCAPES: dict[str | None, str] = {"minus": "$-$", "ligature": "-{}"}
_HEADING_WIDTH = 12


def escape_latex(text: str) -> str:
    """Escape `text`, so that LaTeX prints it literally."""
    return re.sub(
        r"(?P<minus>(?<![\w.-])-(?=\d))|(?P<ligature>-(?=-))|.",
        lambda match: _HYPHEN_ESCAPES.get(match.lastgroup) or _ESCAPES.get(match[0], match[0]),
        text,
    )


def render_latex_tables(results: Results) -> str:
    """Return a `table` environment with the brief cost table of each system."""
    tables = [
        _render_table(format_cost_caption(cubes), create_cost_table(results, cubes, brief=True))
        for cubes in results.systems
    ]
    return "\n\n".join([*_describe_latex_requirements("".join(tables)), *tables])


def _describe_latex_requirements(source: str) -> list[str]:
    """Return a LaTeX comment if `source` has letters that pdfLaTeX cannot typeset by default."""
    letters = [
        character
        for character in dict.fromkeys(source)
        if character.isalpha() and not unicodedata.name(character, "").startswith("LATIN")
    ]
    if not letters:
        return []
    return [f"% Compile with LuaLaTeX or XeLaTeX, and a font that has {' '.join(letters[:8])}."]


def _render_table(caption: str, rows: list[list[str]]) -> str:
    headings, *body = rows
    return "\n".join(
        [
            r"\begin{table}\centering\footnotesize",
            rf"\caption{{{escape_latex(caption)}}}",
            r"\setlength{\tabcolsep}{3pt}",
            rf"\begin{{tabular}}{{p{{0.27\linewidth}}{'r' * (len(headings) - 1)}}}",
            r"\hline",
            " & ".join(map(_render_heading, headings)) + r" \\",
            r"\hline",
            *(" & ".join(map(escape_latex, row)) + r" \\" for row in body),
            r"\hline",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _render_heading(text: str) -> str:
    lines = map(escape_latex, textwrap.wrap(text, _HEADING_WIDTH))
    return r"\shortstack[r]{" + r" \\ ".join(lines) + "}"
