"""Reproduce release 0.1's digests for the jobs whose results have not changed since.

Such jobs keep their paths, so stored results stay current. Release 0.1 hashed a job's settings and
the digests of its source files, which release_0_1.json preserves.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.config.schema import MeasuresConfig
from maxent_robustness.study.cache.values import compute_digest

LEGACY_STAGE_VERSION = "1"
"""The version of every stage in release 0.1."""

_EVALUATION_KEYS = {
    "evaluate": ("noise_units", "actions", "policy", "discount", "episodes", "starts"),
    "measure": ("noise_units", "actions", "policy", "discount"),
    "baselines": (
        "noise_units",
        "discount",
        "episodes",
        "starts",
        "noise",
        "regulator_action_weight",
    ),
}
"""The keys of `evaluation` that each rule hashed, in their order in release 0.1."""
_POLICY_DEFAULTS = ("actions", "mean"), ("policy", "best")
_IDENTITY_FIELDS = {"code", "environment", "simulator", "plugins"}


def compute_legacy_digest(rule: str, job: dict[str, Any]) -> str | None:
    """Return the job's digest in release 0.1, or None if that release cannot have run it.

    `job` has the fields that enter today's digest. A newer setting among them is not at its
    neutral value, and so enters this digest too.
    """
    if rule not in ("train", *_EVALUATION_KEYS) or not _has_legacy_code(job):
        return None
    fields = {key: value for key, value in job.items() if key not in _IDENTITY_FIELDS}
    if rule == "train":
        variant, settings = fields["training"]["learner"], fields
    else:
        variant, evaluation = fields.get("extra"), fields.pop("evaluation")
        if rule == "baselines":  # they have no policy to select or to sample from
            evaluation = dict(item for item in evaluation.items() if item not in _POLICY_DEFAULTS)
            evaluation, fields = evaluation | fields, {}
        ordered_evaluation = {key: evaluation[key] for key in _EVALUATION_KEYS[rule]} | evaluation
        settings = {"evaluation": ordered_evaluation, **fields}
    if rule == "measure" and variant is None:
        settings["measures"] = dict(settings["measures"])
        if settings["measures"]["score_episodes"] == MeasuresConfig.score_episodes:
            del settings["measures"]["score_episodes"]
    return _compute_digest(job, f"{rule} {variant}" if variant else rule, settings)


def compute_legacy_system_digest(baselines_job: dict[str, Any]) -> str | None:
    """Return release 0.1's digest of the directory that holds a system's baselines, or None."""
    if not _has_legacy_code(baselines_job):
        return None
    settings = {"starts": baselines_job["evaluation"]["starts"]}
    return _compute_digest(baselines_job, "system", settings)


def _has_legacy_code(job: dict[str, Any]) -> bool:
    """Return whether the job runs no user code, and only unedited stages at their first version."""
    has_user_sources = any(any(job[field].values()) for field in ("simulator", "plugins"))
    if has_user_sources or get_system_profile(job["environment"]["env"]).runs_user_code:
        return False
    return set(job["code"].values()) == {LEGACY_STAGE_VERSION}


def _compute_digest(job: dict[str, Any], kind: str, settings: dict[str, Any]) -> str | None:
    table, environment = _load_source_digests(), job["environment"]
    if (indices := table["jobs"].get(f"{environment['env']} {kind}")) is None:
        return None
    source_digests = [table["files"][index] for index in indices]
    return compute_digest([{**settings, "environment": environment}, source_digests])


@cache
def _load_source_digests() -> dict[str, Any]:
    """Return the digests as `files`, and as `jobs` the indices of those that each job hashed."""
    return json.loads(Path(__file__).with_suffix(".json").read_bytes())
