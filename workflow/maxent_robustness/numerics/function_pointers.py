"""Indirect calls between kernels.

numba compiles a caller again for each function that it is passed. The rollout kernel takes a
system's functions as integer addresses instead, so it is compiled once for all systems.
`numba_runtime.get_function_address` returns such an address.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from maxent_robustness.numerics.numba_runtime import cgutils, emit_indirect_call

Signature = tuple[types.Type, ...]
"""The numba types of the arguments of a function that returns nothing."""


@intrinsic
def call_address(_: Any, address: types.Integer, arguments: types.BaseTuple) -> Any:
    """Call the function at `address` with the tuple `arguments`. Return False if it raised.

    The types of `arguments` must equal the function's signature, which is not checked.
    """

    def generate(
        context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]
    ) -> ir.Value:
        argument_values = cgutils.unpack_tuple(builder, values[1])
        return emit_indirect_call(context, builder, values[0], tuple(arguments), argument_values)

    return types.boolean(types.intp, arguments), generate
