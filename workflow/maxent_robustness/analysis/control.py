"""Decides whether a policy controls its system, by comparison with the zero-action baseline.

If all episodes have the same length, only cost differences matter, so a constant offset in the
reward has no effect.
"""

import numpy as np

from maxent_robustness.analysis.failure_rates import estimate_failure_rate
from maxent_robustness.arrays import BoolArray
from maxent_robustness.config.schema import EvaluationConfig
from maxent_robustness.evaluation.terminations import (
    EpisodeSample,
    compute_charged_costs,
    is_significantly_positive,
)

# A policy that saves a smaller fraction of the headroom is no better than zero action, even if it
# is the best policy of the study.
_MIN_HEADROOM_FRACTION = 0.05
# The baseline counts as unstable if its last step's cost exceeds its mean step cost by this
# multiple of the headroom per step.
_INSTABILITY_FACTOR = 3
_RELATIVE_TOLERANCE = 1e-9


@np.errstate(invalid="ignore", over="ignore")
def is_controlled(
    nominal: EpisodeSample,
    zero_action: EpisodeSample,
    settings: EvaluationConfig,
    *,
    min_cost: float | None,
    headroom: float,
) -> BoolArray:
    """Return a mask of the policies that rarely fail and that save enough over `zero_action`.

    `nominal` holds noise-free episodes of shape (..., episode). A policy must achieve the fraction
    `settings.controlled_saving` of the attainable saving. That saving reaches down to `min_cost`
    if the system's minimum cost is known, and is otherwise the best saving among these policies.
    """
    required_fraction = settings.controlled_saving
    failure_rate = estimate_failure_rate(nominal.failed)
    is_reliable = np.isfinite(nominal.cost).all(axis=-1)
    is_reliable &= failure_rate.is_acceptable(settings.requirements.max_failure_rate)
    if not np.isfinite(zero_action.cost).all():
        return is_reliable
    if min_cost is not None:
        attainable_saving = zero_action.cost.mean() - min_cost
        mean_savings = (zero_action.cost - nominal.cost).mean(axis=-1)
        return mean_savings > required_fraction * attainable_saving

    # If the baseline fails early, its cost is extrapolated to the length of the policy's episode.
    savings = compute_charged_costs(zero_action, nominal) - nominal.cost
    mean_savings = savings.mean(axis=-1)
    cost_growth = ((zero_action.final_cost - zero_action.step_cost) * zero_action.length).mean()
    if cost_growth > _INSTABILITY_FACTOR * headroom and not zero_action.failed.any():
        headroom_fraction = required_fraction
    else:
        headroom_fraction = min(required_fraction, _MIN_HEADROOM_FRACTION)
    saves_cost = is_significantly_positive(savings) & (mean_savings > headroom_fraction * headroom)
    tolerance = _RELATIVE_TOLERANCE * abs(nominal.cost.mean(axis=-1))
    prevents_failure = (zero_action.failed.mean() > 0.5) & (mean_savings >= -tolerance)
    is_effective = is_reliable & (saves_cost | prevents_failure)
    best_saving = mean_savings[is_effective].max(initial=0)
    return is_effective & (mean_savings + tolerance >= required_fraction * best_saving)
