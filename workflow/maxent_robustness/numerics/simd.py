"""Explicit SIMD vectors as a numba type.

LLVM's auto-vectoriser does not keep a tile of a matrix product in registers, so the hot loops use
explicit vectors. LLVM splits a vector of any length across the registers that the CPU has.

Vectors support `+ - * /` with each other and with scalars, which are broadcast. `load` takes its
lane count from a template vector, `like`. An index is an offset in elements from the start of a
contiguous array of any shape, and is not bounds-checked. Vectors exist only inside kernels.

Most functions here are numba intrinsics. numba calls one at compile time with a typing context
(which callers omit) and the argument types. It returns the call's signature and a function
`generate` that emits the LLVM IR, or None if it does not accept those types.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike, NDArray

from maxent_robustness.numerics.jit import CPU_FEATURES, kernel
from maxent_robustness.numerics.numba_runtime import cgutils, emit_data_pointer

Vector = Any
"""A SIMD vector in a kernel's annotations. It has no Python class."""

HAS_AVX512 = "+avx512f" in CPU_FEATURES
LANES = 16 if HAS_AVX512 else 8
"""The number of float32 values in a register."""

TRANSPOSE_SIZE = 8
"""The number of rows and columns that `transpose` copies."""

_CACHE_LINE_BYTES = 64
_FLOAT32_MANTISSA_BITS, _FLOAT32_EXPONENT_BIAS = 23, 127

_Values = Sequence[ir.Value]
_Emitter = Callable[..., ir.Value]
"""A function of an IR builder and vector operands that emits one lane-wise operation."""


def allocate_aligned_zeros(
    shape: int | Sequence[int], dtype: DTypeLike = np.float32
) -> NDArray[Any]:
    """Return zeros aligned to a cache line, since a load that spans two lines costs two loads."""
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    offset = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[offset : offset + byte_count].view(dtype).reshape(shape)


def round_up(count: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple


class _VectorType(types.Type):
    """The numba type of a vector."""

    def __init__(self, dtype: types.Float, lane_count: int) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(name=f"Vector({dtype}x{lane_count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """The representation of a `_VectorType` as an LLVM vector."""

    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element_type, vector.lane_count))


def _emit_shuffle(
    builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Sequence[int]
) -> ir.Value:
    """Emit the vector of the given `lanes` of `first` and `second` concatenated."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, mask)


def _broadcast_scalars(
    context: Any, builder: ir.IRBuilder, signature: Any, values: _Values
) -> list[ir.Value]:
    """Return `values`, with each scalar cast and broadcast to the signature's return type."""
    result_type, vectors = signature.return_type, []
    for value, value_type in zip(values, signature.args, strict=True):
        if not isinstance(value_type, _VectorType):
            zero = ir.Constant(context.get_value_type(result_type), None)
            scalar = context.cast(builder, value, value_type, result_type.dtype)
            first_lane = builder.insert_element(zero, scalar, ir.IntType(32)(0))
            value = _emit_shuffle(builder, first_lane, zero, [0] * result_type.lane_count)
        vectors.append(value)
    return vectors


def _define_lane_wise(emit: _Emitter, *operand_types: types.Type) -> Any:
    """Return an intrinsic's signature and code generator, or None if no operand is a vector."""
    vector_types = [operand for operand in operand_types if isinstance(operand, _VectorType)]

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: _Values) -> ir.Value:
        return emit(builder, *_broadcast_scalars(context, builder, signature, values))

    return (vector_types[0](*operand_types), generate) if vector_types else None


def _create_llvm_emitter(name: str) -> _Emitter:
    """Return an emitter that calls the LLVM intrinsic `llvm.<name>`."""

    def emit(builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
        vector_type = vectors[0].type
        symbol = f"llvm.{name}.v{vector_type.count}{vector_type.element.intrinsic_name}"
        function_type = ir.FunctionType(vector_type, [vector_type] * len(vectors))
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        return builder.call(function, vectors)

    return emit


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    """Overload the binary operator `function` for vectors with an LLVM `instruction`."""

    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        return _define_lane_wise(getattr(ir.IRBuilder, instruction), left, right)

    # numba requires the next two signatures to be equal, annotations included.
    def apply_operator(left: Any, right: Any) -> Any:
        return apply_instruction(left, right)

    @overload(function)
    def select_implementation(left: Any, right: Any) -> Any:
        has_vector = isinstance(left, _VectorType) or isinstance(right, _VectorType)
        return apply_operator if has_vector else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def fma(_: Any, left: types.Type, right: types.Type, addend: types.Type) -> Any:
    """Return left * right + addend, as one fused instruction if the CPU has one."""
    return _define_lane_wise(_create_llvm_emitter("fmuladd"), left, right, addend)


@intrinsic
def sqrt(_: Any, vector: _VectorType) -> Any:
    """Return the square root of each lane."""
    return _define_lane_wise(_create_llvm_emitter("sqrt"), vector)


def _create_int32_constant(like: ir.Value, value: int) -> ir.Constant:
    """Return an int32 vector with the lane count of `like`, and `value` in every lane."""
    return ir.VectorType(ir.IntType(32), like.type.count)([value] * like.type.count)


@intrinsic
def compute_power_of_two(_: Any, exponents: _VectorType) -> Any:
    """Return 2 ** exponents, for a float32 vector of integers from -126 to 127."""

    def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        shift = _create_int32_constant(value, _FLOAT32_MANTISSA_BITS)
        bias = _create_int32_constant(value, _FLOAT32_EXPONENT_BIAS)
        bits = builder.shl(builder.add(builder.fptosi(value, bias.type), bias), shift)
        return builder.bitcast(bits, value.type)

    return _define_lane_wise(emit, exponents)


@intrinsic
def extract_exponent(_: Any, vector: _VectorType) -> Any:
    """Return floor(log2(vector)), for a float32 vector of positive, normal numbers."""

    def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        shift = _create_int32_constant(value, _FLOAT32_MANTISSA_BITS)
        bias = _create_int32_constant(value, _FLOAT32_EXPONENT_BIAS)
        bits = builder.lshr(builder.bitcast(value, bias.type), shift)
        return builder.sitofp(builder.sub(bits, bias), value.type)

    return _define_lane_wise(emit, vector)


@intrinsic
def where_less(
    _: Any, left: types.Type, right: types.Type, if_less: types.Type, otherwise: types.Type
) -> Any:
    """Return `np.where(left < right, if_less, otherwise)`. A comparison with NaN is false."""

    def emit(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
        left, right, if_less, otherwise = operands
        return builder.select(builder.fcmp_ordered("<", left, right), if_less, otherwise)

    return _define_lane_wise(emit, left, right, if_less, otherwise)


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: types.Array, lane_count: types.Integer) -> Any:
    """Return a zero vector with the dtype of `array`.

    `lane_count` must be a literal or a global constant, such as `LANES`. numba does not treat a
    module attribute, such as `simd.LANES`, as a literal.
    """
    if not isinstance(lane_count, types.IntegerLiteral):
        return None
    vector_type = _VectorType(array.dtype, lane_count.literal_value)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: _Values) -> ir.Value:
        return ir.Constant(context.get_value_type(vector_type), None)

    return vector_type(array, lane_count), generate


def _emit_element_pointer(
    context: Any,
    builder: ir.IRBuilder,
    array_type: types.Array,
    array: ir.Value,
    index: ir.Value,
    pointee_type: ir.Type,
) -> ir.Value:
    """Emit the address of element `index` of `array`, as a pointer to `pointee_type`."""
    data = emit_data_pointer(context, builder, array_type, array)
    return builder.bitcast(builder.gep(data, [index], inbounds=True), pointee_type.as_pointer())


@intrinsic
def load(_: Any, like: types.Type, array: types.Array, index: types.Integer) -> Any:
    """Return the vector that starts at `index`, or the single element if `like` is a scalar."""
    result_type = like if isinstance(like, _VectorType) else array.dtype

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: _Values) -> ir.Value:
        pointee_type = context.get_value_type(result_type)
        pointer = _emit_element_pointer(context, builder, array, values[1], values[2], pointee_type)
        return builder.load(pointer, align=array.dtype.bitwidth // 8)

    return result_type(like, array, types.intp), generate


@intrinsic
def store(_: Any, array: types.Array, index: types.Integer, vector: _VectorType) -> Any:
    """Write the lanes of `vector` to consecutive elements of `array`, starting at `index`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: _Values) -> ir.Value:
        target, offset, lanes = values
        pointer = _emit_element_pointer(context, builder, array, target, offset, lanes.type)
        builder.store(lanes, pointer, align=array.dtype.bitwidth // 8)
        return context.get_dummy_value()

    return types.void(array, types.intp, vector), generate


@intrinsic
def concatenate(_: Any, first: _VectorType, second: _VectorType) -> Any:
    """Return the lanes of `first` followed by those of `second`, which has the same type."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: _Values) -> ir.Value:
        return _emit_shuffle(builder, values[0], values[1], range(2 * first.lane_count))

    return _VectorType(first.dtype, 2 * first.lane_count)(first, second), generate


@intrinsic(prefer_literal=True)
def sum_segments(_: Any, vector: _VectorType, segment_count: types.Integer) -> Any:
    """Return `vector.reshape(segment_count, -1).sum(axis=1)`, by repeated halving.

    `segment_count` is a compile-time constant, and the segments' length is a power of two.
    """
    if not isinstance(segment_count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: _Values) -> ir.Value:
        value = values[0]
        while (lane_count := value.type.count) > segment_count.literal_value:
            half = lane_count // segment_count.literal_value // 2
            lower = [lane for lane in range(lane_count) if lane // half % 2 == 0]
            upper = [lane + half for lane in lower]
            halves = (_emit_shuffle(builder, value, value, lanes) for lanes in (lower, upper))
            value = builder.fadd(*halves)
        return value

    return _VectorType(vector.dtype, segment_count.literal_value)(vector, segment_count), generate


@intrinsic
def _sum_pairwise(_: Any, vector: _VectorType) -> Any:
    """Return the sum of the lanes, by a binary tree of scalar additions."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: _Values) -> ir.Value:
        terms = [
            builder.extract_element(values[0], ir.IntType(32)(lane))
            for lane in range(vector.lane_count)
        ]
        while len(terms) > 1:
            terms = list(map(builder.fadd, terms[::2], terms[1::2], strict=True))
        return terms[0]

    return vector.dtype(vector), generate


@kernel
def sum_lanes(vector: Vector) -> float:
    """Return the sum of the lanes, whose number is a power of two and at least 4."""
    return _sum_pairwise(sum_segments(vector, 4))


@intrinsic
def store_strided(
    _: Any,
    array: types.Array,
    index: types.Integer,
    stride: types.Integer,
    vector: _VectorType,
    accumulate: types.Boolean,
) -> Any:
    """Write lane i to element `index + i * stride`, or add it to that element if `accumulate`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: _Values) -> ir.Value:
        target, offset, stride, lanes, accumulate = values
        for lane in range(vector.lane_count):
            value = builder.extract_element(lanes, ir.IntType(32)(lane))
            pointer = _emit_element_pointer(context, builder, array, target, offset, value.type)
            accumulated = builder.fadd(builder.load(pointer), value)
            builder.store(builder.select(accumulate, accumulated, value), pointer)
            offset = builder.add(offset, stride)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, vector, types.boolean), generate


@intrinsic
def transpose(
    _: Any,
    source: types.Array,
    source_offset: types.Integer,
    source_stride: types.Integer,
    target: types.Array,
    target_offset: types.Integer,
    target_stride: types.Integer,
) -> Any:
    """Copy an 8 × 8 block from `source` to `target`, transposed.

    An offset locates the block's first element, and a stride is the distance between its rows.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: _Values) -> ir.Value:
        half_row_type = ir.VectorType(context.get_value_type(source.dtype), TRANSPOSE_SIZE // 2)
        alignment, integer = source.dtype.bitwidth // 8, values[1].type
        # The positions of `source` and `target` among the arguments.
        source_index, target_index = 0, 3

        def emit_pointer(argument_index: int, row: int, column: int, pointee: ir.Type) -> ir.Value:
            array, offset, stride = values[argument_index : argument_index + 3]
            row_offset = builder.add(offset, builder.mul(stride, integer(row)))
            index = builder.add(row_offset, integer(column))
            array_type = signature.args[argument_index]
            return _emit_element_pointer(context, builder, array_type, array, index, pointee)

        def shuffle_each_half(first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
            return _emit_shuffle(builder, first, second, [*lanes, *(lane + 4 for lane in lanes)])

        # Each register gets four columns of rows r and r + 4. Two rounds of shuffles then
        # transpose both 4 × 4 halves, and no shuffle has to cross the middle of a register.
        for column in (0, 4):
            half_rows = [
                builder.load(
                    emit_pointer(source_index, row, column, half_row_type), align=alignment
                )
                for row in range(TRANSPOSE_SIZE)
            ]
            a, b, c, d = (
                _emit_shuffle(builder, half_rows[row], half_rows[row + 4], range(TRANSPOSE_SIZE))
                for row in range(4)
            )
            for pair, interleaving in enumerate(((0, 8, 1, 9), (2, 10, 3, 11))):
                upper = shuffle_each_half(a, b, interleaving)
                lower = shuffle_each_half(c, d, interleaving)
                for row, lanes in enumerate(((0, 1, 8, 9), (2, 3, 10, 11)), column + 2 * pair):
                    transposed = shuffle_each_half(upper, lower, lanes)
                    pointer = emit_pointer(target_index, row, 0, transposed.type)
                    builder.store(transposed, pointer, align=alignment)
        return context.get_dummy_value()

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate
