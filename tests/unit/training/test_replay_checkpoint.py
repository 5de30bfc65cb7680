"""Checkpoints of SAC's replay buffer."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from maxent_robustness.storage.checkpoint import REPLAY_KEY, Checkpoint
from maxent_robustness.storage.ring_buffer import RingBuffer


@given(capacity=st.integers(1, 20), row_counts=st.lists(st.integers(1, 50), min_size=1, max_size=6))
def test_checkpoint_stores_newest_replay_rows(tmp_path_factory, capacity, row_counts):
    path = tmp_path_factory.mktemp("ring") / "checkpoint.npz"
    checkpoint, ring = Checkpoint(path), RingBuffer(np.zeros((capacity, 2), "f4"))
    for count in row_counts:
        ring.add(np.arange(ring.count, ring.count + count, dtype="f4")[:, None] * [1, -1])
        checkpoint.save({REPLAY_KEY: ring})
    loaded = Checkpoint(path).load()[REPLAY_KEY]
    assert sorted(loaded.rows[: len(loaded), 0]) == list(range(sum(row_counts)))[-capacity:]
    np.testing.assert_array_equal(loaded.rows, ring.rows)


def test_checkpoint_writes_only_new_rows_and_detects_corruption(tmp_path):
    checkpoint, ring = Checkpoint(tmp_path / "saved.npz"), RingBuffer(np.zeros((10**5, 4), "f4"))
    ring.add(np.ones((50_000, 4)))
    checkpoint.save({REPLAY_KEY: ring})
    with (tmp_path / "saved.replay").open("r+b") as file:
        file.write(b"bad")
    ring.add(np.ones((10, 4)))
    checkpoint.save({REPLAY_KEY: ring})
    assert (tmp_path / "saved.replay").read_bytes().startswith(b"bad")
    assert checkpoint.path.stat().st_size < 1000 and checkpoint.load() is None
    checkpoint.remove()
    assert not list(tmp_path.iterdir())
