"""The exception that makes a user's functions run in the interpreter instead of as machine code."""


class NotCompilableError(Exception):
    """numba cannot compile a function, or the machine code could differ from Python's result.

    The message names the source line and the reason.
    """
