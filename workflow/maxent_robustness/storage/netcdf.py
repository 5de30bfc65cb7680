"""Read and write a `Table` as NetCDF. No other module imports netCDF4."""

import hashlib
import json
import mmap
import platform
import re
import sys
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from maxent_robustness.errors import CorruptFileError, UserError
from maxent_robustness.storage.atomic import replace_atomically
from maxent_robustness.storage.table import Table, Variable
from maxent_robustness.version import OLDEST_FORMAT_VERSION, __version__, check_format_version

_LIBRARIES = (
    "numpy",
    "scipy",
    "numba",
    "llvmlite",
    "torch",
    "gymnasium",
    "xarray",
    "netCDF4",
    "stable_baselines3",
    "mujoco",
)
_MIN_COMPRESSED_BYTES = 1 << 14
_ORIGINAL_NAMES = "original_names"
"""The attribute that maps each substitute for an illegal NetCDF name to that name, as JSON."""

# The NetCDF rules for names. netCDF4 would also read a slash as the path of a group.
_LEGAL_NAME = re.compile(r"[\w\x80-\U0010ffff][^\x00-\x1f\x7f/]*(?<! )")
_MAX_NAME_BYTES = 255


def write_table(
    path: Path, table: Table, trailer_notes: dict[str, Any] | None = None, **attrs: Any
) -> None:
    """Write `table` atomically, with `attrs` as additional global attributes.

    The file also records the versions of its format, of this package and of the imported
    libraries. If `trailer_notes` is not None, a checksum trailer with these notes is appended.
    """
    libraries = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    provenance = {
        "code_version": __version__,
        "library_versions": json.dumps({"python": platform.python_version(), **libraries}),
    }
    names = {name for key, variable in table.variables.items() for name in (key, *variable.dims)}
    if originals := {_encode_name(name): name for name in names if _encode_name(name) != name}:
        attrs[_ORIGINAL_NAMES] = json.dumps(originals, sort_keys=True)
    try:
        with (
            replace_atomically(path, trailer_notes) as temporary,
            netCDF4.Dataset(temporary, "w") as file,
        ):
            file.setncatts(
                {
                    "settings": "{}",
                    "format_version": OLDEST_FORMAT_VERSION,
                    **table.attrs,
                    **attrs,
                    **provenance,
                }
            )
            for name, variable in table.variables.items():
                _write_variable(file, name, variable)
    except RuntimeError as error:
        # netCDF4 reports a failed write as an HDF error, without its errno.
        hint = " Is the disk full?" if "HDF error" in str(error) else ""
        raise OSError(f"Cannot write {path} ({error}).{hint}") from None


def _encode_name(name: str) -> str:
    """Return `name` if NetCDF stores it unchanged, and otherwise a unique legal substitute."""
    encoded = name.encode()
    is_legal = _LEGAL_NAME.fullmatch(name) and len(encoded) <= _MAX_NAME_BYTES
    if is_legal and unicodedata.is_normalized("NFC", name):
        return name
    stem = re.sub(r"\W+", "_", name, flags=re.ASCII)[:64]
    return f"{stem}_{hashlib.sha256(encoded).hexdigest()[:8]}"


def _write_variable(file: netCDF4.Dataset, name: str, variable: Variable) -> None:
    values, attrs = np.asarray(variable.values), dict(variable.attrs)
    dims = tuple(map(_encode_name, variable.dims))
    for dim, size in zip(dims, values.shape, strict=True):
        if dim not in file.dimensions:
            file.createDimension(dim, size)
    if values.dtype == bool:  # NetCDF has no booleans; this is xarray's convention
        values, attrs["dtype"] = values.astype(np.int8), "bool"
    is_text = values.dtype.kind in "UOT"
    stored = file.createVariable(
        _encode_name(name),
        str if is_text else values.dtype,
        dims,
        zlib=values.nbytes >= _MIN_COMPRESSED_BYTES and not is_text,
        complevel=1,
    )
    stored.setncatts({"long_name": variable.long_name, **attrs})
    stored[...] = values.astype(object) if is_text else values


def read_table(path: Path, is_selected: Callable[[str], bool] = lambda name: True) -> Table:
    """Read a file's attributes, and the variables whose name satisfies `is_selected`.

    Raise a CorruptFileError if it cannot be read, and a UserError if its format is unsupported.
    """
    try:
        # HDF5 does not lock a file in memory, even if it was loaded before locking was disabled.
        with Path(path).open("rb") as raw:
            content = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
        with netCDF4.Dataset("in memory", memory=content) as file:
            file.set_auto_mask(False)
            check_format_version(getattr(file, "format_version", None), path)
            attrs = dict(file.__dict__)
            originals = json.loads(attrs.pop(_ORIGINAL_NAMES, "{}"))
            variables = {
                name: _read_variable(stored, originals)
                for stored in file.variables.values()
                if is_selected(name := originals.get(stored.name, stored.name))
            }
            return Table(variables, attrs)
    except UserError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise CorruptFileError(f"{path} cannot be read as NetCDF: {error}") from None


def _read_variable(stored: netCDF4.Variable, original_names: dict[str, str]) -> Variable:
    values, attrs = np.asarray(stored[...]), dict(stored.__dict__)
    if attrs.pop("dtype", None) == "bool":
        values = values.astype(bool)
    if values.dtype == object:
        values = values.astype(str)
    attrs.pop("_FillValue", None)
    dims = tuple(original_names.get(dim, dim) for dim in stored.dimensions)
    return Variable(values, attrs.pop("long_name", stored.name), dims, attrs)
