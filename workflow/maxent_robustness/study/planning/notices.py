"""The warnings before the first job, mostly on why existing results will be recomputed."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from maxent_robustness.config.algorithms import ALGORITHMS
from maxent_robustness.config.schema import SharedConfig
from maxent_robustness.errors import UserError
from maxent_robustness.study import layout
from maxent_robustness.study.cache import code
from maxent_robustness.study.cache.values import select_digest_fields, to_json
from maxent_robustness.study.jobs.specifications import Train
from maxent_robustness.study.migrations.release_0_1 import LEGACY_STAGE_VERSION
from maxent_robustness.study.migrations.results import (
    NEW_DEFAULTS_CAUSE,
    UNKNOWN_RETRAINING_CAUSE,
    predates_adaptation,
    upgrade_training_settings,
)
from maxent_robustness.study.planning.freshness import Freshness
lazy from maxent_robustness.storage import netcdf

_MAX_LISTED_COUNT = 5


def list_notices(freshness: Freshness) -> Iterator[str]:
    corrupt = [
        path for path in freshness.plan.jobs_by_output if freshness.trailers.get(path, True) is None
    ]
    if corrupt:
        yield f"Corrupt, and will be recomputed: {_format_list(corrupt)}."
    for system in freshness.plan.study.systems:
        warning = ALGORITHMS[system.training.algorithm].default_alphas_warning
        if warning and tuple(system.trainings) == SharedConfig.alphas:
            yield f"{system.name}: {warning}"
    simulators = {job.environment.env: job.simulator for _, job in freshness.plan.simulations}
    for name, simulator in simulators.items():
        yield from (f"{name}: {notice}" for notice in simulator.notices)
    count = 0
    causes: list[str] = []
    trainings = {job.run: job for _, job in freshness.plan.simulations if isinstance(job, Train)}
    for run, job in trainings.items():
        job_causes = [f"{name} has changed" for name in freshness.list_edited_sources(job)]
        if run.get_policy_path() not in freshness.trailers:
            job_causes = _find_retraining_causes(job)
        count, causes = count + bool(job_causes), causes + job_causes
    if count:
        policies = "1 policy" if count == 1 else f"{count} policies"
        reasons = _format_list(causes)
        yield f"{policies} will be trained again, with no change of settings: {reasons}."


def _format_list(items: list[str]) -> str:
    items = list(dict.fromkeys(items))
    if len(items) > _MAX_LISTED_COUNT:
        items[_MAX_LISTED_COUNT:] = [f"and {len(items) - _MAX_LISTED_COUNT} more"]
    return "; ".join(items)


@cache
def _read_attributes(path: Path, mtime: float) -> dict[str, Any]:
    """Return the file's attributes. `mtime` is only part of the cache key."""
    return netcdf.read_table(path, lambda name: False).attrs


def _find_similar_policies(job: Train) -> Iterator[Path]:
    """Yield the existing policies with the same environment name, alpha and seed."""
    family = f"{job.run.family.rpartition('-')[0]}-{'?' * 12}"
    return map(
        layout.resolve_path, layout.find_names(replace(job.run, family=family).get_policy_path())
    )


def _find_retraining_causes(job: Train) -> list[str]:
    """Return what differs from the newest run that has the same settings."""
    planned = json.loads(
        to_json({"environment": job.environment.settings, "training": job.training})
    )
    for mtime, path in sorted(
        ((p.stat().st_mtime, p) for p in _find_similar_policies(job)), reverse=True
    ):
        with suppress(UserError, KeyError):
            attrs = _read_attributes(path, mtime)
            stored = json.loads(attrs["settings"])
            if stored["environment"] != planned["environment"]:
                continue
            training = json.loads(to_json(upgrade_training_settings(stored["training"])))
            changed_keys = {
                key for key, value in training.items() if value != planned["training"][key]
            }
            if job.training.adapt_to_system and predates_adaptation(stored["training"]):
                if changed_keys.issubset(ALGORITHMS[job.training.algorithm].measured_keys):
                    return [NEW_DEFAULTS_CAUSE if "made_by" in attrs else UNKNOWN_RETRAINING_CAUSE]
            elif not changed_keys:
                return _list_differences(json.loads(attrs.get("made_by", "{}")), job)
    return []


def _list_differences(made_by: dict[str, Any], job: Train) -> list[str]:
    causes = []
    for stage, identity in job.code.items():
        if (stored := made_by.get("code", {}).get(stage, LEGACY_STAGE_VERSION)) == identity:
            continue
        if files := code.find_edited_files(stage):
            causes += [f"{code.PACKAGE_DIRECTORY.name}/{file} is edited" for file in files]
        elif "+" in stored:
            causes.append(f"the earlier runs came from edited code of the stage {stage}")
        else:
            causes.append(f"this release has version {identity} of the stage {stage}, not {stored}")
    for part in ("simulator", "plugins") if made_by else ():
        stored, now = made_by[part], select_digest_fields(getattr(job, part))
        before, after = ({tuple(f.values()) for f in side["files"]} for side in (stored, now))
        recorded_keys = {key for key, _ in before}
        causes += [
            f"{key} has changed" if key in recorded_keys else f"{key} is now among its files"
            for key, _ in sorted(before ^ after)
        ]
        new_adaptations = set(now.get("adaptations", ())) - set(stored.get("adaptations", ()))
        causes += [f"the system now runs with {name}" for name in sorted(new_adaptations)]
        for name in sorted(stored["distributions"] | now["distributions"]):
            old, new = (side["distributions"].get(name, "none") for side in (stored, now))
            if old != new:
                causes.append(f"{name} went from version {old} to {new}")
    if causes or (made_by and job.sensing):  # with noise, its weights or units may differ
        return causes
    return [UNKNOWN_RETRAINING_CAUSE]
