"""The jobs of a plan as a graph of file names and resources.

It is stored when a study starts. Cluster jobs and `status` read it, as the config may have changed.
"""

import json
from dataclasses import dataclass

from maxent_robustness.study import job_logs, layout
from maxent_robustness.study.cache.values import compute_digest, from_json
from maxent_robustness.study.jobs.specifications import JOB_TYPES, Job, Simulation
from maxent_robustness.study.planning.resources import Estimator
lazy from maxent_robustness.study.planning.plan import Plan


@dataclass(frozen=True)
class Node:
    """One job. Its files are names of `layout`."""

    rule: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    log: str
    threads: int
    minutes: int
    mb: int

    @property
    def job_type(self) -> type[Job]:
        return JOB_TYPES[self.rule]


@dataclass(frozen=True)
class Graph:
    name: str
    systems: tuple[str, ...]
    publication: str
    """The digest that the study's record has once it is published."""

    nodes: dict[str, Node]
    """By first output."""

    @classmethod
    def from_plan(cls, plan: Plan) -> Graph:
        """Build the graph of `plan`."""
        systems = plan.study.systems
        estimators = {s.name: Estimator(systems, s, plan.sizes[s.name]) for s in systems}
        # A summary's estimate is the same for every system.
        jobs: list[tuple[str, Job]] = [(system.name, job) for system, job in plan.simulations]
        jobs += [(systems[0].name, j) for j in plan.summaries if not isinstance(j, Simulation)]
        jobs += [(job.system, job) for job in plan.recommendations]
        nodes = {}
        for system_name, job in jobs:
            inputs, outputs = tuple(job.input_names), tuple(job.output_names)
            log = layout.get_log_path(layout.get_log_stem(job.rule, outputs[0]))
            request = job.estimate_resources(estimators[system_name])
            nodes[outputs[0]] = Node(job.rule, inputs, outputs, log, *request)
        return cls(plan.study.name, tuple(estimators), plan.publish.digest, nodes)

    @classmethod
    def load(cls, digest: str) -> Graph:
        return from_json(
            cls, json.loads(layout.resolve_path(layout.get_graph_path(digest)).read_bytes())
        )

    @property
    def digest(self) -> str:
        return compute_digest(self)

    @property
    def results(self) -> list[str]:
        """Every file of the policies and baselines."""
        outputs = (name for node in self.nodes.values() for name in node.outputs)
        return [
            name for name in outputs if name.startswith((f"{layout.RUNS}/", f"{layout.SYSTEMS}/"))
        ]

    def list_available_evaluations(self) -> list[str]:
        """Return the evaluations of existing policies, except those that failed or are running."""
        return [
            name
            for name, node in self.nodes.items()
            if node.job_type.is_evaluation
            and all(layout.resolve_path(policy).exists() for policy in node.inputs)
            and (
                layout.resolve_path(name).exists()
                or job_logs.read_job_state(layout.resolve_path(node.log)) == "missing"
            )
        ]
