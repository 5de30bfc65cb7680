"""The jobs that evaluate and measure finished controllers.

Imports are lazy, because start-up is most of a short job.
"""

from dataclasses import replace
from pathlib import Path

from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.factory import load_controller
from maxent_robustness.controllers.policy_reader import read_policy
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.study.jobs.execute import JobContext
from maxent_robustness.study.jobs.specifications import (
    Baselines,
    DisturbanceJob,
    Evaluate,
    EvaluateScenario,
    Measure,
)
from maxent_robustness.systems.system import get_system
lazy from maxent_robustness.evaluation.baselines import evaluate_baselines
lazy from maxent_robustness.evaluation.noise import evaluate_noise_level
lazy from maxent_robustness.measures.registry import measure_policy


def load_job_controller(
    job: Evaluate | Measure | DisturbanceJob | EvaluateScenario, *, with_history: bool
) -> Controller:
    """Return the job's controller. Only the job can name code to run; a policy file cannot."""
    if job.controller:
        return load_controller(job.controller)
    policies = [read_policy(Path(path), history=with_history) for path in job.inputs]
    return replace(policies[0], history=policies[-1].history)


def run_evaluate_job(job: Evaluate, context: JobContext) -> None:
    controller = load_job_controller(job, with_history=False)
    system = get_system(job.environment)
    with Simulator(system, job.evaluation.episodes, context.threads) as simulator:
        table = evaluate_noise_level(controller, simulator, job.evaluation, job.noise)
    context.write(job.outputs[0], table)


def run_measure_job(job: Measure, context: JobContext) -> None:
    controller = load_job_controller(job, with_history=True)
    table = measure_policy(
        controller, job.environment, job.evaluation, job.measures, job.extra, context.threads
    )
    context.write(job.outputs[0], table)


def run_baselines_job(job: Baselines, context: JobContext) -> None:
    system, levels = get_system(job.environment), sorted({0.0, *job.noise})
    with Simulator(system, job.evaluation.episodes, context.threads) as simulator:
        table = evaluate_baselines(simulator, job.evaluation, levels, job.regulator_action_weight)
    context.write(job.outputs[0], table)
