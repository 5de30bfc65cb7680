"""A compiler pass that raises `UnboundLocalError` wherever Python does.

numba would read zero or a null pointer from a variable that has not been assigned. The pass also
rejects functions that it cannot guard: those with `try` or `with`, and those in which a possibly
unbound variable is combined with `del` or occurs in a nested function.
"""

import dis
from collections.abc import Iterator
from typing import Any

from numba.extending import register_jitable

from maxent_robustness.numerics.numba_compiler import (
    FunctionPass,
    UnsupportedError,
    ir,
    register_pass,
    update_definitions,
)
from maxent_robustness.ode_compiler.capture import walk_code


@register_jitable
def _check_bound(is_bound: bool) -> None:
    if not is_bound:
        raise UnboundLocalError


@register_pass(mutates_CFG=False, analysis_only=False)
class GuardBindings(FunctionPass):
    """Give each variable that may be unbound a flag, which an assignment sets and a read checks."""

    _name = "maxent_robustness_guard_bindings"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        function_ir, code = state.func_ir, state.func_id.code
        for nested_code in walk_code(code):
            opcodes = {instruction.opname for instruction in dis.get_instructions(nested_code)}
            if "PUSH_EXC_INFO" in opcodes:
                raise UnsupportedError(
                    "`try` and `with` behave differently in numba", function_ir.loc
                )
            if "LOAD_FAST_CHECK" in opcodes and (
                nested_code is not code or "DELETE_FAST" in opcodes
            ):
                raise UnsupportedError("A local variable may be unbound", function_ir.loc)
        # CPython emits LOAD_FAST_CHECK exactly where it cannot prove that a variable is bound.
        names = {
            instruction.argval
            for instruction in dis.get_instructions(code)
            if instruction.opname == "LOAD_FAST_CHECK"
        }
        if not names:
            return False
        entry = function_ir.blocks[min(function_ir.blocks)]
        flags = {
            name: entry.scope.redefine(f"{name}__is_bound", entry.loc) for name in sorted(names)
        }
        for block in function_ir.blocks.values():
            block.body = [
                new for old in block.body for new in _insert_checks(old, flags, block.scope)
            ]
        entry.body[:0] = [_assign_flag(flag, False) for flag in flags.values()]
        update_definitions(function_ir)
        return True


def _assign_flag(flag: ir.Var, is_bound: bool) -> ir.Assign:
    return ir.Assign(ir.Const(is_bound, flag.loc, use_literal_type=False), flag, flag.loc)


def _insert_checks(
    statement: ir.Stmt, flags: dict[str, ir.Var], scope: ir.Scope
) -> Iterator[ir.Stmt]:
    """Yield the statement, with a check before each read and a flag set after its assignment."""
    location, variables = statement.loc, statement.list_vars()
    target = statement.target if isinstance(statement, ir.Assign) else None
    if target is not None:
        variables.remove(target)
    for variable in variables:
        if flag := flags.get(variable.unversioned_name):
            check, result = (scope.redefine("$check_bound", location) for _ in range(2))
            yield ir.Assign(ir.Global("check_bound", _check_bound, location), check, location)
            yield ir.Assign(ir.Expr.call(check, [flag], (), location), result, location)
    yield statement
    if target is not None and (flag := flags.get(target.unversioned_name)):
        yield _assign_flag(flag, True)
