"""The score-function estimator of the Hessian trace from the poster: unbiased, but very noisy.

    trace = E[C (|s|² + trace of the Hessian of log p)],   s = grad log p

C is an episode's cost, and p is the probability density of its actions. The term in parentheses has
mean zero, so subtracting the mean cost from C reduces the variance. The factor n / (n - 1) removes
the bias from estimating that mean on the same n episodes.
"""

from typing import Any

import numpy as np
import torch

from maxent_robustness.errors import NotApplicable
from maxent_robustness.measures.decorator import measure
from maxent_robustness.measures.hessian import sample_signs, summarise_samples
from maxent_robustness.measures.response import compute_episode_inputs
from maxent_robustness.measures.subject import Subject
from maxent_robustness.progress import track_progress
from maxent_robustness.simulation.episodes import Trajectory
from maxent_robustness.storage.table import Variable

_LONG_NAME = "Hessian trace of J (score function)"


@measure(_LONG_NAME)
def hessian_trace_score(subject: Subject) -> dict[str, Variable]:
    """Return the estimate over `measures.score_episodes` episodes, and its standard error."""
    if subject.policy.log_std is None or subject.policy.has_clock:
        raise NotApplicable(
            "it needs a policy with a state-independent standard deviation and no time feature",
            code="needs-constant-std",
        )
    episode_count = max(2, subject.settings.score_episodes)
    batch_size = subject.simulator.batch_size
    module = subject.policy.to_torch().double()
    costs, score_terms = [], []
    for first in track_progress(range(0, episode_count, batch_size), "batches of episodes"):
        count = min(batch_size, episode_count - first)
        episodes = subject.run(subject.policy, count, first, sampled=True, recorded=count)
        costs += episodes.cost.tolist()
        score_terms += [
            _estimate_score_term(subject, module, episode, index)
            for index, episode in enumerate(episodes.trajectories, first)
        ]
    with np.errstate(invalid="ignore"):
        samples = (
            (np.array(costs) - np.mean(costs)) * score_terms * episode_count / (episode_count - 1)
        )
    return summarise_samples("hessian_trace_score", _LONG_NAME, samples)


@torch.enable_grad()
def _estimate_score_term(
    subject: Subject, module: Any, trajectory: Trajectory, index: int
) -> float:
    """Return |s|² plus an estimate of the trace of the Hessian of log p, for one episode."""
    parameters, inputs = (
        list(module.parameters()),
        compute_episode_inputs(subject.policy, trajectory, 0),
    )
    means = module.network(module.normalise_observations(torch.tensor(inputs)))
    means = means.clamp(-module.output_limit, module.output_limit)
    if subject.policy.noise_after_tanh:
        means = means.tanh()
    standardised_noise = (torch.tensor(trajectory.outputs) - means) / torch.tensor(
        subject.policy.log_std
    ).exp()

    def compute_gradient(value: torch.Tensor) -> torch.Tensor:
        parts = torch.autograd.grad(value, parameters, create_graph=True)
        return torch.cat([part.flatten() for part in parts])

    score = compute_gradient(-0.5 * standardised_noise.square().sum())
    signs = torch.tensor(sample_signs(len(score), index))  # Hutchinson's estimate of the trace
    return (score @ score + compute_gradient(score @ signs) @ signs).item()
