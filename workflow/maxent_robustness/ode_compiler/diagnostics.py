"""Reduce a numba compilation error to one line that names the user's source line and the reason.

numba nests the error of a callee into its caller's as text, which drops the type and the location
of the original exception. Both the location and the reason are therefore parsed from that text.
"""

import linecache
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from maxent_robustness.errors import UserError
from maxent_robustness.ode_compiler.capture import Closure, is_package_function
from maxent_robustness.ode_compiler.errors import NotCompilableError

_ANSI_ESCAPE = r"\x1b\[[\d;]*m"
# Matches `plant.py", line 9`, `plant.py (9` and `plant.py:9`.
_FILE_AND_LINE = r'([^\s"(/\\]+)(?:", line | \(|:)(\d+)'
# The lines of numba's messages that give context, not the reason.
_CONTEXT_PREFIXES = "Failed in ", "During: ", "File ", "-", ">"


@contextmanager
def translate_numba_errors(closure: Closure) -> Iterator[None]:
    """Convert any exception from compiling the functions of `closure` to `NotCompilableError`.

    Unseeded random numbers raise `UserError` instead, since they are also invalid uncompiled.
    """
    try:
        yield
    except Exception as error:  # numba's internal failures have arbitrary types
        message = re.sub(_ANSI_ESCAPE, "", str(error))
        location = _format_location(message, closure)
        if any(getattr(function, "uses_unseeded_rng", False) for function in closure.functions):
            raise UserError(
                f"{location} draws random numbers. No seed would reach them, so episodes would "
                "not be reproducible. Draw them only in `start`, from its first argument.",
                code="unseeded-random-numbers",
            ) from None
        reason = _extract_reason(message)
        raise NotCompilableError(f"{location} cannot be compiled. {reason}") from None


def _format_location(message: str, closure: Closure) -> str:
    """Return the first line of user code in `message`, which lists the innermost call first.

    If `message` has none, return the innermost function whose compilation failed.
    """
    user_functions = [
        function for function in closure.functions if not is_package_function(function)
    ]
    paths = {function.__code__.co_filename for function in user_functions}
    for file_name, line_number in re.findall(_FILE_AND_LINE, message):
        for path in paths:
            if Path(path).name == file_name:
                location = f"{file_name}, line {line_number}"
                source = linecache.getline(path, int(line_number)).strip()
                return f"{location}, `{source:.120}`," if source else location
    for function in reversed(user_functions):
        if getattr(function, "has_compile_error", False):
            code = function.__code__
            return f"{code.co_name} ({Path(code.co_filename).name}, line {code.co_firstlineno})"
    return "A function"


def _extract_reason(message: str) -> str:
    """Return the sentence of `message` that states the cause, without numba's type reprs."""
    if "yield in a closure" in message:
        return "numba has no generator expressions or nested generators. Use a list comprehension."
    lines = (line.strip() for line in message.splitlines())
    reason = next((line for line in lines if line and not line.startswith(_CONTEXT_PREFIXES)), "")
    reason = re.sub(r"Function\(<(?:\S+ )*?function (\w+)[^>]*>\)", r"\1", reason)
    reason = re.sub(r"of type Module\(<module '([^']*)'[^>]*>\)", r"of \1 in numba", reason)
    if reason.startswith("Untyped global"):
        reason += ". Use numbers, arrays, lists, plain functions, or attributes that hold them"
    call = re.search(r"signature:\s*>>> (.*)", message)
    if call and reason.endswith("signature:"):
        reason = f"numba has no {call[1]}"
    return f"{reason:.300}".rstrip(".:") + "."
