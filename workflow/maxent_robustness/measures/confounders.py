"""Measures of training progress, which confounds the other measures, and their training curves."""

import numpy as np

from maxent_robustness.controllers.policy import Policy
from maxent_robustness.errors import NotApplicable
from maxent_robustness.measures.decorator import measure
from maxent_robustness.measures.derivatives import ForwardPass
from maxent_robustness.measures.norms import (
    compute_norm_product,
    compute_parameter_norm,
    require_snapshots,
)
from maxent_robustness.measures.subject import Subject
from maxent_robustness.storage.table import Variable

_SAMPLE_COUNT = 1000


@measure("selected step")
def selected_step(subject: Subject) -> float:
    """Return the number of environment steps for which the policy was trained."""
    if subject.policy.step is None:
        raise NotApplicable("the policy does not record its training step", code="no-training-step")
    return subject.policy.step


@measure("standard deviation of the actions")
def action_std(subject: Subject) -> float:
    """Return the geometric mean of the Gaussian's standard deviations, in action units.

    If they depend on the state, the mean is also over visited states.
    """
    subject.require_distribution()
    if (std := subject.policy.action_std) is None:
        policy = subject.policy
        inputs = subject.compute_network_inputs(policy, subject.episodes)
        forward_pass = ForwardPass(policy, inputs[:: len(inputs) // _SAMPLE_COUNT + 1])
        std = forward_pass.compute_std() * policy.scaling.action_scale.ravel()
    return float(np.exp(np.log(abs(std)).mean()))


@measure("measures along training")
def along_training(subject: Subject) -> dict[str, Variable]:
    """Return the parameter norm, norm product and Fisher trace of each stored snapshot."""
    policies = require_snapshots(subject.policy)
    curves = {
        "parameter_norm": (
            "parameter norm (2)",
            [compute_parameter_norm(policy, "2") for policy in policies],
        ),
        "norm_product": (
            "spectral norm product",
            [compute_norm_product(policy, "2") for policy in policies],
        ),
        "fisher_trace": (
            "Fisher trace",
            [_compute_mean_fisher_trace(subject, policy) for policy in policies],
        ),
    }
    return {
        "step": Variable([policy.step for policy in policies], "environment steps", ("step",)),
        **{
            f"{name}_along_training": Variable(values, label, ("step",))
            for name, (label, values) in curves.items()
        },
    }


def _compute_mean_fisher_trace(subject: Subject, policy: Policy) -> float:
    """Return the mean over the states that `policy` visits, or NaN if an episode diverges."""
    try:
        result, _ = subject.compute_episode_derivatives(
            policy, subject.settings.rollout_episodes, jacobian=False
        )
    except NotApplicable:
        return np.nan
    return float(result.fisher_trace.mean())
