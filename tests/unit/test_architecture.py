"""The rules of docs/architecture.md that the import graph can show."""

import ast
from functools import cache
from graphlib import TopologicalSorter

from maxent_robustness.numerics.jit import DOWNSTREAM_OF_KERNELS

from support.helpers import ROOT

PACKAGE = ROOT / "workflow" / "maxent_robustness"
LAYERS = """
    arrays errors version progress discovery user_modules plugins storage config numerics
    ode_compiler systems controllers disturbances simulation training measures evaluation analysis
    reporting api study cli __init__ __main__
""".split()  # noqa: SIM905
MODULE_PATHS = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


@cache
def parse_module(path):
    return list(ast.walk(ast.parse(path.read_bytes())))


def iter_imports(path):
    """Yield each imported name in full, including lazy imports and those inside functions."""
    for node in parse_module(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def get_layer(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_imports_point_to_lower_layers():
    for path in MODULE_PATHS.values():
        for package, *names in (name.split(".") for name in iter_imports(path)):
            assert package != "snakemake" or path.name == "snakemake_adapter.py"
            assert package != "netCDF4" or path.name == "netcdf.py"
            if package == PACKAGE.name and names:
                assert LAYERS.index(names[0]) <= LAYERS.index(get_layer(path)), (path, names)


def test_modules_have_no_import_cycle():
    graph = {
        module: {name if name in MODULE_PATHS else name.rpartition(".")[0] for name in imports}
        for module, path in MODULE_PATHS.items()
        for imports in [iter_imports(path)]
    }
    assert MODULE_PATHS.keys() <= set(TopologicalSorter(graph).static_order())


def test_no_kernel_can_reach_a_file_outside_its_cache_key():
    first_index = LAYERS.index(DOWNSTREAM_OF_KERNELS[0])
    assert LAYERS[first_index:] == [*DOWNSTREAM_OF_KERNELS, "__init__", "__main__"]
    for path in MODULE_PATHS.values():
        if get_layer(path) in DOWNSTREAM_OF_KERNELS:
            assert not [name for name in iter_imports(path) if name.endswith("kernel")], path


def test_only_the_registry_knows_the_built_in_systems():
    paths = [path for path in MODULE_PATHS.values() if "BUILT_IN" in path.read_text()]
    assert paths == [PACKAGE / "config" / "registry.py"]


def test_every_raised_user_error_has_a_code():
    missing = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in MODULE_PATHS.values()
        for node in parse_module(path)
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) in ("UserError", "NotApplicable")
        and "code" not in (keyword.arg for keyword in node.keywords)
    ]
    assert not missing
