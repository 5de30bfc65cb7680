"""Copy an environment instance that was passed in Python, with its current state."""

import copy
import gc
import inspect
import io
import socket
import subprocess
import threading
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

from gymnasium.utils import EzPickle

from maxent_robustness.errors import UserError
from maxent_robustness.systems.gymnasium_adapter import Env, iter_layers

_UNFORKABLE_TYPES = (subprocess.Popen, BaseProcess, Connection, threading.Thread, socket.socket)
_MAX_REFERENCE_DEPTH = 6


class NotCopyableError(Exception):
    """A deep copy of an instance fails or is not independent, so only a fork can copy it."""


def copy_instance(env: Env) -> Env:
    """Return a deep copy of `env`, or raise `NotCopyableError`."""
    # Copying an EzPickle calls its constructor again, which loses every later change.
    ezpickle_layers = [layer for layer in iter_layers(env) if isinstance(layer, EzPickle)]
    memo: dict[int, Any] = {id(layer): object.__new__(type(layer)) for layer in ezpickle_layers}
    try:
        for layer in ezpickle_layers:
            vars(memo[id(layer)]).update(copy.deepcopy(vars(layer), memo))
        env_copy = copy.deepcopy(env, memo)
    except Exception:
        raise NotCopyableError from None
    # `deepcopy` shares functions, so one that captures part of `env` would still read the original.
    for function in filter(inspect.isfunction, gc.get_referents(*memo.values())):
        closure = inspect.getclosurevars(function)
        defaults = function.__defaults__ or ()
        captured = [*closure.nonlocals.values(), *closure.globals.values(), *defaults]
        if any(id(getattr(value, "__self__", value)) in memo for value in captured):
            raise NotCopyableError
    return env_copy


def find_referenced_objects(env: Env) -> list[Any]:
    """Return the layers of `env`, and the data objects within `_MAX_REFERENCE_DEPTH` of them."""
    visited: dict[int, Any] = {id(layer): layer for layer in iter_layers(env)}
    frontier = list(visited.values())
    for _ in range(_MAX_REFERENCE_DEPTH):
        frontier = [
            visited.setdefault(id(referent), referent)
            for referent in gc.get_referents(*frontier)
            if id(referent) not in visited
            and not (callable(referent) or isinstance(referent, ModuleType | io.IOBase))
        ]
    return list(visited.values())


def check_forkable(env: Env, system_name: str) -> None:
    """Raise a UserError if `env` holds a process, thread or connection.

    A fork would share the processes and connections with the original, and lack the threads.
    """
    for referent in find_referenced_objects(env):
        if isinstance(referent, _UNFORKABLE_TYPES):
            raise UserError(
                f"env: this instance of {system_name} holds a {type(referent).__name__}, so it "
                "cannot be copied. Pass its class, or a function that creates it.",
                code="instance-not-copyable",
            )
