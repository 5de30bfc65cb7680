"""Link users' functions into one code library, and eliminate their small temporary arrays.

In code such as `np.array([x[1], -x[0]])`, the allocation costs more than the arithmetic. LLVM can
remove it, but only if it knows the array's size and sees every use. Each function is therefore

1. compiled by numba without optimisation,
2. linked with the allocator of allocation.ll, and marked for inlining all of its callees, and
3. optimised as a whole, with the array sizes known.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from maxent_robustness.numerics import numba_compiler
from maxent_robustness.numerics.function_pointers import Signature
from maxent_robustness.numerics.numba_runtime import Dispatcher, global_compiler_lock
from maxent_robustness.ode_compiler.capture import Closure
from maxent_robustness.ode_compiler.diagnostics import translate_numba_errors
from maxent_robustness.ode_compiler.errors import NotCompilableError
from maxent_robustness.ode_compiler.guards import pop_guard_flag
from maxent_robustness.ode_compiler.pipeline import create_dispatcher

# Eliminating one array can make another dead, which the next round then eliminates.
_OPTIMIZATION_ROUNDS = 3
# LLVM's default limits on its analyses, which a function with a dozen arrays exceeds.
_DEFAULT_ANALYSIS_LIMITS = {
    "capture-tracking-max-uses-to-explore": 100,
    "memdep-block-scan-limit": 100,
    "memdep-block-number-limit": 200,
}
_ANALYSIS_LIMIT_FACTOR = 20


@global_compiler_lock
def link_functions(
    functions: Sequence[Callable[..., None]],
    signatures: Sequence[Signature],
    symbols: Sequence[str],
) -> Any:
    """Return a finalised numba code library that exports each function under its symbol."""
    closure, library = Closure(create_dispatcher), numba_compiler.create_library(symbols[0])
    library.closure = closure  # keeps alive the large arrays that the code references by address
    for function, signature, symbol in zip(functions, signatures, symbols, strict=True):
        entry_point = _create_entry_point(closure.copy(function))
        entry_signature = (types.Tuple(signature),)
        # A loop that is vectorised before its length is known can no longer be fully unrolled.
        with (
            numba_compiler.disable_optimization(),
            warnings.catch_warnings(action="ignore", category=numba_compiler.NumbaWarning),
            translate_numba_errors(closure),
        ):
            entry_point.compile(entry_signature)
        module = _create_standalone_module(entry_point.overloads[entry_signature], symbol)
        with _increase_analysis_limits():
            for _ in range(_OPTIMIZATION_ROUNDS):
                numba_compiler.optimize_module(module)
        library.add_llvm_module(module)
    library.finalize()
    return library


def _create_entry_point(function: Dispatcher) -> Dispatcher:
    """Return a wrapper that calls `function`, and raises if one of its guards set the flag.

    The wrapper takes a single tuple, which numba's calling convention passes as separate arguments.
    """

    def run_guarded(arrays: Any) -> None:
        pop_guard_flag()  # an exception in an earlier call may have left it set
        function(*_borrow_arrays(arrays))
        if pop_guard_flag():
            raise ArithmeticError

    return create_dispatcher(run_guarded)


@intrinsic
def _borrow_arrays(_: Any, arrays: types.BaseTuple) -> Any:
    """Return the arrays with null `meminfo` pointers, so that LLVM removes their reference counts.

    This is safe because the caller owns the arrays for the duration of the call.
    """

    def generate(
        context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]
    ) -> ir.Value:
        result = values[0]
        for index, array_type in enumerate(arrays):
            field = context.data_model_manager[array_type].get_field_position("meminfo")
            null = result.type.elements[index].elements[field](None)
            result = builder.insert_value(result, null, [index, field])
        return result

    return arrays(arrays), generate


@contextmanager
def _increase_analysis_limits() -> Iterator[None]:
    """Multiply LLVM's process-wide analysis limits inside the block."""

    def set_limits(factor: int) -> None:
        for name, default in _DEFAULT_ANALYSIS_LIMITS.items():
            binding.set_option("", f"-{name}={factor * default}")

    set_limits(_ANALYSIS_LIMIT_FACTOR)
    try:
        yield
    finally:
        set_limits(1)


def _create_standalone_module(compile_result: Any, symbol: str) -> binding.ModuleRef:
    """Return the function's LLVM module, linked with allocation.ll and exporting only `symbol`."""
    module = numba_compiler.get_llvm_module(compile_result)
    for function in module.functions:
        if function.name == numba_compiler.RESHAPE_SYMBOL:
            function.name = "reshape"  # defined in allocation.ll
    allocator = binding.parse_assembly(Path(__file__).with_name("allocation.ll").read_text())
    allocator.triple, allocator.data_layout = module.triple, module.data_layout
    module.link_in(allocator)
    for function in module.functions:
        if function.name == numba_compiler.get_symbol_name(compile_result):
            function.name = symbol
        elif not function.is_declaration:
            function.linkage = "internal"
            if b"noinline" not in b" ".join(function.attributes):
                function.add_function_attribute("alwaysinline")
    for variable in module.global_variables:
        if variable.name.startswith(numba_compiler.UNRESOLVED_SYMBOL_PREFIX):
            raise NotCompilableError("A recursive function cannot be compiled. Write a loop.")
        if not variable.is_declaration and variable.linkage.name != "common":
            variable.linkage = "internal"
    return module
