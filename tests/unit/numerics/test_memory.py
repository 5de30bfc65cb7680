"""Aligned and packed arrays, and the files of the machine code cache."""

import numpy as np
import pytest
from maxent_robustness.numerics.cache_files import create_cache_file, has_valid_checksum
from maxent_robustness.numerics.packed_arrays import pack_arrays
from maxent_robustness.numerics.simd import allocate_aligned_zeros


@pytest.mark.parametrize(("shape", "dtype"), [(1, np.float32), ((3, 5), np.float64)])
def test_aligned_zeros_start_on_cache_line(shape, dtype):
    array = allocate_aligned_zeros(shape, dtype)
    np.testing.assert_array_equal(array, np.zeros(shape, dtype), strict=True)
    assert array.ctypes.data % 64 == 0


def test_packed_header_locates_each_aligned_array():
    arrays = np.arange(3.0), np.arange(30.0).reshape(5, 2, 3).swapaxes(0, 1), np.ones((1, 8))
    packed = pack_arrays(*arrays)
    for array, header in zip(arrays, packed[:9].astype(int).reshape(3, 3), strict=True):
        offset, row_count, column_count = header
        view = packed[offset:][: row_count * column_count].reshape(row_count, column_count)
        np.testing.assert_array_equal(view, array.reshape(len(array), -1))
        assert view.ctypes.data % 64 == 0


def test_missing_modified_or_truncated_cache_file_is_invalid(tmp_path):
    path = tmp_path / "kernel.nbc"
    assert not has_valid_checksum(path)
    with create_cache_file(path) as file:
        file.write(b"machine code")
    assert has_valid_checksum(path)
    content = path.read_bytes()
    for corrupt_content in (b"M" + content[1:], content[:-1], content[:5], b""):
        path.write_bytes(corrupt_content)
        assert not has_valid_checksum(path)
