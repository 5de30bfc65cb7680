"""Training checkpoints: a file of arrays, and a second file for the replay buffer."""

import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from maxent_robustness.progress import log
from maxent_robustness.storage.atomic import replace_atomically
from maxent_robustness.storage.ring_buffer import RingBuffer, RingBufferFile

_MIN_INTERVAL_SECONDS = 1.0
_MAX_TIME_FRACTION = 0.01
REPLAY_KEY = "replay"
"""The only key of a checkpoint whose value is a `RingBuffer` and not an array."""


class Checkpoint:
    """The checkpoint at `path`, which a training run overwrites periodically."""

    def __init__(self, path: Path) -> None:
        self.path, self._replay_file = path, RingBufferFile(path.with_suffix(".replay"))
        self._next_save_time = time.monotonic() + _MIN_INTERVAL_SECONDS

    def should_save(self) -> bool:
        """Return whether it is time to save. Saving takes at most 1% of the time on any disk."""
        return time.monotonic() >= self._next_save_time

    def save(self, arrays: dict[str, Any]) -> None:
        """Replace the checkpoint with `arrays`. If the write fails, log a warning and continue."""
        start_time = time.monotonic()
        try:
            with replace_atomically(self.path) as temporary, temporary.open("wb") as file:
                if (ring := arrays.get(REPLAY_KEY)) is not None:
                    self._replay_file.save(ring)
                    arrays = arrays | {REPLAY_KEY: [ring.count, *ring.rows.shape]}
                np.savez(file, allow_pickle=False, **arrays)
        except OSError as error:  # the disk may have free space again when training ends
            log.warning("The checkpoint %s was not saved: %s", self.path, error)
        duration = time.monotonic() - start_time
        self._next_save_time = start_time + max(
            _MIN_INTERVAL_SECONDS, duration / _MAX_TIME_FRACTION
        )

    def load(self) -> dict[str, Any] | None:
        """Return the saved arrays, or None if the checkpoint is missing or corrupt."""
        if not self.path.exists():
            return None
        try:
            with np.load(self.path, allow_pickle=False) as stored:
                arrays = dict(stored)
            if REPLAY_KEY in arrays:
                count, *shape = arrays[REPLAY_KEY].tolist()
                arrays[REPLAY_KEY] = RingBuffer(np.zeros(shape, np.float32), count)
                self._replay_file.read_into(arrays[REPLAY_KEY])
        except zipfile.BadZipFile, ValueError, EOFError, FileNotFoundError:
            log.warning("%s is corrupt, so training starts again.", self.path)
            return None
        return arrays

    def remove(self) -> None:
        """Delete the checkpoint and its replay buffer, if they exist."""
        self._replay_file = RingBufferFile(self._replay_file.path)
        for path in (self.path, self._replay_file.path):
            path.unlink(missing_ok=True)
