"""Compile the Python functions of an `mr.ode` system to machine code with Python's semantics.

Other packages import from this module only. `compile_functions` runs these stages:

1. `capture` copies the functions and every value that they reference, and computes a digest.
2. `program` looks up the digest in the cache. On a hit, no further stage is imported.
3. `pipeline` compiles each copy with numba, adding passes that
   - replace NumPy calls by the loops of `numpy_overloads` (`rewrite`),
   - reject code whose meaning differs in numba (`subset`), and
   - insert runtime checks where only some values make it differ (`guards`, `bindings`).
4. `linker` inlines everything and optimises it with an allocator that LLVM can analyse
   (allocation.ll), which eliminates the allocation of small arrays.

If a stage raises `NotCompilableError`, the caller runs the functions in the interpreter.
`diagnostics` derives that error's message from numba's.
"""

from maxent_robustness.ode_compiler.capture import Closure, unwrap_jitted_helpers
from maxent_robustness.ode_compiler.errors import NotCompilableError
from maxent_robustness.ode_compiler.program import capture_closure, compile_functions

__all__ = [
    "Closure",
    "NotCompilableError",
    "capture_closure",
    "compile_functions",
    "unwrap_jitted_helpers",
]
