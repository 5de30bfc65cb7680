"""Estimate the trace of the Hessian of the expected cost J in the mean network's parameters.

For a vector z of random signs, E[J(theta + h z) + J(theta - h z) - 2 J(theta)] / h² equals the
trace up to O(h²). J is the cost of the stochastic policy. The three terms use the same episode
seeds and action noise.
"""

from dataclasses import replace

import numpy as np

from maxent_robustness.arrays import Float64Array
from maxent_robustness.errors import NotApplicable
from maxent_robustness.measures.decorator import DETAIL, measure
from maxent_robustness.measures.subject import Subject
from maxent_robustness.numerics.random_streams import Stream, create_rng
from maxent_robustness.progress import track_progress
from maxent_robustness.storage.table import Variable


def sample_signs(size: int, index: int) -> Float64Array:
    """Return `size` values of ±1, which depend only on `index`."""
    return create_rng(Stream.PERTURBATIONS, 0, index).choice(np.array([-1.0, 1.0]), size)


def summarise_samples(name: str, long_name: str, samples: Float64Array) -> dict[str, Variable]:
    """Return the mean of `samples` as `name`, and its standard error as `<name>_error`."""
    if not np.isfinite(samples).all():
        raise NotApplicable("an episode with sampled actions diverged", code="episode-diverged")
    error = samples.std(ddof=1) / np.sqrt(len(samples))
    return {
        name: Variable(samples.mean(), long_name),
        f"{name}_error": Variable(error, f"standard error of the {long_name}", attrs=DETAIL),
    }


@measure("Hessian trace of J")
def hessian_trace(subject: Subject) -> dict[str, Variable]:
    """Return the mean second difference over random directions, and its standard error."""
    policy, settings = subject.policy, subject.settings
    step_size, episode_count = settings.perturbation_size, settings.rollout_episodes

    def estimate_cost(parameters: Float64Array, first_episode: int) -> float:
        perturbed_policy = replace(policy, layers=policy.unflatten_parameters(parameters))
        episodes = subject.run(perturbed_policy, episode_count, first_episode, sampled=True)
        return float(episodes.cost.mean())

    parameters, second_differences = policy.parameters, []
    for index in track_progress(range(settings.perturbations), "perturbations"):
        offset = step_size * sample_signs(len(parameters), index)
        # Each direction uses new episodes, so that the standard error includes their variance.
        forward, centre, backward = (
            estimate_cost(parameters + sign * offset, index * episode_count) for sign in (1, 0, -1)
        )
        second_differences.append((forward + backward - 2 * centre) / step_size**2)
    return summarise_samples("hessian_trace", "Hessian trace of J", np.array(second_differences))
