"""The jobs that run an environment."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from maxent_robustness.config.fields import AUTO, ActionWeight, declare_neutral
from maxent_robustness.config.references import make_ascii_slug
from maxent_robustness.config.schema import (
    AppliedDisturbance,
    ControllerConfig,
    DisturbanceConfig,
    EnvironmentConfig,
    EpisodeConfig,
    MeasuresConfig,
    RolloutConfig,
    SensorConfig,
    TrainingConfig,
)
from maxent_robustness.study import layout
from maxent_robustness.study.cache.sources import Sources
from maxent_robustness.study.cache.values import (
    compute_digest,
    exclude_from_digest,
    select_digest_fields,
)
from maxent_robustness.study.jobs.specifications.job import Job
from maxent_robustness.study.layout import Run
from maxent_robustness.study.migrations.release_0_1 import compute_legacy_system_digest
lazy from maxent_robustness.study.planning.resources import Estimator, Request, estimate_search_runs

_RUN_PATTERN = Run("{family}", "{alpha}", "{seed}")


def _format_system_directory(environment: EnvironmentConfig) -> str:
    digest = compute_digest(select_digest_fields(environment))
    return f"{make_ascii_slug(environment.env)}-{digest}"


@dataclass(frozen=True)
class Simulation(Job):
    """A job that runs an environment."""

    environment: EnvironmentConfig
    simulator: Sources
    plugins: Sources
    """The user's learner, measure, controller or disturbance."""


@dataclass(frozen=True)
class Train(Simulation):
    """Train one policy.

    Its checkpoint is not among its outputs, since Snakemake deletes those of a failed job.
    """

    rule = "train"
    implementation = "maxent_robustness.study.jobs.train:train_policy"
    output_patterns = (_RUN_PATTERN.get_policy_path(), _RUN_PATTERN.get_policy_path("last"))
    wildcard_constraints: ClassVar = {"family": "[^/]*-[0-9a-f]{12}"}

    training: TrainingConfig
    seed: int = exclude_from_digest()
    name: str = exclude_from_digest()
    sensing: SensorConfig | None = declare_neutral(None)

    @cached_property
    def run(self) -> Run:
        family = replace(self, training=replace(self.training, alpha=0.0)).digest
        alpha = AUTO if self.training.alpha == AUTO else layout.format_number(self.training.alpha)
        return Run(f"{make_ascii_slug(self.environment.env)}-{family}", alpha, str(self.seed))

    @property
    def output_names(self) -> list[str]:
        return [self.run.get_policy_path(), self.run.get_policy_path("last")]

    def estimate_resources(self, estimator: Estimator) -> Request:
        return estimator.estimate_training(self.training)


@dataclass(frozen=True)
class Import(Simulation):
    """Import one saved policy, or check one controller that is given as code.

    `plugins` holds the policy's file, its normalisation file and the other files that are read
    with it. For a `controller` it holds the code, and the output only records that the code ran.
    """

    rule = "import"
    implementation = "maxent_robustness.study.jobs.train:import_policy"
    output_patterns = (_RUN_PATTERN.get_policy_path(),)
    snakemake_rule = "import_policy"
    wildcard_constraints: ClassVar = {"family": f"[^/]*{re.escape(layout.IMPORTED)}"}
    priority = 1  # so that an invalid policy is reported early

    unnormalised: bool
    alpha: float | None = exclude_from_digest()
    seed: int | None = exclude_from_digest()
    controller: ControllerConfig | None = declare_neutral(None)

    @cached_property
    def run(self) -> Run:
        family = f"{make_ascii_slug(self.environment.env)}-{self.digest}{layout.IMPORTED}"
        alpha = layout.UNKNOWN if self.alpha is None else layout.format_number(self.alpha)
        return Run(family, alpha, layout.UNKNOWN if self.seed is None else str(self.seed))

    @property
    def output_names(self) -> list[str]:
        return [self.run.get_policy_path()]

    def estimate_resources(self, estimator: Estimator) -> Request:
        return estimator.estimate_import(self.controller is not None)


@dataclass(frozen=True)
class Evaluate(Simulation):
    """Evaluate one policy at one noise level."""

    rule = "evaluate"
    implementation = "maxent_robustness.study.jobs.evaluate:run_evaluate_job"
    output_patterns = (_RUN_PATTERN.get_evaluation_path("{digest}", "{noise}"),)
    is_evaluation = True

    evaluation: EpisodeConfig
    run: Run = exclude_from_digest()
    noise: float = exclude_from_digest()
    controller: ControllerConfig | None = declare_neutral(None)

    @property
    def input_names(self) -> list[str]:
        return [self.run.get_policy_path(self.evaluation.policy)]

    @property
    def output_names(self) -> list[str]:
        return [self.run.get_evaluation_path(self.digest, layout.format_number(self.noise))]

    def estimate_resources(self, estimator: Estimator) -> Request:
        return estimator.estimate_evaluation(self.controller is not None)


@dataclass(frozen=True)
class DisturbanceJob(Simulation):
    """A job that runs one controller under one disturbance."""

    is_evaluation = True

    evaluation: EpisodeConfig
    fault: DisturbanceConfig
    controller: ControllerConfig | None
    run: Run = exclude_from_digest()

    @property
    def input_names(self) -> list[str]:
        return [self.run.get_policy_path(self.evaluation.policy)]


@dataclass(frozen=True, kw_only=True)
class Disturb(DisturbanceJob):
    """Evaluate one policy at one level of a disturbance."""

    rule = "disturb"
    implementation = "maxent_robustness.study.jobs.disturb:run_disturb_job"
    output_patterns = (_RUN_PATTERN.get_disturbance_path("{digest}", "{level}"),)

    sensor_shares: bool
    level: float = exclude_from_digest()

    @property
    def output_names(self) -> list[str]:
        return [self.run.get_disturbance_path(self.digest, layout.format_number(self.level))]

    def estimate_resources(self, estimator: Estimator) -> Request:
        run_count = 1 + (estimator.size.components / 2 if self.sensor_shares else 0)
        return estimator.estimate_disturbance(
            self.fault.kind, run_count, self.controller is not None
        )


class FindTolerance(DisturbanceJob):
    """Search for the highest level of a disturbance that one policy tolerates."""

    rule = "find_tolerance"
    implementation = "maxent_robustness.study.jobs.disturb:run_tolerance_job"
    output_patterns = (_RUN_PATTERN.get_tolerance_path("{digest}"),)

    @property
    def output_names(self) -> list[str]:
        return [self.run.get_tolerance_path(self.digest)]

    def estimate_resources(self, estimator: Estimator) -> Request:
        run_count = estimate_search_runs(self.fault.kind)
        return estimator.estimate_disturbance(
            self.fault.kind, run_count, self.controller is not None
        )


@dataclass(frozen=True)
class DisturbBaselines(Simulation):
    """Evaluate the baselines at one level of a disturbance."""

    rule = "disturb_baselines"
    implementation = "maxent_robustness.study.jobs.disturb:run_disturbed_baselines_job"
    output_patterns = (layout.get_disturbed_baselines_path("{family}", "{digest}", "{level}"),)
    is_evaluation = True

    evaluation: EpisodeConfig
    fault: DisturbanceConfig
    regulator_action_weight: ActionWeight
    level: float = exclude_from_digest()

    @property
    def output_names(self) -> list[str]:
        system = _format_system_directory(self.environment)
        return [
            layout.get_disturbed_baselines_path(
                system, self.digest, layout.format_number(self.level)
            )
        ]

    def estimate_resources(self, estimator: Estimator) -> Request:
        return estimator.estimate_disturbance(self.fault.kind, run_count=2, runs_python=False)


@dataclass(frozen=True)
class EvaluateScenario(Simulation):
    """Evaluate one policy in the scenario, and without each of its disturbances."""

    rule = "evaluate_scenario"
    implementation = "maxent_robustness.study.jobs.disturb:run_scenario_job"
    output_patterns = (_RUN_PATTERN.get_scenario_path("{digest}"),)
    is_evaluation = True

    evaluation: EpisodeConfig
    scenario: tuple[AppliedDisturbance, ...]
    controller: ControllerConfig | None
    run: Run = exclude_from_digest()

    @property
    def input_names(self) -> list[str]:
        return [self.run.get_policy_path(self.evaluation.policy)]

    @property
    def output_names(self) -> list[str]:
        return [self.run.get_scenario_path(self.digest)]

    def estimate_resources(self, estimator: Estimator) -> Request:
        return estimator.estimate_scenario(1, self.controller is not None)


@dataclass(frozen=True)
class ScenarioBaselines(Simulation):
    """Evaluate the baselines in the scenario."""

    rule = "scenario_baselines"
    implementation = "maxent_robustness.study.jobs.disturb:run_scenario_baselines_job"
    output_patterns = (layout.get_scenario_baselines_path("{family}", "{digest}"),)
    is_evaluation = True

    evaluation: EpisodeConfig
    scenario: tuple[AppliedDisturbance, ...]
    regulator_action_weight: ActionWeight

    @property
    def output_names(self) -> list[str]:
        system = _format_system_directory(self.environment)
        return [layout.get_scenario_baselines_path(system, self.digest)]

    def estimate_resources(self, estimator: Estimator) -> Request:
        return estimator.estimate_scenario(2, runs_python=False)


@dataclass(frozen=True)
class Measure(Simulation):
    """Compute one policy's default measures, or one of `measures.extra`."""

    rule = "measure"
    implementation = "maxent_robustness.study.jobs.evaluate:run_measure_job"
    output_patterns = (_RUN_PATTERN.get_measures_path("{digest}"),)
    is_evaluation = True

    evaluation: RolloutConfig
    measures: MeasuresConfig
    extra: str | None
    run: Run = exclude_from_digest()
    controller: ControllerConfig | None = declare_neutral(None)

    @property
    def input_names(self) -> list[str]:
        """The selected policy, then the file with the training history if that is another."""
        return list(
            dict.fromkeys(
                [self.run.get_policy_path(self.evaluation.policy), self.run.get_policy_path()]
            )
        )

    @property
    def output_names(self) -> list[str]:
        return [self.run.get_measures_path(self.digest)]

    def estimate_resources(self, estimator: Estimator) -> Request:
        return estimator.estimate_measures(bool(self.extra), self.controller is not None)


@dataclass(frozen=True)
class Baselines(Simulation):
    """Evaluate the zero-action baseline and the linear-quadratic regulator."""

    rule = "baselines"
    implementation = "maxent_robustness.study.jobs.evaluate:run_baselines_job"
    output_patterns = (layout.get_baselines_path("{family}", "{digest}"),)
    is_evaluation = True

    evaluation: EpisodeConfig
    noise: tuple[float, ...]
    regulator_action_weight: ActionWeight

    @property
    def output_names(self) -> list[str]:
        named = select_digest_fields(self)
        system = compute_legacy_system_digest(named) or compute_digest(named["environment"])
        return [
            layout.get_baselines_path(
                f"{make_ascii_slug(self.environment.env)}-{system}", self.digest
            )
        ]

    def estimate_resources(self, estimator: Estimator) -> Request:
        return estimator.estimate_baselines()
