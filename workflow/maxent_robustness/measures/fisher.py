"""The trace of the Fisher information of the mean network's parameters, over visited states."""

import numpy as np

from maxent_robustness.measures.decorator import DETAIL, measure
from maxent_robustness.measures.subject import Subject
from maxent_robustness.storage.table import Variable

# Every percentile plus extra points in the upper tail, for plotting the distribution.
QUANTILES = np.array([*np.arange(100) / 100, 0.995, 0.999, 1.0])


@measure("Fisher trace")
def fisher_trace(subject: Subject) -> dict[str, Variable]:
    """Return the trace's mean per episode, and its distribution over visited states."""
    subject.require_distribution()
    traces = subject.derivatives.fisher_trace
    median, percentile_99 = np.quantile(traces, [0.5, 0.99])
    return {
        "fisher_trace": Variable(subject.per_episode(traces), "Fisher trace", ("episode",)),
        "fisher_trace_quantile": Variable(
            np.quantile(traces, QUANTILES), "Fisher trace over states", ("quantile",), DETAIL
        ),
        "quantile": Variable(QUANTILES, "quantile over states", ("quantile",)),
        "fisher_tail": Variable(percentile_99 / median, "Fisher trace, 99th percentile / median"),
    }


@measure("Fisher trace without 1/σ²")
def unscaled_fisher_trace(subject: Subject) -> float:
    """Return the mean squared gradient norm of the mean outputs. It needs no distribution."""
    return float(subject.derivatives.unscaled_trace.mean())
