"""The private numba interfaces that the adapters and the compiler passes rely on.

If a test here fails after a numba upgrade, adapt numerics/numba_runtime.py, numba_compiler.py or
the pass in ode_compiler/ that uses the interface, and then update the table.
"""

import ast
import inspect
import pkgutil
from pathlib import Path

import maxent_robustness
import numba
import pytest
from maxent_robustness.numerics import numba_compiler, numba_runtime

PUBLIC_MODULES = {"numba", "numba.extending"}

# The leading parameters of each function that is called or overridden.
EXPECTED_PARAMETERS = {
    "core.caching:Cache._index_key": "self sig codegen",
    "core.caching:FunctionCache.__init__": "self py_func",
    "core.caching:FunctionCache.load_overload": "self sig target_context",
    "core.caching:FunctionCache._load_overload": "self sig target_context",
    "core.caching:FunctionCache.save_overload": "self sig data",
    "core.caching:IndexDataCacheFile._load_index": "self",
    "core.caching:IndexDataCacheFile._load_data": "self name",
    "core.caching:IndexDataCacheFile._data_path": "self name",
    "core.caching:IndexDataCacheFile._open_for_write": "self filepath",
    "core.callconv:CPUCallConv.get_function_type": "self restype argtypes",
    "core.callconv:CPUCallConv.call_function": "self builder callee resty argtys args",
    "core.cgutils:get_or_insert_function": "module fnty name",
    "core.cgutils:if_unlikely": "builder pred",
    "core.cgutils:unpack_tuple": "builder tup",
    "core.codegen:JITCPUCodegen._pass_builder": "self kwargs",
    "core.codegen:JITCPUCodegen.create_library": "self name",
    "core.codegen:JITCPUCodegen.unserialize_library": "self serialized",
    "core.codegen:JITCodeLibrary.add_llvm_module": "self ll_module",
    "core.codegen:JITCodeLibrary.enable_object_caching": "self",
    "core.codegen:JITCodeLibrary.get_llvm_str": "self",
    "core.codegen:JITCodeLibrary.get_pointer_to_function": "self name",
    "core.codegen:JITCodeLibrary.serialize_using_object_code": "self",
    "core.compiler:CompilerBase.compile_extra": "self func",
    "core.compiler:CompilerBase.define_pipelines": "self",
    "core.compiler:DefaultPassBuilder.define_nopython_pipeline": "state",
    "core.compiler_machinery:PassManager.add_pass_after": "self pass_cls location",
    "core.ir:Expr.call": "func args kws loc",
    "core.ir:FunctionIR.infer_constant": "self name",
    "core.ir:Scope.redefine": "self name loc",
    "core.ir_utils:build_definitions": "blocks",
    "core.ir_utils:get_definition": "func_ir name",
    "core.lowering:Lower.lower_expr": "self resty expr",
    "core.lowering:Lower.lower_inst": "self inst",
    "core.lowering:Lower.return_exception": "self exc_class",
    "core.runtime:rtsys.initialize": "self ctx",
    "np.arrayobj:populate_array": "array data shape strides itemsize meminfo",
}

# Names that a function must still use. If numba stopped, an override or an assignment in an adapter
# would silently have no effect.
EXPECTED_REFERENCES = {
    "core.caching:FunctionCache._load_overload": "_index_key _cache_file",
    "core.caching:FunctionCache._save_overload": "_index_key _cache_file",
    "core.caching:IndexDataCacheFile.load": "_load_index _load_data",
    "core.caching:IndexDataCacheFile._load_index": "_index_path",
    "core.caching:IndexDataCacheFile._save_index": "_open_for_write",
    "core.caching:IndexDataCacheFile._save_data": "_open_for_write",
    "core.dispatcher:Dispatcher.compile": "_cache load_overload save_overload",
    "core.ir:FunctionIR.get_definition": "_definitions",
    "core.typed_passes:NativeLowering.run_pass": "lowering_class",
}


def resolve_interface(name):
    try:
        return inspect.unwrap(pkgutil.resolve_name(f"numba.{name}"))
    except ImportError, AttributeError:
        pytest.fail(f"numba {numba.__version__} has no numba.{name}")


@pytest.mark.parametrize(("name", "expected"), EXPECTED_PARAMETERS.items())
def test_private_function_keeps_its_parameters(name, expected):
    actual = list(inspect.signature(resolve_interface(name)).parameters)
    assert actual[: len(expected.split())] == expected.split()


@pytest.mark.parametrize(("name", "expected"), EXPECTED_REFERENCES.items())
def test_numba_still_uses_overridden_members(name, expected):
    assert set(expected.split()) <= set(resolve_interface(name).__code__.co_names)


def test_private_jit_options_exist():
    options = resolve_interface("core.cpu:CPUTargetOptions")
    names = numba_runtime.KERNEL_OPTIONS | numba_compiler.NO_WRAPPER_OPTIONS
    assert [name for name in names if not hasattr(options, name)] == []


def test_nopython_pipeline_orders_passes_as_expected():
    flags = resolve_interface("core.compiler:Flags")()
    state = resolve_interface("core.compiler:StateDict")(flags=flags, func_ir=None)
    pipeline = numba_compiler.DefaultPassBuilder.define_nopython_pipeline(state)
    expected = [
        numba_compiler.IRProcessing,
        numba_compiler.InlineClosureLikes,
        numba_compiler.NopythonTypeInference,
        numba_compiler.NativeLowering,
    ]
    assert [item for item, _ in pipeline.passes if item in expected] == expected


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("np.arrayobj:_attempt_nocopy_reshape", numba_compiler.RESHAPE_SYMBOL),
        ("core.codegen:RuntimeLinker", numba_compiler.UNRESOLVED_SYMBOL_PREFIX),
        ("core.runtime.context", "NRT_MemInfo_alloc_aligned"),
        ("core.runtime.nrtdynmod", "NRT_incref"),
        ("core.runtime.nrtdynmod", "NRT_decref"),
        ("core.runtime.nrtdynmod", "NRT_MemInfo_call_dtor"),
    ],
)
def test_numba_emits_symbols_that_linker_replaces(name, symbol):
    assert symbol in inspect.getsource(resolve_interface(name))


def test_meminfo_layout_matches_allocation_ll():
    source = (Path(numba.__file__).parent / "core" / "runtime" / "nrt.cpp").read_text()
    body = source.partition("struct MemInfo {")[2].partition("}")[0]
    fields = [
        line.partition(";")[0].split()[-1].lstrip("*") for line in body.splitlines() if ";" in line
    ]
    assert fields == ["refct", "dtor", "dtor_info", "data", "size", "external_allocator"]


def iter_imported_modules(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module


def test_only_adapters_import_private_numba_modules():
    importers = {
        path.name
        for path in Path(maxent_robustness.__file__).parent.rglob("*.py")
        if b"numba." in (source := path.read_bytes())
        for module in iter_imported_modules(source)
        if module.partition(".")[0] == "numba" and module not in PUBLIC_MODULES
    }
    assert importers == {"numba_runtime.py", "numba_compiler.py"}
