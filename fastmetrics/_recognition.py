"""Telling what kind of thing an argument is, without importing the library that made it."""

import contextlib
import sys
from typing import Any

import numpy as np

_ARRAY_MARKS = ("__len__", "shape", "__array__", "__cuda_array_interface__")
_DLPACK_CUDA = 2


def is_instance(data: Any, module: str, *names: str) -> bool:
    """`isinstance` for classes of a module that need not be imported."""
    loaded = sys.modules.get(module)
    return any(isinstance(data, getattr(loaded, name, ())) for name in names)


def is_array_like(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return True
    sparse = sys.modules.get("scipy.sparse")
    if np.isscalar(data) or (sparse and sparse.issparse(data)):
        return False
    return any(hasattr(data, name) for name in _ARRAY_MARKS)


def is_on_gpu(data: Any) -> bool:
    """Whether converting it with NumPy would fail, or would copy it from a GPU."""
    if is_instance(data, "torch", "Tensor"):
        return bool(data.device.type == "cuda")
    if is_instance(data, "jax", "Array"):
        return any(device.platform == "gpu" for device in data.devices())
    with contextlib.suppress(AttributeError, BufferError, TypeError):
        if data.__dlpack_device__()[0] == _DLPACK_CUDA:
            return True
    return hasattr(data, "__cuda_array_interface__")
