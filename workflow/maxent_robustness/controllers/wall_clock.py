"""Detects whether Python code reads the wall clock, and runs it with that clock moved forward.

A profile function (`sys.setprofile`) detects the calls, so it finds them under any alias.
"""

import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any, Self

_REAL_DATETIME = datetime.datetime
_TIME_FUNCTIONS = [
    getattr(time, name + suffix)
    for name in ("time", "monotonic", "perf_counter", "clock_gettime")
    for suffix in ("", "_ns")
    if hasattr(time, name + suffix)
]
_CLOCK_NAMES = {function: f"time.{function.__name__}" for function in _TIME_FUNCTIONS} | {
    getattr(_REAL_DATETIME, name): f"datetime.{name}" for name in ("now", "utcnow", "today")
}
# Longer than any realistic sample time, and not a multiple of a common period.
_JUMP_SECONDS = 3141.59
_SLEEP_SECONDS = 0.25


@contextmanager
def _set_profile_function(callback: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    previous_callback = sys.getprofile()
    sys.setprofile(callback)
    try:
        yield
    finally:
        sys.setprofile(previous_callback)


@contextmanager
def record_clock_reads() -> Iterator[dict[CodeType, str]]:
    """Yield a mapping from each function that reads a clock to a description of the read."""
    reads: dict[CodeType, str] = {}

    def record_read(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and function in _CLOCK_NAMES:
            location = f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
            reads.setdefault(frame.f_code, f"{_CLOCK_NAMES[function]} in {location}")

    with _set_profile_function(record_read):
        yield reads


class ShiftedClock:
    """A context in which `advance_time` moves the clocks of this thread forward.

    The clocks run normally between jumps, so a duration measured within one call stays correct.
    `readers` are the code objects that read a clock. When one is called, aliases of a clock are
    replaced in its locals, its globals and the attributes of its locals.
    """

    def __init__(self, readers: set[CodeType]) -> None:
        self._readers, self._thread_id = readers, threading.get_ident()
        self._offset_seconds = 0.0
        self._has_unshifted_read = self._has_slept = False
        self._cleanup = ExitStack()
        self._shifted_clocks = {clock: self._shift_function(clock) for clock in _TIME_FUNCTIONS}
        self._shifted_clocks[_REAL_DATETIME] = self._shift_datetime()

    def __enter__(self) -> Self:
        for module in (time, datetime):
            self._replace_clocks(vars(module))
        self._cleanup.enter_context(_set_profile_function(self._handle_event))
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()
        self._offset_seconds = 0.0  # the controller may have stored a shifted clock

    def advance_time(self) -> None:
        """Move the clocks forward by `_JUMP_SECONDS`.

        If a reader has used a clock that could not be replaced, also sleep, at most once.
        """
        self._offset_seconds += _JUMP_SECONDS
        if self._has_unshifted_read and not self._has_slept:
            self._has_slept = True
            time.sleep(_SLEEP_SECONDS)

    def _handle_event(self, frame: FrameType, event: str, function: Any) -> None:
        if frame.f_code not in self._readers:
            return
        if event == "call":
            attributes = [getattr(value, "__dict__", None) for value in frame.f_locals.values()]
            self._replace_clocks(frame.f_locals)
            for namespace in (frame.f_globals, *attributes):
                if isinstance(namespace, dict):
                    self._replace_clocks(namespace)
        elif event == "c_call" and function in _CLOCK_NAMES:
            self._has_unshifted_read = True

    def _replace_clocks(self, namespace: MutableMapping[str, Any]) -> None:
        for name, value in list(namespace.items()):
            if type(value) in (BuiltinFunctionType, type) and value in self._shifted_clocks:
                namespace[name] = self._shifted_clocks[value]
                self._cleanup.callback(namespace.__setitem__, name, value)

    def _get_offset(self) -> float:
        return self._offset_seconds if threading.get_ident() == self._thread_id else 0.0

    def _shift_function(self, clock: Any) -> Any:
        def read_shifted(*arguments: Any) -> Any:
            if clock.__name__.endswith("_ns"):
                return clock(*arguments) + round(1e9 * self._get_offset())
            return clock(*arguments) + self._get_offset()

        return read_shifted

    def _shift_datetime(self) -> Any:
        def shift_method(name: str) -> Any:
            def read_shifted(*arguments: Any, **keywords: Any) -> Any:
                offset = datetime.timedelta(seconds=self._get_offset())
                return getattr(_REAL_DATETIME, name)(*arguments, **keywords) + offset

            return staticmethod(read_shifted)

        methods = {name: shift_method(name) for name in ("now", "utcnow")}
        return _DatetimeType("datetime", (_REAL_DATETIME,), methods)


class _DatetimeType(type):
    """Keeps `isinstance(value, datetime)` true for ordinary values while the class is replaced."""

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, _REAL_DATETIME)
