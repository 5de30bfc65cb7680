"""Decide whether a user's equations run compiled, and with how many substeps, for given options."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from maxent_robustness.errors import UserError
from maxent_robustness.numerics.jit import get_machine_code_directory
from maxent_robustness.ode_compiler import Closure, NotCompilableError, capture_closure
from maxent_robustness.progress import log
from maxent_robustness.storage.cache import read_cache_entry, write_cache_entry
from maxent_robustness.systems.compiled.dynamics import Dynamics
from maxent_robustness.systems.compiled.ode_comparison import find_mismatch
from maxent_robustness.systems.compiled.ode_kernels import Kernel
from maxent_robustness.systems.compiled.step_doubling import (
    check_substeps,
    choose_substeps,
    get_substeps,
    replace_substeps,
)
from maxent_robustness.systems.compiled.trial_episodes import run_trial, start_trial

UNCOMPILED = "uncompiled equations"
SUBSTEPS_SUFFIX = " substeps"

_CACHE_KIND = "ode-verdicts"
_MAX_REPEATED_STEPS = 8


class _VerificationResult(NamedTuple):
    substeps: int
    mismatch: str | None
    """How the machine code differs from Python, if it does."""


# Each entry holds its closure, which keeps alive the objects whose ids are in the key.
_results: dict[str, tuple[Closure, _VerificationResult]] = {}


def verify_dynamics(
    dynamics: Dynamics, kernels: Sequence[Kernel], substeps: int | None, *, integrates: bool
) -> Dynamics:
    """Return `dynamics` with verified substeps, and uncompiled if the machine code is unusable.

    `substeps` is None for "auto". `integrates` is False for a map, which has no integration error.
    """
    closure, reason = None, None
    try:
        closure = capture_closure(kernels)
        if dynamics.get_addresses:
            dynamics.get_addresses()
    except NotCompilableError as error:
        dynamics, reason = replace(dynamics, get_addresses=None), str(error)
    result = _get_result(dynamics, closure, substeps, integrates)
    if result.mismatch:
        dynamics = replace(dynamics, get_addresses=None)
        reason = f"In a trial episode, their machine code gives {result.mismatch} than Python."
    adaptations, notices = [], []
    if substeps is None and result.substeps > 1:
        adaptations.append(f"{result.substeps}{SUBSTEPS_SUFFIX}")
    if reason:
        adaptations.append(UNCOMPILED)
        notices.append(f"The equations run uncompiled, which is slower. {reason}")
        _warn_once(notices[-1])
    dynamics = replace(
        replace_substeps(dynamics, result.substeps), has_adjustable_substeps=integrates
    )
    return replace(dynamics, adaptations=tuple(adaptations), notices=tuple(notices))


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _get_result(
    dynamics: Dynamics, closure: Closure | None, substeps: int | None, integrates: bool
) -> _VerificationResult:
    """Return the cached result, or compute it."""
    if closure is None:
        return _compute_result(dynamics, substeps, integrates)
    key = _compute_key(dynamics, closure, substeps)
    # The digest covers all that machine code can reach, but not all that the interpreter can.
    is_persistent = closure.has_stable_digest and dynamics.get_addresses is not None
    if key not in _results and is_persistent:
        with suppress(TypeError):  # the cache has no such entry
            _results[key] = closure, _VerificationResult(**read_cache_entry(_CACHE_KIND, key))
    if key not in _results:
        _results[key] = closure, _compute_result(dynamics, substeps, integrates)
        if is_persistent:
            write_cache_entry(_CACHE_KIND, key, json.dumps(_results[key][1]._asdict()))
    return _results[key][1]


def _compute_key(dynamics: Dynamics, closure: Closure, substeps: int | None) -> str:
    arrays, _ = next(run_trial(start_trial(dynamics, diverges_on=Exception)))
    settings = dynamics.max_episode_steps, substeps, dynamics.get_addresses is None
    digest = hashlib.sha256(
        repr((get_machine_code_directory().name, closure.digest, settings)).encode()
    )
    for array in (arrays.constants, arrays.action_bounds, arrays.previous_states, arrays.states):
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]


def _compute_result(
    dynamics: Dynamics, substeps: int | None, integrates: bool
) -> _VerificationResult:
    if dynamics.get_addresses is None:  # step doubling would never converge on random results
        steps = min(dynamics.max_episode_steps, _MAX_REPEATED_STEPS)
        _check_repeatable(replace(dynamics, max_episode_steps=steps))
    min_substeps = get_substeps(dynamics)
    count = substeps or (choose_substeps(dynamics, min_substeps) if integrates else 1)
    dynamics = replace_substeps(dynamics, count)
    if dynamics.get_addresses is None:
        _check_repeatable(dynamics)
    elif mismatch := find_mismatch(dynamics):
        uncompiled = replace(replace_substeps(dynamics, min_substeps), get_addresses=None)
        return _compute_result(uncompiled, substeps, integrates)._replace(mismatch=mismatch)
    if substeps and integrates:
        check_substeps(dynamics, substeps)
    return _VerificationResult(count, None)


def _check_repeatable(dynamics: Dynamics) -> None:
    if mismatch := find_mismatch(dynamics):
        raise UserError(
            f"Called again with the same arguments, the equations give {mismatch}. Keep every "
            "variable in the state x, and sample random numbers only in `start`, from `random`. "
            "For process noise, use `diffusion`.",
            code="equations-not-repeatable",
        )
