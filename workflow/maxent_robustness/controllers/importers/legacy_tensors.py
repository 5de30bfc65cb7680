"""Read a state dict in the format of torch before 1.6, which its `weights_only` loader rejects.

The file holds five pickles: a magic number, a version, a description of the platform, the state
dict and the keys of its storages. Each storage follows as an element count and its raw elements.
"""

import io
import math
import pickletools
from typing import Any

import numpy as np

from maxent_robustness.arrays import Float32Array
from maxent_robustness.storage import inert_pickle

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "torch.HalfStorage": "<f2",
    "torch.FloatStorage": "<f4",
    "torch.DoubleStorage": "<f8",
    "torch.LongStorage": "<i8",
}


def read_legacy_tensors(content: bytes) -> dict[str, Float32Array]:
    """Return the tensors by name. Nothing that the pickles name is imported or called."""
    stream = io.BytesIO(content)
    magic_number, _, _, state_dict, storage_keys = (_read_pickle(stream) for _ in range(5))
    if magic_number != _MAGIC_NUMBER:
        raise ValueError("the file does not start with torch's magic number")
    tensors = inert_pickle.to_mapping(state_dict)
    dtypes = {}
    for name, tensor in tensors.items():
        _, storage_type, key, _, _, view = tensor.arguments[0]
        if tensor.qualified_name != "torch._utils._rebuild_tensor_v2" or view is not None:
            raise ValueError(f"{name} is not a plain tensor")
        dtypes[key] = np.dtype(_STORAGE_TYPES[storage_type.qualified_name])
    storages = {}
    for key in storage_keys:
        element_count = int.from_bytes(stream.read(8), "little")
        storages[key] = np.frombuffer(content, dtypes[key], element_count, stream.tell())
        stream.seek(storages[key].nbytes, io.SEEK_CUR)
    return {name: _rebuild_tensor(tensor, storages) for name, tensor in tensors.items()}


def _read_pickle(stream: io.BytesIO) -> Any:
    """Read the next pickle in `stream` as inert data."""
    start = stream.tell()
    for _ in pickletools.genops(stream):  # advances the stream to the end of one pickle
        pass
    return inert_pickle.read_pickle(stream.getvalue()[start : stream.tell()])


def _rebuild_tensor(tensor: Any, storages: dict[str, Any]) -> Float32Array:
    """Return the array that a recorded call of `_rebuild_tensor_v2` describes."""
    (_, _, key, *_), offset, shape, strides = tensor.arguments[:4]
    storage = storages[key]
    if math.prod(shape) > storage.size:
        raise ValueError("a tensor is larger than its storage")
    byte_strides = [stride * storage.itemsize for stride in strides]
    # The constructor checks that the view lies within the storage.
    view = np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, byte_strides)
    return view.astype(np.float32)
