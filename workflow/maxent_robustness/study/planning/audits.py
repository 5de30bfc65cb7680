"""Assign a label and a seed to each of a system's controllers that are not trained."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from maxent_robustness.config.limits import MAX_SEEDS, MAX_TREATMENTS
from maxent_robustness.config.names import LABEL_PUNCTUATION, replace_invalid_characters
from maxent_robustness.config.schema import AuditedPolicy, ControllerConfig, SystemConfig
from maxent_robustness.errors import UserError, prefix_errors
lazy from maxent_robustness.controllers.importers.loader import read_labels

UntrainedControllers = dict[tuple[Any, int], AuditedPolicy | ControllerConfig]
"""By (label, seed). Controllers that record no seed get -1, -2, ... within their treatment."""


def list_untrained_controllers(system: SystemConfig) -> tuple[SystemConfig, UntrainedControllers]:
    """Return the system as its resolved config shows it, and its untrained controllers."""
    policies = []
    for index, policy in enumerate(system.policies):
        with prefix_errors(f"policies[{index}]: "):
            policies.append(_read_policy_labels(policy))
    if any(policy.name or policy.alpha is None for policy in policies):
        return list_untrained_controllers(_convert_to_treatments(system))
    controllers: UntrainedControllers = {}
    paths: dict[Any, str] = {}
    for index, policy in enumerate(policies):
        if other := paths.get((policy.alpha, policy.seed)):
            raise UserError(
                f"policies[{index}]: {policy.path} and {other} both have alpha {policy.alpha} and "
                f"seed {policy.seed}. Give one of them another `seed`, or a `name`.",
                code="duplicate-policy",
            )
        key = _allocate_key(controllers, policy.alpha, policy.seed)
        controllers[key], paths[key] = policy, policy.path
    if policies:
        alphas, seeds = (tuple(sorted(set(labels))) for labels in zip(*controllers, strict=True))
        if len(alphas) > MAX_TREATMENTS or len(seeds) > MAX_SEEDS:
            raise UserError(
                f"policies: there are {len(alphas)} alphas and {len(seeds)} seeds, but the limits "
                f"are {MAX_TREATMENTS} alphas and {MAX_SEEDS} seeds.",
                code="limit-exceeded",
            )
        policies.sort(key=lambda policy: (policy.alpha, policy.seed is None, policy.seed or 0))
        known = tuple(seed for seed in seeds if seed >= 0) or system.seeds
        system = replace(system, alphas=alphas, seeds=known, policies=tuple(policies))
    for index, treatment in enumerate(system.treatments):
        name = treatment["name"]
        if "controller" in treatment:
            controllers[name, -1] = ControllerConfig(
                treatment["controller"], treatment.get("options", {})
            )
        with prefix_errors(f"treatments[{index}].path: "):
            for path in dict.fromkeys(_expand_patterns(treatment.get("path", ()))):
                policy = _read_policy_labels(
                    AuditedPolicy(path, normalisation=treatment.get("normalisation"))
                )
                controllers[_allocate_key(controllers, name, policy.seed)] = policy
    return system, controllers


def _allocate_key(
    controllers: UntrainedControllers, label: Any, seed: int | None
) -> tuple[Any, int]:
    if seed is None or (label, seed) in controllers:
        seed = min([0, *(used for other, used in controllers if other == label)]) - 1
    return label, seed


def _expand_patterns(patterns: Sequence[str]) -> Iterator[str]:
    for pattern in patterns:
        path = Path(pattern).expanduser()
        yield from ([] if path.exists() else sorted(glob.glob(str(path)))) or [pattern]  # noqa: PTH207


def _convert_to_treatments(system: SystemConfig) -> SystemConfig:
    """Return the system with one treatment per policy, for policies that are compared by name."""
    if len(system.policies) > MAX_TREATMENTS:
        raise UserError(
            f"policies: there are {len(system.policies)} names, but the limit is {MAX_TREATMENTS}. "
            "Group them in `treatments`.",
            code="limit-exceeded",
        )
    names = create_short_labels([policy.path for policy in system.policies])
    treatments: dict[str, dict[str, Any]] = {}
    for index, (policy, short) in enumerate(zip(system.policies, names, strict=True)):
        if (name := policy.name or short) in treatments:
            raise UserError(
                f"policies[{index}].name: {name} is repeated. Rename one entry.",
                code="duplicate-name",
            )
        entry = {"name": name, "path": (policy.path,), "normalisation": policy.normalisation}
        treatments[name] = {key: value for key, value in entry.items() if value}
    return replace(system, policies=(), treatments=tuple(treatments.values()))


def create_short_labels(paths: Sequence[str]) -> list[str]:
    """Return a label for each path, from the fewest trailing components that make it unique."""
    parts = [
        re.sub(r"\.(zip|nc)$", "", str(Path(path).absolute()), flags=re.I).split("/")
        for path in paths
    ]
    # RL Zoo names a directory after the environment, and its parent after the algorithm.
    min_count = 1 + any(re.search(r"-v\d+_\d+$", components[-1]) for components in parts)
    for count in range(min_count, max(map(len, parts)) + 1):
        names = [
            replace_invalid_characters("/".join(components[-count:])[-56:], LABEL_PUNCTUATION, "_")
            for components in parts
        ]
        if len(set(names)) == len(names):
            return names
    return [f"{name} ({number})" for number, name in enumerate(names, 1)]


def _read_policy_labels(policy: AuditedPolicy) -> AuditedPolicy:
    """Return the entry with the alpha and seed from its file, unless the entry sets them."""
    alpha, seed = read_labels(Path(policy.path).expanduser(), policy.normalisation)
    alpha = alpha if policy.alpha is None else policy.alpha
    seed = seed if policy.seed is None else policy.seed
    return replace(
        policy,
        alpha=float(alpha) if alpha is not None and alpha >= 0 else None,
        seed=seed if isinstance(seed, int) and 0 <= seed < 2**32 else None,
    )
