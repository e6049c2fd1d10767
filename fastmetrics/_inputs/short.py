"""Short torch tensors and pandas Series as NumPy's views of them, where that changes nothing."""

import contextlib
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fastmetrics._cpu.shortcut import MOST_VALUES, outputs_of


def _of_tensor(tensor: Any, indexes: list[Any]) -> Any:
    with contextlib.suppress(TypeError, RuntimeError):  # on a GPU, sparse, bfloat16 and so on
        return (tensor.detach() if tensor.requires_grad else tensor).numpy()
    return tensor


def _of_series(series: Any, indexes: list[Any]) -> Any:
    """Only if its index is that of the others. Any difference is for `alignment` to judge."""
    if not isinstance(series.dtype, np.dtype) or len(index := series.index) > MOST_VALUES:
        return series
    indexes.append(index)
    return series.values if index is indexes[0] or index.equals(indexes[0]) else series


@lru_cache(maxsize=64)
def _viewer(kind: type) -> Callable[[Any, list[Any]], Any]:
    for module, name, viewer in (("torch", "Tensor", _of_tensor), ("pandas", "Series", _of_series)):
        if kind is getattr(sys.modules.get(module), name, None):
            return viewer
    return lambda given, _: given


def for_shortcut(y_true: Any, y_pred: Any, weight: Any) -> tuple[Any, Any, Any, int]:
    """The arguments as arrays, and their outputs; which are 0 if the shortcut cannot take them."""
    if outputs := outputs_of(y_true, y_pred, weight):
        return y_true, y_pred, weight, outputs
    indexes: list[Any] = []
    y, p, w = (_viewer(each.__class__)(each, indexes) for each in (y_true, y_pred, weight))
    return y, p, w, outputs_of(y, p, w)
