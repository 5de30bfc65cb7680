"""The subset of Python and NumPy that has the same meaning in numba. Other code runs uncompiled.

The rules apply to the typed IR of users' functions, so they also cover branches that no trial
episode takes. Each `_check_*` generator yields the reason for every violation that it finds.
"""

import builtins
import math
import operator
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numba import types

from maxent_robustness.numerics.numba_compiler import (
    FunctionPass,
    UnsupportedError,
    ir,
    list_definitions,
    register_pass,
)
from maxent_robustness.ode_compiler import numpy_overloads
from maxent_robustness.ode_compiler.guards import TypeMap, get_callee


def _list_functions(module: ModuleType, names: str, max_arguments: float) -> dict[Any, float]:
    """Map each function of `module` in the space-separated `names` to `max_arguments`."""
    return {getattr(module, name): max_arguments for name in names.split()}


# The supported functions, each with its maximum number of positional arguments (without `out`).
_FUNCTIONS = {
    **_list_functions(
        builtins,
        "abs all any bool complex divmod enumerate float int iter len list max min range round "
        "slice sum tuple zip",
        math.inf,
    ),
    **_list_functions(builtins, "pow", 2),
    **_list_functions(
        np,
        "all amax amin any argmax argmin ascontiguousarray atleast_1d atleast_2d column_stack copy "
        "cumprod cumsum flatnonzero flip fliplr flipud hstack imag max mean median min ndim "
        "nonzero prod ravel real shape sinc size sort std trace var vstack",
        1,
    ),
    **_list_functions(
        np,
        "append around array asarray concatenate convolve count_nonzero cross diag diff dot empty "
        "empty_like expand_dims identity kron ones ones_like outer repeat reshape resize roll "
        "round stack sum transpose tril triu zeros zeros_like",
        2,
    ),
    **_list_functions(
        np, "arange clip eye full full_like interp linspace searchsorted trapezoid where", 3
    ),
    **_list_functions(np.linalg, "cholesky det inv matrix_power norm pinv solve", 2),
}
_KEYWORDS = {"axis", "decimals", "dtype", "dx", "k", "ndigits", "num", "shape", "side", "start"}
_ARRAY_ATTRIBUTES = frozenset(
    "T all any argmax argmin astype clip conj copy cumprod cumsum dtype fill flatten imag item max "  # noqa: SIM905
    "mean min ndim nonzero prod ravel real repeat reshape shape size sort std sum transpose "
    "var".split()
)
_NUMBER_TYPES = types.int64, types.float64, types.complex128
# For boolean operands, Python returns an integer, whereas NumPy returns a boolean or raises.
_BOOLEAN_ARITHMETIC = (
    operator.add, operator.sub, operator.neg, operator.pow, operator.floordiv, operator.mod,
    numpy_overloads.matmul, numpy_overloads.power, numpy_overloads.diff,
    np.convolve, np.cross, np.diff, np.dot, np.kron, np.outer, np.subtract, np.negative,
)  # fmt: skip
# Functions whose result never shares memory with an argument.
_CONSTRUCTORS = (
    np.array, np.copy, np.empty, np.full, np.ones, np.zeros, np.eye,
    np.empty_like, np.full_like, np.ones_like, np.zeros_like,
    numpy_overloads.array, numpy_overloads.matmul,
)  # fmt: skip


@register_pass(mutates_CFG=False, analysis_only=True)
class CheckSubset(FunctionPass):
    """Raise `UnsupportedError` at the first statement that is outside the subset."""

    _name = "maxent_robustness_check_subset"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in block.body:
                for reason in _find_violations(statement, state.typemap):
                    raise UnsupportedError(reason, statement.loc)
            _check_evaluation_order(block, state.typemap)
        return False


@register_pass(mutates_CFG=False, analysis_only=True)
class RecordSideEffects(FunctionPass):
    """Set the function's `has_side_effects`: whether it may write to an array of its caller."""

    _name = "maxent_robustness_record_side_effects"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        function_ir = state.func_ir
        state.func_id.func.has_side_effects = any(
            not _is_local(function_ir, state.typemap, array, set())
            for block in function_ir.blocks.values()
            for statement in block.body
            for array in _get_written_variables(statement, state.typemap)
        )
        return False


def _get_expression(statement: ir.Stmt) -> ir.Expr | None:
    """Return the expression that `statement` assigns, or None if it assigns none."""
    is_expression = isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr)
    return statement.value if is_expression else None


def _get_element_type(value_type: types.Type) -> types.Type:
    """Return the innermost element type of nested homogeneous containers."""
    while isinstance(value_type, types.Array | types.List | types.UniTuple):
        value_type = value_type.dtype
    return types.unliteral(value_type)


def _get_leaf_types(value_type: types.Type) -> Iterator[types.Type]:
    """Yield the element types inside `value_type`, including those of mixed tuples."""
    if isinstance(value_type := _get_element_type(value_type), types.BaseTuple):
        for item_type in value_type:
            yield from _get_leaf_types(item_type)
    else:
        yield value_type


def _is_narrowing(source_type: types.Type, target_type: types.Type) -> bool:
    """Return whether a store converts downwards in the order bool < int < float < complex."""
    order = types.boolean, *_NUMBER_TYPES
    target = _get_element_type(target_type)
    wider = order[order.index(target) + 1 :] if target in order else ()
    return any(leaf in wider for leaf in _get_leaf_types(source_type))


def _find_violations(statement: ir.Stmt, typemap: TypeMap) -> Iterator[str]:
    if isinstance(statement, ir.SetItem | ir.StaticSetItem):
        target_type = typemap[statement.target.name]
        yield from _check_store(typemap[statement.value.name], target_type)
        if isinstance(statement, ir.SetItem):
            yield from _check_index(target_type, typemap[statement.index.name])
    if not isinstance(statement, ir.Assign):
        return
    for leaf in _get_leaf_types(typemap[statement.target.name]):
        if isinstance(leaf, types.Number) and leaf not in _NUMBER_TYPES:
            yield f"numba promotes {leaf} differently from NumPy. Use float64 or int64"
        elif isinstance(leaf, types.DictType | types.LiteralStrKeyDict | types.Set | types.Record):
            yield "numba fixes the types in a dict, a set or a record. Use an array or a tuple"
        elif isinstance(leaf, types.Dispatcher) and not hasattr(leaf.dispatcher, "is_checked"):
            yield "A nested function is passed as a value. Define it at the top level"
    if (expression := _get_expression(statement)) is None:
        return
    if expression.op == "getattr":
        yield from _check_attribute(typemap[expression.value.name], expression.attr)
    elif expression.op == "getitem":
        yield from _check_index(typemap[expression.value.name], typemap[expression.index.name])
    elif expression.op == "call":
        yield from _check_call(expression, typemap)
    elif expression.op in ("binop", "inplace_binop", "unary"):
        yield from _check_operator(expression, typemap)


def _check_attribute(owner_type: types.Type, name: str) -> Iterator[str]:
    if isinstance(owner_type, types.Array):
        if name not in _ARRAY_ATTRIBUTES:
            yield f"numba's `.{name}` may differ from NumPy's"
        elif name == "reshape" and owner_type.layout == "F":
            yield "numba cannot reshape a transposed array. Copy it first"


def _check_store(value_type: types.Type, container_type: types.Type) -> Iterator[str]:
    if _is_narrowing(value_type, container_type):
        yield (
            f"A container of {_get_element_type(container_type)} would truncate this value. "
            "Create it from floats, as in [0.0, 0.0]"
        )


def _check_index(container_type: types.Type, index_type: types.Type) -> Iterator[str]:
    if isinstance(container_type, types.Array):
        is_tuple = isinstance(index_type, types.BaseTuple)
        for part in index_type if is_tuple else [index_type]:
            is_sequence = isinstance(part, types.Array | types.List)
            if isinstance(part, types.Boolean) or (is_tuple and is_sequence):
                yield "numba's advanced indexing may differ from NumPy's"


def _check_operator(expression: ir.Expr, typemap: TypeMap) -> Iterator[str]:
    function = expression.immutable_fn if expression.op == "inplace_binop" else expression.fn
    operands = [expression.value] if expression.op == "unary" else [expression.lhs, expression.rhs]
    operand_types = [typemap[operand.name] for operand in operands]
    yield from _check_arithmetic(function, operand_types)
    left, right = operand_types[0], operand_types[-1]
    if function is operator.mul and all(isinstance(t, types.Boolean) for t in operand_types):
        yield "A product of booleans is an integer in Python, and a boolean in NumPy. Use `and`"
    if function is operator.invert and isinstance(left, types.Boolean):
        yield "`~` of a boolean is -2 or -1 in Python, and a negation in NumPy. Use `not`"
    if expression.op == "inplace_binop" and isinstance(left, types.Array | types.List):
        yield from _check_store(types.float64 if function is operator.truediv else right, left)
        if getattr(right, "ndim", 0) > getattr(left, "ndim", math.inf):
            yield "The right operand has more dimensions than the array that it updates"


def _check_arithmetic(function: Any, operand_types: list[types.Type]) -> Iterator[str]:
    elements = {_get_element_type(operand_type) for operand_type in operand_types}
    if function in _BOOLEAN_ARITHMETIC and elements == {types.boolean}:
        yield "Arithmetic on booleans differs between Python and NumPy. Write `1 * a + b`"
    has_array = any(isinstance(operand_type, types.Array) for operand_type in operand_types)
    is_power = function is np.power or (function is numpy_overloads.power and has_array)
    if is_power and elements == {types.int64}:
        yield "NumPy rejects negative powers of integers, and numba does not. Use a float base"


def _check_call(call: ir.Expr, typemap: TypeMap) -> Iterator[str]:
    callee_type, callee = typemap[call.func.name], get_callee(typemap, call)
    argument_types = [typemap[argument.name] for argument in call.args]
    if isinstance(callee_type, types.BoundFunction):
        if isinstance(callee_type.this, types.List):  # append, insert, extend
            yield from _check_store(types.Tuple(argument_types), callee_type.this)
        elif callee_type.typing_key not in ("array.reshape", "array.transpose"):
            yield from _check_arguments("method", call, 2)
        return
    if callee is None:
        return
    yield from _check_arithmetic(callee, argument_types)
    if callee is numpy_overloads.assign_slice:
        yield from _check_store(argument_types[2], argument_types[0])
    package = (getattr(callee, "__module__", None) or "").partition(".")[0]
    if package in ("math", "numba", "maxent_robustness"):
        return
    name = getattr(callee, "__name__", callee)
    max_arguments = callee.nin if isinstance(callee, np.ufunc) else _FUNCTIONS.get(callee)
    if max_arguments is None:
        yield f"numba's `{name}` may differ from Python's"
    elif callee is range and any(isinstance(item, types.Float) for item in argument_types):
        yield "An argument of `range` is a float. Convert it with `int`"
    else:
        yield from _check_arguments(f"`{name}`", call, max_arguments)


def _check_arguments(name: str, call: ir.Expr, max_arguments: float) -> Iterator[str]:
    if len(call.args) > max_arguments or not dict(call.kws).keys() <= _KEYWORDS:
        yield f"numba's {name} may differ from NumPy's with `out` or another optional argument"


def _check_evaluation_order(block: ir.Block, typemap: TypeMap) -> None:
    """Raise if an array may be modified between two parts of one array expression.

    numba fuses the expression into a single loop, which runs after all calls inside it. `pending`
    holds the temporaries that numba may defer, and `stale` those that precede such a write.
    """
    pending: set[str] = set()
    stale: set[str] = set()
    for statement in block.body:
        expression = _get_expression(statement)
        if expression is not None and _is_elementwise(expression, typemap):
            if stale & {variable.name for variable in expression.list_vars()}:
                raise UnsupportedError(
                    "A call in this expression edits an array in place, and numba would reorder "
                    "the two. Make the call in a statement of its own",
                    statement.loc,
                )
            if statement.target.is_temp and isinstance(typemap[statement.target.name], types.Array):
                pending.add(statement.target.name)
        elif _get_written_variables(statement, typemap):
            stale |= pending


def _is_elementwise(expression: ir.Expr, typemap: TypeMap) -> bool:
    if expression.op == "call":
        return isinstance(get_callee(typemap, expression), np.ufunc)
    return expression.op in ("binop", "unary")


def _get_written_variables(statement: ir.Stmt, typemap: TypeMap) -> list[ir.Var]:
    """Return the variables through which the statement may write to an array."""
    if isinstance(statement, ir.SetItem | ir.StaticSetItem):
        return [statement.target]
    if (expression := _get_expression(statement)) is None:
        return []
    if expression.op == "inplace_binop" and isinstance(typemap[expression.lhs.name], types.Array):
        return [expression.lhs]
    if expression.op == "getattr" and expression.attr in ("sort", "fill"):
        return [expression.value]
    if expression.op != "call":
        return []
    if get_callee(typemap, expression) is numpy_overloads.assign_slice:
        return expression.args[:1]
    callee_type = typemap[expression.func.name]
    is_helper = isinstance(callee_type, types.Dispatcher)
    if is_helper and getattr(callee_type.dispatcher.py_func, "has_side_effects", True):
        return [variable for variable in expression.list_vars() if variable != expression.func]
    return []


def _is_local(
    function_ir: ir.FunctionIR, typemap: TypeMap, variable: ir.Var, visited: set[str]
) -> bool:
    """Return whether the variable is a scalar, or an array that this function has created."""
    if variable is ir.UNDEFINED or variable.name in visited:
        return True
    if isinstance(typemap[variable.name], types.Number | types.Boolean):
        return True
    visited.add(variable.name)
    for value in list_definitions(function_ir, variable):
        operation = value.op if isinstance(value, ir.Expr) else None
        if isinstance(value, ir.Var):
            sources = [value]
        elif operation == "phi":
            sources = value.incoming_values
        elif operation == "build_list":
            sources = value.items
        elif operation == "inplace_binop":
            sources = [value.lhs]
        elif operation in ("getitem", "static_getitem"):
            sources = [value.value]
        elif operation and _is_new_array(value, typemap):
            sources = []
        else:
            return False
        if not all(_is_local(function_ir, typemap, source, visited) for source in sources):
            return False
    return True


def _is_new_array(expression: ir.Expr, typemap: TypeMap) -> bool:
    if expression.op != "call":
        return _is_elementwise(expression, typemap)
    is_copy = getattr(typemap[expression.func.name], "typing_key", None) == "array.copy"
    callee = get_callee(typemap, expression)
    return is_copy or callee in _CONSTRUCTORS or isinstance(callee, np.ufunc)
