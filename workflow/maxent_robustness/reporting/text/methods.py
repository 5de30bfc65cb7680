"""A methods paragraph for a paper, generated from a study's settings."""

from collections.abc import Iterator

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.reporting.text.labels import get_system_title, join_with_and
from maxent_robustness.reporting.text.noise import describe_noise_units
from maxent_robustness.reporting.text.scenario import describe_scenario
from maxent_robustness.reporting.text.training import describe_differences, describe_training
from maxent_robustness.version import __version__

_REGULATOR_DESCRIPTION = (
    "The linear-quadratic baseline is designed for the system linearised at its target, acts on a "
    "linear estimate of the state from the current observation, and is not tuned to the noise."
)


def describe_methods(results: Results) -> str:
    """Return the paragraph as plain text. Systems with the same settings share their sentences."""
    systems = results.systems
    sentences = [f"We studied {join_with_and([_describe_system(cubes) for cubes in systems])}."]
    for describe in (_describe_controllers, _describe_evaluation):
        titles_by_text: dict[str, list[str]] = {}
        for cubes in systems:
            titles_by_text.setdefault(describe(cubes), []).append(get_system_title(cubes))
        for text, titles in titles_by_text.items():
            if len(titles_by_text) > 1:
                text = f"On {join_with_and(titles)}, {text[0].lower()}{text[1:]}"
            sentences.append(text)
    sentences.append(
        "The excess risk rate is the rise of J under noise, over the size of J without noise."
    )
    if any(cubes.has_regulator for cubes in systems):
        sentences.append(_REGULATOR_DESCRIPTION)
    errors = "the error of the test episodes"
    if not all(cubes.is_single.all() for cubes in systems):
        errors = f"the spread over seeds and {errors}"
    sentences.append(f"Intervals are Student's, at 95%, and cover {errors}.")
    sentences.append(f"The study ran in maxent-robustness {__version__}.")
    return " ".join(sentences)


def _describe_system(cubes: Cubes) -> str:
    """Return the system's title, with the options that differ from their defaults."""
    env, options = cubes.settings["env"], cubes.settings["options"]
    defaults = get_system_profile(env).default_options
    details = [] if env == cubes.name else [env]
    changed = {key: value for key, value in options.items() if value != defaults.get(key)}
    if "observation_scale" in defaults:  # always stated, since it sets the unit of the noise
        changed.pop("observation_scale", None)
        details.append(f"readings divided by {options['observation_scale']:g}")
    details += [f"{key} {value}" for key, value in changed.items()]
    title = get_system_title(cubes)
    return f"{title} ({', '.join(details)})" if details else title


def _describe_controllers(cubes: Cubes) -> str:
    given = [name for name in cubes.axis.display_names if name not in cubes.training_settings]
    if not cubes.training_settings:
        return f"We evaluated {join_with_and(given)} as given."
    sentences = list(_iter_training_sentences(cubes))
    if given:
        sentences.append(f"We also evaluated {join_with_and(given)} as given.")
    return " ".join(sentences)


def _iter_training_sentences(cubes: Cubes) -> Iterator[str]:
    axis, trainings = cubes.axis, cubes.training_settings
    (first_name, first_training), *others = trainings.items()
    seed_count = len(cubes.settings["seeds"])
    if axis.is_numeric:
        treatments, others = f"each of {axis.symbol} = {', '.join(axis.tick_labels)}", []
    else:
        treatments = join_with_and(list(trainings))
    yield f"We trained {seed_count} {'policy' if seed_count == 1 else 'policies'} for {treatments}."
    subject = f"For {first_name}, training" if others else "Training"
    yield f"{subject} used {describe_training(first_training, axis.name)}."
    for name, training in others:
        if differences := describe_differences(training, first_training):
            yield f"For {name}, it differed by {differences}."
        else:
            yield f"For {name}, it used {describe_training(training, axis.name)}."
    is_best = cubes.settings["evaluation"]["policy"] == "best"
    selection = "with the lowest validation cost" if is_best else "at its end"
    yield f"From each run we kept the policy {selection}."


def _describe_evaluation(cubes: Cubes) -> str:
    settings = cubes.settings["evaluation"]
    discount = settings["discount"]
    total = "sum" if discount == 1 else f"sum, discounted by {discount:g} per step,"
    text = (
        f"The cost J is the {total} of an episode's costs, averaged over {settings['episodes']} "
        f"test episodes of up to {int(cubes.robustness['length'].max())} steps that all "
        f"controllers share, with {settings['actions']} actions. A policy counts as in control "
        f"if, without noise, it achieves {settings['controlled_saving']:.0%} of the attainable "
        "saving over no control."
    )
    if cubes.nonzero_levels:
        text += (
            " At each step, independent Gaussian noise was added to the observation, with a "
            f"standard deviation of {_format_levels(cubes)} {describe_noise_units(cubes)}."
        )
    if disturbances := [
        f"{view.disturbance_label} (levels {_format_levels(view)})"
        for view in map(cubes.select_disturbance, cubes.disturbances)
        if view.nonzero_levels
    ]:
        text += f" We also tested under {join_with_and(disturbances)}, one at a time."
    if scenario := describe_scenario(cubes):
        text += f" The controllers were ranked under disturbances that act together. {scenario}"
    return text


def _format_levels(cubes: Cubes) -> str:
    return join_with_and([f"{level:g}" for level in cubes.nonzero_levels])
