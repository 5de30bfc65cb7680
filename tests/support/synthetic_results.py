"""The tables of synthetic studies, as figures and the report take them."""

from functools import cache

from maxent_robustness.analysis.effects import create_effects_table
from maxent_robustness.analysis.ranking import create_ranking_table
from maxent_robustness.analysis.results import Results
from maxent_robustness.reporting.text.verdicts import create_verdicts_table

from support.simulated import create_synthetic_cubes, sample_clear_effects


def create_results(values, *arguments, **options):
    """Return the results of one system. The arguments are those of `create_synthetic_cubes`."""
    systems = [create_synthetic_cubes(values, *arguments, **options)]
    tables = (
        create_effects_table(systems),
        create_verdicts_table(systems),
        create_ranking_table(systems),
    )
    return Results("any", systems, *tables)


@cache
def get_full_size_results():
    """Return the results of a study that is not reduced, and supports all seven claims."""
    return create_results(sample_clear_effects(), episodes=200)


def compute_verdicts(values, **options):
    """Return the rows of verdicts.csv, indexed by claim, for `create_synthetic_cubes`."""
    return create_verdicts_table([create_synthetic_cubes(values, **options)]).set_index("claim")
