"""Atomic writes, checksum trailers, transactions and the user's cache."""

import hashlib

import pytest
from maxent_robustness.storage.atomic import replace_atomically, write_text
from maxent_robustness.storage.cache import get_cache_directory, read_cache_entry, write_cache_entry
from maxent_robustness.storage.checksum import compute_file_checksum, read_trailer
from maxent_robustness.storage.transaction import replace_files

from support.errors import assert_error
from support.user_cache import use_cache_directory


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if not path.is_dir())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def test_failed_write_keeps_the_previous_file_and_leaves_no_temporary_file(tmp_path):
    write_text(path := tmp_path / "new/a.txt", "old\r\n")
    with pytest.raises(KeyError), replace_atomically(path) as temporary:
        temporary.write_text("new")
        raise KeyError
    assert read_tree(tmp_path) == {"new/a.txt": b"old\r\n"}


@pytest.mark.parametrize("content", [b"", b"data", bytes(3 << 20)], ids=len)
@pytest.mark.parametrize("notes", [None, {}, {"inputs": "abc"}])
def test_trailer_returns_its_notes_and_the_checksum_of_the_file(tmp_path, content, notes):
    with replace_atomically(path := tmp_path / "a", notes, durable=False) as temporary:
        temporary.write_bytes(content)
    expected_checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    assert read_trailer(path) == (expected_checksum, notes)
    assert compute_file_checksum(path) == expected_checksum


@pytest.mark.parametrize(("old", "new"), [(b"data", b"date"), (b'"abc"', b'"abd"')])
def test_changed_content_or_notes_are_corrupt(tmp_path, old, new):
    with replace_atomically(path := tmp_path / "a", {"inputs": "abc"}) as temporary:
        temporary.write_bytes(b"data")
    path.write_bytes(path.read_bytes().replace(old, new))
    with assert_error("corrupt-file", path):
        read_trailer(path)


def test_transaction_writes_copies_and_removes_only_the_given_files(tmp_path):
    (source := tmp_path / "source").write_bytes(b"copied")
    replace_files(directory := tmp_path / "study", {"a": b"1", "old/b": b"2", "kept": b"3"})
    replace_files(directory, {"a": b"4", "old/b": b"", "new/c": source})
    assert read_tree(directory) == {"a": b"4", "kept": b"3", "new/c": b"copied"}
    assert not any(path.is_symlink() for path in directory.rglob("*"))
    assert not (directory / "old").exists()


def test_failed_transaction_changes_no_file(tmp_path):
    replace_files(tmp_path, {"a": b"1"})
    with pytest.raises(FileNotFoundError):
        replace_files(tmp_path, {"a": b"2", "b": tmp_path / "missing"})
    assert read_tree(tmp_path) == {"a": b"1"}


def test_missing_or_corrupt_cache_entry_is_none(tmp_path):
    with use_cache_directory(tmp_path):
        assert read_cache_entry("probes", "key") is None
        write_cache_entry("probes", "key", "[1]")
        assert read_cache_entry("probes", "key") == [1]
        write_cache_entry("probes", "key", "[1")
        assert read_cache_entry("probes", "key") is None


def test_unwritable_cache_directory_is_replaced(tmp_path):
    (tmp_path / "file").touch()
    with use_cache_directory(tmp_path / "file/cache"):
        write_cache_entry("probes", "key", "[1]")
        assert read_cache_entry("probes", "key") == [1]
        assert not get_cache_directory().is_relative_to(tmp_path)
