"""Assertions on errors that do not depend on their wording."""

from contextlib import contextmanager

import pytest
from maxent_robustness.errors import UserError


@contextmanager
def assert_error(code, *values, error_type=UserError):
    """Assert that the block raises an error with `code`, whose message contains each value.

    `values` are the setting names, file names and numbers that a user needs, not phrases.
    """
    with pytest.raises(error_type) as raised:
        yield raised
    assert raised.value.code == code, raised.value
    for value in values:
        assert str(value) in str(raised.value)
