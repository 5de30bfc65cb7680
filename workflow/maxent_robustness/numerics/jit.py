"""Decorators that compile kernels with numba, and the directory that caches their machine code.

Kernels are compiled without numba's memory runtime, so they cannot allocate and do not count
references. They are also compiled without `fastmath`, so sums keep their order and NaN checks are
not optimised away.
"""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite import binding

from maxent_robustness.numerics import numba_runtime
from maxent_robustness.storage.cache import get_cache_directory

DOWNSTREAM_OF_KERNELS = ("evaluation", "analysis", "reporting", "api", "study", "cli")
"""The packages and modules that define no kernel, and that no module with a kernel imports."""

CPU_FEATURES: str = (
    binding.get_host_cpu_features().flatten()
    if numba.config.CPU_FEATURES is None
    else numba.config.CPU_FEATURES
)
"""The LLVM features that numba compiles for, such as "+avx2,-avx512f"."""


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that other kernels call. Its machine code is cached as part of theirs."""
    return cast(Function, numba.njit(**numba_runtime.KERNEL_OPTIONS)(function))


def entry_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is called from Python or by address, and cache it on disk.

    A function from outside this package is not cached, because the cache key does not cover the
    files that it may inline.
    """
    dispatcher: Any = kernel(function)
    if function.__module__.startswith("maxent_robustness."):
        numba_runtime.enable_disk_cache(dispatcher, get_machine_code_directory())
    return cast(Function, dispatcher)


def extend_user_cache_key(get_key: Callable[[], str]) -> None:
    """Add `get_key()` to the cache key of users' `numba.njit(cache=True)` functions.

    numba invalidates such a function only when its own file changes. `get_key` should return a
    digest of the user's other files, so that editing a helper also causes a recompilation.
    """
    numba_runtime.extend_default_cache_key(get_key)


@cache
def get_machine_code_directory() -> Path:
    """Return the cache directory for this source code, these library versions and this CPU.

    numba checks only a function's own file, but a kernel inlines functions and constants from any
    module that it imports, so all source files but `DOWNSTREAM_OF_KERNELS` enter the key. Nodes
    with different CPUs get different directories, so that they never race for one index file.
    """
    versions = sys.implementation.cache_tag, numba.__version__, np.__version__
    key = hashlib.sha256(f"{versions} {CPU_FEATURES}".encode())
    package = Path(__file__).parents[1]
    for path in sorted((*package.rglob("[!.]*.py"), *package.rglob("[!.]*.ll"))):
        if path.relative_to(package).parts[0].removesuffix(".py") not in DOWNSTREAM_OF_KERNELS:
            key.update(path.read_bytes())
    return get_cache_directory() / "numba" / key.hexdigest()[:16]
