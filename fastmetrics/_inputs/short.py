"""Short torch tensors and pandas Series as NumPy's views of them, for the shortcut."""

import contextlib
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fastmetrics._backends.cpu.shortcut import MOST_VALUES


def _of_tensor(tensor: Any, indexes: list[Any]) -> Any:
    with contextlib.suppress(TypeError, RuntimeError):  # on a GPU, sparse, bfloat16 and so on
        return (tensor.detach() if tensor.requires_grad else tensor).numpy()
    return None


def _of_series(series: Any, indexes: list[Any]) -> Any:
    """Only if its index is that of the others. Any difference is for `alignment` to judge."""
    if not isinstance(series.dtype, np.dtype) or len(index := series.index) > MOST_VALUES:
        return None
    indexes.append(index)
    return series.values if index is indexes[0] or index.equals(indexes[0]) else None


@lru_cache(maxsize=64)
def _viewer(kind: type) -> Callable[[Any, list[Any]], Any] | None:
    for module, name, viewer in (("torch", "Tensor", _of_tensor), ("pandas", "Series", _of_series)):
        if kind is getattr(sys.modules.get(module), name, None):
            return viewer
    return None


def as_arrays(y_true: Any, y_pred: Any, weight: Any) -> list[Any]:
    """Each as an array if that is cheap and changes nothing, and otherwise as it is."""
    arrays = [y_true, y_pred, weight]
    indexes: list[Any] = []
    for place, given in enumerate(arrays):
        viewer = _viewer(given.__class__)
        if viewer and (view := viewer(given, indexes)) is not None:
            arrays[place] = view
    return arrays
