"""The identity of each stage's source code, which enters the paths of that stage's results.

A simulation stage is expensive to rerun, so its identity is a version number. stages.json holds
the versions, and the digest of each source file at those versions. If one of the stage's files
differs from that record, the digest of the differences is appended to the version.

A summary stage takes seconds, so its identity is the digest of its source files. It has no version,
and the files that only summary stages run are not in the record.
"""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import TypedDict

from maxent_robustness.errors import UserError
from maxent_robustness.storage.atomic import write_text
from maxent_robustness.storage.cache import read_cache_entry, write_cache_entry
from maxent_robustness.study.cache.syntax import compute_syntax_digest
from maxent_robustness.study.cache.values import compute_digest

PACKAGE_DIRECTORY = Path(__file__).parents[2]
RECORD_PATH = Path(__file__).with_name("stages.json")
SOURCE_SUFFIXES = (".py", ".ll", ".html")
SUMMARY_STAGES = ("gather", "recommend", "judge", "draw", "report")

_EVALUATION_STAGES = ("evaluate", "baselines", "measure", "extra", "disturb")
_PRESENTATION_STAGES = ("judge", "draw", "report")
_ALL_STAGES = ("train", "import", *_EVALUATION_STAGES, *SUMMARY_STAGES)

# The stages that run each file, by the longest matching path prefix. A file without a match belongs
# to all stages. The tests compare this table with the modules that jobs import.
_STAGES: dict[str, tuple[str, ...]] = {
    "analysis/": SUMMARY_STAGES,
    "analysis/caveats.py": _PRESENTATION_STAGES,
    "analysis/claims.py": _PRESENTATION_STAGES,
    "analysis/conclusion.py": ("report",),
    "analysis/correlation.py": _PRESENTATION_STAGES,
    "analysis/effects.py": _PRESENTATION_STAGES,
    "analysis/equal_cost.py": _PRESENTATION_STAGES,
    "analysis/exclusion.py": _PRESENTATION_STAGES,
    "analysis/outcomes.py": _PRESENTATION_STAGES,
    "analysis/predictors.py": _PRESENTATION_STAGES,
    "analysis/ranking.py": ("recommend", *_PRESENTATION_STAGES),
    "analysis/rate_split.py": _PRESENTATION_STAGES,
    "analysis/recommendation.py": ("recommend",),
    "analysis/replication.py": ("report",),
    "analysis/verdicts.py": _PRESENTATION_STAGES,
    "controllers/regulator/": ("baselines", "disturb", *SUMMARY_STAGES),
    "disturbances/kinds/": ("disturb", "disturbance_kinds", "recommend"),  # training may use them
    "disturbances/kinds/__init__.py": _ALL_STAGES,
    "disturbances/kinds/sensor_noise.py": _ALL_STAGES,
    "evaluation/": ("disturb",),
    "evaluation/__init__.py": (*_EVALUATION_STAGES, *SUMMARY_STAGES),
    "evaluation/baselines.py": ("baselines", "disturb", *SUMMARY_STAGES),
    "evaluation/constant_sensors.py": (*_EVALUATION_STAGES, *SUMMARY_STAGES),
    "evaluation/costs.py": ("evaluate", "baselines", "disturb", *SUMMARY_STAGES),
    "evaluation/disturbed.py": ("disturb", "recommend"),
    "evaluation/scenario.py": ("disturb", "recommend"),
    "evaluation/sweep.py": ("disturb", "recommend"),
    "evaluation/integration_error.py": (*_EVALUATION_STAGES, *SUMMARY_STAGES),
    "evaluation/margin.py": ("disturb", *SUMMARY_STAGES),
    "evaluation/noise.py": ("evaluate", "baselines", "disturb", *SUMMARY_STAGES),
    "evaluation/trajectory.py": ("evaluate", "baselines", "disturb", *SUMMARY_STAGES),
    "evaluation/terminations.py": ("disturb", *SUMMARY_STAGES),
    "measures/": ("measure", "extra", "disturb"),
    "measures/extra/": ("extra",),
    "measures/extra/__init__.py": ("measure", "extra"),
    "reporting/": ("report",),
    "reporting/__init__.py": _PRESENTATION_STAGES,
    "reporting/figures/": ("draw", "report"),
    "reporting/numbers.py": _PRESENTATION_STAGES,
    "reporting/text/__init__.py": _PRESENTATION_STAGES,
    "reporting/text/caveats.py": ("draw", "report"),
    "reporting/text/labels.py": _PRESENTATION_STAGES,
    "reporting/text/rate_split.py": _PRESENTATION_STAGES,
    "reporting/text/verdicts.py": _PRESENTATION_STAGES,
    "study/jobs/aggregate.py": ("gather",),
    "study/jobs/disturb.py": ("disturb",),
    "study/jobs/evaluate.py": _EVALUATION_STAGES,
    "study/jobs/recommend.py": ("recommend",),
    "study/jobs/report.py": _PRESENTATION_STAGES,
    "study/jobs/train.py": ("train", "import"),
    "study/migrations/datasets.py": ("gather", *_PRESENTATION_STAGES),
    "systems/builtin/ks_equilibria.py": ("ks", "recommend"),
    "systems/builtin/kuramoto_sivashinsky.py": ("ks", "recommend"),
    "systems/builtin/lorenz.py": ("lorenz", "recommend"),
    "training/": ("train",),
    "version.py": ("report",),  # the report shows the version
    # These files start jobs or copy their results, so they affect no result.
    "__main__.py": (),
    "api.py": (),
    "cli.py": (),
    "controllers/exporters/": (),
    "evaluation/checks.py": (),
    "study/api.py": (),
    "study/archive/": (),
    "study/audit.py": (),
    "study/cache/inspection.py": (),
    "study/cleanup.py": (),
    "study/commands.py": (),
    "study/config_objects.py": (),
    "study/error_files.py": (),
    "study/export.py": (),
    "study/job_logs.py": (),
    "study/jobs/publish.py": (),
    "study/launcher.py": (),
    "study/migrations/archives.py": (),
    "study/migrations/provenance.py": (),
    "study/migrations/results.py": (),
    "study/migrations/upgrades.py": (),
    "study/output_directory.py": (),
    "study/object_pickle.py": (),
    "study/planning/": (),
    "study/project.py": (),
    "study/records.py": (),
    "study/runner.py": (),
    "study/snakemake_adapter.py": (),
    "study/status.py": (),
}


class Record(TypedDict):
    """The content of stages.json."""

    versions: dict[str, int]
    """The version of each simulation stage."""

    files: dict[str, list[str]]
    """The byte digest and the content digest of each file, by its path in the package."""


@cache
def read_record() -> Record:
    """Read stages.json."""
    return json.loads(RECORD_PATH.read_bytes())


@cache
def get_stages(file: str) -> tuple[str, ...]:
    """Return the stages that run `file`, a POSIX path relative to the package."""
    prefix = max(filter(file.startswith, _STAGES), key=len, default=None)
    return (*read_record()["versions"], *SUMMARY_STAGES) if prefix is None else _STAGES[prefix]


def is_summary_file(file: str) -> bool:
    """Return whether `file` is run by summary stages and by no simulation stage."""
    stages = get_stages(file)
    return bool(stages) and set(stages).issubset(SUMMARY_STAGES)


def get_identities(*stages: str) -> dict[str, str]:
    """Return the identity of each stage.

    That of a simulation stage is its version, such as "1", or "1+<digest>" if its code differs from
    the record. That of a summary stage is a digest.
    """
    return {stage: _compute_identity(stage) for stage in stages}


@cache
def _compute_identity(stage: str) -> str:
    if stage in SUMMARY_STAGES:
        digests = _compute_recorded_file_digests() | _compute_summary_file_digests()
        return compute_digest(
            sorted(item for item in digests.items() if stage in get_stages(item[0]))
        )
    version, edits = read_record()["versions"][stage], find_edited_files(stage)
    return f"{version}+{compute_digest(edits)}" if edits else str(version)


def find_edited_files(stage: str) -> dict[str, str | None]:
    """Return the content digest of each file of `stage` that differs from the record.

    A deleted file maps to None. The result is empty for a summary stage, which has no record.
    """
    if stage in SUMMARY_STAGES:
        return {}
    return {file: value for file, value in find_edits().items() if stage in get_stages(file)}


def find_edits() -> dict[str, str | None]:
    """Return the content digest of each file that differs from the record, or None if deleted."""
    expected = {file: digests[1] for file, digests in read_record()["files"].items()}
    actual = _compute_recorded_file_digests()
    files = sorted(expected | actual)
    return {file: actual.get(file) for file in files if actual.get(file) != expected.get(file)}


@cache
def _compute_recorded_file_digests() -> dict[str, str]:
    """Return the content digest of each file that belongs in the record.

    Every job calls this, and parsing would dominate a short job. A file is therefore parsed only if
    its bytes differ from the record.
    """
    digests = {}
    for file, source in _read_sources(summary_files=False).items():
        match read_record()["files"].get(file):
            case [byte_digest, recorded_digest] if byte_digest == _compute_byte_digest(source):
                digests[file] = recorded_digest
            case _:
                digests[file] = compute_content_digest(file, source)
    return digests


@cache
def _compute_summary_file_digests() -> dict[str, str]:
    """Return the content digest of each file that only summary stages run.

    The result is kept in the user's cache, so that the files are parsed once after each edit.
    """
    sources = _read_sources(summary_files=True)
    byte_digests = {file: _compute_byte_digest(source) for file, source in sources.items()}
    # The recorded files include the code that computes the digests.
    key = compute_digest([byte_digests, _compute_recorded_file_digests()])
    if (digests := read_cache_entry("summary-sources", key)) is None:
        digests = {file: compute_content_digest(file, source) for file, source in sources.items()}
        write_cache_entry("summary-sources", key, json.dumps(digests))
    return digests


@cache
def list_source_files() -> list[str]:
    """Return the package's source files, as sorted POSIX paths relative to the package."""
    paths = (
        path for suffix in SOURCE_SUFFIXES for path in PACKAGE_DIRECTORY.rglob(f"[!.]*{suffix}")
    )
    return [path.relative_to(PACKAGE_DIRECTORY).as_posix() for path in sorted(paths)]


def _read_sources(*, summary_files: bool) -> dict[str, bytes]:
    """Read either the files that only summary stages run, or all the others."""
    files = (file for file in list_source_files() if is_summary_file(file) == summary_files)
    return {file: (PACKAGE_DIRECTORY / file).read_bytes() for file in files}


def _compute_byte_digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:12]


def compute_content_digest(name: str, source: bytes) -> str:
    """Return the digest of a Python file's syntax tree, or of any other file's bytes."""
    try:
        return (
            compute_syntax_digest(source)[:12]
            if name.endswith(".py")
            else _compute_byte_digest(source)
        )
    except SyntaxError as error:
        raise UserError(f"{name}, line {error.lineno}: {error.msg}.", code="syntax-error") from None


def update_record() -> None:
    """Write the current file digests to stages.json. `make stages` calls this.

    This declares that each simulation stage still computes the results of its recorded version.
    """
    versions = json.dumps(read_record()["versions"], indent=2).replace("\n", "\n ")
    files = ",\n".join(
        f'  "{file}": ["{_compute_byte_digest(source)}", "{compute_content_digest(file, source)}"]'
        for file, source in _read_sources(summary_files=False).items()
    )
    write_text(RECORD_PATH, f'{{\n "versions": {versions},\n "files": {{\n{files}\n }}\n}}\n')
