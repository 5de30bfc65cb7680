"""The base class of all jobs, and the registry of their types."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from maxent_robustness.plugins import load_reference
from maxent_robustness.study import layout
from maxent_robustness.study.cache.values import compute_digest, select_digest_fields
from maxent_robustness.study.migrations.release_0_1 import compute_legacy_digest
lazy from maxent_robustness.study.planning.resources import Estimator, Request

JOB_TYPES: dict[str, type[Job]] = {}
"""Each subclass of `Job` that sets `rule`, by that name."""


@dataclass(frozen=True)
class Job:
    """Everything that one job depends on. The paths of its outputs contain its `digest`.

    A subclass that sets `rule` gets a Snakemake rule and a hidden command, which the first line of
    its docstring describes. Field names enter the digest, so renaming a field moves results.
    """

    rule: ClassVar[str]
    """The job type's name in commands, logs, digests and stored specifications."""

    snakemake_rule: ClassVar[str]
    """The name of its Snakemake rule. The default is `rule`."""

    implementation: ClassVar[str]
    """`module:function` that takes the job and its context. A job imports only its own."""

    output_patterns: ClassVar[Sequence[str]]
    """`output_names` with Snakemake's wildcards."""

    wildcard_constraints: ClassVar[dict[str, str]] = {}
    """For job types that share an output pattern."""

    priority: ClassVar[int] = 0
    """Jobs with a higher value start first."""

    has_trailer: ClassVar[bool] = True
    """Whether its outputs have a checksum trailer. Files with fixed names have none."""

    is_evaluation: ClassVar[bool] = False
    """Whether it evaluates a policy or the baselines. A cluster runs such jobs in groups."""

    is_local: ClassVar[bool] = False
    """Whether it runs where Snakemake does, even on a cluster."""

    is_optional: ClassVar[bool] = False
    """Whether it runs only on request."""

    code: dict[str, str]
    """The version of each stage of this package's code that the job runs."""

    def __init_subclass__(cls) -> None:
        if "rule" in vars(cls):
            cls.snakemake_rule = vars(cls).get("snakemake_rule", cls.rule)
            JOB_TYPES[cls.rule] = cls

    @classmethod
    def get_description(cls) -> str:
        return (cls.__doc__ or "").partition("\n")[0]

    @classmethod
    def get_output_patterns(cls, study: str, systems: Sequence[str]) -> Sequence[str]:
        """Return the output patterns for the study and the systems with these names."""
        return cls.output_patterns

    @cached_property
    def digest(self) -> str:
        named = select_digest_fields(self)
        return compute_legacy_digest(self.rule, named) or compute_digest([self.rule, named])

    @property
    def input_names(self) -> list[str]:
        """The results that the job reads, as `layout` names them. Planning uses these."""
        return []

    @property
    def output_names(self) -> list[str]:
        """The results that the job writes. The first one identifies the job."""
        raise NotImplementedError

    @property
    def inputs(self) -> list[str]:
        """The paths of `input_names` in the output directory. Implementations open these."""
        return [str(layout.resolve_path(name)) for name in self.input_names]

    @property
    def outputs(self) -> list[str]:
        """The paths of `output_names` in the output directory."""
        return [str(layout.resolve_path(name)) for name in self.output_names]

    def execute(self, context: object) -> None:
        """Compute the outputs, and write them through `context`, which `run_job` creates."""
        load_reference(self.implementation)(self, context)

    def estimate_resources(self, estimator: Estimator) -> Request:
        """Return what to request from a cluster. The default suits a job that reads whole cubes."""
        return estimator.estimate_summary()
