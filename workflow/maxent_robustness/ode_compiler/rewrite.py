"""A compiler pass that rewrites idiomatic NumPy code into code that numba compiles well.

The pass runs on numba's untyped IR, in which each statement performs one operation. It

- replaces NumPy functions, `@`, `**` and slice assignment by those of `numpy_overloads`,
- converts a list to a tuple if it is only returned or passed to a function such as `np.array`,
  since a tuple needs no allocation and may mix types,
- copies the right-hand side of a user's in-place operation, which may overlap the target,
- converts `dtype=float`, `int` and `bool` to NumPy's types, and
- rejects random number generators, which the episode's seed does not control.
"""

import operator
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from maxent_robustness.numerics.numba_compiler import (
    FunctionPass,
    UnsupportedError,
    find_constant,
    find_definition,
    ir,
    register_pass,
    update_definitions,
)
from maxent_robustness.ode_compiler import numpy_overloads
from maxent_robustness.ode_compiler.capture import is_package_function


class _Substitution(NamedTuple):
    """Replace the calls of `original` that have exactly `argument_count` positional arguments."""

    original: Callable[..., Any]
    argument_count: int
    replacement: Callable[..., Any]


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: Sequence[ir.Var]


_SUBSTITUTIONS = (
    _Substitution(np.dot, 2, numpy_overloads.matmul),
    _Substitution(np.matmul, 2, numpy_overloads.matmul),
    _Substitution(np.clip, 3, numpy_overloads.clip),
    _Substitution(np.linalg.norm, 1, numpy_overloads.norm),
    _Substitution(np.linalg.solve, 2, numpy_overloads.solve),
    _Substitution(np.roll, 2, numpy_overloads.roll),
    _Substitution(np.append, 2, numpy_overloads.append),
    _Substitution(np.concatenate, 1, numpy_overloads.concatenate),
    _Substitution(np.hstack, 1, numpy_overloads.hstack),
    _Substitution(np.diff, 1, numpy_overloads.diff),
    _Substitution(np.where, 3, numpy_overloads.where),
)
# Functions that only read their first argument, for which a tuple is equivalent to a list.
_SEQUENCE_READERS = np.array, np.asarray, np.concatenate, np.hstack, np.vstack, np.stack, np.sum
_SEQUENCE_LITERALS = "build_list", "build_tuple"
_COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne
_RNG_TYPES = np.random.Generator, np.random.RandomState, random.Random


@register_pass(mutates_CFG=False, analysis_only=False)
class RewriteNumpy(FunctionPass):
    """Apply the rewrites that the module's docstring lists."""

    _name = "maxent_robustness_rewrite"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        function_ir = state.func_ir
        occurrences = _count_occurrences(function_ir)
        for block in function_ir.blocks.values():
            statements, block.body = block.body, []
            for statement in statements:
                if isinstance(statement, ir.Assign):
                    _reject_rng(function_ir, statement)
                    if (
                        operand := _find_read_only_operand(function_ir, statement.value)
                    ) is not None:
                        _convert_list_to_tuple(function_ir, operand.name, occurrences)
                block.body += _StatementRewriter(function_ir, block.scope, statement).rewrite()
        _remove_unused_attributes(function_ir, occurrences)
        update_definitions(function_ir)
        return True


def _count_occurrences(function_ir: ir.FunctionIR) -> Counter[str]:
    """Return how often each variable is assigned or read."""
    statements = (statement for block in function_ir.blocks.values() for statement in block.body)
    return Counter(variable.name for statement in statements for variable in statement.list_vars())


def _get_operation(value: Any) -> str | None:
    """Return the kind of an IR expression, such as "call" or "binop", or None for other values."""
    return value.op if isinstance(value, ir.Expr) else None


def _remove_unused_attributes(function_ir: ir.FunctionIR, old_occurrences: Counter[str]) -> None:
    """Remove the attribute lookups whose results are unused since the rewrite.

    numba would still infer their types, and it fails on some, such as `np.matmul`.
    """
    occurrences = _count_occurrences(function_ir)
    unused = {name for name, count in occurrences.items() if count == 1 < old_occurrences[name]}
    for block in function_ir.blocks.values():
        block.body = [
            statement
            for statement in block.body
            if not (
                _get_operation(getattr(statement, "value", None)) == "getattr"
                and statement.target.name in unused
            )
        ]


def _reject_rng(function_ir: ir.FunctionIR, assignment: ir.Assign) -> None:
    """Raise if the assigned value is a random module, a generator or a generator's method."""
    value = find_constant(function_ir, assignment.target)
    is_generator = isinstance(getattr(value, "__self__", value), _RNG_TYPES)
    if is_generator or value is np.random or value is random:
        # `diagnostics` reads this mark, since numba does not preserve the exception's type.
        function_ir.func_id.func.uses_unseeded_rng = True
        raise UnsupportedError("Unseeded random numbers", assignment.loc)


def _find_read_only_operand(function_ir: ir.FunctionIR, value: Any) -> ir.Var | None:
    """Return the variable that `value` returns or passes to one of `_SEQUENCE_READERS`, if any."""
    if _get_operation(value) == "cast":  # numba casts every return value
        return value.value
    if _get_operation(value) == "call" and value.args:
        callee = find_constant(function_ir, value.func)
        if any(callee is reader for reader in _SEQUENCE_READERS):
            return value.args[0]
    return None


def _convert_list_to_tuple(
    function_ir: ir.FunctionIR, name: str, occurrences: Counter[str]
) -> None:
    """Convert the list literal `name` and its nested literals, if each is read only once."""
    value = find_definition(function_ir, name) if occurrences[name] == 2 else None
    if value is not None and _get_operation(value) in _SEQUENCE_LITERALS and value.items:
        value.op = "build_tuple"
        for item in value.items:
            _convert_list_to_tuple(function_ir, item.name, occurrences)


class _StatementRewriter:
    """Rewrites one statement, and collects the assignments that must precede it."""

    def __init__(self, function_ir: ir.FunctionIR, scope: ir.Scope, statement: ir.Stmt) -> None:
        self._function_ir, self._scope, self._statement = function_ir, scope, statement
        self._is_user_code = not is_package_function(function_ir.func_id.func)
        self._assignments: list[ir.Assign] = []

    def rewrite(self) -> list[ir.Stmt]:
        """Return the statements that replace the original one."""
        statement = self._statement
        if isinstance(statement, ir.SetItem):
            if _is_slice(self._function_ir, statement.index):
                arguments = statement.target, statement.index, statement.value
                self._assign_temporary(self._create_call(numpy_overloads.assign_slice, arguments))
                return self._assignments
            if self._is_user_code:
                statement.value = self._copy_operand(statement.value)
        elif isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr):
            statement.value = self._rewrite_expression(statement.value)
        return [*self._assignments, statement]

    def _rewrite_expression(self, expression: ir.Expr) -> ir.Expr:
        if expression.op == "inplace_binop" and self._is_user_code:
            expression.rhs = self._copy_operand(expression.rhs)
        elif expression.op == "call":
            expression.kws = [
                (keyword, self._convert_dtype(argument) if keyword == "dtype" else argument)
                for keyword, argument in expression.kws
            ]
        elif _is_product_of_comparisons(self._function_ir, expression):
            expression.fn = operator.and_  # NumPy's product is a boolean, and numba's an integer
        call = _find_replacement(self._function_ir, expression)
        return expression if call is None else self._create_call(call.function, call.arguments)

    def _assign_temporary(self, value: Any) -> ir.Var:
        """Assign `value` to a new variable before the statement, and return that variable."""
        location = self._statement.loc
        variable = self._scope.redefine("$rewritten", location)
        self._assignments.append(ir.Assign(value, variable, location))
        return variable

    def _create_call(self, function: Callable[..., Any], arguments: Sequence[ir.Var]) -> ir.Expr:
        location = self._statement.loc
        callee = self._assign_temporary(ir.Global(function.__name__, function, location))
        return ir.Expr.call(callee, tuple(arguments), (), location)

    def _copy_operand(self, variable: ir.Var) -> ir.Var:
        """Return a variable with the same value that shares no memory with another array."""
        definition = find_definition(self._function_ir, variable)
        if isinstance(definition, ir.Const) or _get_operation(definition) in ("binop", "unary"):
            return variable
        return self._assign_temporary(self._create_call(numpy_overloads.copy_if_array, [variable]))

    def _convert_dtype(self, variable: ir.Var) -> ir.Var:
        """Return a variable that holds NumPy's type if `variable` is `float`, `int` or `bool`."""
        dtype = find_constant(self._function_ir, variable)
        if not any(dtype is builtin for builtin in (float, int, bool)):
            return variable
        return self._assign_temporary(ir.Global("dtype", np.dtype(dtype).type, variable.loc))


def _is_slice(function_ir: ir.FunctionIR, variable: ir.Var) -> bool:
    value = find_definition(function_ir, variable)
    return _get_operation(value) == "call" and find_constant(function_ir, value.func) is slice


def _is_product_of_comparisons(function_ir: ir.FunctionIR, expression: ir.Expr) -> bool:
    if expression.op != "binop" or expression.fn is not operator.mul:
        return False
    factors = (
        find_definition(function_ir, operand) for operand in (expression.lhs, expression.rhs)
    )
    return all(
        _get_operation(factor) == "binop" and factor.fn in _COMPARISONS for factor in factors
    )


def _find_replacement(function_ir: ir.FunctionIR, expression: ir.Expr) -> _Call | None:
    """Return the call into `numpy_overloads` that replaces `expression`, if there is one."""
    if expression.op == "binop" and expression.fn is operator.matmul:
        return _Call(numpy_overloads.matmul, (expression.lhs, expression.rhs))
    if expression.op == "binop" and expression.fn is operator.pow:
        exponent = find_definition(function_ir, expression.rhs)
        is_literal = isinstance(exponent, ir.Const) and isinstance(exponent.value, int | float)
        if is_literal and exponent.value >= 0:
            return None
        return _Call(numpy_overloads.power, (expression.lhs, expression.rhs))
    if expression.op == "call" and not expression.vararg:
        return _find_call_replacement(function_ir, expression)
    return None


def _find_call_replacement(function_ir: ir.FunctionIR, call: ir.Expr) -> _Call | None:
    arguments, keywords = list(call.args), dict(call.kws)
    callee = find_constant(function_ir, call.func)
    definitions = [find_definition(function_ir, argument) for argument in arguments]
    if callee is np.array and len(arguments) == 1 and keywords.keys() <= {"dtype"}:
        if _get_operation(definitions[0]) in _SEQUENCE_LITERALS:
            return None
        return _Call(numpy_overloads.array, [*arguments, *keywords.values()])
    # The replacements take no optional arguments, and no None as in `np.clip(x, None, 1)`.
    if keywords or any(
        isinstance(value, ir.Const) and value.value is None for value in definitions
    ):
        return None
    for original, argument_count, replacement in _SUBSTITUTIONS:
        if callee is original and len(arguments) == argument_count:
            return _Call(replacement, arguments)
    method = find_definition(function_ir, call.func)
    if _get_operation(method) == "getattr" and method.attr == "dot" and len(arguments) == 1:
        return _Call(numpy_overloads.matmul, [method.value, *arguments])
    return None
