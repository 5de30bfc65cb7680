"""The jobs that evaluate controllers under `evaluation.disturbances` and `evaluation.scenario`."""

from collections.abc import Iterator
from contextlib import contextmanager

from maxent_robustness.evaluation.disturbed import (
    evaluate_disturbance_level,
    evaluate_disturbed_baselines,
    search_tolerance,
)
from maxent_robustness.evaluation.scenario import Scenario
from maxent_robustness.evaluation.sweep import DisturbanceSweep
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.study.jobs.evaluate import load_job_controller
from maxent_robustness.study.jobs.execute import JobContext
from maxent_robustness.study.jobs.specifications import (
    Disturb,
    DisturbanceJob,
    DisturbBaselines,
    EvaluateScenario,
    ScenarioBaselines,
)
from maxent_robustness.systems.system import get_system


@contextmanager
def _open_sweep(
    job: DisturbanceJob | DisturbBaselines, context: JobContext
) -> Iterator[DisturbanceSweep]:
    system = get_system(job.environment)
    with Simulator(system, job.evaluation.episodes, context.threads) as simulator:
        yield DisturbanceSweep(job.fault, simulator, job.evaluation)


def run_disturb_job(job: Disturb, context: JobContext) -> None:
    controller = load_job_controller(job, with_history=False)
    with _open_sweep(job, context) as sweep:
        table = evaluate_disturbance_level(
            controller, sweep, job.level, with_sensor_shares=job.sensor_shares
        )
    context.write(job.outputs[0], table)


def run_tolerance_job(job: DisturbanceJob, context: JobContext) -> None:
    controller = load_job_controller(job, with_history=False)
    with _open_sweep(job, context) as sweep:
        table = search_tolerance(controller, sweep)
    context.write(job.outputs[0], table)


def run_disturbed_baselines_job(job: DisturbBaselines, context: JobContext) -> None:
    with _open_sweep(job, context) as sweep:
        table = evaluate_disturbed_baselines(sweep, job.level, job.regulator_action_weight)
    context.write(job.outputs[0], table)


@contextmanager
def _open_scenario(
    job: EvaluateScenario | ScenarioBaselines, context: JobContext
) -> Iterator[Scenario]:
    system = get_system(job.environment)
    with Simulator(system, job.evaluation.episodes, context.threads) as simulator:
        yield Scenario(job.scenario, simulator, job.evaluation)


def run_scenario_job(job: EvaluateScenario, context: JobContext) -> None:
    controller = load_job_controller(job, with_history=False)
    with _open_scenario(job, context) as scenario:
        table = scenario.evaluate_controller(controller)
    context.write(job.outputs[0], table)


def run_scenario_baselines_job(job: ScenarioBaselines, context: JobContext) -> None:
    with _open_scenario(job, context) as scenario:
        table = scenario.evaluate_baselines(job.regulator_action_weight)
    context.write(job.outputs[0], table)
