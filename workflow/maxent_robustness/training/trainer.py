"""The training loop, which runs a `Learner` with schedules, validation and checkpoints."""

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from maxent_robustness.config.fields import AUTO
from maxent_robustness.config.schema import EnvironmentConfig, SensorConfig, TrainingConfig
from maxent_robustness.config.training import check_training_spaces
from maxent_robustness.controllers.alignment import attach_interface
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.errors import DivergenceError, SimulatorError
from maxent_robustness.numerics.seeds import VALIDATION_SEED_OFFSET
from maxent_robustness.progress import TRAINING_FAILURE_PREFIX, log, track_progress
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.simulation.termination import get_termination_rule
from maxent_robustness.storage.checkpoint import Checkpoint
from maxent_robustness.systems.system import get_system
from maxent_robustness.systems.termination import Outcomes
from maxent_robustness.training.aids import resolve_aids
from maxent_robustness.training.conditions import (
    Conditions,
    compute_change_penalties,
    resolve_conditions,
)
from maxent_robustness.training.diagnosis import Diagnosis, diagnose_training
from maxent_robustness.training.history import History
from maxent_robustness.training.learner import Learner, get_learner_class
from maxent_robustness.training.schedules import (
    compute_scheduled_values,
    select_snapshot_batches,
    select_validation_batches,
)


class TrainingResult(NamedTuple):
    """The policy with the lowest validation cost, and the policy after the last batch."""

    best: Policy
    last: Policy
    diagnosis: Diagnosis | None
    """Why the run counts as failed, if it does."""


def train_policy(
    environment: EnvironmentConfig,
    settings: TrainingConfig,
    seed: int,
    sensing: SensorConfig | None = None,
    *,
    threads: int = 1,
    checkpoint: Checkpoint | None = None,
    name: str | None = None,
) -> TrainingResult:
    """Train a policy for `settings.steps` environment steps, rounded up to a multiple of a batch.

    `sensing` defines the units of the disturbances' levels. The run resumes from `checkpoint`
    if that file exists, and saves to it periodically. `name` identifies the system in errors.

    Raises `DivergenceError` if a value is not finite, and `SimulatorError` if a user's environment
    fails. Both name the system, alpha and seed. A run that learns no control logs a warning.
    """
    env_info = get_system(environment).info
    check_training_spaces(
        settings,
        env_info.component_count,
        env_info.action_space.low.size,
        env_info.has_bounded_actions,
    )
    conditions = resolve_conditions(get_system(environment), settings, sensing, threads)
    try_training = partial(
        _try_training, environment, settings, seed, conditions, threads, checkpoint
    )
    alpha_label = AUTO if settings.alpha == AUTO else f"{settings.alpha:g}"
    run_label = f"system {name or environment.env}, alpha {alpha_label}, seed {seed}"
    try:
        while (result := try_training()) is None:
            log.info("The environment instances need stricter isolation, so training starts again.")
            if checkpoint:
                checkpoint.remove()
    except DivergenceError as error:
        raise DivergenceError(
            f"Training diverged for {run_label}, {error}. No policy was written."
        ) from None
    except SimulatorError as error:
        raise error.add_context(f"In training, for {run_label}") from error.__cause__
    if diagnosis := result.diagnosis:
        log.warning(
            "%s %s: %s. Likely cause: %s. [%s]",
            TRAINING_FAILURE_PREFIX,
            run_label,
            diagnosis.symptom,
            diagnosis.cause,
            diagnosis.code,
        )
    return result


def _try_training(
    environment: EnvironmentConfig,
    settings: TrainingConfig,
    seed: int,
    conditions: Conditions,
    threads: int,
    checkpoint: Checkpoint | None,
) -> TrainingResult | None:
    """Run the training loop at the environment's current isolation level.

    Return None if a validation raises that level. The training episodes so far may then have
    shared state, and the run must be repeated.
    """
    requested, settings = settings, resolve_aids(get_system(environment), settings)
    isolation = get_system(environment).isolation
    create_learner = partial(
        get_learner_class(settings), environment, settings, seed, threads, conditions.noise
    )
    if settings.learner == "native":
        create_learner = partial(create_learner, conditions=conditions)
    learner, history, first_index = _start_or_resume(create_learner, checkpoint)
    batch_size = settings.batch_size
    batch_count = -(-settings.steps // batch_size)
    total_steps = batch_count * batch_size
    validation_batches = select_validation_batches(settings, batch_count)
    snapshot_batches = select_snapshot_batches(validation_batches, settings.snapshots)
    with (
        closing(learner),
        Simulator(get_system(environment), settings.validation_episodes, threads) as simulator,
        np.errstate(over="ignore"),  # an overflow is reported as a DivergenceError instead
    ):
        for index in track_progress(range(first_index, batch_count), "updates"):
            step = (index + 1) * batch_size
            alpha, learning_rate = compute_scheduled_values(settings, index * batch_size)
            try:
                statistics = dict(learner.iterate(index, alpha, learning_rate) or {})
            except DivergenceError as error:
                raise DivergenceError(f"by step {step}: {error}") from None
            if index in validation_batches:
                policy = replace(learner.policy(), step=step)
                is_last = index == batch_count - 1
                statistics |= _validate_policy(policy, simulator, settings, conditions, is_last)
                if simulator.isolation != isolation:
                    return None
                statistics.setdefault("learning_rate", learning_rate)
                if alpha != AUTO:
                    statistics.setdefault("alpha_applied", float(alpha))
                history.add_validation(policy, statistics, index in snapshot_batches)
                log.info(
                    "step %d of %d: validation cost %.6g", step, total_steps, statistics["cost"]
                )
            if checkpoint and checkpoint.should_save() and (state := learner.state()):
                checkpoint.save({"updates": index + 1, **state, **history.get_state()})
        last_policy = replace(learner.policy(), step=total_steps)
        diagnosis = diagnose_training(
            simulator,
            history.best_policy,
            settings,
            history.get_curve("cost"),
            conditions.listed_disturbances,
        )
    record = {"environment": environment.settings, "training": asdict(requested)}
    measured = {
        key: value for key, value in vars(settings).items() if value != getattr(requested, key)
    }
    if measured:
        record["measured"] = dict(sorted(measured.items()))
    if diagnosis:
        record["diagnosis"] = diagnosis._asdict()
    system = get_system(environment)
    add_metadata = partial(
        replace,
        alpha=None if settings.alpha == AUTO else settings.alpha,
        seed=seed,
        history=history.to_table(),
        input_names=system.info.input_names,
        interface=attach_interface(last_policy, system, conditions.nominal_action).interface,
        settings=json.dumps(record, default=str),
    )
    return TrainingResult(add_metadata(history.best_policy), add_metadata(last_policy), diagnosis)


def _validate_policy(
    policy: Policy,
    simulator: Simulator,
    settings: TrainingConfig,
    conditions: Conditions,
    is_last: bool,
) -> dict[str, float]:
    """Run `policy` on the validation episodes, and return the means of their statistics.

    `charged_cost` is `cost` plus a charge for the steps that failed episodes skipped, and any
    `action_change_penalty`.
    """
    seeds = range(VALIDATION_SEED_OFFSET, VALIDATION_SEED_OFFSET + settings.validation_episodes)
    is_auto = settings.validation_discount == AUTO
    discount = settings.discount if is_auto else settings.validation_discount
    episodes = simulator.run_episodes(
        policy,
        seeds,
        discount=discount,
        disturbances=conditions.disturbances,
        recorded=len(seeds) if settings.action_change_penalty else 0,
        checked=is_last,
    )
    charges = np.zeros(len(seeds))
    for index, trajectory in enumerate(episodes.trajectories):
        changes = np.diff(trajectory.commands, axis=0)
        penalties = compute_change_penalties(simulator.system, settings, changes)
        charges[index] = discount ** np.arange(1, len(changes) + 1) @ penalties
    if episodes.terminated.any():
        outcomes = Outcomes.from_episodes(episodes)
        rule = get_termination_rule(simulator.system.environment).detect_horizon(outcomes)
        charges += rule.compute_charge_to_horizon(outcomes, discount)
    return {
        "cost": episodes.cost.mean(),
        "charged_cost": (episodes.cost + charges).mean(),
        "terminated_share": episodes.terminated.mean(),
        "episode_length": episodes.length.mean(),
    }


def _start_or_resume(
    create_learner: Callable[[], Learner], checkpoint: Checkpoint | None
) -> tuple[Learner, History, int]:
    """Return a learner, its history and the index of its next batch.

    They come from `checkpoint` if it exists and the learner can restore it.
    """
    learner = create_learner()
    history = History(learner.policy(), learner.curves)
    if checkpoint is None or (state := checkpoint.load()) is None:
        return learner, history, 0
    if learner.restore(state):
        history.restore_state(state)
        log.info("Resuming from the checkpoint after update %d.", state["updates"])
        return learner, history, int(state["updates"])
    log.warning("The environment did not replay its episodes exactly, so training starts again.")
    learner.close()
    return create_learner(), history, 0
