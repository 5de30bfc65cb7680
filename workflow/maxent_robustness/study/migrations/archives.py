"""Identify the runs in an archive of format version 1, which release 0.1 wrote."""

from typing import Any

from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.config.schema import SystemConfig, TrainingConfig
from maxent_robustness.study.cache import code
from maxent_robustness.study.cache.sources import NO_SOURCES
from maxent_robustness.study.jobs.specifications import Train
from maxent_robustness.study.layout import Run


def read_legacy_runs(manifest: dict[str, Any]) -> dict[str, list[tuple[float, int, Run]]] | None:
    """Return (alpha, seed, run) for each policy by system, or None if the format is later.

    Only format 1 lists the runs in the manifest.
    """
    if "runs" not in manifest:
        return None
    runs_by_system = {
        system: [Run(*fields) for fields in runs] for system, runs in manifest["runs"].items()
    }
    return {
        system: [(float(run.alpha), int(run.seed), run) for run in runs]
        for system, runs in runs_by_system.items()
    }


def is_legacy_run_current(
    run: Run, system: SystemConfig, training: TrainingConfig, seed: int
) -> bool:
    """Return whether today's code would train `run`, whose policy has no `made_by` attribute.

    The run's path is the only evidence. It cannot be reproduced for a user's simulator.
    """
    if get_system_profile(system.env).runs_user_code:
        return False
    identity = code.get_identities("train", system.env)
    job = Train(identity, system.environment, NO_SOURCES, NO_SOURCES, training, seed, "")
    return job.run == run
