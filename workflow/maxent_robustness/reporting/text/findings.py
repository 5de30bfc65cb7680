"""The main results, which open the report and make up findings.txt."""

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.reporting.text import answers
from maxent_robustness.reporting.text.caveats import describe_caveats, describe_disturbance_caveats
from maxent_robustness.reporting.text.labels import get_system_title
from maxent_robustness.reporting.text.noise import describe_sensor_noise
from maxent_robustness.reporting.text.ranking import describe_best_entry, describe_recommendation
from maxent_robustness.reporting.text.reductions import describe_reductions
from maxent_robustness.reporting.text.replication import compare_with_replication
from maxent_robustness.reporting.text.scenario import describe_missing_scenario, describe_scenario
from maxent_robustness.reporting.text.tolerances import describe_reference_tolerances

_MAX_SYSTEMS = 4


def render_findings(results: Results) -> str:
    """Return the contents of findings.txt: a few lines for each of the first systems."""
    reductions = describe_reductions(results)
    lines = [
        f"A reduced study{f' of {titles}' if len(reductions) > 1 else ''}: {text}."
        for titles, text in reductions.items()
    ]
    for cubes in results.systems[:_MAX_SYSTEMS]:
        lines.append(f"{get_system_title(cubes)}: {answers.format_answer(results, cubes)}")
        notes = [*compare_with_replication(cubes), *describe_noise(cubes)]
        if answers.is_entropy_sweep(cubes):
            notes += answers.select_robustness_verdicts(results, cubes)["reason"].tolist()
            notes.append(answers.describe_best_predictor(cubes))
        notes += describe_comparisons(results, cubes)
        notes.append(describe_reference_tolerances(cubes))
        notes += describe_disturbance_caveats(cubes)
        notes.append("; ".join(describe_caveats(cubes)))
        lines += [f"  {note}" for note in notes if note]
    if omitted_count := len(results.systems[_MAX_SYSTEMS:]):
        lines.append(f"The report has {omitted_count} more systems.")
    return "\n".join(lines)


def describe_noise(cubes: Cubes) -> list[str]:
    """Return sentences on the noise and on its effect on the reference. Some may be empty."""
    sentences = [describe_missing_scenario(cubes), describe_sensor_noise(cubes.robustness)]
    if len(cubes.axis) > 1:  # with one treatment, this sentence is already the answer
        sentences.append(answers.describe_noise_effect(cubes, cubes.verdict_level))
    return sentences


def describe_comparisons(results: Results, cubes: Cubes) -> list[str]:
    """Return sentences that compare the treatments and the baselines. Some may be empty."""
    return [
        *answers.describe_rate_changes(cubes),
        describe_scenario(cubes),
        answers.describe_cost_changes(results, cubes),
        describe_best_entry(results, cubes),
        describe_recommendation(results, cubes),
    ]
