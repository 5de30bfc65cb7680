"""Runtime guards for operations whose result in numba differs from Python's for some values.

numba has one type for `float` and `np.float64`, and one for `int` and `np.int64`. At a division by
zero, an overflow or a domain error these behave differently in Python, so the machine code only
sets a flag. Its entry point then fails, and the caller repeats the step in Python. Unlike an
exception, the flag leaks no array.

The guards are emitted while numba lowers the typed IR of a user's function to LLVM IR.
"""

import math
import operator
from collections.abc import Mapping
from typing import Any, override

from llvmlite import ir as llvm
from numba import types
from numba.extending import intrinsic

from maxent_robustness.numerics.numba_compiler import Lower, NativeLowering, ir, register_pass
from maxent_robustness.numerics.numba_runtime import cgutils
from maxent_robustness.ode_compiler import numpy_overloads

TypeMap = Mapping[str, types.Type]
"""The inferred type of each IR variable, by its name."""

_FLAG_NAME = "maxent_robustness_needs_python"
_BYTE, _DOUBLE = llvm.IntType(8), llvm.DoubleType()
_MAX_EXACT_INTEGER = 2.0**53
_MAX_SHIFT = 62

_CHECKED_ARITHMETIC = {
    operator.add: "sadd_with_overflow",
    operator.sub: "ssub_with_overflow",
    operator.mul: "smul_with_overflow",
}
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod, divmod
_POWERS = operator.pow, pow, numpy_overloads.power


def _get_flag_pointer(builder: llvm.IRBuilder) -> llvm.GlobalVariable:
    """Return the flag, which the linker merges across all modules of one program."""
    if _FLAG_NAME not in builder.module.globals:
        flag = llvm.GlobalVariable(builder.module, _BYTE, _FLAG_NAME)
        flag.linkage, flag.initializer = "linkonce_odr", _BYTE(0)
    return builder.module.globals[_FLAG_NAME]


@intrinsic
def pop_guard_flag(_: Any) -> Any:
    """Return whether a guard has set the flag since the last call, and clear it."""

    def generate(context: Any, builder: llvm.IRBuilder, signature: Any, values: Any) -> llvm.Value:
        pointer = _get_flag_pointer(builder)
        has_fired = cgutils.is_true(builder, builder.load(pointer))
        builder.store(_BYTE(0), pointer)
        return has_fired

    return types.boolean(), generate


def get_callee(typemap: TypeMap, call: ir.Expr) -> Any:
    """Return the library function that an IR call invokes, or None for any other callable."""
    callee_type = typemap[call.func.name]
    return callee_type.typing_key if isinstance(callee_type, types.Function) else None


def _is_integer(value_type: types.Type) -> bool:
    return isinstance(value_type, types.Integer | types.Boolean)


def _is_real(value_type: types.Type) -> bool:
    return _is_integer(value_type) or isinstance(value_type, types.Float)


class _GuardedLower(Lower):
    """numba's lowering of IR statements, with a guard around each operation that needs one."""

    @override
    def lower_inst(self, inst: ir.Inst) -> None:
        if isinstance(inst, ir.SetItem):
            self._check_mask(inst.target, inst.index)
        super().lower_inst(inst)

    @override
    def lower_expr(self, resty: types.Type, expr: ir.Expr) -> llvm.Value:
        if expr.op == "getitem":
            self._check_mask(expr.value, expr.index)
        elif expr.op == "inplace_binop":
            self._check_broadcast(expr.lhs, expr.rhs)
        result = super().lower_expr(resty, expr)
        if expr.op == "binop":
            function, operands = expr.fn, [expr.lhs, expr.rhs]
        elif expr.op == "inplace_binop":
            function, operands = expr.immutable_fn, [expr.lhs, expr.rhs]
        elif expr.op == "call" and expr.args:
            function, operands = get_callee(self.fndesc.typemap, expr), expr.args
        else:
            return result
        if not all(_is_real(self.typeof(operand.name)) for operand in operands):
            return result
        if function in _CHECKED_ARITHMETIC and isinstance(resty, types.Integer):
            return self._lower_checked_arithmetic(function, operands)
        self._check_scalar_operation(function, operands, result, resty)
        return result

    def _lower_checked_arithmetic(self, function: Any, operands: list[ir.Var]) -> llvm.Value:
        """Emit an int64 `+`, `-` or `*` that sets the flag on overflow."""
        left, right = (self._load_as(operand, types.int64) for operand in operands)
        pair = getattr(self.builder, _CHECKED_ARITHMETIC[function])(left, right)
        self._set_flag_if(self.builder.extract_value(pair, 1))
        return self.builder.extract_value(pair, 0)

    def _check_scalar_operation(
        self, function: Any, operands: list[ir.Var], result: llvm.Value, result_type: types.Type
    ) -> None:
        """Set the flag for operands at which Python may raise, or may give another result."""
        builder = self.builder
        values = [self._load_as(operand, types.float64) for operand in operands]
        is_math = getattr(function, "__module__", None) == math.__name__
        takes_float = isinstance(self.typeof(operands[0].name), types.Float)
        takes_integers = all(_is_integer(self.typeof(operand.name)) for operand in operands)
        if function in _DIVISIONS:
            self._set_flag_if(builder.fcmp_ordered("==", values[1], _DOUBLE(0)))
        elif function in _POWERS and takes_integers:
            power = builder.module.declare_intrinsic("llvm.pow", [_DOUBLE])
            self._set_flag_unless_below(builder.call(power, values), _MAX_EXACT_INTEGER)
            if _is_integer(result_type):
                self._set_flag_if(builder.fcmp_ordered("<", values[1], _DOUBLE(0)))
        elif function in (operator.lshift, operator.rshift):
            shift = self._load_as(operands[1], types.int64)
            self._set_flag_if(builder.icmp_unsigned(">", shift, shift.type(_MAX_SHIFT)))
            if function is operator.lshift:
                factor = builder.sitofp(builder.shl(shift.type(1), shift), _DOUBLE)
                self._set_flag_unless_below(builder.fmul(values[0], factor), _MAX_EXACT_INTEGER)
        elif function in (min, max):  # with NaN, Python's result depends on the order
            for value in values:
                self._set_flag_if(builder.fcmp_unordered("uno", value, value))
        elif isinstance(result_type, types.Float) and (is_math or function in _POWERS):
            self._set_flag_unless_below(result, math.inf)
        elif isinstance(result_type, types.Integer) and takes_float:  # int, round, math.floor
            self._set_flag_unless_below(values[0], _MAX_EXACT_INTEGER)

    def _check_mask(self, array: ir.Var, index: ir.Var) -> None:
        """Raise if a boolean `index` differs in shape from `array`. numba does not check that."""
        if getattr(self.typeof(index.name), "dtype", None) == types.boolean:
            for size, mask_size in zip(
                self._get_shape(array), self._get_shape(index), strict=False
            ):
                self._raise_if(self.builder.icmp_signed("!=", size, mask_size))

    def _check_broadcast(self, target: ir.Var, operand: ir.Var) -> None:
        """Raise if `operand` does not broadcast to `target`, which numba's `+=` does not check."""
        shapes = (reversed(self._get_shape(variable)) for variable in (target, operand))
        for size, operand_size in zip(*shapes, strict=False):
            differs = self.builder.icmp_signed("!=", operand_size, size)
            is_not_one = self.builder.icmp_signed("!=", operand_size, size.type(1))
            self._raise_if(self.builder.and_(differs, is_not_one))

    def _get_shape(self, variable: ir.Var) -> list[llvm.Value]:
        """Return the length of each axis, or an empty list if `variable` is not an array."""
        array_type = self.typeof(variable.name)
        if not isinstance(array_type, types.Array):
            return []
        value = self.loadvar(variable.name)
        array = self.context.make_array(array_type)(self.context, self.builder, value)
        return cgutils.unpack_tuple(self.builder, array.shape)

    def _load_as(self, variable: ir.Var, value_type: types.Type) -> llvm.Value:
        value = self.loadvar(variable.name)
        return self.context.cast(self.builder, value, self.typeof(variable.name), value_type)

    def _set_flag_unless_below(self, value: llvm.Value, limit: float) -> None:
        """Set the flag if |value| ≥ `limit`, or if `value` is NaN."""
        absolute = self.builder.module.declare_intrinsic("llvm.fabs", [_DOUBLE])
        magnitude = self.builder.call(absolute, [value])
        self._set_flag_if(self.builder.fcmp_unordered(">=", magnitude, _DOUBLE(limit)))

    def _set_flag_if(self, condition: llvm.Value) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self.builder.store(_BYTE(1), _get_flag_pointer(self.builder))

    def _raise_if(self, condition: llvm.Value) -> None:
        """Raise at once, since continuing with the flag set would access memory out of bounds."""
        with cgutils.if_unlikely(self.builder, condition):
            self.return_exception(ValueError)


@register_pass(mutates_CFG=True, analysis_only=False)
class GuardedLowering(NativeLowering):
    """The replacement for numba's lowering pass in the pipeline of users' functions."""

    _name = "maxent_robustness_guarded_lowering"

    @property
    def lowering_class(self) -> type:
        return _GuardedLower
