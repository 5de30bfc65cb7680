"""Recommends one controller per system.

The shortlist, the final choice and the reported cost use three disjoint sets of episodes, so the
selection does not bias the reported cost.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from maxent_robustness.analysis.estimates import PolicyValues
from maxent_robustness.analysis.failure_rates import estimate_failure_rate
from maxent_robustness.analysis.ranking import create_ranking_entries, select_ranked_episodes
from maxent_robustness.analysis.statistics import estimate_mean
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.schema import EvaluationConfig
from maxent_robustness.controllers.base import Controller
from maxent_robustness.disturbances.kinds.sensor_noise import create_sensor_noise
from maxent_robustness.disturbances.spec import DisturbanceSpec
from maxent_robustness.evaluation.baselines import REGULATOR
from maxent_robustness.evaluation.scenario import SCENARIO_KEY, compute_tail_cost
from maxent_robustness.evaluation.terminations import EpisodeSample, is_significantly_positive
from maxent_robustness.numerics.seeds import HOLDOUT_SEED_OFFSET, SELECTION_SEED_OFFSET
from maxent_robustness.simulation.disturbance_entries import create_list
from maxent_robustness.simulation.noise_scale import compute_noise_scale
from maxent_robustness.simulation.simulator import Simulator

_SHORTLIST_LENGTH = 3


class Candidate(NamedTuple):
    """A controller that may be recommended. The fields are keys of choice.json."""

    name: str
    treatment: Any
    seed: int | None
    """None for the regulator."""


def select_shortlist(cubes: Cubes) -> list[Candidate]:
    """Return the controlled policies, or the regulator, with the lowest costs in the ranking.

    There, each must have an acceptable failure rate and do at least as well as the zero-action
    baseline. A policy may be trained for the scenario alone, so one that clearly beats the baseline
    in it need not be in control without it.
    """
    entries, seeds = create_ranking_entries(cubes), cubes.robustness["seed"].values.tolist()
    failed = select_ranked_episodes(cubes)[0].failed
    is_reliable = estimate_failure_rate(failed).is_acceptable(cubes.max_failure_rate)
    zero_action, *regulators = entries[len(cubes.axis) :]
    baseline_costs = zero_action.costs[0]
    if not zero_action.is_reliable:
        baseline_costs = np.full_like(baseline_costs, np.inf)

    @np.errstate(invalid="ignore")
    def beats_baseline(costs: Float64Array) -> bool:
        return bool(
            np.isinf(baseline_costs).any() or is_significantly_positive(baseline_costs - costs)
        )

    costs = {}
    for treatment_index, seed_index in np.argwhere(is_reliable).tolist():
        episode_costs = entries[treatment_index].costs[seed_index]
        is_eligible = cubes.controlled[treatment_index, seed_index]
        is_eligible |= cubes.scenario is not None and beats_baseline(episode_costs)
        if is_eligible and (cost := episode_costs.mean()) <= baseline_costs.mean():
            name = cubes.format_policy_name(treatment_index, seed_index)
            costs[Candidate(name, cubes.axis.labels[treatment_index], seeds[seed_index])] = cost
    for regulator in regulators:
        if regulator.is_reliable and beats_baseline(regulator.costs[0]):
            costs[Candidate(f"the {REGULATOR} regulator", REGULATOR, None)] = regulator.costs.mean()
    candidates = [candidate for candidate, cost in costs.items() if np.isfinite(cost)]
    return sorted(candidates, key=costs.__getitem__)[:_SHORTLIST_LENGTH]


def recommend_controller(
    cubes: Cubes,
    load_candidate: Callable[[Candidate], Controller],
    simulator: Simulator,
    settings: EvaluationConfig,
) -> tuple[dict[str, Any], Controller | None]:
    """Return the contents of choice.json, and the recommended controller.

    The controller and the entry `name` are None if the shortlist is empty.
    """
    controllers = {candidate: load_candidate(candidate) for candidate in select_shortlist(cubes)}
    if not controllers:
        return {"name": None}, None
    disturbances = create_list(settings.scenario, simulator, settings, SCENARIO_KEY)
    if not disturbances:
        disturbances = create_sensor_noise(
            cubes.verdict_level * compute_noise_scale(simulator, settings)
        )
    rule = cubes.termination_rule

    def run_episodes(
        candidate: Candidate, first_seed: int, specs: Sequence[DisturbanceSpec]
    ) -> EpisodeSample:
        controller = controllers[candidate]
        episodes = simulator.run_test_episodes(controller, settings, specs, first_seed=first_seed)
        return EpisodeSample.from_episodes(episodes, rule)

    def compute_costs(sample: EpisodeSample) -> Float64Array:
        return sample.cost + rule.compute_charge_to_horizon(sample.outcomes, settings.discount)

    def compute_sort_key(candidate: Candidate) -> tuple[bool, float]:
        noisy = run_episodes(candidate, SELECTION_SEED_OFFSET, disturbances)
        is_reliable = estimate_failure_rate(noisy.failed).is_acceptable(cubes.max_failure_rate)
        return not is_reliable, np.nan_to_num(compute_costs(noisy).mean(), nan=np.inf)

    candidates = list(controllers)
    best = min(candidates, key=compute_sort_key) if len(candidates) > 1 else candidates[0]
    noisy = run_episodes(best, HOLDOUT_SEED_OFFSET, disturbances)
    nominal = run_episodes(best, HOLDOUT_SEED_OFFSET, ())
    costs = compute_costs(noisy)
    cost = estimate_mean(PolicyValues(costs.mean(keepdims=True), costs[None]), is_single=True)
    failure_rate = estimate_failure_rate(noisy.failed)
    statistics: dict[str, float | Float64Array] = {
        "cost": cost.effect,
        "low": cost.low,
        "high": cost.high,
        "noise_free_cost": nominal.cost.mean(),
        "terminated_share": noisy.terminated.mean(),
        "failure_rate": failure_rate.rate,
        "failure_rate_high": failure_rate.high,
    }
    choice = {**best._asdict(), "noise": cubes.verdict_level, "episodes": settings.episodes}
    if settings.scenario:
        choice["noise"], statistics["tail_cost"] = None, compute_tail_cost(costs)
    # JSON has neither infinity nor NaN.
    choice |= {key: float(x) if np.isfinite(x) else None for key, x in statistics.items()}
    return choice, controllers[best]
