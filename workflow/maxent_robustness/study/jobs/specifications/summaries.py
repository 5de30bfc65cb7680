"""The jobs that compute a study's summaries from the simulations' results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from maxent_robustness.config.schema import (
    ControllerConfig,
    DisturbanceEntry,
    EvaluationConfig,
    SystemConfig,
)
from maxent_robustness.study import layout
from maxent_robustness.study.cache.sources import Source
from maxent_robustness.study.cache.values import exclude_from_digest
from maxent_robustness.study.jobs.specifications.job import Job
from maxent_robustness.study.jobs.specifications.simulations import Simulation
from maxent_robustness.study.layout import Run
lazy from maxent_robustness.study.planning.resources import Estimator, Request


@dataclass(frozen=True)
class Cell:
    """One policy's coordinates in the cubes, and its result files."""

    label: Any
    seed: int
    run: Run
    evaluations: tuple[str, ...]
    """One per noise level."""

    measures: tuple[str, ...]


@dataclass(frozen=True)
class Summary(Job):
    """A job that reads results and runs no environment."""

    study: str


@dataclass(frozen=True)
class Gather(Summary):
    """Aggregate one system's results into its three cubes."""

    rule = "gather"
    implementation = "maxent_robustness.study.jobs.aggregate:write_cubes"
    output_patterns = tuple(layout.get_unpublished_cube_paths("{study}", "{digest}"))

    system: SystemConfig
    baselines: str
    cells: tuple[Cell, ...]

    @property
    def input_names(self) -> list[str]:
        files = (
            (cell.run.get_policy_path(), *cell.evaluations, *cell.measures) for cell in self.cells
        )
        return list(dict.fromkeys([self.baselines, *(path for paths in files for path in paths)]))

    @property
    def output_names(self) -> list[str]:
        return layout.get_unpublished_cube_paths(self.study, self.digest)


@dataclass(frozen=True)
class GatherDisturbance(Summary):
    """Aggregate one system's results for one disturbance into a cube.

    The `measures` of its cells hold the file of the tolerance search, if there is one.
    """

    rule = "gather_disturbance"
    implementation = "maxent_robustness.study.jobs.aggregate:write_disturbance_cube"
    output_patterns = (
        layout.get_unpublished_disturbance_path("{study}", "{digest}", "{disturbance}"),
    )

    system: str
    disturbance: DisturbanceEntry
    robustness: str
    baselines: tuple[str, ...]
    cells: tuple[Cell, ...]

    @property
    def input_names(self) -> list[str]:
        files = (path for cell in self.cells for path in (*cell.evaluations, *cell.measures))
        return list(dict.fromkeys([self.robustness, *self.baselines, *files]))

    @property
    def output_names(self) -> list[str]:
        return [
            layout.get_unpublished_disturbance_path(
                self.study, self.digest, str(self.disturbance.name)
            )
        ]


@dataclass(frozen=True)
class GatherScenario(Summary):
    """Aggregate one system's results in its scenario into a cube."""

    rule = "gather_scenario"
    implementation = "maxent_robustness.study.jobs.aggregate:write_scenario_cube"
    output_patterns = (layout.get_unpublished_scenario_path("{study}", "{digest}"),)

    system: str
    robustness: str
    baselines: str
    cells: tuple[Cell, ...]

    @property
    def input_names(self) -> list[str]:
        files = (path for cell in self.cells for path in cell.evaluations)
        return list(dict.fromkeys([self.robustness, self.baselines, *files]))

    @property
    def output_names(self) -> list[str]:
        return [layout.get_unpublished_scenario_path(self.study, self.digest)]


@dataclass(frozen=True)
class RecommendationCandidate:
    """A controller that may be recommended."""

    label: Any
    seed: int
    policy: str
    controller: ControllerConfig | None


@dataclass(frozen=True)
class Recommend(Simulation):
    """Select one system's policy on separate episodes, and evaluate it on new ones."""

    rule = "recommend"
    implementation = "maxent_robustness.study.jobs.recommend:write_recommendation"
    output_patterns = (layout.get_bundle_path("{study}", rule, "{digest}"),)

    study: str
    system: str
    evaluation: EvaluationConfig
    robustness: str
    contenders: tuple[RecommendationCandidate, ...]
    scenario: str | None
    """The scenario's cube, if there is one."""

    @property
    def input_names(self) -> list[str]:
        policies = [candidate.policy for candidate in self.contenders]
        return list(dict.fromkeys([self.robustness, *filter(None, [self.scenario]), *policies]))

    def estimate_resources(self, estimator: Estimator) -> Request:
        runs_python = any(candidate.controller for candidate in self.contenders)
        return estimator.estimate_recommendation(runs_python)

    @property
    def output_names(self) -> list[str]:
        return [layout.get_bundle_path(self.study, self.rule, self.digest)]


@dataclass(frozen=True)
class CubeSummary(Summary):
    """A job that reads the cubes and the `bundles` of earlier jobs, and writes a bundle."""

    cubes: dict[str, tuple[str, ...]]
    bundles: tuple[str, ...]

    @property
    def input_names(self) -> list[str]:
        return [*(path for paths in self.cubes.values() for path in paths), *self.bundles]

    @property
    def output_names(self) -> list[str]:
        return [layout.get_bundle_path(self.study, self.rule, self.digest)]


class Judge(CubeSummary):
    """Compute the effects, the verdicts and the ranking."""

    rule = "judge"
    implementation = "maxent_robustness.study.jobs.report:write_tables"
    output_patterns = (layout.get_bundle_path("{study}", rule, "{digest}"),)


class Draw(CubeSummary):
    """Draw every figure."""

    rule = "draw"
    implementation = "maxent_robustness.study.jobs.report:write_figures"
    output_patterns = (layout.get_bundle_path("{study}", rule, "{digest}"),)


@dataclass(frozen=True)
class Report(CubeSummary):
    """Write the report and the resolved config."""

    rule = "report"
    implementation = "maxent_robustness.study.jobs.report:write_report"
    output_patterns = (layout.get_bundle_path("{study}", rule, "{digest}"),)

    config: str


@dataclass(frozen=True)
class Publish(CubeSummary):
    """Copy the summaries to the study's directory.

    The figures that only some studies have are listed in its record, not among its outputs.
    """

    rule = "publish"
    implementation = "maxent_robustness.study.jobs.publish:publish_study"
    is_local = True
    has_trailer = False

    results: tuple[str, ...]
    """Every file of the policies and baselines."""

    policies: dict[str, tuple[Any, ...]]
    """For each system: (label, seed, directory) of each run."""

    sources: dict[str, str]
    """The digests of the user's files, by their path in an archive."""

    claimed: tuple[str, ...] = exclude_from_digest()
    """The paths that `clean` must keep."""

    @classmethod
    def get_output_patterns(cls, study: str, systems: Sequence[str]) -> Sequence[str]:
        return layout.list_published_paths("{study}", systems)

    @property
    def input_names(self) -> list[str]:
        return [*super().input_names, *self.results]

    @property
    def output_names(self) -> list[str]:
        return layout.list_published_paths(self.study, self.cubes)


@dataclass(frozen=True)
class Partial(Summary):
    """Write cubes, figures and a report from the existing policies to results/<name>/partial/."""

    rule = "partial"
    implementation = "maxent_robustness.study.jobs.publish:publish_partial_study"
    is_optional = True
    has_trailer = False

    gathers: tuple[Gather, ...]
    disturbances: tuple[GatherDisturbance, ...]
    scenarios: tuple[GatherScenario, ...]
    config: str

    @classmethod
    def get_output_patterns(cls, study: str, systems: Sequence[str]) -> Sequence[str]:
        return [layout.get_partial_report_path(study)]  # a target's rule may have no wildcard

    @property
    def output_names(self) -> list[str]:
        return [layout.get_partial_report_path(self.study)]


@dataclass(frozen=True)
class Archive(Summary):
    """Write the study's archive. If that fails, the previous archive is kept."""

    rule = "archive"
    implementation = "maxent_robustness.study.archive.pack:pack_archive"
    output_patterns = (layout.get_archive_path("{study}"),)
    snakemake_rule = "pack"
    is_local = True
    is_optional = True
    has_trailer = False

    sources: tuple[Source, ...]

    @property
    def input_names(self) -> list[str]:
        return [layout.get_report_path(self.study)]

    @property
    def output_names(self) -> list[str]:
        return [layout.get_archive_path(self.study)]
