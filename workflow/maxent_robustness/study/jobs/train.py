"""The jobs that train or import a policy. Imports are lazy, so each loads only what it uses."""

from dataclasses import replace
from pathlib import Path

from maxent_robustness.config.schema import ControllerConfig
from maxent_robustness.controllers.policy_writer import create_policy_table
from maxent_robustness.storage.table import Table
from maxent_robustness.study import layout
from maxent_robustness.study.jobs.execute import JobContext
from maxent_robustness.study.jobs.specifications import Import, Train
from maxent_robustness.systems.system import get_system
lazy from maxent_robustness.controllers.alignment import align_inputs
lazy from maxent_robustness.controllers.factory import load_controller
lazy from maxent_robustness.controllers.importers.loader import load_policy, prefix_policy_errors
lazy from maxent_robustness.simulation.simulator import Simulator
lazy from maxent_robustness.storage.checkpoint import Checkpoint
lazy from maxent_robustness.training import trainer


def train_policy(job: Train, context: JobContext) -> None:
    """Train, starting from the checkpoint if there is one."""
    checkpoint = Checkpoint(layout.resolve_path(job.run.checkpoint))
    best, last, _ = trainer.train_policy(
        job.environment,
        job.training,
        job.seed,
        job.sensing,
        threads=context.threads,
        checkpoint=checkpoint,
        name=job.name,
    )
    best_path, last_path = job.outputs
    context.write(last_path, create_policy_table(replace(last, history=None)))
    context.write(best_path, create_policy_table(best))
    checkpoint.remove()


def import_policy(job: Import, context: JobContext) -> None:
    if job.controller:
        return _check_controller(job, job.controller, context)
    path, *statistics = (source.path for source in job.plugins.files if source.key == "policy")
    normalisation = "none" if job.unnormalised else next(iter(statistics), None)
    policy = load_policy(path, normalisation=normalisation)
    _ = get_system(
        job.environment
    ).info  # so that the environment's errors are not attributed to the policy
    with prefix_policy_errors(Path(path)):
        policy = align_inputs(policy, get_system(job.environment))
    context.write(
        job.outputs[0], create_policy_table(replace(policy, alpha=job.alpha, seed=job.seed))
    )


def _check_controller(job: Import, coded: ControllerConfig, context: JobContext) -> None:
    controller = load_controller(coded)
    with Simulator(get_system(job.environment), 2) as simulator:
        simulator.run_episodes(controller, range(2), discount=1.0)
    context.write(job.outputs[0], Table({}, {"policy_fingerprint": controller.fingerprint}))
