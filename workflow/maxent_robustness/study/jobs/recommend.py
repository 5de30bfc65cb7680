"""Select a system's recommended policy, and write it with the reasons for the choice."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr

from maxent_robustness.analysis.recommendation import Candidate, recommend_controller
from maxent_robustness.analysis.summaries import Cubes
from maxent_robustness.config.schema import EvaluationConfig
from maxent_robustness.controllers.alignment import attach_interface
from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.factory import load_controller
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.policy_reader import read_policy
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.storage import netcdf
from maxent_robustness.study import layout
from maxent_robustness.study.jobs.execute import JobContext
from maxent_robustness.study.jobs.specifications import Recommend
from maxent_robustness.systems.system import get_system
lazy from maxent_robustness.controllers.regulator.design import design_regulator


def write_recommendation(job: Recommend, context: JobContext) -> None:
    candidates = {(candidate.label, candidate.seed): candidate for candidate in job.contenders}

    def load_candidate(key: tuple[Any, int]) -> Controller:
        coded, path = candidates[key].controller, candidates[key].policy
        return load_controller(coded) if coded else read_policy(layout.resolve_path(path))

    def read_cube(name: str) -> xr.Dataset:
        return netcdf.read_table(layout.resolve_path(name)).to_xarray()

    scenario = read_cube(job.scenario) if job.scenario else None
    cubes = Cubes(job.system, read_cube(job.robustness), xr.Dataset(), xr.Dataset(), {}, scenario)
    with Simulator(
        get_system(job.environment), job.evaluation.episodes, context.threads
    ) as simulator:
        context.write_bundle(_create_files(cubes, load_candidate, simulator, job.evaluation))


def _create_files(
    cubes: Cubes,
    load_candidate: Callable[[Any], Controller],
    simulator: Simulator,
    settings: EvaluationConfig,
) -> dict[str, bytes]:
    """Return policy.nc and choice.json. The first is empty if the controller is Python code.

    `load_candidate` returns the controller of a (label, seed) pair.
    """

    def get_controller(candidate: Candidate) -> Controller:
        if candidate.seed is not None:
            return load_candidate((candidate.treatment, candidate.seed))
        return design_regulator(simulator.system.environment, settings.regulator_action_weight)

    facts, controller = recommend_controller(cubes, get_controller, simulator, settings)
    file, content = layout.get_recommended_policy_path(cubes.name), b""
    if isinstance(controller, Policy):
        controller = attach_interface(controller, simulator.system, settings.nominal_action)
        with tempfile.TemporaryDirectory() as scratch:
            controller.save(path := Path(scratch, "policy.nc"))
            content = path.read_bytes()
    facts["file"] = file if content else None
    return {file: content, layout.get_choice_path(cubes.name): json.dumps(facts, indent=1).encode()}
