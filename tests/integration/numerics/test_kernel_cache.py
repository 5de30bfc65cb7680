"""The kernel cache, across processes."""

import json
import os
import subprocess
import sys

SCRIPT = """
import json, sys
import numpy as np
from maxent_robustness.numerics import activation_values, activations, packed_arrays
import maxent_robustness.ode_compiler

values, dispatcher = np.array([-1.0, 2.0]), activation_values._apply_activation_in_place
dispatcher(activations.RELU, values)
assert values.tolist() == [0, 2]
print(json.dumps({"hits": len(dispatcher.stats.cache_hits), "modules": list(sys.modules)}))
"""
COMPILER_MODULES = {
    "numba.np.arrayobj",
    "scipy.linalg",
    "maxent_robustness.numerics.numba_compiler",
}


def run_kernel(cache_directory):
    environment = {**os.environ, "XDG_CACHE_HOME": str(cache_directory)}
    return json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment))


def test_cache_hit_skips_compiler_imports_and_corrupt_file_is_recompiled(tmp_path):
    assert run_kernel(tmp_path)["hits"] == 0
    warm_run = run_kernel(tmp_path)
    assert warm_run["hits"] == 1
    assert not COMPILER_MODULES.intersection(warm_run["modules"])

    (path,) = tmp_path.rglob("*.nbc")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert run_kernel(tmp_path)["hits"] == 0
