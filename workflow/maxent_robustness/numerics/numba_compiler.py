"""Adapter for the private numba interfaces that extend its compiler: the IR, passes and codegen.

Only `ode_compiler` uses this module, and only on a cache miss. `numba_runtime` holds the
interfaces that every job needs, and describes the contract test.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import binding
from numba.core import ir, ir_utils
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import NumbaError, NumbaWarning, UnsupportedError
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.core.typed_passes import NativeLowering, NopythonTypeInference
from numba.core.untyped_passes import InlineClosureLikes, IRProcessing

__all__ = [
    "NO_WRAPPER_OPTIONS",
    "RESHAPE_SYMBOL",
    "UNRESOLVED_SYMBOL_PREFIX",
    "CompilerBase",
    "DefaultPassBuilder",
    "FunctionPass",
    "IRProcessing",
    "InlineClosureLikes",
    "Lower",
    "NativeLowering",
    "NopythonTypeInference",
    "NumbaWarning",
    "UnsupportedError",
    "create_library",
    "disable_optimization",
    "find_constant",
    "find_definition",
    "get_llvm_module",
    "get_symbol_name",
    "ir",
    "list_definitions",
    "optimize_module",
    "register_pass",
    "update_definitions",
]

NO_WRAPPER_OPTIONS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
"""JIT options of a function that only compiled code calls."""

RESHAPE_SYMBOL = "numba_attempt_nocopy_reshape"
"""The C function that numba's `reshape` calls to compute the new strides."""

UNRESOLVED_SYMBOL_PREFIX = ".numba.unresolved"
"""The prefix of the global variables through which numba makes recursive calls."""


def find_definition(function_ir: ir.FunctionIR, variable: ir.Var | str) -> Any:
    """Return the value assigned to `variable`, following copies, or None unless it is unique."""
    return ir_utils.guard(ir_utils.get_definition, function_ir, variable)


def find_constant(function_ir: ir.FunctionIR, variable: ir.Var) -> Any:
    """Return the compile-time value of `variable`, or None if it has none."""
    try:
        return function_ir.infer_constant(variable)
    except NumbaError:
        return None


def list_definitions(function_ir: ir.FunctionIR, variable: ir.Var) -> list[Any]:
    """Return every value that is assigned to `variable`."""
    return function_ir._definitions[variable.name]


def update_definitions(function_ir: ir.FunctionIR) -> None:
    """Rebuild the table of definitions, which is stale after a pass has edited statements."""
    function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)


def create_library(name: str) -> Any:
    """Return an empty code library that can be serialised once it is finalised."""
    library = cpu_target.target_context.codegen().create_library(name)
    library.enable_object_caching()
    return library


def get_llvm_module(compile_result: Any) -> binding.ModuleRef:
    """Return a copy of the LLVM module of a compiled function, its callees included."""
    return binding.parse_assembly(compile_result.library.get_llvm_str())


def get_symbol_name(compile_result: Any) -> str:
    """Return the mangled name of a compiled function in its LLVM module."""
    return compile_result.fndesc.llvm_func_name


def optimize_module(module: binding.ModuleRef) -> None:
    """Run numba's LLVM optimisation pipeline on `module`, without loop vectorisation."""
    pass_builder = cpu_target.target_context.codegen()._pass_builder(loop_vectorize=False)
    pass_builder.getModulePassManager().run(module, pass_builder)


@contextmanager
def disable_optimization() -> Iterator[None]:
    """Set numba's optimisation level to 0 inside the block."""
    previous_level = numba.config.OPT
    numba.config.OPT = type(previous_level)(0)
    try:
        yield
    finally:
        numba.config.OPT = previous_level
