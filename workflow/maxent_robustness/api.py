"""The Python interface for one policy. It calls the functions of a study's jobs, without files."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, Literal

from numpy.typing import ArrayLike
lazy import xarray as xr

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.entries import SystemLike, resolve_system_like
from maxent_robustness.config.schema import (
    SCENARIO,
    DisturbanceEntry,
    EvaluationConfig,
    SensorConfig,
    SystemConfig,
)
from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.factory import to_controller
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.errors import NotApplicable, UserError
from maxent_robustness.plugins import get_signature
from maxent_robustness.progress import log, track_progress
lazy from maxent_robustness.analysis.axis import RATE_VS_REFERENCE
lazy from maxent_robustness.analysis.datasets import create_measures_cube, create_robustness_cube
lazy from maxent_robustness.analysis.disturbance_datasets import (
    DisturbanceTables,
    create_disturbance_cube,
)
lazy from maxent_robustness.analysis.scenario_dataset import create_scenario_cube
lazy from maxent_robustness.analysis.table_stack import merge_measure_tables
lazy from maxent_robustness.controllers.alignment import attach_interface
lazy from maxent_robustness.controllers.regulator.design import design_regulator as design_regulator
lazy from maxent_robustness.evaluation.baselines import evaluate_baselines
lazy from maxent_robustness.evaluation.checks import check_evaluation
lazy from maxent_robustness.evaluation.disturbed import (
    evaluate_disturbance_level,
    evaluate_disturbed_baselines,
    search_tolerance,
)
lazy from maxent_robustness.evaluation.noise import evaluate_noise_level
lazy from maxent_robustness.evaluation.scenario import Scenario
lazy from maxent_robustness.evaluation.sweep import DisturbanceSweep
lazy from maxent_robustness.measures.derivatives import compute_derivatives
lazy from maxent_robustness.measures.registry import measure_policy
lazy from maxent_robustness.reporting.text.caveats import (
    ASSUMED_FAILURE_NOTE,
    describe_constant_sensor_risk,
)
lazy from maxent_robustness.reporting.text.noise import describe_sensor_noise
lazy from maxent_robustness.simulation.list_trial import try_list
lazy from maxent_robustness.simulation.simulator import Simulator
lazy from maxent_robustness.simulation.termination import get_termination_rule
lazy from maxent_robustness.systems.checks import check_environment
lazy from maxent_robustness.systems.system import get_system
lazy from maxent_robustness.training.conditions import DISTURBANCES_KEY
lazy from maxent_robustness.training.trainer import train_policy as train_policy

type Auto = Literal["auto"]

_DEFAULT: Any = sentinel("default")
"""An omitted keyword. Its value comes from the `system` mapping, or else from the schema."""

_POLICY_KEY = 0.0, 0
"""The alpha and the seed under which the one policy enters a cube. Both are dropped again."""


def _check_keywords[**Parameters, Result](
    section: str,
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Report an unknown keyword as an unknown key of `section`: a UserError with a suggestion."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @wraps(function)
        def call_checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
            if unknown := keywords.keys() - get_signature(function).parameters.keys():
                resolve_system_like("lorenz", section, {name: keywords[name] for name in unknown})
            return function(*arguments, **keywords)

        return call_checked

    return decorate


def _get_settings(arguments: dict[str, Any], *excluded: str) -> dict[str, Any]:
    """Return the keywords that the caller passed, given a function's `locals()` at its start."""
    return {
        name: value
        for name, value in arguments.items()
        if value is not _DEFAULT and name not in excluded
    }


@_check_keywords("training")
def train(
    system: SystemLike,
    *,
    seed: int = 0,
    algorithm: Literal["ppo", "sac"] = _DEFAULT,
    learner: str = _DEFAULT,
    alpha: float | Auto | None = _DEFAULT,
    steps: int | Auto = _DEFAULT,
    alpha_schedule: Literal["linear", "constant", "auto"] = _DEFAULT,
    alpha_decay_fraction: float = _DEFAULT,
    hidden: Sequence[int] = _DEFAULT,
    activation: Literal["tanh", "relu", "auto"] = _DEFAULT,
    initial_log_std: float = _DEFAULT,
    environments: int = _DEFAULT,
    rollout_steps: int | Auto = _DEFAULT,
    minibatch_size: int | Auto = _DEFAULT,
    learning_rate: float | Auto = _DEFAULT,
    learning_rate_schedule: Literal["constant", "linear", "auto"] = _DEFAULT,
    adam_epsilon: float | Auto = _DEFAULT,
    discount: float | Auto = _DEFAULT,
    observation_noise: float = _DEFAULT,
    weight_decay: float = _DEFAULT,
    max_norm_product: float | None = _DEFAULT,
    normalise_observations: bool | Auto = _DEFAULT,
    normalise_rewards: bool | Auto = _DEFAULT,
    bootstrap_timeouts: bool | Auto = _DEFAULT,
    validation_interval: int | Auto = _DEFAULT,
    validation_episodes: int = _DEFAULT,
    validation_discount: float | Auto = _DEFAULT,
    snapshots: int = _DEFAULT,
    epochs: int = _DEFAULT,
    gae_lambda: float | Auto = _DEFAULT,
    clip_range: float = _DEFAULT,
    value_coefficient: float = _DEFAULT,
    max_gradient_norm: float = _DEFAULT,
    replay_size: int = _DEFAULT,
    warm_up_steps: int = _DEFAULT,
    updates_per_step: float = _DEFAULT,
    target_smoothing: float | Auto = _DEFAULT,
    target_entropy: float | Auto = _DEFAULT,
    adapt_to_system: bool | Auto = _DEFAULT,
    scale_actions: bool | Auto = _DEFAULT,
    scale_observations: bool | Auto = _DEFAULT,
    compress_values: bool | Auto = _DEFAULT,
    runaway_factor: float | Auto | None = _DEFAULT,
    history: int = _DEFAULT,
    disturbances: Sequence[Mapping[str, Any]] = _DEFAULT,
    action_change_penalty: float = _DEFAULT,
    asymmetric_critic: bool | Auto = _DEFAULT,
) -> Policy:
    """Train a policy with PPO or SAC.

    The keywords after `seed` are the keys of `training` in config.yaml, which lists their defaults.

    Parameters
    ----------
    system
        A built-in name such as "lorenz", a Gymnasium id, "file.py:Class", an `mr.ode`, or an
        environment's class, factory or instance. A mapping such as {"env": "ks", "options":
        {"gain": 5}} takes the keys of an entry of `systems`.
    seed
        Fixes the initial weights, the episodes and all sampled noise.
    algorithm
        The learning algorithm.
    learner
        "native", "sb3", or "file.py:Class" for a subclass of `mr.Learner`.
    alpha
        The entropy coefficient. With SAC, "auto" tunes it.
    steps
        The number of environment steps, rounded up to whole batches.
    alpha_schedule
        Whether `alpha` decays to zero.
    alpha_decay_fraction
        The fraction of training at which a linear `alpha` reaches zero.
    hidden
        The widths of the hidden layers, of the actor and of each critic.
    activation
        The hidden layers' activation function.
    initial_log_std
        The initial log standard deviation of the actions, whose bounds are scaled to [-1, 1].
    environments
        The number of environments that are stepped together.
    rollout_steps
        The steps of each environment between two updates.
    minibatch_size
        The samples per gradient step.
    learning_rate
        Adam's step size.
    learning_rate_schedule
        Whether the learning rate decays to zero at the last step.
    adam_epsilon
        The constant in the denominator of Adam's step.
    discount
        The discount factor of the critic's values.
    observation_noise
        The level of sensor noise in training and validation, in the evaluation's units.
    weight_decay
        Decoupled weight decay on the actor.
    max_norm_product
        An upper bound on the product of the actor's spectral norms.
    normalise_observations
        Whether inputs are standardised by their running moments.
    normalise_rewards
        Whether rewards are rescaled for learning. Reported costs are not.
    bootstrap_timeouts
        Whether the critic's value is added where a time limit ends an episode.
    validation_interval
        The steps between two validations, which select the best policy.
    validation_episodes
        The episodes per validation.
    validation_discount
        The discount factor of the validation cost.
    snapshots
        The number of intermediate policies that `history` keeps.
    epochs
        PPO: the passes over each batch.
    gae_lambda
        PPO: the λ of generalised advantage estimation.
    clip_range
        PPO: the clipping range of the probability ratio.
    value_coefficient
        PPO: the weight of the critic's squared error.
    max_gradient_norm
        PPO: the bound on the gradient's norm, over both networks.
    replay_size
        SAC: the capacity of the replay buffer, in steps.
    warm_up_steps
        SAC: the steps before the first update.
    updates_per_step
        SAC: the gradient steps per environment step.
    target_smoothing
        SAC: the Polyak coefficient τ of the target critics.
    target_entropy
        SAC: the entropy that a tuned `alpha` aims at.
    adapt_to_system
        Whether the other defaults are those for a user's system. False gives standard PPO or SAC.
    scale_actions
        Whether the unit of the networks' actions is measured, instead of half of their range.
    scale_observations
        Whether the normalisation skips costly steps, and spans at least the initial observations.
    compress_values
        Whether the critics predict the logarithm of large values.
    runaway_factor
        The multiple of the cost at the start at which a training episode is ended, if any.
    history
        The number of observations that the policy gets, with the actions between them. 1 is no
        memory.
    disturbances
        Disturbances that act together in training and validation, such as {"kind":
        "action_delay", "level": [1, 2]}. A pair is a range, from which each episode gets a level.
    action_change_penalty
        The added cost of the squared change of each action per step, in halves of its range.
    asymmetric_critic
        Whether the critics also get the plant's state and the episode's sampled levels.

    Returns
    -------
    Policy
        The policy with the lowest validation cost, or the last one if the system's
        `evaluation.policy` is "last". `history.to_xarray()` has its learning curves.

    Examples
    --------
    >>> policy = mr.train("lorenz", alpha=0.01, steps=4096)
    """
    settings = _get_settings(locals(), "system", "seed")
    config, environment = resolve_system_like(
        system, "training", settings, treatments=[{"name": "policy"}], seeds=[seed]
    )
    check_environment(environment, config.evaluation.starts[:1])
    get_termination_rule(environment)  # rejects an ambiguous termination before any training
    sensing = SensorConfig.from_training(config.training, config.evaluation)
    try_list(
        config.training.disturbances, get_system(environment), config.evaluation, DISTURBANCES_KEY
    )
    policies = train_policy(
        environment,
        config.training,
        config.seeds[0],
        sensing,
        threads=config.resources.threads,
        name=config.name,
    )
    policy = getattr(policies, config.evaluation.policy)
    return attach_interface(policy, get_system(environment), config.evaluation.nominal_action)


@_check_keywords("evaluation")
def evaluate(
    policy: Any,
    system: SystemLike,
    *,
    noise: float | Sequence[float] | Auto = _DEFAULT,
    verdict_noise: float | Auto = _DEFAULT,
    noise_units: Literal["observation", "spread", "auto"] = _DEFAULT,
    noise_weights: float | Sequence[float] | Mapping[str | int, float] = _DEFAULT,
    set_points: Sequence[str | int] = _DEFAULT,
    disturbances: Sequence[str | Mapping[str, Any]] = _DEFAULT,
    scenario: Sequence[Mapping[str, Any]] = _DEFAULT,
    episodes: int = _DEFAULT,
    actions: Literal["mean", "sampled"] = _DEFAULT,
    discount: float | Auto = _DEFAULT,
    starts: Sequence[int] | Auto = _DEFAULT,
    termination: Literal["failure", "success", "auto"] = _DEFAULT,
    requirements: Mapping[str, float] = _DEFAULT,
    nominal_action: Sequence[float] | Auto = _DEFAULT,
    controlled_saving: float = _DEFAULT,
    regulator_action_weight: float | Auto = _DEFAULT,
) -> Any:
    """Evaluate a controller under sensor noise and other disturbances.

    The keywords are the keys of `evaluation` in config.yaml, which lists their defaults.

    Parameters
    ----------
    policy
        Any controller: a `Policy`, an `mr.Controller`, a Stable-Baselines3 model, a function of
        one observation, or a class of which each episode gets its own callable instance.
    system
        The system, in any form that `train` accepts.
    noise
        The noise levels. Level 0 is always added.
    verdict_noise
        The level at which conclusions are drawn. It is added to `noise`.
    noise_units
        Whether a level is a standard deviation in the sensors' units, or a multiple of each
        sensor's standard deviation under random actions.
    noise_weights
        Each sensor's factor on the noise level.
    set_points
        The inputs that are not sensors, and so get no noise.
    disturbances
        Further disturbances, each evaluated separately, such as {"kind": "delay", "levels": [1,
        3]}.
    scenario
        Disturbances that act together, in the form of `disturbances` of `train`.
    episodes
        The number of test episodes per start and level.
    actions
        Whether a stochastic policy takes its mean action or samples one.
    discount
        The discount factor of the cost.
    starts
        The equilibria of a built-in system at which episodes start.
    termination
        What it means if an episode terminates early.
    requirements
        Limits for a controller, such as {"max_failure_rate": 0.1}.
    nominal_action
        The action of the `no control` baseline.
    controlled_saving
        The fraction of the attainable saving over `no control` that counts as controlling the
        system.
    regulator_action_weight
        The added cost of |action|² in a study's regulator. This function evaluates no regulator.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        One policy's slice of the robustness cube: `cost` over (start, noise, episode), the excess
        risks and the failure rates. With `disturbances` or a `scenario` it is a DataTree, whose
        root is that dataset. It has one child per entry of the first, and the child "scenario".

    Examples
    --------
    >>> risks = mr.evaluate(policy, "lorenz", noise=[0.1], episodes=8)
    >>> rates = risks["excess_risk_rate"].sel(noise=0.1)
    """
    settings = _get_settings(locals(), "policy", "system")
    controller = to_controller(policy)
    config, environment = resolve_system_like(system, "evaluation", settings)
    config, evaluation = _select_one_policy(config), config.evaluation
    check_evaluation(environment, evaluation)
    thread_count = config.resources.threads
    with Simulator(get_system(environment), evaluation.episodes, thread_count) as simulator:
        tables = {
            (*_POLICY_KEY, level): evaluate_noise_level(controller, simulator, evaluation, level)
            for level in track_progress(evaluation.levels, "noise levels")
        }
        baselines = evaluate_baselines(simulator, evaluation, evaluation.levels, None)
        cube = create_robustness_cube(config, [_POLICY_KEY], tables, baselines)
        cubes = {"/": cube}
        for entry in evaluation.disturbances:
            cubes[str(entry.name)] = _evaluate_entry(controller, simulator, evaluation, entry, cube)
        if evaluation.scenario:
            cubes[SCENARIO] = _evaluate_scenario(controller, simulator, evaluation, cube)
    _log_warnings(config, cubes)
    dropped = [RATE_VS_REFERENCE, f"{RATE_VS_REFERENCE}_error", "missing"]
    slices = {
        name: _squeeze_cube(dataset.drop_vars(dropped, errors="ignore"))
        for name, dataset in cubes.items()
    }
    return xr.DataTree.from_dict(slices) if len(slices) > 1 else slices["/"]


def _evaluate_entry(
    controller: Controller,
    simulator: Simulator,
    evaluation: EvaluationConfig,
    entry: DisturbanceEntry,
    noise_cube: xr.Dataset,
) -> xr.Dataset:
    """Return the cube of one entry of `evaluation.disturbances`."""
    if entry.name in (*noise_cube.variables, *noise_cube.dims):
        raise UserError(
            f"disturbances: {entry.name} is the name of a variable. Set another `name`.",
            code="reserved-name",
        )
    sweep = DisturbanceSweep(entry, simulator, evaluation)
    evaluations = {
        (*_POLICY_KEY, level): evaluate_disturbance_level(
            controller, sweep, level, with_sensor_shares=bool(entry.sensor_shares)
        )
        for level in track_progress(entry.levels, f"levels of {entry.name}")
    }
    tolerances = {_POLICY_KEY: search_tolerance(controller, sweep)} if entry.tolerance else {}
    baselines = {level: evaluate_disturbed_baselines(sweep, level, None) for level in entry.levels}
    tables = DisturbanceTables(evaluations, tolerances, baselines)
    return create_disturbance_cube(noise_cube, entry, [_POLICY_KEY], tables)


def _evaluate_scenario(
    controller: Controller,
    simulator: Simulator,
    evaluation: EvaluationConfig,
    noise_cube: xr.Dataset,
) -> xr.Dataset:
    scenario = Scenario(evaluation.scenario, simulator, evaluation)
    table = scenario.evaluate_controller(controller)
    for reason in json.loads(table.attrs.get("left_out", "{}")).values():
        log.warning("The scenario has no results, since %s.", reason)
    return create_scenario_cube(noise_cube, {_POLICY_KEY: table}, scenario.evaluate_baselines(None))


def _log_warnings(config: SystemConfig, cubes: dict[str, xr.Dataset]) -> None:
    """Log what a report would note. Python prints warnings without any logging setup."""
    cube = cubes["/"]
    has_default_weights = config.requested["evaluation"]["noise_weights"] == 1
    if has_default_weights and (description := describe_sensor_noise(cube)):
        log.warning("%s", description)
    notes = [describe_constant_sensor_risk(cube)]
    if config.evaluation.termination == "auto" and (cube["failure_rate"].sel(noise=0) > 0.5).any():
        notes.append(ASSUMED_FAILURE_NOTE)
    for note in filter(None, notes):
        log.warning("%s.", note[0].upper() + note[1:])
    for breakdown in filter(None, (dataset.attrs.get("breakdown") for dataset in cubes.values())):
        log.warning("A tolerance is the level at which an exception was raised. %s.", breakdown)


@_check_keywords("measures")
def measure(
    policy: Any,
    system: SystemLike,
    *,
    episodes: int = _DEFAULT,
    rollout_episodes: int = _DEFAULT,
    perturbations: int = _DEFAULT,
    perturbation_size: float = _DEFAULT,
    score_episodes: int = _DEFAULT,
    extra: str | Sequence[str] = _DEFAULT,
) -> xr.Dataset:
    """Compute every complexity measure that applies to a controller.

    The keywords are the keys of `measures` in config.yaml, which lists their defaults.

    Parameters
    ----------
    policy
        Any controller that `evaluate` accepts.
    system
        The system, in any form that `train` accepts.
    episodes
        The noise-free episodes at whose states derivatives are taken.
    rollout_episodes
        The episodes per weight perturbation, per snapshot, and for the predicted risk.
    perturbations
        The number of random directions for the Hessian trace.
    perturbation_size
        The finite-difference step of each weight.
    score_episodes
        The episodes for `hessian_trace_score`.
    extra
        Further measures: "hessian_trace_score" or "file.py:function".

    Returns
    -------
    xarray.Dataset
        One policy's slice of the measures cube.

    Examples
    --------
    >>> measures = mr.measure(policy, "lorenz", episodes=2, perturbations=2)
    >>> product = measures["norm_product"].sel(norm="2").item()
    """
    settings = _get_settings(locals(), "policy", "system")
    controller = to_controller(policy)
    config, environment = resolve_system_like(system, "measures", settings)
    config, thread_count = _select_one_policy(config), config.resources.threads
    tables = [
        measure_policy(
            controller, environment, config.evaluation, config.measures, name, thread_count
        )
        for name in (None, *config.measures.extra)
    ]
    return _squeeze_cube(
        create_measures_cube(config, [_POLICY_KEY], {_POLICY_KEY: merge_measure_tables(tables)})
    )


def regulator(system: SystemLike, *, action_weight: float | Auto = "auto") -> Policy:
    """Design the linear-quadratic regulator (LQR) that a study uses as a baseline.

    Parameters
    ----------
    system
        A built-in system, or an `mr.ode` with a `target`.
    action_weight
        A cost of |action|² that is added to the system's own. "auto" is 1 for a built-in system,
        and uses the system's own action cost otherwise.

    Returns
    -------
    Policy
        A linear policy.

    Examples
    --------
    >>> policy = mr.regulator("lorenz")
    """
    config, environment = resolve_system_like(
        system, "evaluation", {"regulator_action_weight": action_weight}
    )
    try:
        policy = design_regulator(environment, config.evaluation.regulator_action_weight)
    except NotApplicable as reason:
        raise UserError(f"There is no regulator: {reason}.", code=reason.code) from None
    return attach_interface(policy, get_system(environment), config.evaluation.nominal_action)


def fisher_trace(policy: Any, observations: ArrayLike) -> Float64Array:
    """Compute the exact trace of the Fisher information of the mean network's weights.

    Parameters
    ----------
    policy
        A `Policy` or a Stable-Baselines3 model with an action distribution.
    observations
        One observation, or a batch with any leading axes.

    Returns
    -------
    numpy.ndarray
        One value per observation.

    Examples
    --------
    >>> traces = mr.fisher_trace(policy, [observation])
    """
    controller = to_controller(policy)
    if not (isinstance(controller, Policy) and controller.is_stochastic):
        raise UserError(
            f"policy: {controller.name} has no Fisher trace. It must be a Policy with an action "
            "distribution.",
            code="no-action-distribution",
        )
    controller.reject_memory("fisher_trace")
    rows, batch_shape = controller.flatten_observations(observations)
    return compute_derivatives(controller, rows, jacobian=False).fisher_trace.reshape(batch_shape)


def _select_one_policy(config: SystemConfig) -> SystemConfig:
    alpha, seed = _POLICY_KEY
    return replace(config, alphas=(alpha,), seeds=(seed,), policies=())


def _squeeze_cube(cube: xr.Dataset) -> xr.Dataset:
    return cube.squeeze(["alpha", "seed"], drop=True)
