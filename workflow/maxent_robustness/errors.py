"""Exceptions that a user can act on. Commands print them without a traceback.

Each has a `code`, a stable kebab-case identifier of its cause. Programs and tests branch on the
code or the type, never on the message.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class UserError(ValueError):
    """An invalid configuration, environment, policy or archive.

    Parameters
    ----------
    message : str
        Names the setting, the value that it got and the valid values.
    code : str, optional
        Identifier of the cause, such as "file-not-found". The default is the class's code.

    Examples
    --------
    >>> try:
    ...     mr.load_policy("missing.nc")
    ... except mr.UserError as error:
    ...     print(error.code)
    file-not-found
    """

    code: str = "invalid-input"

    def __init__(self, message: str = "", *, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class DivergenceError(UserError):
    """Training produced a value that is not finite."""

    code = "training-diverged"


class CorruptFileError(UserError):
    """A file is truncated, or does not match its checksum."""

    code = "corrupt-file"


class SimulatorError(UserError):
    """A user's environment raised an exception, or violated Gymnasium's API, in an episode."""

    code = "simulator-failed"

    def add_context(self, context: str) -> Self:
        """Prefix the message with `context`, such as the noise level, and return this error."""
        self.args = (f"{context}: {self}",)
        return self


class NotApplicable(Exception):
    """A measure or baseline is undefined for this policy or system.

    Parameters
    ----------
    message : str
        The reason, which the report shows.
    code : str, optional
        Identifier of the cause.

    Examples
    --------
    >>> raise NotApplicable("the policy has no hidden layer")
    """

    def __init__(self, message: str = "", *, code: str = "not-applicable") -> None:
        super().__init__(message)
        self.code = code


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Prepend `prefix`, usually a configuration key, to the message of any `UserError`.

    The new error is a plain `UserError` with the same code.
    """
    try:
        yield
    except UserError as error:
        raise UserError(f"{prefix}{error}", code=error.code) from None
