"""Progress of long calls: a bar in a terminal, and an occasional line in a job's log."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence

lazy from tqdm import tqdm

log = logging.getLogger("maxent_robustness")

TRAINING_FAILURE_PREFIX = "Training failed for"
"""Starts a warning that a study copies from a job's log to the terminal."""

_SECONDS_BEFORE_BAR = 1
_SECONDS_BETWEEN_LINES = 15


def track_progress[Item](items: Sequence[Item], label: str) -> Iterator[Item]:
    """Yield `items`, and report the progress under `label`."""
    if sys.stderr is not None and sys.stderr.isatty():
        yield from tqdm(items, desc=label, delay=_SECONDS_BEFORE_BAR, leave=False)
        return
    start_time = report_time = time.monotonic()
    for done_count, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - report_time > _SECONDS_BETWEEN_LINES:
            seconds_left = (now - start_time) * (len(items) / done_count - 1)
            log.info("%s: %d of %d, about %.0f s left", label, done_count, len(items), seconds_left)
            report_time = now
