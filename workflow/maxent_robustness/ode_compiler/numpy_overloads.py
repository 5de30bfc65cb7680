"""Replacements for common NumPy operations, written as loops that LLVM can unroll and eliminate.

numba's own implementations call BLAS, compare array addresses (which keeps the arrays allocated),
or reject mixed types, such as an integer matrix times a float vector. A few also differ from NumPy:
in-place operations on overlapping arrays, and `2 ** -1`.

`rewrite` substitutes these functions for the originals. Each has a Python body that states its
meaning, and an `@overload` function that numba calls with the argument *types* to select one of the
nested implementations. numba requires these to have the same signature as their selector. The
public names are NumPy's, because they appear in compiler messages.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

# Above these sizes, BLAS and LAPACK are faster than loops.
_MAX_LOOP_MULTIPLICATIONS = 1024
_MAX_LOOP_UNKNOWNS = 32


def _is_vector(value_type: types.Type) -> bool:
    return isinstance(value_type, types.Array) and value_type.ndim == 1


def _is_flat(value_type: types.Type) -> bool:
    """Return whether the type is a number, a tuple of numbers or a one-dimensional array."""
    if isinstance(value_type, types.BaseTuple):
        return all(isinstance(item, types.Number) for item in value_type)
    return _is_vector(value_type) or isinstance(value_type, types.Number)


def _has_float64_elements(value_type: types.Type) -> bool:
    return getattr(value_type, "dtype", None) == types.float64


def power(base: Any, exponent: Any) -> Any:
    """Return `base ** exponent`. For integers, a float unless `exponent` is a constant ≥ 0."""
    return base**exponent


@overload(power, prefer_literal=True)
def _overload_power(base: Any, exponent: Any) -> Any:
    def compute_float_power(base: Any, exponent: Any) -> Any:
        return float(base) ** exponent

    def call_numba(base: Any, exponent: Any) -> Any:
        return base**exponent

    has_integers = isinstance(base, types.Integer) and isinstance(exponent, types.Integer)
    may_be_negative = has_integers and getattr(exponent, "literal_value", -1) < 0
    return compute_float_power if may_be_negative else call_numba


def copy_if_array(values: Any) -> Any:
    """Return a copy of an array, and any other value unchanged."""
    return values.copy() if isinstance(values, np.ndarray) else values


@overload(copy_if_array)
def _overload_copy_if_array(values: Any) -> Any:
    def copy_array(values: Any) -> Any:
        return values.copy()

    def copy_vector(values: Any) -> Any:
        copy = np.empty(len(values), values.dtype)
        for j in range(len(values)):
            copy[j] = values[j]
        return copy

    def get_unchanged(values: Any) -> Any:
        return values

    if _is_vector(values):
        return copy_vector
    return copy_array if isinstance(values, types.Array) else get_unchanged


def array(values: Any, dtype: Any = None) -> Any:
    """Return `np.array(values, dtype)`, where `values` may itself be an array."""
    return np.array(values, dtype)


@overload(array)
def _overload_array(values: Any, dtype: Any = None) -> Any:
    def copy_array(values: Any, dtype: Any = None) -> Any:
        return values.copy() if dtype is None else values.astype(dtype)

    def call_numba(values: Any, dtype: Any = None) -> Any:
        return np.array(values) if dtype is None else np.array(values, dtype)

    return copy_array if isinstance(values, types.Array) else call_numba


def matmul(left: Any, right: Any) -> Any:
    """Return `np.dot(left, right)`, for scalars, vectors and matrices of any numeric types."""
    return left @ right


@overload(matmul)
def _overload_matmul(left: Any, right: Any) -> Any:
    def dispatch_by_size(left: Any, right: Any) -> Any:
        if left.size * right.size > _MAX_LOOP_MULTIPLICATIONS * len(right):
            return left @ right
        return _multiply_in_loops(left, right)

    def call_loops(left: Any, right: Any) -> Any:
        return _multiply_in_loops(left, right)

    is_float64 = _has_float64_elements(left) and _has_float64_elements(right)
    return dispatch_by_size if is_float64 and left.ndim + right.ndim > 2 else call_loops


def _multiply_in_loops(left: Any, right: Any) -> Any:
    return left @ right


@overload(_multiply_in_loops, jit_options={"fastmath": {"reassoc", "contract"}})
def _overload_multiply_in_loops(left: Any, right: Any) -> Any:
    def multiply_elementwise(left: Any, right: Any) -> Any:
        return left * right

    if not (isinstance(left, types.Array) and isinstance(right, types.Array)):
        return multiply_elementwise
    dtype = np.result_type(str(left.dtype), str(right.dtype)).type

    def multiply_vectors(left: Any, right: Any) -> Any:
        if len(left) != len(right):
            raise ValueError
        total = dtype(0)
        for j in range(len(left)):
            total += left[j] * right[j]
        return total

    def multiply_matrix_by_vector(left: Any, right: Any) -> Any:
        if left.shape[1] != len(right):
            raise ValueError
        result = np.empty(len(left), dtype)
        for row in range(len(left)):
            total = dtype(0)
            for j in range(len(right)):
                total += left[row, j] * right[j]
            result[row] = total
        return result

    def multiply_matrices(left: Any, right: Any) -> Any:
        if left.shape[1] != len(right):
            raise ValueError
        result = np.empty((len(left), right.shape[1]), dtype)
        for row in range(len(left)):
            for column in range(right.shape[1]):
                result[row, column] = 0
            for j in range(len(right)):
                for column in range(right.shape[1]):
                    result[row, column] += left[row, j] * right[j, column]
        return result

    def multiply_vector_by_matrix(left: Any, right: Any) -> Any:
        return _multiply_in_loops(right.T, left)

    implementations = {
        (1, 1): multiply_vectors,
        (1, 2): multiply_vector_by_matrix,
        (2, 1): multiply_matrix_by_vector,
        (2, 2): multiply_matrices,
    }
    return implementations.get((left.ndim, right.ndim))


@register_jitable
def clip(value: Any, low: Any, high: Any) -> Any:
    """Return `np.clip(value, low, high)`, where each argument may be a scalar or an array."""
    return np.minimum(np.maximum(value, low), high)


@register_jitable
def norm(values: Any) -> Any:
    """Return the Euclidean norm of all elements, without calling BLAS."""
    return np.sqrt(np.sum(np.asarray(np.abs(values) ** 2)))


def roll(values: Any, shift: Any) -> Any:
    return np.roll(values, shift)


@overload(roll)
def _overload_roll(values: Any, shift: Any) -> Any:
    def roll_vector(values: Any, shift: Any) -> Any:
        result, size = np.empty(len(values), values.dtype), len(values)
        offset = shift % max(size, 1)
        for j in range(offset):
            result[j] = values[size - offset + j]
        for j in range(size - offset):
            result[offset + j] = values[j]
        return result

    def call_numba(values: Any, shift: Any) -> Any:
        return np.roll(values, shift)

    return roll_vector if _is_vector(values) else call_numba


def diff(values: Any) -> Any:
    return np.diff(values)


@overload(diff)
def _overload_diff(values: Any) -> Any:
    def subtract_neighbours(values: Any) -> Any:
        return values[1:] - values[:-1]

    def call_numba(values: Any) -> Any:
        return np.diff(values)

    is_numeric_vector = _is_vector(values) and values.dtype != types.boolean
    return subtract_neighbours if is_numeric_vector else call_numba


def _get_element(values: Any, index: int) -> Any:
    """Return `values[index]`, broadcasting a scalar or a vector of length 1."""
    return values[index % len(values)] if np.ndim(values) else values


@overload(_get_element)
def _overload_get_element(values: Any, index: int) -> Any:
    def index_vector(values: Any, index: int) -> Any:
        return values[index if len(values) > 1 else 0]

    def get_scalar(values: Any, index: int) -> Any:
        return values

    return index_vector if _is_vector(values) else get_scalar


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(condition, if_true, if_false)


@overload(where)
def _overload_where(condition: Any, if_true: Any, if_false: Any) -> Any:
    def select_scalar(condition: Any, if_true: Any, if_false: Any) -> Any:
        return if_true if condition else if_false

    def select_elements(condition: Any, if_true: Any, if_false: Any) -> Any:
        result = np.asarray(condition * (if_true + if_false))  # only its shape and dtype matter
        for j in range(len(result)):
            result[j] = (
                _get_element(if_true, j)
                if _get_element(condition, j)
                else _get_element(if_false, j)
            )
        return result

    def call_numba(condition: Any, if_true: Any, if_false: Any) -> Any:
        return np.where(condition, if_true, if_false)

    array_types = [
        value_type
        for value_type in (condition, if_true, if_false)
        if not isinstance(value_type, types.Number | types.Boolean)
    ]
    if not array_types:
        return select_scalar
    return select_elements if all(map(_is_vector, array_types)) else call_numba


def append(first: Any, second: Any) -> Any:
    return np.append(first, second)


@overload(append)
def _overload_append(first: Any, second: Any) -> Any:
    def call_numba(first: Any, second: Any) -> Any:
        return np.append(first, second)

    def append_tuples(first: Any, second: Any) -> Any:
        return append(np.asarray(first), np.asarray(second))

    if any(isinstance(part, types.BaseTuple) for part in (first, second)):
        return append_tuples
    if not (_is_flat(first) and _is_flat(second)):
        return call_numba
    dtype = np.result_type(
        *(str(getattr(part, "dtype", part)) for part in map(types.unliteral, (first, second)))
    ).type

    def append_flat(first: Any, second: Any) -> Any:
        result = np.empty(np.size(first) + np.size(second), dtype)
        for j in range(np.size(first)):
            result[j] = _get_element(first, j)
        for j in range(np.size(second)):
            result[np.size(first) + j] = _get_element(second, j)
        return result

    return append_flat


def _define_concatenation(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a replacement for `original` that joins a tuple of flat parts with `append`."""

    def join_parts(parts: Any) -> Any:
        return original(parts)

    join_parts.__name__ = join_parts.__qualname__ = original.__name__  # for numba's messages

    @overload(join_parts)
    def overload_join_parts(parts: Any) -> Any:
        def join_pair(parts: Any) -> Any:
            return append(parts[0], parts[1])

        def join_recursively(parts: Any) -> Any:
            return append(join_parts(parts[:-1]), parts[-1])

        def call_numba(parts: Any) -> Any:
            return original(parts)

        if not (
            isinstance(parts, types.BaseTuple) and len(parts) > 1 and all(map(_is_flat, parts))
        ):
            return call_numba
        return join_pair if len(parts) == 2 else join_recursively

    return join_parts


concatenate, hstack = _define_concatenation(np.concatenate), _define_concatenation(np.hstack)


def solve(matrix: Any, values: Any) -> Any:
    return np.linalg.solve(matrix, values)


@overload(solve)
def _overload_solve(matrix: Any, values: Any) -> Any:
    def solve_by_elimination(matrix: Any, values: Any) -> Any:
        """Use Gaussian elimination with row pivoting, then back substitution."""
        a, x, size = matrix * 1.0, values * 1.0, len(values)
        if a.shape != (size, size):
            raise ValueError
        if size > _MAX_LOOP_UNKNOWNS:
            return np.linalg.solve(a, x)
        for column in range(size):
            for row in range(column + 1, size):
                if abs(a[row, column]) > abs(a[column, column]):
                    x[row], x[column] = x[column], x[row]
                    for j in range(column, size):
                        a[row, j], a[column, j] = a[column, j], a[row, j]
            if a[column, column] == 0:
                raise ValueError
            for row in range(column + 1, size):
                factor = a[row, column] / a[column, column]
                x[row] -= factor * x[column]
                for j in range(column + 1, size):
                    a[row, j] -= factor * a[column, j]
        for row in range(size - 1, -1, -1):
            for j in range(row + 1, size):
                x[row] -= a[row, j] * x[j]
            x[row] /= a[row, row]
        return x

    def call_numba(matrix: Any, values: Any) -> Any:
        return np.linalg.solve(matrix, values)

    if not (_is_vector(values) and isinstance(matrix, types.Array)):
        return call_numba
    is_complex = any(isinstance(operand.dtype, types.Complex) for operand in (matrix, values))
    return call_numba if is_complex else solve_by_elimination


def assign_slice(target: Any, index: Any, values: Any) -> None:
    """Assign `values` to the slice `index` of `target`. The two may overlap."""
    target[index] = values


@overload(assign_slice)
def _overload_assign_slice(target: Any, index: Any, values: Any) -> Any:
    def assign_vector(target: Any, index: Any, values: Any) -> None:
        view, copy = target[index], copy_if_array(values)
        if len(copy) == len(view):
            for j in range(len(view)):
                view[j] = copy[j]
        elif len(copy) == 1:
            view[:] = copy[0]
        else:
            raise ValueError

    def call_numba(target: Any, index: Any, values: Any) -> None:
        target[index] = values

    return assign_vector if _is_vector(target) and _is_vector(values) else call_numba
