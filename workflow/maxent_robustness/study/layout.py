"""The name of every file that a study writes.

A name is a relative path that starts with `results/`. Names enter digests and stored records, so
they do not depend on where the output directory is. `locate` turns a name into the path to open.

The functions take strings, so that they also build the rules' patterns from wildcards.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from maxent_robustness.config.schema import CUBES, SCENARIO

OUTPUT_DIRECTORY_VARIABLE = "MAXENT_ROBUSTNESS_OUTPUT_DIRECTORY"
"""The absolute path that stands for `results` in this process. It is unset under Snakemake."""

RESULTS = "results"
RUNS, SYSTEMS, SETTINGS = (f"{RESULTS}/{name}" for name in ("runs", "systems", "settings"))
SUMMARIES = f"{RESULTS}/.summaries"
SHARING_POINTERS = f"{RUNS}/.shared-with"
"""Holds a pointer to each other output directory whose runs/ is a link to this one."""

REWRITTEN = f"{SETTINGS}/rewritten"
"""Holds a record for each file that is part of a simulator's digest, and that its jobs write."""

SAVED_POLICIES = f"{RESULTS}/.policies"
"""Holds the `Policy` objects that were passed to `run_study`, named by their digests."""

IMPORTED = ".imported"
"""The suffix of a family of runs that were imported, not trained."""

UNKNOWN = "none"
"""The alpha or the seed of a controller that records none."""

# Relative to a study's directory.
CONFIG, REPORT, VERDICTS, EFFECTS = "config.yaml", "report.html", "verdicts.csv", "effects.csv"
FINDINGS, RANKING = "findings.txt", "ranking.csv"
PROVENANCE, PARTIAL = "provenance", "partial"
_MAIN_FIGURES = ("excess_risk", "norms", "fisher")


def resolve_path(name: str, output_directory: Path | None = None) -> Path:
    """Return the path of the file `name`. A path outside `results/` is returned unchanged.

    `output_directory` defaults to that of this process.
    """
    root = output_directory or os.environ.get(OUTPUT_DIRECTORY_VARIABLE)
    top, _, remainder = name.partition("/")
    return Path(root, remainder) if root and top == RESULTS else Path(name)


def find_names(pattern: str) -> Iterator[str]:
    """Yield the names of the existing files that match the glob `pattern`, itself a name."""
    root = resolve_path(RESULTS)
    for path in root.glob(pattern.removeprefix(f"{RESULTS}/")):
        yield f"{RESULTS}/{path.relative_to(root)}"


def format_number(value: float) -> str:
    """Return the canonical text of a number in a path: 0, 0.0001, 1e-05."""
    return repr(float(value)).removesuffix(".0")


@dataclass(frozen=True)
class Run:
    """The directory of one policy."""

    family: str
    """<env>-<digest>, shared by the runs that differ only in alpha and seed."""

    alpha: str
    seed: str

    @classmethod
    def from_directory(cls, directory: str) -> Run | None:
        """Parse the name of a run's directory. Return None for any other name."""
        component = "([^/]+)"
        match = re.fullmatch(cls(component, component, component).directory, directory)
        return cls(*match.groups()) if match else None

    @property
    def directory(self) -> str:
        return f"{RUNS}/{self.family}/alpha={self.alpha}/seed={self.seed}"

    def get_policy_path(self, selection: str = "best") -> str:
        """Return the file of the "best" or the "last" policy. An imported run has only one."""
        is_best = selection == "best" or self.family.endswith(IMPORTED)
        return f"{self.directory}/{'policy' if is_best else 'last'}.nc"

    @property
    def checkpoint(self) -> str:
        return f"{self.directory}/checkpoint.npz"

    @property
    def access_log(self) -> str:
        """The log of the files that the training in `checkpoint` has accessed."""
        return f"{self.directory}/checkpoint.accesses"

    def get_evaluation_path(self, digest: str, noise: str) -> str:
        return f"{self.directory}/evaluation-{digest}/noise={noise}.nc"

    def get_disturbance_path(self, digest: str, level: str) -> str:
        return f"{self.directory}/disturbance-{digest}/level={level}.nc"

    def get_scenario_path(self, digest: str) -> str:
        return f"{self.directory}/scenario-{digest}.nc"

    def get_tolerance_path(self, digest: str) -> str:
        return f"{self.directory}/tolerance-{digest}.nc"

    def get_measures_path(self, digest: str) -> str:
        return f"{self.directory}/measures-{digest}.nc"


def get_baselines_path(system: str, digest: str) -> str:
    return f"{SYSTEMS}/{system}/baselines-{digest}.nc"


def get_disturbed_baselines_path(system: str, digest: str, level: str) -> str:
    return f"{SYSTEMS}/{system}/disturbance-{digest}/level={level}.nc"


def get_scenario_baselines_path(system: str, digest: str) -> str:
    return f"{SYSTEMS}/{system}/scenario-{digest}.nc"


def get_unpublished_cube_paths(study: str, digest: str) -> list[str]:
    """Return the unpublished files of a system's cubes, in the order of `CUBES`."""
    return [f"{SUMMARIES}/{study}/gather-{digest}-{cube}.nc" for cube in CUBES]


def get_unpublished_disturbance_path(study: str, digest: str, name: str) -> str:
    return f"{SUMMARIES}/{study}/disturbance-{digest}-{name}.nc"


def get_unpublished_scenario_path(study: str, digest: str) -> str:
    return f"{SUMMARIES}/{study}/scenario-{digest}-{SCENARIO}.nc"


def get_bundle_path(study: str, step: str, digest: str) -> str:
    """Return the zip file of a summary job. One file makes its several outputs atomic."""
    return f"{SUMMARIES}/{study}/{step}-{digest}.zip"


def is_generated(project: Path, path: Path) -> bool:
    """Return whether studies write the absolute `path`, and a controller has no use for it."""
    default_root = project / RESULTS
    roots = (project / resolve_path(RESULTS), default_root, default_root.resolve())
    root = next(filter(path.is_relative_to, roots), None)
    if root is None or path.name in ("policy.nc", "last.nc"):
        return False
    relative_path = path.relative_to(root)
    top = Path(*relative_path.parts[:1])
    if (root / top / PROVENANCE).is_dir():
        return True
    if project.is_relative_to(root) and not re.search(r"[0-9a-f]{12}", str(relative_path)):
        return False  # the project is the output directory, and may have a systems/ of its own
    is_store = str(RESULTS / top) in (RESULTS, RUNS, SYSTEMS, SETTINGS, SUMMARIES)
    return is_store or top.name.endswith(".tar.gz")


def get_settings_path(path: str) -> str:
    """Return the counterpart of `path` below settings/, which mirrors the results."""
    return f"{SETTINGS}/{path.removeprefix(f'{RESULTS}/')}"


def get_specification_path(output: str) -> str:
    """Return the file with the specification of the job whose first output is `output`."""
    return f"{get_settings_path(output)}.json"


def get_graph_path(digest: str) -> str:
    return f"{SETTINGS}/graph-{digest}.json"


def get_study_directory(name: str) -> str:
    return f"{RESULTS}/{name}"


def get_archive_path(name: str) -> str:
    return f"{get_study_directory(name)}.tar.gz"


def get_report_path(name: str) -> str:
    return f"{get_study_directory(name)}/{REPORT}"


def get_partial_report_path(name: str) -> str:
    return f"{get_study_directory(name)}/{PARTIAL}/{REPORT}"


def get_cube_paths(system: str, disturbances: Iterable[str | None] = ()) -> list[str]:
    """Return a system's published cubes, relative to the study's directory."""
    return [f"cubes/{system}/{cube}.nc" for cube in (*CUBES, *disturbances)]


def get_cube_name(summary_path: str) -> str:
    """Return the name of the cube in an unpublished file, such as "robustness" or "delay"."""
    return Path(summary_path).stem.split("-", 2)[2]


def get_recommended_policy_path(system: str) -> str:
    return f"recommended/{system}/policy.nc"


def get_choice_path(system: str) -> str:
    return f"recommended/{system}/choice.json"


def list_published_paths(name: str, systems: Iterable[str]) -> list[str]:
    """Return the published files that every study has, with the report first."""
    files = [REPORT, CONFIG, VERDICTS, EFFECTS, RANKING]
    files += [f"figures/{figure}.{suffix}" for figure in _MAIN_FIGURES for suffix in ("png", "pdf")]
    files += [cube for system in systems for cube in get_cube_paths(system)]
    return [f"{get_study_directory(name)}/{file}" for file in files]


def get_log_stem(rule: str, output: str) -> str:
    """Return the name of a job's log and benchmark, without a suffix.

    Those of a simulation are beside its output, and those of a summary in the study's logs/.
    """
    if output.startswith((f"{RUNS}/", f"{SYSTEMS}/")):
        is_policy = rule in ("train", "import")
        return f"{output.rpartition('/')[0]}/{rule}" if is_policy else output.removesuffix(".nc")
    if summary := re.fullmatch(
        rf"{SUMMARIES}/([^/]+)/(disturbance-.+(?=\.nc)|\w+-[^.-]+).*", output
    ):
        return f"{get_study_directory(summary[1])}/logs/{summary[2]}"
    return f"{get_study_directory(output.split('/')[1].removesuffix('.tar.gz'))}/logs/{rule}"


def get_log_path(log_stem: str) -> str:
    return f"{log_stem}.log"


def get_benchmark_path(log_stem: str) -> str:
    return f"{log_stem}.benchmark.tsv"
