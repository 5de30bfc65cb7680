"""Expand a resolved config into its jobs: the simulations of each system, and the summaries."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from maxent_robustness.config.schema import StudyConfig, SystemConfig
from maxent_robustness.config.writer import format_config, to_config_entry
from maxent_robustness.errors import prefix_errors
from maxent_robustness.study.cache import code
from maxent_robustness.study.cache.sources import Source
from maxent_robustness.study.jobs import specifications as jobs
from maxent_robustness.study.planning.planner import Planner
from maxent_robustness.study.planning.resources import Size


@dataclass(frozen=True)
class Plan:
    """Every job of a study, whether or not its outputs exist."""

    study: StudyConfig
    simulations: list[tuple[SystemConfig, jobs.Simulation]]
    gathers: list[jobs.Gather]
    disturbances: list[jobs.GatherDisturbance]
    scenarios: list[jobs.GatherScenario]
    recommendations: list[jobs.Recommend]
    sizes: dict[str, Size]
    """By system name."""

    @cached_property
    def config(self) -> str:
        return format_config(self.study.name, list(map(to_config_entry, self.study.systems)))

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        groups = ((*job.simulator.files, *job.plugins.files) for _, job in self.simulations)
        return tuple({source.place: source for group in groups for source in group}.values())

    @cached_property
    def claimed_paths(self) -> tuple[str, ...]:
        """The paths that `clean` must keep.

        These are the study's runs, the runs that it would use if an edit of this package were
        reverted, and the user's files, which may be inside a run.
        """
        policy_jobs = [j for _, j in self.simulations if isinstance(j, jobs.Train | jobs.Import)]
        unedited = [
            replace(job, code={stage: version.split("+")[0] for stage, version in job.code.items()})
            for job in policy_jobs
            if "+" in str(job.code)
        ]
        source_paths = {os.path.relpath(Path(source.path).resolve()) for source in self.sources}
        return tuple(sorted({job.run.directory for job in policy_jobs + unedited} | source_paths))

    @cached_property
    def publish(self) -> jobs.Publish:
        return next(job for job in self.summaries if isinstance(job, jobs.Publish))

    @cached_property
    def summaries(self) -> list[jobs.Job]:
        """The jobs that follow the simulations, in dependency order."""
        name = self.study.name
        cubes = {gather.system.name: tuple(gather.output_names) for gather in self.gathers}
        extra_gathers: list[jobs.GatherDisturbance | jobs.GatherScenario] = [
            *self.disturbances,
            *self.scenarios,
        ]
        for gather in extra_gathers:
            cubes[gather.system] += tuple(gather.output_names)
        judge = jobs.Judge(code.get_identities("judge"), name, cubes, ())
        draw = jobs.Draw(code.get_identities("draw"), name, cubes, tuple(judge.output_names))
        bundles = tuple(job.output_names[0] for job in [judge, draw, *self.recommendations])
        report = jobs.Report(code.get_identities("report"), name, cubes, bundles, self.config)
        publish = jobs.Publish(
            {},
            name,
            cubes,
            (*bundles, *report.output_names),
            results=tuple(
                sorted({path for _, job in self.simulations for path in job.output_names})
            ),
            policies={
                gather.system.name: tuple((c.label, c.seed, c.run.directory) for c in gather.cells)
                for gather in self.gathers
            },
            sources={source.place: source.digest for source in self.sources},
            claimed=self.claimed_paths,
        )
        versions = code.get_identities("gather", "judge", "draw", "report")
        partial = jobs.Partial(
            versions,
            name,
            tuple(self.gathers),
            tuple(self.disturbances),
            tuple(self.scenarios),
            self.config,
        )
        archive = jobs.Archive({}, name, self.sources)
        return [
            *self.gathers,
            *extra_gathers,
            *self.recommendations,
            judge,
            draw,
            report,
            publish,
            partial,
            archive,
        ]

    @cached_property
    def jobs_by_output(self) -> dict[str, jobs.Job]:
        """The job that writes each output name, in dependency order."""
        all_jobs = [job for _, job in self.simulations] + self.summaries
        return {name: job for job in all_jobs for name in job.output_names}


def create_plan(study: StudyConfig) -> Plan:
    """Return the plan. A user's code is probed in a subprocess, unless its probe is cached."""
    systems, simulations, gathers, sizes = [], [], [], {}
    recommendations: list[jobs.Recommend] = []
    disturbances: list[jobs.GatherDisturbance] = []
    scenarios: list[jobs.GatherScenario] = []
    for index, entry in enumerate(study.systems):
        with prefix_errors(f"systems[{index}]."):
            planner = Planner(entry, [job.simulator for job in recommendations])
            gathers.append(planner.plan_cubes(study.name))
            disturbances += planner.plan_disturbances(gathers[-1])
            if scenario := planner.plan_scenario(gathers[-1]):
                scenarios.append(scenario)
            recommendations.append(planner.plan_recommendation(gathers[-1], scenario))
        systems.append(planner.system)
        sizes[entry.name] = planner.size
        simulations += [(planner.system, job) for job in planner.jobs]
    return Plan(
        StudyConfig(study.name, tuple(systems)),
        simulations,
        gathers,
        disturbances,
        scenarios,
        recommendations,
        sizes,
    )
