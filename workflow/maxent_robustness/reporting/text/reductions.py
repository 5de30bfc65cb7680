"""Describes how a study is smaller than a full one."""

from maxent_robustness.analysis.estimates import MIN_SEED_COUNT
from maxent_robustness.analysis.replication import REPLICATIONS
from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.config.algorithms import ALGORITHMS
from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.config.schema import EvaluationConfig, SharedConfig
from maxent_robustness.reporting.text.labels import get_system_title, group_by_text


def describe_reductions(results: Results) -> dict[str, str]:
    """Map the titles of the reduced systems to text such as "3 seeds instead of 10"."""
    texts = {
        get_system_title(cubes): ", ".join(_list_reductions(cubes)) for cubes in results.systems
    }
    return group_by_text({title: text for title, text in texts.items() if text})


def _list_reductions(cubes: Cubes) -> list[str]:
    """Compare with the published study's size, or only with the seeds that a verdict needs."""
    if cubes.is_given.all():
        return []
    settings = cubes.settings
    seed_count = len(settings["seeds"])
    seeds = f"{seed_count} seeds" if seed_count > 1 else f"{seed_count} seed"
    if not get_system_profile(settings["env"]).has_published_study:
        is_reduced = seed_count < MIN_SEED_COUNT
        return [f"{seeds} instead of {MIN_SEED_COUNT} or more"] if is_reduced else []

    reductions = []
    if seed_count < len(SharedConfig.seeds):
        reductions.append(f"{seeds} instead of {len(SharedConfig.seeds)}")
    longest = max(cubes.training_settings.values(), key=lambda training: training["steps"])
    full_steps = ALGORITHMS[longest["algorithm"]].defaults["steps"]
    if longest["algorithm"] == "ppo":
        full_steps = REPLICATIONS[settings["env"]].training["steps"]
    if longest["steps"] < full_steps:
        reductions.append(f"{longest['steps']:,} training steps instead of {full_steps:,}")
    if cubes.axis.is_entropy and len(cubes.axis) < len(SharedConfig.alphas):
        reductions.append(
            f"{len(cubes.axis)} sizes of the entropy bonus instead of {len(SharedConfig.alphas)}"
        )
    if (episode_count := settings["evaluation"]["episodes"]) < EvaluationConfig.episodes:
        reductions.append(f"{episode_count} test episodes instead of {EvaluationConfig.episodes}")
    return reductions
