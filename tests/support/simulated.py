"""Cubes of synthetic policies with known effects, built by the workflow's own functions."""

import json
from dataclasses import asdict
from functools import cache
from itertools import product

import numpy as np
import xarray as xr
from maxent_robustness.analysis import datasets
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.storage.table import Table, Variable

from support.helpers import resolve_test_system

ALPHAS = (0, 1e-4, 1e-3, 0.01, 0.02)
FAILED_COST = 900
"""A nominal cost at which a policy is uncontrolled. The zero-action baseline costs 1000."""

_HORIZON = 200
_QUANTILES = np.linspace(0, 1, 11)


def sample_policy_values(rng, seed_count, alphas=ALPHAS, effect=0.0, coupling=0.0):
    """Return skewed (alpha, seed) arrays by quantity, in which a seed's policies are correlated.

    `effect` is the log ratio at every alpha > 0. `link` is the weight of the rate's random
    term in each measure.
    """

    def sample_errors():
        seed_errors = 0.3 * rng.normal(size=seed_count)
        return seed_errors + 0.2 * rng.standard_t(5, (len(alphas), seed_count))

    shift, rate_errors = effect * (np.array(alphas) > 0)[:, None], sample_errors()
    values = {
        name: np.exp(sample_errors() + shift + coupling * rate_errors)
        for name in ("norm", "fisher", "tail")
    }
    values["rate"] = np.exp(rate_errors + shift)
    values["cost"] = 100 * np.exp(0.1 * (sample_errors() + shift))
    return values


def sample_clear_effects(effect=-1.5, coupling=3):
    """Return the values of ten seeds. With the defaults, they support all seven claims."""
    return sample_policy_values(np.random.default_rng(0), 10, effect=effect, coupling=coupling)


def create_episode_arrays(costs, length=_HORIZON):
    """Return the variables of episodes with these total `costs` and a constant cost per step."""
    lengths = np.full(costs.shape, length)
    return {
        "cost": costs,
        "undiscounted_cost": costs,
        "final_cost": costs / lengths,
        "length": lengths,
        "terminated": (lengths < _HORIZON) | np.isinf(costs),
        "failed": (lengths < _HORIZON) | np.isinf(costs),
    }


def create_synthetic_cubes(values, alphas=ALPHAS, name="made-up", episodes=4, levels=(0.1,)):
    """Build the cubes of a Lorenz study from (alpha, seed) arrays. A NaN cost is a missing policy.

    `values` may also hold `episode_errors` (alpha, seed, episode), which are added to the rate,
    and the `length` of the episodes under noise. `alphas` may be the names of treatments.
    """
    shape = values["cost"].shape
    episode_errors = values.get("episode_errors", np.zeros((*shape, episodes)))
    episode_count = episode_errors.shape[2]
    config = _create_system(name, tuple(alphas), shape[1], tuple(levels), episode_count)
    evaluations, measures, histories = {}, {}, {}
    for (treatment_index, seed), cost in np.ndenumerate(values["cost"]):
        if np.isnan(cost):
            continue
        key = list(config.overrides_by_label)[treatment_index], seed
        policy = {quantity: array[treatment_index, seed] for quantity, array in values.items()}
        for level in config.evaluation.levels:
            rates, length = np.zeros(episode_count), _HORIZON
            if level:
                rates = (policy["rate"] + episode_errors[treatment_index, seed]) * level / 0.1
                length = policy.get("length", _HORIZON)
            evaluations[*key, level] = _create_evaluation_table(cost * (1 + rates[None]), length)
        measures[key] = _create_measure_table(policy)
        steps = Variable(np.array([1, 2, 3]), "step", ("step",))
        histories[key] = Table(
            {"step": steps, "cost": Variable(cost / steps.values, "J", ("step",))}
        )
    baselines = _create_baseline_table(len(config.evaluation.levels), episode_count)
    policy_keys = list(product(config.overrides_by_label, config.seeds))
    robustness = datasets.create_robustness_cube(config, policy_keys, evaluations, baselines)
    return Cubes(
        name,
        robustness.assign_attrs(settings=json.dumps(asdict(config))),
        datasets.create_measures_cube(config, policy_keys, measures),
        datasets.create_training_cube(config, policy_keys, histories),
    )


def create_episode_cubes(nominal_costs, noisy_costs):
    """Return cubes with only the episodes, from (treatment, seed, episode) costs. NaN is a gap."""
    costs = np.stack([nominal_costs, noisy_costs], axis=2)[:, :, None]
    dims = "start", "noise", "episode"
    variables = {
        name: (("treatment", "seed", *dims), array)
        for name, array in create_episode_arrays(costs).items()
    }
    for name, array in create_episode_arrays(np.full((1, *costs.shape[2:]), 1e6)).items():
        variables[f"baseline_{name}"] = ("baseline", *dims), array
    variables["controlled"] = ("treatment", "seed"), ~np.isnan(nominal_costs[..., 0])
    coords = {"treatment": list(map(str, range(len(costs)))), "noise": [0, 0.1]}
    return Cubes("made-up", xr.Dataset(variables, coords), xr.Dataset(), xr.Dataset())


@cache
def _create_system(name, alphas, seed_count, levels, episode_count):
    evaluation = {"noise": levels, "episodes": episode_count, "starts": 2}
    axis = {"alphas": alphas}
    if isinstance(alphas[0], str):
        axis = {"treatments": [{"name": label} for label in alphas]}
    return resolve_test_system(
        {"env": "lorenz", "name": name}, seeds=seed_count, evaluation=evaluation, **axis
    )


def _create_evaluation_table(costs, length):
    arrays = {**create_episode_arrays(costs, length), "diverged": np.isinf(costs)}
    return Table(
        {
            **{name: Variable(array, name, ("start", "episode")) for name, array in arrays.items()},
            "noise_scale": Variable(np.ones(3), "scale", ("sensor",)),
            "trajectory": Variable(np.eye(5, 3), "state", ("time", "component")),
        }
    )


def _create_measure_table(policy):
    extra_names = [name for name in policy if name.startswith("measure")]
    return Table(
        {
            "norm": Variable(["1", "2", "fro", "inf"], "norm", ("norm",)),
            "norm_product": Variable(np.full(4, policy["norm"]), "norm product", ("norm",)),
            "fisher_trace": Variable([policy["fisher"]], "Fisher trace", ("episode",)),
            "fisher_tail": Variable(policy["tail"], "tail"),
            "quantile": Variable(_QUANTILES, "quantile", ("quantile",)),
            "fisher_trace_quantile": Variable(
                policy["fisher"] * (0.5 + _QUANTILES), "Fisher", ("quantile",), {"role": "detail"}
            ),
            **{name: Variable(policy[name], name) for name in extra_names},
        }
    )


def _create_baseline_table(level_count, episode_count):
    variables = {
        "baseline": Variable(["no control"], "baseline", ("baseline",)),
        "headroom": Variable(0.0, "headroom"),
    }
    dims = "baseline", "start", "noise", "episode"
    for name, array in create_episode_arrays(
        np.full((1, 1, level_count, episode_count), 1000.0)
    ).items():
        variables[f"baseline_{name}"] = Variable(array, name, dims)
    return Table(variables, {"left_out": "{}"})
