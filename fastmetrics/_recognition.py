"""Tests of what kind of thing an argument is, which never import the library that made it."""

import contextlib
import sys
from typing import Any, TypeAlias

import numpy as np

# Objects of optional libraries, which mypy does not see.
AnyArray: TypeAlias = Any  # a list, or an array, column or frame of any library
ArrowColumn: TypeAlias = Any  # pyarrow's Array or ChunkedArray
ArrowTable: TypeAlias = Any  # pyarrow's Table or RecordBatch
ArrowSchema: TypeAlias = Any
ArrowType: TypeAlias = Any
DataArray: TypeAlias = Any  # xarray's
PandasIndex: TypeAlias = Any

_ARRAY_ATTRIBUTES = ("__len__", "shape", "__array__", "__cuda_array_interface__")
_DLPACK_CUDA = 2


def is_instance(data: object, module: str, *names: str) -> bool:
    """Return whether an object is of one of a module's named classes, without importing it."""
    loaded = sys.modules.get(module)
    return any(isinstance(data, getattr(loaded, name, ())) for name in names)


def is_array_like(data: object) -> bool:
    """Return whether an object may be a dense array. Scalars, text and sparse matrices are not."""
    if isinstance(data, np.ndarray):
        return True
    sparse = sys.modules.get("scipy.sparse")
    if np.isscalar(data) or (sparse and sparse.issparse(data)):
        return False
    return any(hasattr(data, name) for name in _ARRAY_ATTRIBUTES)


def is_on_gpu(data: AnyArray) -> bool:
    """Return whether an array is in a GPU's memory, so that NumPy would copy it or fail."""
    if is_instance(data, "torch", "Tensor"):
        return bool(data.device.type == "cuda")
    if is_instance(data, "jax", "Array"):
        return any(device.platform == "gpu" for device in data.devices())
    with contextlib.suppress(AttributeError, BufferError, TypeError):
        if data.__dlpack_device__()[0] == _DLPACK_CUDA:
            return True
    return hasattr(data, "__cuda_array_interface__")
