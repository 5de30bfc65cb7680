"""A private user cache for a test."""

from contextlib import contextmanager
from unittest import mock

from maxent_robustness.storage import cache


@contextmanager
def use_cache_directory(directory):
    """Make `directory` the package's cache directory in this process."""
    cache.get_cache_directory.cache_clear()
    try:
        with mock.patch.object(cache, "user_cache_path", return_value=directory):
            yield
    finally:
        cache.get_cache_directory.cache_clear()
