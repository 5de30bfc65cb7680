"""Renders the template page.html."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from maxent_robustness.analysis.estimates import MIN_SEED_COUNT
from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.reporting.figures.registry import find_figure_functions
from maxent_robustness.reporting.html.disturbances import create_disturbance_context
from maxent_robustness.reporting.latex import escape_latex, render_latex_tables
from maxent_robustness.reporting.tables.costs import create_cost_table, render_text_tables
from maxent_robustness.reporting.tables.measures import create_measure_table
from maxent_robustness.reporting.tables.ranking import format_ranking_table
from maxent_robustness.reporting.tables.scenario import format_scenario_table
from maxent_robustness.reporting.text import answers
from maxent_robustness.reporting.text.caveats import describe_caveats
from maxent_robustness.reporting.text.findings import describe_comparisons, describe_noise
from maxent_robustness.reporting.text.glossary import get_measure_term, list_measure_definitions
from maxent_robustness.reporting.text.labels import get_system_title, group_by_text
from maxent_robustness.reporting.text.methods import describe_methods
from maxent_robustness.reporting.text.noise import describe_noise_units
from maxent_robustness.reporting.text.reductions import describe_reductions
from maxent_robustness.reporting.text.replication import compare_with_replication
from maxent_robustness.reporting.text.scenario import format_condition
from maxent_robustness.reporting.text.tolerances import describe_highest_tolerances
from maxent_robustness.reporting.text.training import describe_treatments
from maxent_robustness.version import __version__

# The claims that these studies can resolve. No amount of data would resolve the others.
_ONE_TREATMENT_CLAIMS = (1, 4, 6)
_SINGLE_CONTROLLER_CLAIMS = (1, 2, 7)


def render_report(results: Results, images: Mapping[str, bytes], config: str) -> str:
    """Return the contents of report.html.

    `images` holds the PNG files by figure name, and `config` the resolved settings as YAML.
    """
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    systems, methods = results.systems, describe_methods(results)
    is_audit = all(cubes.is_given.all() for cubes in systems) and results.axis_symbol == "treatment"
    axis_noun = "controller" if is_audit else results.axis_symbol
    figures = [
        {
            "name": draw.__name__,
            "caption": draw.caption.replace("{axis}", axis_noun),
            "png": b64encode(images[draw.__name__]).decode(),
        }
        for draw in find_figure_functions()
        if draw.__name__ in images and (not draw.reported_if or draw.reported_if(results))
    ]
    return environment.from_string(source).render(
        name=results.name,
        question=answers.format_question(results),
        axis_noun=axis_noun,
        has_alpha_axis=any(cubes.axis.is_entropy for cubes in systems),
        has_entropy_sweep=any(map(answers.is_entropy_sweep, systems)),
        has_comparison=any(len(cubes.axis) > 1 or cubes.has_distinct_rates for cubes in systems),
        has_training=any(cubes.training_settings for cubes in systems),
        has_singles=any(cubes.is_single.any() for cubes in systems),
        is_discounted=any(cubes.settings["evaluation"]["discount"] < 1 for cubes in systems),
        noise_units=group_by_text(
            {get_system_title(cubes): describe_noise_units(cubes) for cubes in systems}
        ),
        treatments=describe_treatments(results),
        observation_scales=[
            f"{cubes.settings['options']['observation_scale']:g} on {get_system_title(cubes)}"
            for cubes in systems
            if "observation_scale" in get_system_profile(cubes.settings["env"]).default_options
        ],
        reductions=describe_reductions(results),
        systems=[_create_system_context(results, cubes) for cubes in systems],
        missing_systems=results.missing_systems,
        measure_definitions=list_measure_definitions(results),
        figures=figures,
        paper={
            "methods": methods,
            "tables": render_text_tables(results),
            "latex": f"{escape_latex(methods)}\n\n{render_latex_tables(results)}",
        },
        config=config,
        min_seed_count=MIN_SEED_COUNT,
        version=__version__,
    )


def _create_system_context(results: Results, cubes: Cubes) -> dict[str, Any]:
    """Return the template variables of one system."""
    findings = [
        *describe_noise(cubes),
        *describe_comparisons(results, cubes),
        describe_highest_tolerances(cubes),
    ]
    skip_reasons = {
        get_measure_term(name): reason.replace("`", "")
        for name, reason in cubes.skip_reasons.items()
    }
    return {
        "title": get_system_title(cubes),
        "level": f"{cubes.verdict_level:g}",
        "answer": answers.format_answer(results, cubes),
        "replication": compare_with_replication(cubes),
        "findings": list(filter(None, findings)),
        "has_regulator": cubes.has_regulator,
        "ranking": format_ranking_table(results, cubes),
        "ranking_condition": format_condition(cubes, with_level=True),
        "scenario": format_scenario_table(cubes),
        "costs": create_cost_table(results, cubes),
        "best_predictor": answers.describe_best_predictor(cubes),
        "measures": create_measure_table(results, cubes),
        "verdicts": _select_reported_verdicts(results, cubes).to_dict("records"),
        "caveats": describe_caveats(cubes),
        "isolation": cubes.robustness.attrs["isolation"],
        "origins": cubes.robustness.attrs.get("mixed_origins", ""),
        "skip_reasons": group_by_text(skip_reasons),
        "disturbances": create_disturbance_context(cubes) if cubes.disturbances else None,
    }


def _select_reported_verdicts(results: Results, cubes: Cubes) -> pd.DataFrame:
    verdicts = results.select_verdicts(cubes)
    if len(cubes.axis) > 1 and not cubes.is_single.all():
        return verdicts
    claims = _SINGLE_CONTROLLER_CLAIMS if len(cubes.axis) > 1 else _ONE_TREATMENT_CLAIMS
    verdicts = verdicts[verdicts["claim"].isin(claims)]
    return verdicts[(verdicts["seeds"] > 0) | (verdicts["claim"] == 1)]
