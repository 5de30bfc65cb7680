"""Create the jobs of one system."""

import importlib.util
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

from maxent_robustness.config.disturbances import NOMINAL_ACTION_KINDS
from maxent_robustness.config.fields import sort_unique
from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.config.schema import (
    AuditedPolicy,
    ControllerConfig,
    DisturbanceConfig,
    EpisodeConfig,
    MeasuresConfig,
    ResourcesConfig,
    RolloutConfig,
    SensorConfig,
    SystemConfig,
    TrainingConfig,
)
from maxent_robustness.config.training import check_training_spaces
from maxent_robustness.controllers.importers.zoo import find_agent
from maxent_robustness.errors import UserError, prefix_errors
from maxent_robustness.study.cache import code
from maxent_robustness.study.cache.sources import NO_SOURCES, Source, Sources
from maxent_robustness.study.jobs import specifications as jobs
from maxent_robustness.study.layout import Run
from maxent_robustness.study.planning.audits import list_untrained_controllers
from maxent_robustness.study.planning.probe import (
    TrainingChanges,
    create_declared_source,
    probe_code,
)
from maxent_robustness.study.planning.resources import get_builtin_size


class _Controller(NamedTuple):
    """What the jobs of one cell need to load their controller."""

    run: Run
    coded: ControllerConfig | None
    sources: Sources
    """The files of a `coded` controller."""


def _create_data_sources(names: Sequence[str]) -> list[Source]:
    with prefix_errors("depends_on: "):
        return [create_declared_source(name, os.path.normpath(name)) for name in sorted(names)]


def _get_names(job_list: Sequence[jobs.Job]) -> tuple[str, ...]:
    return tuple(job.output_names[0] for job in job_list)


class Planner:
    """Collects a system's simulations in `jobs`, and returns the summaries that read them."""

    def __init__(self, system: SystemConfig, planned: Sequence[Sources] = ()) -> None:
        """`planned` holds the simulators of earlier systems, which may share files with this."""
        self.system, self._untrained = list_untrained_controllers(system)
        self.environment = system.environment
        self.jobs: list[jobs.Simulation] = []
        self._plugins: dict[str, Sources] = {}
        self._controllers: list[_Controller] = []
        """One for each cell."""

        self._profile = get_system_profile(system.env)
        data, runs = _create_data_sources(system.depends_on), system.resources.check_first
        self._system_stages = self._profile.code_stages
        self.simulator = replace(NO_SOURCES, files=tuple(data))
        if not self._profile.runs_user_code:
            self.size = get_builtin_size(system.options)
        else:
            with prefix_errors("env: "):
                response = probe_code(system.env, self.environment, data, runs, planned=planned)
            self._system_stages, self.simulator = response.built_in, response.sources
            self.size = response.size
        self._probe = partial(probe_code, planned=(*planned, self.simulator))
        self._training_changes = self._check_evaluation(data)

    def _check_evaluation(self, data: list[Source]) -> TrainingChanges:
        settings = self.system.evaluation
        trainings = {
            self._get_training_key(label, training): training
            for label, training in self.system.trainings.items()
            if training.disturbances
        }
        listed = [entry for training in trainings.values() for entry in training.disturbances]
        entries = [*settings.disturbances, *settings.scenario, *listed]
        needs_check = entries or settings.set_points or settings.nominal_action
        if not (self._profile.runs_user_code or settings.noise_weights != 1 or needs_check):
            return TrainingChanges()
        sources = [*data, *self._probe_disturbances(entries).files]
        runs = self.system.resources.check_first
        response = self._probe(
            self.system.env,
            self.environment,
            sources,
            runs,
            evaluation=settings,
            training_lists={key: training.disturbances for key, training in trainings.items()},
        )
        return response.training_changes

    def _get_training_key(self, label: Any, training: TrainingConfig) -> str:
        """Return the key path of the `disturbances` that the treatment `label` trains under."""
        if training.disturbances == self.system.training.disturbances:
            return "training.disturbances"
        return f"treatments[{list(self.system.overrides_by_label).index(label)}].disturbances"

    def plan_cubes(self, study: str) -> jobs.Gather:
        """Add the jobs of the policies, baselines and measures, and return their aggregation."""
        system, settings = self.system, self.system.evaluation
        trials = EpisodeConfig.from_evaluation(settings)
        baselines = self._add_job(
            jobs.Baselines,
            evaluation=replace(trials, actions="mean", policy="best"),
            noise=sort_unique([*settings.noise, *filter(None, [settings.verdict_noise])]),
            regulator_action_weight=settings.regulator_action_weight,
        )
        trials = replace(trials, nominal_action=())  # only the baselines use it
        cells = []
        for label, seed, policy_job in self._add_policy_jobs():
            coded = policy_job.controller if isinstance(policy_job, jobs.Import) else None
            run, sources = policy_job.run, policy_job.plugins if coded else NO_SOURCES
            self._controllers.append(controller := _Controller(run, coded, sources))
            evaluations = [
                self._add_job(
                    jobs.Evaluate,
                    sources,
                    evaluation=trials,
                    noise=level,
                    run=run,
                    controller=coded,
                )
                for level in settings.levels
            ]
            extras = [None, *system.measures.extra]
            measures = [self._add_measure(extra, controller) for extra in extras]
            cells.append(jobs.Cell(label, seed, run, _get_names(evaluations), _get_names(measures)))
        settings_only = replace(system, resources=ResourcesConfig())  # which never change a result
        return jobs.Gather(
            code.get_identities("gather"),
            study,
            settings_only,
            baselines.output_names[0],
            tuple(cells),
        )

    def plan_disturbances(self, gather: jobs.Gather) -> Iterator[jobs.GatherDisturbance]:
        """Add the jobs of each disturbance, and yield their aggregation."""
        settings = self.system.evaluation
        for entry in settings.disturbances:
            trials, sources = (
                EpisodeConfig.from_evaluation(settings),
                self._probe_disturbances([entry]),
            )
            # The entry's `weights` replace `evaluation.noise_weights`.
            trials = trials if entry.weights is None else replace(trials, noise_weights=1.0)
            nominal_action = trials.nominal_action if entry.kind in NOMINAL_ACTION_KINDS else ()
            add_job = partial(self._add_job, stage="disturb", fault=entry.disturbance_config)
            baselines = (
                add_job(
                    jobs.DisturbBaselines,
                    sources,
                    evaluation=replace(trials, actions="mean", policy="best"),
                    regulator_action_weight=settings.regulator_action_weight,
                    level=level,
                ).output_names[0]
                for level in entry.levels
            )
            cells = []
            for cell, controller in zip(gather.cells, self._controllers, strict=True):
                add_cell_job = partial(
                    add_job,
                    plugins=sources.merge(controller.sources),
                    run=controller.run,
                    controller=controller.coded,
                )
                levels = [
                    add_cell_job(
                        jobs.Disturb,
                        evaluation=replace(trials, nominal_action=nominal_action),
                        sensor_shares=entry.sensor_shares,
                        level=level,
                    )
                    for level in entry.levels
                ]
                search = (
                    [add_cell_job(jobs.FindTolerance, evaluation=trials)] if entry.tolerance else []
                )
                cells.append(
                    replace(cell, evaluations=_get_names(levels), measures=_get_names(search))
                )
            yield jobs.GatherDisturbance(
                gather.code,
                gather.study,
                self.system.name,
                entry,
                gather.output_names[0],
                tuple(baselines),
                tuple(cells),
            )

    def plan_scenario(self, gather: jobs.Gather) -> jobs.GatherScenario | None:
        """Add the jobs of `evaluation.scenario`, and return their aggregation if there are any."""
        settings = self.system.evaluation
        if not settings.scenario:
            return None
        trials, sources = (
            EpisodeConfig.from_evaluation(settings),
            self._probe_disturbances(settings.scenario),
        )
        add_job = partial(self._add_job, stage="disturb", scenario=settings.scenario)
        baselines = add_job(
            jobs.ScenarioBaselines,
            sources,
            evaluation=replace(trials, actions="mean", policy="best"),
            regulator_action_weight=settings.regulator_action_weight,
        )
        cells = []
        for cell, controller in zip(gather.cells, self._controllers, strict=True):
            job = add_job(
                jobs.EvaluateScenario,
                sources.merge(controller.sources),
                evaluation=trials,
                run=controller.run,
                controller=controller.coded,
            )
            cells.append(replace(cell, evaluations=_get_names([job]), measures=()))
        return jobs.GatherScenario(
            gather.code,
            gather.study,
            self.system.name,
            gather.output_names[0],
            baselines.output_names[0],
            tuple(cells),
        )

    def plan_recommendation(
        self, gather: jobs.Gather, scenario: jobs.GatherScenario | None
    ) -> jobs.Recommend:
        settings, candidates = self.system.evaluation, []
        plugins = self._probe_disturbances(settings.scenario)
        for cell, controller in zip(gather.cells, self._controllers, strict=True):
            plugins, policy = (
                plugins.merge(controller.sources),
                cell.run.get_policy_path(settings.policy),
            )
            candidates.append(
                jobs.RecommendationCandidate(cell.label, cell.seed, policy, controller.coded)
            )
        return jobs.Recommend(
            code.get_identities("recommend"),
            self.environment,
            self.simulator,
            plugins,
            gather.study,
            self.system.name,
            settings,
            gather.output_names[0],
            tuple(candidates),
            scenario.output_names[0] if scenario else None,
        )

    def _probe_disturbances(self, entries: Sequence[DisturbanceConfig]) -> Sources:
        """Return the user's files that define the kinds of `entries`."""
        with prefix_errors("disturbances: "):
            sources = [self._probe_plugin(entry.kind) for entry in entries]
        return reduce(Sources.merge, sources) if sources else NO_SOURCES

    def _add_job[Kind: jobs.Simulation](
        self, kind: type[Kind], plugins: Sources = NO_SOURCES, stage: str = "", **settings: Any
    ) -> Kind:
        identity = code.get_identities(stage or kind.rule, *self._system_stages)
        if kind is jobs.Train and settings["training"].disturbances:
            identity |= code.get_identities("disturbance_kinds")
        if self._profile.runs_user_code and kind not in (jobs.Train, jobs.Import):
            identity |= code.get_identities("user_system")
        self.jobs.append(
            job := kind(identity, self.environment, self.simulator, plugins, **settings)
        )
        return job

    def _add_policy_jobs(self) -> Iterator[tuple[Any, int, jobs.Train | jobs.Import]]:
        for label, training in self.system.trainings.items():
            name = self.system.name
            name += "" if self.system.axis == "alpha" else f", {self.system.axis} {label}"
            learner = self._probe_learner(training)
            sensing = SensorConfig.from_training(training, self.system.evaluation)
            changes = (
                self._training_changes.with_noise
                if sensing
                else self._training_changes.without_noise
            )
            if training.disturbances:  # only the native learners have any
                learner = self._probe_disturbances(training.disturbances)
                unnamed = tuple(replace(entry, name=None) for entry in training.disturbances)
                training = replace(training, disturbances=unnamed)  # a label changes no result
            plugins = replace(learner, adaptations=changes)
            add_job = partial(self._add_job, jobs.Train, plugins, training=training, name=name)
            for seed in self.system.seeds:
                yield label, seed, add_job(seed=seed, sensing=sensing)
        for (label, seed), entry in self._untrained.items():
            if isinstance(entry, AuditedPolicy):
                yield label, seed, self._add_import(entry)
            else:
                yield label, seed, self._add_coded_import(entry, label)

    def _probe_learner(self, training: TrainingConfig) -> Sources:
        check_training_spaces(
            training, self.size.components, self.size.actions, self.size.has_bounded_actions
        )
        with prefix_errors("training.learner: "):
            if training.learner == "sb3" and not importlib.util.find_spec("stable_baselines3"):
                raise UserError(
                    "sb3 needs Stable-Baselines3: pip install stable-baselines3.",
                    code="missing-dependency",
                )
            return self._probe_plugin(training.learner)

    def _add_import(self, policy: AuditedPolicy) -> jobs.Import:
        unnormalised = policy.normalisation == "none"
        names = [policy.path, *filter(None, [None if unnormalised else policy.normalisation])]
        path = Path(policy.path).expanduser()
        with prefix_errors("policies: "):
            companions = () if path.is_dir() else find_agent(path).companion_paths
            sources = [create_declared_source(name, "policy") for name in names]
            sources += [
                create_declared_source(str(companion), "companion") for companion in companions
            ]
        files = replace(NO_SOURCES, files=tuple(sources))
        return self._add_job(
            jobs.Import, files, unnormalised=unnormalised, alpha=policy.alpha, seed=policy.seed
        )

    def _add_coded_import(self, controller: ControllerConfig, label: str) -> jobs.Import:
        with prefix_errors(f"treatments: {label}: "):
            data = _create_data_sources(self.system.overrides_by_label[label].get("depends_on", ()))
            runs = self.system.resources.check_first
            response = self._probe(controller.reference, self.environment, data, runs, controller)
        labels: dict[str, Any] = {"unnormalised": False, "alpha": None, "seed": None}
        return self._add_job(jobs.Import, response.sources, controller=controller, **labels)

    def _add_measure(self, extra: str | None, controller: _Controller) -> jobs.Measure:
        measures = replace(self.system.measures, extra=())
        if extra is None:  # only an extra measure reads this setting
            measures = replace(measures, score_episodes=MeasuresConfig.score_episodes)
        with prefix_errors("measures.extra: "):
            plugins = self._probe_plugin(extra or "")
        return self._add_job(
            jobs.Measure,
            plugins.merge(controller.sources),
            "extra" if extra else "measure",
            evaluation=RolloutConfig.from_evaluation(self.system.evaluation),
            measures=measures,
            extra=extra,
            run=controller.run,
            controller=controller.coded,
        )

    def _probe_plugin(self, reference: str) -> Sources:
        if ":" in reference and reference not in self._plugins:
            self._plugins[reference] = probe_code(reference, None).sources
        return self._plugins.get(reference, NO_SOURCES)
