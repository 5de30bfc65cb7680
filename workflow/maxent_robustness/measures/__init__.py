"""Complexity measures. Each is a function of a `Subject`; docs/own-measure.md has an example.

Every function marked `@measure` in this package's modules runs for each policy, in the alphabetical
order of the modules. A measure in `extra/` or in a user's file runs in a separate job, and only if
`measures.extra` lists it.
"""

from maxent_robustness.errors import NotApplicable
from maxent_robustness.measures.decorator import measure
from maxent_robustness.measures.subject import Subject
from maxent_robustness.storage.table import Variable

__all__ = ["NotApplicable", "Subject", "Variable", "measure"]
