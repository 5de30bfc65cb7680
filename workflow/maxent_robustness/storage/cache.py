"""The user's cache, for derived data that can be recomputed."""

import atexit
import json
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from maxent_robustness.storage.atomic import write_text


@cache
def get_cache_directory() -> Path:
    """Return the cache directory. If it is not writable, return one that is removed at exit."""
    with suppress(OSError, RuntimeError, KeyError):
        directory = user_cache_path("maxent-robustness")
        if directory.is_absolute():  # it is relative if the user has no home directory
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    directory = Path(tempfile.mkdtemp(prefix="maxent-robustness-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def read_cache_entry(namespace: str, key: str) -> Any:
    """Return the parsed JSON entry `key` in `namespace`, or None if it is missing or corrupt."""
    with suppress(OSError, ValueError):
        return json.loads((get_cache_directory() / namespace / f"{key}.json").read_bytes())
    return None


def write_cache_entry(namespace: str, key: str, json_text: str) -> None:
    """Store `json_text` as the entry `key` in `namespace`. A failed write is ignored."""
    with suppress(OSError):
        write_text(get_cache_directory() / namespace / f"{key}.json", json_text)
