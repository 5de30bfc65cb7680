"""Relates an entropy sweep on a published system to the full replication."""

from maxent_robustness.analysis.conclusion import (
    Finding,
    draw_conclusion,
    is_published_gain_excluded,
)
from maxent_robustness.analysis.exclusion import get_published_results
from maxent_robustness.analysis.replication import REPLICATIONS, list_setting_differences
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.text.labels import join_with_and

_FINDING_CLAUSES = {
    Finding.MORE_ROBUST: "the bonus made the controller more robust",
    Finding.LESS_ROBUST: "the bonus made the controller less robust",
    Finding.DENOMINATOR_EFFECT: (
        "the bonus made noise cost less in proportion, by raising the cost without noise"
    ),
    Finding.UNRESOLVED: "the effect of the bonus, averaged over its sizes, was not clear",
}


def compare_with_replication(cubes: Cubes) -> list[str]:
    """Name the settings that differ from the replication's, and its finding if that differs too.

    A finding that only the confirmation resolved is stated too. Return no sentence if nothing
    differs, or if `cubes` is no sweep of the published kind.
    """
    if not get_published_results(cubes) or len(cubes.axis) == 1 or cubes.is_given.all():
        return []
    sentences = []
    if keys := list_setting_differences(cubes):
        sentences.append(
            "This is not the replication of the published study, from which it differs in "
            f"{join_with_and([f'`{key}`' for key in keys])}."
        )
    env = cubes.settings["env"]
    replication = REPLICATIONS[env]
    finding = draw_conclusion(cubes).finding if cubes.verdict_level else replication.finding
    if finding not in (replication.finding, replication.confirmed_finding):
        sentences.append(
            "The full replication (`make study`) reached a different answer: there "
            f"{_FINDING_CLAUSES[replication.finding]}."
        )
    if is_published_gain_excluded(cubes) and not replication.excludes_published_gain:
        sentences.append("Unlike this study, the replication does not rule out the published gain.")
    if replication.confirmed_finding and replication.confirmed_finding is not finding:
        sentences.append(
            f"A second test of the replication's largest bonus (`{env}-confirmation.yaml`) "
            f"found that {_FINDING_CLAUSES[replication.confirmed_finding]}."
        )
    return sentences
