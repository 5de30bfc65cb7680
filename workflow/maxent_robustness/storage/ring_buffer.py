"""A ring buffer of rows, and a file that saves it incrementally."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import Float32Array

_MAX_BLOCK_ROWS = 2**14


@dataclass
class RingBuffer:
    """The most recent rows of a stream."""

    rows: Float32Array
    """Shape (capacity, row size). Row i of the stream is at index i % capacity."""

    count: int = 0
    """The total number of rows added, including overwritten ones."""

    def __len__(self) -> int:
        return min(self.count, len(self.rows))

    def add(self, rows: Float32Array) -> None:
        """Append `rows`, overwriting the oldest ones once the buffer is full."""
        self.count += len(rows)
        kept = rows[-len(self.rows) :]
        self.rows[np.arange(self.count - len(kept), self.count) % len(self.rows)] = kept


class RingBufferFile:
    """The file of a `RingBuffer`. Each save writes only the rows added since the previous one.

    The file holds twice the ring's capacity, so that an interrupted save leaves the rows of the
    last checkpoint intact. Each row ends with a checksum that includes its index in the stream.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._saved_count = path, 0

    def save(self, ring: RingBuffer) -> None:
        """Write the new rows of `ring`, and flush them to disk."""
        with os.fdopen(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            for indices, offset in _iterate_blocks(ring, self._saved_count):
                words = ring.rows[indices % len(ring.rows)].view(np.uint32)
                file.seek(offset)
                file.write(np.column_stack([words, _compute_checksums(words, indices)]).data)
            file.flush()
            os.fsync(file.fileno())
        self._saved_count = ring.count

    def read_into(self, ring: RingBuffer) -> None:
        """Read the rows that preceded `ring.count`. Raise a ValueError if any is corrupt."""
        with self.path.open("rb") as file:
            for indices, offset in _iterate_blocks(ring, 0):
                file.seek(offset)
                shape = len(indices), ring.rows.shape[1] + 1
                words = np.fromfile(file, np.uint32, shape[0] * shape[1]).reshape(shape)
                if (words[:, -1] != _compute_checksums(words[:, :-1], indices)).any():
                    raise ValueError(f"a row in {self.path} does not match its checksum")
                ring.rows[indices % len(ring.rows)] = words[:, :-1].view(np.float32)
        self._saved_count = ring.count


def _iterate_blocks(ring: RingBuffer, first: int) -> Iterator[tuple[NDArray[np.int64], int]]:
    """Yield (stream indices, byte offset) of each contiguous block, from row `first` onwards."""
    first, file_capacity = max(first, ring.count - len(ring)), 2 * len(ring.rows)
    while first < ring.count:
        count = min(ring.count - first, file_capacity - first % file_capacity, _MAX_BLOCK_ROWS)
        yield np.arange(first, first + count), first % file_capacity * 4 * (ring.rows.shape[1] + 1)
        first += count


def _compute_checksums(words: NDArray[np.uint32], indices: NDArray[np.int64]) -> NDArray[np.uint32]:
    return words.sum(axis=1, dtype=np.uint32) + (indices + 1).astype(np.uint32)
