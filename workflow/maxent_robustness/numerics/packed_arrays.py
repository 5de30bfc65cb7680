"""Pack several float64 arrays into one buffer, and view them from a kernel.

Kernels that are called by address share one signature, which has a single array for a system's
constants. The buffer starts with a header of (offset, row count, column count) per array. The
arrays follow, each aligned to a cache line.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from maxent_robustness.arrays import Float64Array
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.numba_runtime import emit_array_view, emit_data_pointer

_ITEM_BYTES = 8
_ITEMS_PER_CACHE_LINE = 8
_HEADER_FIELD_COUNT = 3


def pack_arrays(*arrays: Float64Array) -> Float64Array:
    """Return a buffer that holds a copy of each array. None may be empty."""
    sizes = _HEADER_FIELD_COUNT * len(arrays), *(array.size for array in arrays)
    offsets = np.cumsum([simd.round_up(size, _ITEMS_PER_CACHE_LINE) for size in sizes])
    packed = simd.allocate_aligned_zeros(offsets[-1], np.float64)
    header = packed[: sizes[0]].reshape(len(arrays), _HEADER_FIELD_COUNT)
    for index, (array, offset) in enumerate(zip(arrays, offsets[:-1], strict=True)):
        header[index] = offset, len(array), array[0].size
        packed[offset : offset + array.size] = array.ravel()
    return packed


@intrinsic
def unpack_array(_: Any, packed: types.Array, index: types.Integer) -> Any:
    """Return a writable view of array `index`, with the shape of `reshape(len(array), -1)`."""
    matrix_type = types.Array(types.float64, 2, "C")

    def generate(
        context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]
    ) -> ir.Value:
        data, integer = emit_data_pointer(context, builder, packed, values[0]), values[1].type
        header = builder.gep(data, [builder.mul(values[1], integer(_HEADER_FIELD_COUNT))])
        offset, row_count, column_count = (
            builder.fptosi(builder.load(builder.gep(header, [integer(field)])), integer)
            for field in range(_HEADER_FIELD_COUNT)
        )
        item_size = integer(_ITEM_BYTES)
        shape, strides = (
            [row_count, column_count],
            [builder.mul(column_count, item_size), item_size],
        )
        view_data = builder.gep(data, [offset])
        return emit_array_view(context, builder, matrix_type, view_data, shape, strides, item_size)

    return matrix_type(packed, types.intp), generate
