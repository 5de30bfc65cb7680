"""numba's nopython pipeline, extended by this package's compiler passes.

Every function gets the rewrites of `rewrite` and the side-effect analysis of `subset`. A user's
function also gets bounds checks, the subset check, and the runtime checks of `bindings` and
`guards`. This package's own functions, such as the integrators, run without those checks.
"""

from collections.abc import Callable
from typing import Any, override

import numba

from maxent_robustness.numerics.numba_compiler import (
    NO_WRAPPER_OPTIONS,
    CompilerBase,
    DefaultPassBuilder,
    InlineClosureLikes,
    IRProcessing,
    NativeLowering,
    NopythonTypeInference,
)
from maxent_robustness.numerics.numba_runtime import Dispatcher
from maxent_robustness.ode_compiler.bindings import GuardBindings
from maxent_robustness.ode_compiler.capture import is_package_function, walk_code
from maxent_robustness.ode_compiler.guards import GuardedLowering
from maxent_robustness.ode_compiler.rewrite import RewriteNumpy
from maxent_robustness.ode_compiler.subset import CheckSubset, RecordSideEffects


def create_dispatcher(function: Callable[..., Any]) -> Dispatcher:
    """Return a numba dispatcher that compiles `function` with the extended pipeline.

    Only compiled code can call it.
    """
    dispatcher = numba.njit(
        function,
        boundscheck=not is_package_function(function),
        error_model="numpy",  # a division by zero does not raise; `guards` detects it
        pipeline_class=_Compiler,
        **NO_WRAPPER_OPTIONS,
    )
    # `subset` rejects dispatchers without this mark, which numba creates for nested functions.
    dispatcher.is_checked = True
    return dispatcher


class _Compiler(CompilerBase):
    @override
    def compile_extra(self, function: Any) -> Any:
        self._function = function
        # The mark remains if compilation raises. It locates the errors that name no source line.
        function.has_compile_error = True
        compile_result = super().compile_extra(function)
        function.has_compile_error = False
        return compile_result

    @override
    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(RewriteNumpy, IRProcessing)
        pipeline.add_pass_after(RecordSideEffects, NopythonTypeInference)
        if not is_package_function(self._function):
            pipeline.add_pass_after(GuardBindings, IRProcessing)
            has_nested_functions = len(list(walk_code(self._function.__code__))) > 1
            if has_nested_functions:  # their statements enter the IR only when they are inlined
                pipeline.add_pass_after(RewriteNumpy, InlineClosureLikes)
            pipeline.add_pass_after(CheckSubset, NopythonTypeInference)
            pipeline.passes = [
                (GuardedLowering if compiler_pass is NativeLowering else compiler_pass, description)
                for compiler_pass, description in pipeline.passes
            ]
        pipeline.finalize()
        return [pipeline]
